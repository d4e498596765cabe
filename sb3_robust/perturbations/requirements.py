"""The stages of a step, and a picklable description of a noise wrapper for code outside the env's process."""

from enum import Enum, auto
from typing import NamedTuple

from sb3_robust.agents import Agent
from sb3_robust.common.protocols import HasPrivilegedInputs


class Stage(Enum):
    """The quantity that a noise wrapper changes, which determines whether it runs before or after the env step."""

    #: Before the step, ``apply_noise`` returns perturbed actions.
    ACTION = auto()
    #: Before the step, ``apply_noise`` applies forces and returns the actions unchanged.
    FORCE = auto()
    #: After the step, ``apply_noise`` changes the simulator state and returns the resulting observations.
    STATE = auto()
    #: After the step, ``apply_noise`` changes physical parameters and returns the observations unchanged.
    PARAMETERS = auto()
    #: After the step, ``apply_noise`` returns perturbed observations.
    OBSERVATION = auto()

    def __init__(self, _: int) -> None:
        # `is_before_step` is read at every step, and an attribute is faster than a property.
        self.is_before_step = self.name in ("ACTION", "FORCE")
        self.needs_simulator = self.name not in ("ACTION", "OBSERVATION")


class NoiseRequirements(NamedTuple):
    """The requirements of a noise wrapper on the agent, and the callbacks that the wrapper supports."""

    kind: str
    stage: Stage
    needs_gradient: bool
    needs_critic: bool
    needs_statistics: bool
    #: The number of physical parameters that this wrapper and the outer wrappers append to the observation.
    n_appended: int
    #: Whether ``probability_scale`` has an effect.
    has_curriculum: bool

    @property
    def needs_agent(self) -> bool:
        return self.needs_gradient or self.needs_statistics

    def check_agent(self, agent: Agent) -> None:
        """Raise ``ValueError`` if ``agent`` does not satisfy these requirements."""
        if self.needs_gradient and (reason := agent.get_gradient_error(self.needs_critic)):
            raise ValueError(f"Adversarial {self.kind} noise cannot compute this agent's gradient: {reason}")
        attacks_appended_parameters = self.stage is Stage.PARAMETERS and self.n_appended and self.needs_gradient
        if attacks_appended_parameters and not self.needs_critic and isinstance(agent.policy, HasPrivilegedInputs):
            raise ValueError(
                "The actor of a PrivilegedPolicy does not observe the parameters, so its gradient with respect to "
                "them is zero. Use attack='critic'."
            )
        if self.needs_statistics and agent.observation_std is None:
            raise ValueError(
                f"The {self.kind} noise has units='normalized', but the agent has no observation statistics. "
                "Train under VecNormalize, or use units='raw'."
            )
