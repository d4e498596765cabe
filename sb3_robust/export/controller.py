"""The torch module that is exported: a chain of stages from the env's observation to the env's action."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import cast

import torch as th
from torch import nn

#: Maps an observation to an action. Both have the shape ``(batch_size, n)``.
type ActionFunction = Callable[[th.Tensor], th.Tensor]


@dataclass
class StepData:
    """The values that the stages read and write during one step."""

    #: The optional inputs of the graph, by name.
    inputs: Mapping[str, th.Tensor | None]
    #: The state of each stateful stage, which the stage replaces with its next state.
    states: dict[Stage, th.Tensor] = field(default_factory=dict)
    #: The action before the run's wrappers change it. It corresponds to the result of ``Agent.predict``.
    policy_action: th.Tensor | None = None

    def get_input(self, name: str) -> th.Tensor:
        return cast(th.Tensor, self.inputs[name])


class Stage(nn.Module):
    """The counterpart of a wrapper: it transforms the observation for the policy, or the action for the env."""

    #: The number of values that the stage keeps between steps. All are zero at the start of an episode.
    state_size = 0

    def forward(self, observation: th.Tensor, step: StepData, compute_action: ActionFunction) -> th.Tensor:
        """Return the action for ``observation``. ``compute_action`` runs the remaining stages."""
        raise NotImplementedError


class Controller(nn.Module):
    """
    Runs ``stages`` in order, and packs their states into one vector per env.

    :param stages: The stages from the env to the policy. The last stage does not call ``compute_action``.
    :param action_shape: The shape of one action of the env.
    """

    def __init__(self, stages: Sequence[Stage], action_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.stages, self.action_shape = nn.ModuleList(stages), action_shape
        self.state_size = sum(stage.state_size for stage in stages)

    def forward(
        self,
        observation: th.Tensor,
        state: th.Tensor | None = None,
        action_mask: th.Tensor | None = None,
        reward: th.Tensor | None = None,
        parameters: th.Tensor | None = None,
    ) -> th.Tensor | tuple[th.Tensor, ...]:
        step = StepData({"action_mask": action_mask, "reward": reward, "parameters": parameters})
        outputs = tuple(self.compute_outputs(observation, state, step).values())
        return outputs if self.state_size else outputs[0]

    def compute_outputs(self, observation: th.Tensor, state: th.Tensor | None, step: StepData) -> dict[str, th.Tensor]:
        """Return the outputs of the graph by name."""
        stages = [stage for stage in self.stages if isinstance(stage, Stage)]
        if state is not None:
            sizes = {stage: stage.state_size for stage in stages if stage.state_size}
            step.states = dict(zip(sizes, state.split(list(sizes.values()), dim=1), strict=True))

        def run_stage(index: int, observation: th.Tensor) -> th.Tensor:
            return stages[index](observation, step, partial(run_stage, index + 1))

        action = run_stage(0, observation.reshape(observation.shape[0], -1))
        outputs = {"action": action.reshape(-1, *self.action_shape)}
        return outputs if state is None else outputs | {"next_state": th.cat(list(step.states.values()), dim=1)}


def convert_to_tensor(values: object) -> th.Tensor:
    """Return a flat float32 copy of ``values``. Many embedded runtimes lack float64."""
    return th.tensor(values, dtype=th.float32).flatten()
