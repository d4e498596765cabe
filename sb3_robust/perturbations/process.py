"""Process noise, based on ARPL (Mandlekar, Zhu, Garg, Fei-Fei and Savarese, IROS 2017)."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Self, cast

import numpy as np
from gymnasium import spaces

from sb3_robust.common.validation import check_bool, check_fraction, check_number
from sb3_robust.perturbations.attack_steps import Linearization, compute_attack_steps
from sb3_robust.perturbations.attacks import AttackSetting, check_attack
from sb3_robust.perturbations.base import NoiseBatch, NoiseWrapper
from sb3_robust.perturbations.budget import MaskSetting, check_mask, check_norm
from sb3_robust.perturbations.inner_path import InnerPath
from sb3_robust.perturbations.latency import SensorDelay
from sb3_robust.perturbations.observation import check_observation_units, clip_to_space
from sb3_robust.perturbations.requirements import Stage
from sb3_robust.perturbations.settings import declare_setting
from sb3_robust.simulators import Simulator, create_simulator
from sb3_robust.simulators.base import SimulatorGroup
from sb3_robust.simulators.batching import (
    BatchValues,
    ResetFunction,
    ResetResult,
    StepContext,
    StepFunction,
    StepResults,
    call_in_contexts,
)
from sb3_robust.simulators.mujoco.state import MujocoSimulator


class ProcessNoise(NoiseWrapper, vectorized=True):
    """
    Adds noise to the simulator state after a step.

    The reward and the termination of that step are computed before the noise is added.

    :param env: A MuJoCo env, CartPole, Pendulum, or an env with ``get_sim_state``, ``set_sim_state`` and
        ``get_observation``.
    :param epsilon: The maximum norm of the perturbation of the positions and velocities.
    :param probability: The probability that a step is perturbed.
    :param attack: ``"random"``, ``"arpl"``, ``"arpl-gradient"``, ``"critic"``, ``"mad"``, ``"varied"``, or an
        :class:`~sb3_robust.perturbations.Attack`.
    :param observed: If ``True``, ``step`` returns the observation of the perturbed state. If ``False``, it returns the
        observation of the state before the perturbation.
    :param units: ``"raw"``, or ``"normalized"`` for ``epsilon`` in the agent's observation standard deviations.
    :param norm: ``"linf"`` to bound each coordinate by ``epsilon``, or ``"l2"`` to bound the Euclidean norm.
    :param mask: For each coordinate, whether it may change. The positions come first, then the velocities.
    """

    noise_kind = "process"
    noise_stage = Stage.STATE

    epsilon: float = declare_setting(check_number, per_env=True)
    probability: float = declare_setting(check_fraction, default=1.0, per_env=True)
    attack: AttackSetting = declare_setting(check_attack, default="random")
    observed: bool = declare_setting(check_bool, default=True)
    units: str = declare_setting(check_observation_units, default="raw")
    norm: str = declare_setting(check_norm, default="linf")
    mask: MaskSetting = declare_setting(check_mask, default=None)

    def setup_noise(self) -> None:
        self._simulator, self._inner_path = create_simulator(self.unwrapped), InnerPath(self)
        if any(isinstance(wrapper, SensorDelay) for wrapper in self._inner_noise):
            raise ValueError("SensorDelay must also delay the effect of the process noise. Apply ProcessNoise first.")
        self.n_coordinates = self._simulator.get_coordinate_count()
        self._raw_scale = np.ones(self.n_coordinates)
        self._has_inner_noise = any(not wrapper.noise_stage.is_before_step for wrapper in self._inner_noise)
        #: The factories of the contexts that must enclose each step of the wrapped env.
        self._step_contexts: list[Callable[[], AbstractContextManager]] = []
        if self._inner_path.wrappers:
            self._step_contexts.append(partial(self._inner_path.check_calls, "step"))
        if isinstance(self._simulator, MujocoSimulator) and self._simulator.reader.is_stateful:
            self._step_contexts.append(self._simulator.reader.record_calls)

    def validate_settings(self) -> None:
        super().validate_settings()
        if (error := self._simulator.observation_error) and (self.observed or self.attack.needs_agent):
            raise ValueError(
                f"{error}, so ProcessNoise cannot compute the observation of the perturbed state. Compute the "
                "observation in _get_obs, or use observed=False with attack='random'."
            )

    def get_batch_signature(self) -> dict[str, object]:
        variances = np.append(self._simulator.get_variance_weights(), self._simulator.get_fallback_variances())
        return super().get_batch_signature() | {"coordinates": (variances.tobytes(), len(self._step_contexts))}

    @classmethod
    def reset_batch(cls, wrappers: Sequence[Self], reset_wrapped_envs: ResetFunction) -> list[ResetResult]:
        checks = [wrapper._inner_path.check_calls("reset") for wrapper in wrappers if wrapper._inner_path.wrappers]
        return call_in_contexts(checks, super().reset_batch, wrappers, reset_wrapped_envs)

    @classmethod
    def step_batch(
        cls, wrappers: Sequence[Self], step_wrapped_envs: StepFunction, context: StepContext, actions: BatchValues
    ) -> StepResults:
        if wrappers[0]._step_contexts:
            contexts = [create_context() for wrapper in wrappers for create_context in wrapper._step_contexts]
            step_wrapped_envs = partial(call_in_contexts, contexts, step_wrapped_envs)
        return super().step_batch(wrappers, step_wrapped_envs, context, actions)

    def apply_noise(self, batch: NoiseBatch[Self]) -> np.ndarray:
        simulator: Simulator = batch.simulator or self._simulator
        if batch.simulator is None and len(batch.wrappers) > 1:
            simulator = SimulatorGroup([wrapper._simulator for wrapper in batch.wrappers])
        env_indices, observations, scale = batch.env_indices, batch.values, self._compute_scale()
        old_observations = simulator.get_observations(env_indices) if self._has_inner_noise and self.observed else None
        steps, bounds = compute_attack_steps(
            batch.wrappers, lambda: Linearization(observations, simulator.compute_jacobian(env_indices) * scale)
        )
        simulator.add_state_offsets(env_indices, steps * scale, bounds * scale)
        if not self.observed:
            return observations
        new_observations = simulator.get_observations(env_indices)
        if old_observations is None:
            return new_observations.reshape(observations.shape)
        # Keep the offsets that the inner wrappers added, and the values that they appended.
        flat_observations, n_dimensions = observations.reshape(len(observations), -1), new_observations.shape[1]
        noisy_observations = new_observations + (flat_observations[:, :n_dimensions] - old_observations)
        noisy_observations = np.hstack([noisy_observations, flat_observations[:, n_dimensions:]])
        space = cast(spaces.Box, self.observation_layout.space)
        return clip_to_space(noisy_observations.reshape(observations.shape), observations, space)

    def _compute_scale(self) -> np.ndarray:
        """Return, for each coordinate, the factor that converts a step from ``units`` to the units of the state."""
        if self.units == "raw":
            return self._raw_scale
        weights = self._simulator.get_variance_weights()
        observation_variances = self.connection.get_observation_std()[: weights.shape[1]] ** 2
        return np.sqrt(weights @ observation_variances + self._simulator.get_fallback_variances())
