"""Observation normalization as in SB3's ``VecNormalize``."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

from sb3_robust.agents.dict_observations import get_shape
from sb3_robust.agents.saturation import SATURATED_SLOPE, add_saturated_slope


@dataclass(frozen=True)
class ObservationNormalizer:
    """A snapshot of the observation statistics of a ``VecNormalize``. For a ``Dict`` space, the arrays are flat."""

    mean: np.ndarray
    std: np.ndarray
    clip: float | np.ndarray

    @classmethod
    def from_vec_normalize(cls, vec_normalize: VecNormalize | None) -> ObservationNormalizer | None:
        """Return a copy of the statistics of ``vec_normalize``, or ``None`` if observations are not normalized."""
        if vec_normalize is None or not vec_normalize.norm_obs:
            return None

        def copy_statistics(moments: RunningMeanStd) -> ObservationNormalizer:
            return cls(moments.mean.copy(), np.sqrt(moments.var + vec_normalize.epsilon), vec_normalize.clip_obs)

        moments = vec_normalize.obs_rms
        if not isinstance(moments, dict):
            return copy_statistics(moments)
        identity, fields_by_key = cls(np.zeros(()), np.ones(()), np.inf), []
        for key, subspace in sorted(cast(spaces.Dict, vec_normalize.observation_space).spaces.items()):
            statistics = copy_statistics(moments[key]) if key in moments else identity
            fields_by_key.append(
                [np.broadcast_to(field, get_shape(subspace)).ravel() for field in statistics.to_tuple()]
            )
        return cls(*map(np.concatenate, zip(*fields_by_key, strict=True)))

    def normalize_observations[Array: (np.ndarray, th.Tensor)](self, observations: Array) -> Array:
        """Standardize and clip ``observations``. If ``observations`` is a tensor, the result is differentiable."""
        mean, std, low, high = self._tensor_operands if isinstance(observations, th.Tensor) else self._array_operands
        standardized = (observations - mean) / std
        return add_saturated_slope(standardized.clip(low, high), standardized)

    def compute_derivatives(self, normalized_observations: np.ndarray) -> np.ndarray:
        """Return the elementwise derivative of ``normalized_observations`` with respect to the raw observations."""
        return np.where(np.abs(normalized_observations) < self.clip, 1.0, SATURATED_SLOPE) / self.std

    def to_tuple(self) -> tuple[np.ndarray, np.ndarray, float | np.ndarray]:
        return self.mean, self.std, self.clip

    @cached_property
    def _array_operands(self) -> tuple[np.ndarray, ...]:
        return self.mean, self.std, -np.asarray(self.clip), np.asarray(self.clip)

    @cached_property
    def _tensor_operands(self) -> tuple[th.Tensor, ...]:
        # Scalar operands are converted to Python floats, for which the backward pass of `clip` is faster.
        return tuple(th.as_tensor(operand) if operand.ndim else operand.item() for operand in self._array_operands)


def detect_normalization(last_observations: object, last_raw_observations: object, is_off_policy: bool) -> bool | None:
    """
    Infer from a model's ``last_observations`` and ``last_raw_observations`` whether the model used ``VecNormalize``.
    Return ``None`` if they do not determine the result.
    """
    if not is_off_policy or last_raw_observations is None:
        return last_raw_observations is not None
    # An off-policy model stores `last_raw_observations` even without `VecNormalize`, so compare the dtypes: normalized
    # observations are always float32.
    if (
        isinstance(last_raw_observations, np.ndarray)
        and isinstance(last_observations, np.ndarray)
        and last_raw_observations.dtype != np.float32
    ):
        return last_observations.dtype == np.float32
    return None
