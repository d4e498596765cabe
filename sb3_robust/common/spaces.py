"""Helpers for Gymnasium spaces."""

import math
from collections.abc import Mapping
from typing import TypeGuard

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike


def is_flat_box(space: spaces.Space) -> TypeGuard[spaces.Box]:
    """Return whether ``space`` is a one-dimensional ``Box``."""
    return isinstance(space, spaces.Box) and len(space.shape) == 1


def is_flat_float_box(space: spaces.Space) -> TypeGuard[spaces.Box]:
    """Return whether ``space`` is a one-dimensional ``Box`` with a floating-point dtype."""
    return is_flat_box(space) and space.dtype.kind == "f"


def get_box_space(env: gym.Env, required_by: str) -> spaces.Box:
    """
    Return the observation space of ``env``.

    If it is not a ``Box``, raise a ``ValueError`` that contains ``required_by``.
    """
    if not isinstance(env.observation_space, spaces.Box):
        raise ValueError(f"{required_by} requires a Box observation space, got {env.observation_space}")
    return env.observation_space


def flatten_observation(observation: ArrayLike | Mapping[str, ArrayLike]) -> np.ndarray:
    """Return one observation as a flat array, which may be a view. The values of a dict are ordered by key."""
    if isinstance(observation, Mapping):
        return np.concatenate([flatten_observation(value) for _, value in sorted(observation.items())])
    return np.ravel(observation)


def get_flat_size(space: spaces.Space) -> int:
    """Return the length of the result of :func:`flatten_observation` for an element of ``space``."""
    return sum(map(get_flat_size, space.values())) if isinstance(space, spaces.Dict) else math.prod(space.shape or ())


def are_observations_close(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two flat observations are equal, apart from a conversion to float32."""
    if first.shape != second.shape:
        return False
    return first.tobytes() == second.tobytes() or np.allclose(first, second, rtol=1e-6, atol=1e-30, equal_nan=True)


def extend_box(space: spaces.Box, n_dimensions: int) -> spaces.Box:
    """Return the flat ``space`` with ``n_dimensions`` unbounded dimensions appended."""
    bounds = np.full(n_dimensions, np.inf, dtype=space.dtype)
    low, high = np.concatenate([space.low, -bounds]), np.concatenate([space.high, bounds])
    return spaces.Box(low, high, dtype=space.dtype.type)


def are_action_spaces_equal(first_space: spaces.Space, second_space: spaces.Space) -> bool:
    """
    Return whether ``first_space`` and ``second_space`` are equal.

    ``Box`` bounds are compared with a tolerance, because older archives store the same bounds with another dtype.
    """
    if (
        isinstance(first_space, spaces.Box)
        and isinstance(second_space, spaces.Box)
        and first_space.shape == second_space.shape
    ):
        return np.allclose([first_space.low, first_space.high], [second_space.low, second_space.high])
    return first_space == second_space


def compute_center(space: spaces.Box) -> np.ndarray:
    """Return the midpoint of the range of each dimension, or 0 where the range is unbounded."""
    is_bounded = space.bounded_below & space.bounded_above
    return np.add(space.low, space.high, out=np.zeros(space.shape), where=is_bounded, dtype=float) / 2


def compute_half_range(space: spaces.Space) -> np.ndarray:
    """Return half the range of each dimension of a ``Box``, or 1 where it has none."""
    if not isinstance(space, spaces.Box):
        return np.ones(1)
    half_range = (space.high.astype(float) - space.low).ravel() / 2
    return np.where(np.isfinite(half_range) & (half_range > 0), half_range, 1.0)


def get_subspaces(space: spaces.Space) -> list[spaces.Space]:
    """Return the values of a ``Dict`` space, or else a list that contains ``space``."""
    return list(space.values()) if isinstance(space, spaces.Dict) else [space]
