"""External forces on bodies."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import ClassVar, Self, cast

import numpy as np

from sb3_robust.common.validation import check_fraction, check_integer, check_number
from sb3_robust.perturbations.attack_steps import compute_attack_steps
from sb3_robust.perturbations.attacks import AttackSetting, check_attack
from sb3_robust.perturbations.base import NoiseBatch, NoiseWrapper
from sb3_robust.perturbations.budget import check_norm
from sb3_robust.perturbations.requirements import Stage
from sb3_robust.perturbations.settings import create_choice_validator, declare_setting
from sb3_robust.simulators import get_main_body, get_shared_bodies
from sb3_robust.simulators.batching import BatchValues, StepContext, StepFunction, StepResults, skip_env_sync
from sb3_robust.simulators.mujoco.forces import MujocoBodies
from sb3_robust.simulators.mujoco.hooks import intercept_physics

_check_force_units = create_choice_validator("raw", "weight")


def _check_body_names(name: str, value: str | Sequence[str]) -> tuple[str, ...]:
    body_names = (value,) if isinstance(value, str) else tuple(value) if isinstance(value, Iterable) else ()
    if not body_names or len(set(body_names)) < len(body_names):
        raise ValueError(f"{name} must be one or more distinct body names, got {value!r}")
    return body_names


def _check_optional_body_names(name: str, value: str | Sequence[str] | None) -> tuple[str, ...]:
    return () if value is None else _check_body_names(name, value)


class ForceNoise(NoiseWrapper):
    """The base class of force wrappers. Each body has one coordinate per world axis along which it can move."""

    noise_stage = Stage.FORCE
    _allowed_axes: ClassVar[tuple[bool, bool, bool]] = (True, True, True)

    bodies: str | Sequence[str] = declare_setting(_check_body_names, fixed=True)

    def setup_noise(self) -> None:
        self.simulator_bodies = get_shared_bodies(self.env)
        self._free_axes = np.array([self.simulator_bodies.get_free_axes(name) for name in self.bodies])
        self._free_axes &= self._allowed_axes
        for name, free_axes in zip(self.bodies, self._free_axes, strict=True):
            if not free_axes.any():
                raise ValueError(
                    f"bodies must be movable along an axis of {type(self).__name__}, got the fixed body {name!r}"
                )
        self.simulator_bodies.check_support()
        self.n_coordinates = int(self._free_axes.sum())
        self._weights = np.array([[self.simulator_bodies.get_weight(name)] for name in self.bodies], dtype=float)
        # Stacked wrappers share `simulator_bodies`, so the innermost one passes all of their forces to the physics.
        is_innermost = not any(isinstance(wrapper, ForceNoise) for wrapper in self._inner_noise)
        self._applies_pending_forces = is_innermost and isinstance(self.simulator_bodies, MujocoBodies)
        self.reset_episode_state()

    def validate_settings(self) -> None:
        super().validate_settings()
        if self.units == "weight" and self.simulator_bodies.weight is None:
            raise ValueError(
                f"units='weight' requires the attribute weight on {type(self.unwrapped).__name__}, got None"
            )

    def reset_episode_state(self) -> None:
        #: The current force on each body. If it is ``None``, :meth:`apply_noise` calls ``_choose_forces``.
        self._forces: np.ndarray | None = None

    def get_relative_forces(self) -> np.ndarray:
        """Return the force of the last perturbed step for each coordinate, as a fraction of ``epsilon``."""
        assert self._forces is not None
        return (self._forces / (self._weights if self.units == "weight" else 1.0))[self._free_axes] / self.epsilon

    def supports_task(self, task_class: type) -> bool:
        # A class that is not vectorized has no access to the batch simulator.
        return self.is_vectorized

    def get_batch_signature(self) -> dict[str, object]:
        return super().get_batch_signature() | {"free axes": self._free_axes.tobytes()}

    @classmethod
    def step_batch(
        cls, wrappers: Sequence[Self], step_wrapped_envs: StepFunction, context: StepContext, actions: BatchValues
    ) -> StepResults:
        if wrappers[0]._applies_pending_forces:
            step_wrapped_envs = partial(_step_with_pending_forces, wrappers, step_wrapped_envs, context)
        return super().step_batch(wrappers, step_wrapped_envs, context, actions)

    def apply_noise(self, batch: NoiseBatch[Self]) -> np.ndarray:
        if wrappers := [wrapper for wrapper in batch.wrappers if wrapper._forces is None]:
            for wrapper, components in zip(wrappers, self._choose_forces(wrappers), strict=True):
                wrapper._forces = np.zeros(self._free_axes.shape)
                wrapper._forces[self._free_axes] = components
                if self.units == "weight":
                    wrapper._forces *= wrapper._weights
        for wrapper in batch.wrappers:
            assert wrapper._forces is not None
            wrapper.simulator_bodies.add_forces(self.bodies, wrapper._forces)
        return batch.values

    def undo_noise(self, batch: NoiseBatch[Self]) -> None:
        for wrapper in batch.wrappers:
            wrapper.simulator_bodies.clear_forces()

    def _choose_forces(self, wrappers: Sequence[Self]) -> np.ndarray:
        return compute_attack_steps(wrappers).steps


def _step_with_pending_forces(
    wrappers: Sequence[ForceNoise], step_wrapped_envs: StepFunction, context: StepContext, actions: BatchValues
) -> StepResults:
    all_bodies = cast(list[MujocoBodies], [wrapper.simulator_bodies for wrapper in wrappers])
    pairs = zip(context.env_indices.tolist(), all_bodies, strict=True)
    forced_bodies = {index: bodies for index, bodies in pairs if bodies.pending_forces}
    if context.simulator is not None:
        context.simulator.forced_bodies = forced_bodies
    elif forced_bodies:
        with intercept_physics(list(forced_bodies.values())):
            return step_wrapped_envs(actions)
    return step_wrapped_envs(actions)


class Push(ForceNoise, vectorized=True):
    """
    Applies a force to the center of mass of each of ``bodies`` for ``duration`` steps, along the axes on which that
    body can move.

    :param env: A MuJoCo env, or an env with ``bodies`` and ``set_force``.
    :param bodies: A body name or a sequence of body names. Each body receives an independent force.
    :param epsilon: The maximum norm of the forces, in ``units``.
    :param probability: The probability that a push starts at a step.
    :param duration: The number of steps that a push lasts.
    :param attack: ``"random"``, or an :class:`~sb3_robust.perturbations.Attack` that needs no agent.
    :param units: ``"raw"`` for newtons, or ``"weight"`` for multiples of the robot's weight on Earth.
    :param norm: ``"linf"`` to bound each force component by ``epsilon``, or ``"l2"`` to bound their Euclidean norm.
    """

    noise_kind = "push"

    epsilon: float = declare_setting(check_number, per_env=True)
    probability: float = declare_setting(check_fraction, default=0.02, per_env=True)
    duration: int = declare_setting(check_integer, default=5, per_env=True)
    attack: AttackSetting = declare_setting(check_attack, default="random")
    units: str = declare_setting(_check_force_units, default="raw")
    norm: str = declare_setting(check_norm, default="linf")

    def reset_episode_state(self) -> None:
        super().reset_episode_state()
        self._remaining_steps = 0

    def sample_trigger(self) -> bool:
        if super().sample_trigger():
            self._remaining_steps, self._forces = self.duration, None
        self._remaining_steps -= 1
        return self._remaining_steps >= 0 and self._trigger_probability > 0


class Wind(ForceNoise, vectorized=True):
    """
    Applies a constant horizontal force to each of ``bodies``. The forces are resampled for each episode.

    :param env: A MuJoCo env, or an env with ``bodies`` and ``set_force``.
    :param bodies: A body name or a sequence of body names. Each body receives an independent force.
    :param epsilon: The maximum norm of the forces, in ``units``.
    :param probability: The probability of sampling a new force at each step.
    :param attack: ``"random"``, or an :class:`~sb3_robust.perturbations.Attack` that needs no agent.
    :param units: ``"raw"`` for newtons, or ``"weight"`` for multiples of the robot's weight on Earth.
    :param norm: ``"linf"`` to bound each force component by ``epsilon``, or ``"l2"`` to bound their Euclidean norm.
    """

    noise_kind = "wind"
    _allowed_axes = (True, True, False)

    epsilon: float = declare_setting(check_number, per_env=True)
    probability: float = declare_setting(check_fraction, default=0.0, per_env=True)
    attack: AttackSetting = declare_setting(check_attack, default="random")
    units: str = declare_setting(_check_force_units, default="raw")
    norm: str = declare_setting(check_norm, default="linf")

    def _is_active(self) -> bool:
        return self.enabled and self.epsilon > 0

    def sample_trigger(self) -> bool:
        if self._trigger_rng.random() < self._trigger_probability:
            self._forces = None
        return self._is_active() and self.magnitude_scale > 0


class AdversarialPush(ForceNoise, vectorized=True):
    """
    Applies the forces that the adversary of ``RarlCallback`` chooses at each step.

    ``step`` raises a ``RuntimeError`` if no adversary has provided an action.

    :param env: A MuJoCo env, or an env with ``bodies`` and ``set_force``.
    :param bodies: A body name or a sequence of body names. By default, the robot's main body.
    :param epsilon: The maximum force along each axis. The RARL paper (Pinto et al., 2017) uses 5 N.
    :param units: ``"raw"`` for newtons, or ``"weight"`` for multiples of the robot's weight on Earth.
    """

    noise_kind = "adversary"

    bodies: str | Sequence[str] = declare_setting(_check_optional_body_names, default=None, fixed=True)
    epsilon: float = declare_setting(check_number, default=5.0, per_env=True)
    units: str = declare_setting(_check_force_units, default="raw")

    def setup_noise(self) -> None:
        if any(isinstance(wrapper, AdversarialPush) for wrapper in self._inner_noise):
            raise ValueError(
                f"env must not have an AdversarialPush already, got {self.env}. Pass all bodies to one wrapper."
            )
        self.__dict__["bodies"] = self.bodies or (get_main_body(get_shared_bodies(self.env)),)
        super().setup_noise()
        #: For each coordinate, the force in the next step as a fraction of ``epsilon``.
        self._adversary_action: np.ndarray | None = None

    def set_env_index(self, env_index: int) -> int:
        """Store ``env_index``, the row that :meth:`set_adversary_actions` reads. Return ``n_coordinates``."""
        self._env_index = env_index
        return self.n_coordinates

    @skip_env_sync
    def set_adversary_actions(self, actions: np.ndarray) -> None:
        """Store ``actions[self._env_index]`` for the next step, so that one ``env_method`` call updates all envs."""
        self._adversary_action = actions[self._env_index]

    def sample_trigger(self) -> bool:
        if self._is_active() and self._adversary_action is None:
            raise RuntimeError(
                "AdversarialPush received no action from an adversary. Pass callback=RarlCallback() to learn(). "
                "To run without an adversary, remove the wrapper or set enabled=False."
            )
        self._forces = None
        return self._is_active()

    def _has_curriculum(self) -> bool:
        return False

    def _choose_forces(self, wrappers: Sequence[Self]) -> np.ndarray:
        bounds = [[wrapper.scaled_epsilon] for wrapper in wrappers]
        forces = np.array([wrapper._adversary_action for wrapper in wrappers]).clip(-1.0, 1.0) * bounds
        for wrapper in wrappers:
            wrapper._adversary_action = None
        return forces
