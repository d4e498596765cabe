"""Frame stacking as in SB3's ``VecFrameStack``."""

from typing import cast

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first

from sb3_robust.agents.dict_observations import get_shape, unflatten_dict
from sb3_robust.common.spaces import is_flat_box


def push_frame(frames: np.ndarray, observations: np.ndarray, episode_start: np.ndarray | None) -> np.ndarray:
    """
    Return ``frames``, of shape ``(n_frames, n_envs, ...)``, without the oldest frame and followed by ``observations``.

    For an env whose ``episode_start`` is true, all earlier frames are set to zero.
    """
    frames = np.concatenate([frames[1:], observations[None]])
    if episode_start is not None:
        frames[:-1, np.asarray(episode_start, dtype=bool).reshape(-1)] = 0
    return frames


def get_frame_space(space: spaces.Space, n_frames: int) -> spaces.Space:
    """Return the space of one of the ``n_frames`` frames that ``VecFrameStack`` concatenates to ``space``."""
    if n_frames == 1:
        return space
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: get_frame_space(subspace, n_frames) for key, subspace in space.items()})
    if not isinstance(space, spaces.Box) or space.shape[axis := _get_stack_axis(space)] % n_frames:
        raise ValueError(f"The policy's observation must consist of n_frames={n_frames} frames, got {space}")
    low, high = (bound.take(range(0, space.shape[axis], n_frames), axis) for bound in (space.low, space.high))
    return spaces.Box(low, high, dtype=space.dtype.type)


def compute_stack_order(frame_space: spaces.Space, n_frames: int) -> np.ndarray:
    """
    Return, for each element of a stacked observation, its index in the sequence of ``n_frames`` flattened frames.

    The result has the shape of the stacked observation, which is flat for a ``Dict``.
    """
    indices = np.arange(n_frames * spaces.flatdim(frame_space)).reshape(n_frames, -1)
    if not isinstance(frame_space, spaces.Dict):
        return np.concatenate(indices.reshape(n_frames, *get_shape(frame_space)), _get_stack_axis(frame_space))
    entries = unflatten_dict(frame_space, indices).items()
    return np.concatenate([np.concatenate(frames, _get_stack_axis(frame_space[key])) for key, frames in entries], None)


def _get_stack_axis(space: spaces.Space) -> int:
    return 0 if is_image_space(space) and is_image_space_channels_first(cast(spaces.Box, space)) else -1


def count_frames(policy_space: spaces.Space, frame_shape: tuple[int, ...] | None) -> int:
    """
    Return the number of frames of shape ``frame_shape`` in an observation of ``policy_space``, or 1 if that observation
    is not a concatenation of flat frames.
    """
    if not is_flat_box(policy_space) or frame_shape is None or len(frame_shape) != 1:
        return 1
    n_frames, remainder = divmod(policy_space.shape[0], frame_shape[0])
    return 1 if remainder else n_frames
