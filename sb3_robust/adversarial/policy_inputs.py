"""The space of the observations that a policy receives in training."""

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_robust.common.spaces import is_flat_float_box


def get_input_space(model: BaseAlgorithm) -> spaces.Space:
    """
    Return the observation space of ``model``, without bounds on the floats that ``VecNormalize`` normalizes.

    Normalized observations can exceed the declared bounds.
    """
    space, vec_normalize = model.observation_space, model.get_vec_normalize_env()
    if vec_normalize is None or not vec_normalize.norm_obs:
        return space
    if not isinstance(space, spaces.Dict):
        return _remove_bounds(space)
    normalized_keys = vec_normalize.norm_obs_keys or ()
    return spaces.Dict({key: _remove_bounds(space[key]) if key in normalized_keys else space[key] for key in space})


def get_flat_input_space(model: BaseAlgorithm, required_by: str) -> spaces.Box:
    """Return :func:`get_input_space`, which must be flat. ``required_by`` names the caller in the error message."""
    if not is_flat_float_box(space := get_input_space(model)):
        raise ValueError(f"{required_by} requires a flat Box of floats as the observation space, got {space}")
    return space


def _remove_bounds(space: spaces.Space) -> spaces.Space:
    is_float = np.dtype(space.dtype).kind == "f"
    return spaces.Box(-np.inf, np.inf, space.shape, np.float32) if is_float else space
