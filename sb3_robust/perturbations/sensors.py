"""Sensor faults."""

from typing import Self

import numpy as np

from sb3_robust.common.validation import check_fraction, check_integer, check_number
from sb3_robust.perturbations.attacks import AttackSetting, check_attack
from sb3_robust.perturbations.base import NoiseBatch
from sb3_robust.perturbations.budget import MaskSetting, ScaleSetting, check_mask, check_norm, check_scale
from sb3_robust.perturbations.observation import SensorNoise, check_observation_units, clip_to_space
from sb3_robust.perturbations.settings import declare_setting


class SensorBias(SensorNoise, vectorized=True):
    """
    Adds the same offset to every observation of an episode.

    :param env: An env with a ``Box`` or ``Dict`` observation space.
    :param epsilon: The maximum norm of the offset.
    :param probability: The probability that an episode has an offset.
    :param attack: The attack that chooses the offset. It accepts the same values as in ``ObservationNoise``.
    :param units: ``"raw"``, or ``"normalized"`` for ``epsilon`` in the agent's observation standard deviations.
    :param norm: ``"linf"`` to bound each dimension by ``epsilon``, or ``"l2"`` to bound the Euclidean norm.
    :param mask: For each observation dimension, whether it may change. For a ``Dict``, it may be given per key.
    :param scale: For each observation dimension, a factor on ``epsilon``. For a ``Dict``, it may be given per key.
    """

    noise_kind = "bias"

    epsilon: float = declare_setting(check_number, per_env=True)
    probability: float = declare_setting(check_fraction, default=1.0, per_env=True)
    attack: AttackSetting = declare_setting(check_attack, default="random")
    units: str = declare_setting(check_observation_units, default="raw")
    norm: str = declare_setting(check_norm, default="linf")
    mask: MaskSetting = declare_setting(check_mask, default=None)
    scale: ScaleSetting = declare_setting(check_scale, default=None)

    def reset_episode_state(self) -> None:
        self._offsets: np.ndarray | None = None
        self._is_biased = self._trigger_rng.random() < self._trigger_probability

    def sample_trigger(self) -> bool:
        if self._is_agent_missing:
            self._raise_missing_agent()
        return self._is_biased and self._trigger_probability > 0

    def apply_noise(self, batch: NoiseBatch[Self]) -> np.ndarray:
        for index, wrapper in enumerate(batch.wrappers):
            if wrapper._offsets is None:
                wrapper._offsets = wrapper._compute_offsets([wrapper], batch.values[index, None])[0]
        offsets = np.array([wrapper._offsets for wrapper in batch.wrappers])
        return self._add_offsets(batch.values, offsets)


class _IndependentFaults(SensorNoise):
    """The base class of sensor faults that are sampled independently for each observation dimension and step."""

    def sample_trigger(self) -> bool:
        return self._trigger_probability > 0

    def _sample_faults(self) -> np.ndarray:
        faults = self.noise_rng.random(self.n_coordinates) < self._trigger_probability
        mask = self._coordinate_mask
        return (faults if mask is None else faults & mask).reshape(self._space.shape)


class SensorDropout(_IndependentFaults, vectorized=True):
    """
    Sets observation dimensions to zero, clipped to the bounds of the observation space, for one step.

    :param env: An env with a ``Box`` or ``Dict`` observation space.
    :param probability: The probability of a dropout, per dimension and step.
    :param mask: For each observation dimension, whether it can fail. For a ``Dict``, it may be given per key.
    """

    noise_kind = "dropout"

    probability: float = declare_setting(check_fraction, per_env=True)
    mask: MaskSetting = declare_setting(check_mask, default=None)

    def apply_noise(self, batch: NoiseBatch[Self]) -> np.ndarray:
        faults = np.array([wrapper._sample_faults() for wrapper in batch.wrappers])
        return clip_to_space(np.where(faults, 0, batch.values), batch.values, self._space)


class SensorStuck(_IndependentFaults, vectorized=True):
    """
    Holds observation dimensions constant for ``duration`` steps (a stuck-at fault).

    :param env: An env with a ``Box`` or ``Dict`` observation space.
    :param probability: The probability that a fault starts, per dimension and step.
    :param duration: The number of subsequent steps for which a faulty dimension repeats its value.
    :param mask: For each observation dimension, whether it can fail. For a ``Dict``, it may be given per key.
    """

    noise_kind = "stuck"

    probability: float = declare_setting(check_fraction, per_env=True)
    duration: int = declare_setting(check_integer, default=10, per_env=True)
    mask: MaskSetting = declare_setting(check_mask, default=None)

    def reset_episode_state(self) -> None:
        self._remaining_steps = np.zeros(self._space.shape, dtype=int)
        self._last_observation = np.zeros(self._space.shape)

    def _on_settings_changed(self, names: set[str]) -> None:
        super()._on_settings_changed(names)
        # An inactive wrapper does not update `_last_observation`, so that array would be stale on reactivation.
        if not self._trigger_probability:
            self.reset_episode_state()

    def apply_noise(self, batch: NoiseBatch[Self]) -> np.ndarray:
        for wrapper, observation in zip(batch.wrappers, batch.values, strict=True):
            is_stuck, new_durations = wrapper._remaining_steps > 0, wrapper._sample_faults() * wrapper.duration
            wrapper._last_observation = np.where(is_stuck, wrapper._last_observation, observation)
            wrapper._remaining_steps = np.where(is_stuck, wrapper._remaining_steps - 1, new_durations)
        return np.array([wrapper._last_observation for wrapper in batch.wrappers], dtype=batch.values.dtype)
