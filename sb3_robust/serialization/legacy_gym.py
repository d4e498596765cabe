"""Support for agents that were trained with the legacy ``gym`` package, such as those that the RL Zoo publishes."""

from contextlib import suppress
from types import FunctionType
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id


class _LegacyLayout(NamedTuple):
    """The observation layout of a legacy env version. Gymnasium has since removed dimensions that were always zero."""

    #: The lengths of consecutive segments, which are alternately retained and removed in the current version.
    segment_lengths: tuple[int, ...]
    #: The number of contact force dimensions at the end of the observation.
    n_contact_forces: int = 0


_HUMANOID_LAYOUT = _LegacyLayout((45, 10, 130, 6, 78, 6, 17, 6, 78), n_contact_forces=78)
_LEGACY_LAYOUTS = {
    "Ant": _LegacyLayout((27, 6, 78), n_contact_forces=78),
    "Humanoid": _HUMANOID_LAYOUT,
    "HumanoidStandup": _HUMANOID_LAYOUT,
    "InvertedDoublePendulum": _LegacyLayout((9, 2)),
    "Reacher": _LegacyLayout((10, 1)),
}


def resolve_env_id(env_id: str) -> str:
    """Return ``env_id``, or the ID of the latest version if Gymnasium no longer provides that version."""
    with suppress(gym.error.Error):
        namespace, name, version = parse_env_id(env_id)
        latest_version, spec = find_highest_version(namespace, name), gym.registry.get(env_id)
        # Gymnasium registers some removed versions with an `entry_point` function that only raises an exception.
        is_removed = spec is None or (
            isinstance(spec.entry_point, FunctionType) and "raise" in spec.entry_point.__name__
        )
        if is_removed and version is not None and latest_version is not None and version < latest_version:
            return get_env_id(namespace, name, latest_version)
    return env_id


def create_observation_projection(
    legacy_env_id: str, n_dimensions: int, last_observations: np.ndarray | None
) -> np.ndarray | None:
    """
    Return the matrix that maps a current observation to the ``n_dimensions`` dimensions of ``legacy_env_id``.

    Return ``None`` if ``_LEGACY_LAYOUTS`` has no layout for ``legacy_env_id``, or the layout exceeds ``n_dimensions``.
    """
    layout = _LEGACY_LAYOUTS.get(parse_env_id(legacy_env_id)[1])
    if layout is None or (layout_size := sum(layout.segment_lengths)) > n_dimensions:
        return None
    # Dimensions that a wrapper appended, such as the remaining time, are retained.
    is_retained = np.ones(n_dimensions, dtype=bool)
    is_retained[:layout_size] = np.repeat(np.arange(len(layout.segment_lengths)) % 2 == 0, layout.segment_lengths)
    projection = np.eye(n_dimensions)[is_retained]
    contact_forces = slice(layout_size - layout.n_contact_forces, layout_size)
    # With MuJoCo 2, gym returned zeros for all contact forces. An agent that was trained on zeros must receive zeros.
    if last_observations is None or not np.any(last_observations[:, contact_forces]):
        projection[:, contact_forces] = 0.0
    return projection
