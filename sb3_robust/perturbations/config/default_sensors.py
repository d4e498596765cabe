"""The default sensor groups of an env: one group for each physical quantity in its observation."""

from collections import defaultdict
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium import spaces

from sb3_robust.agents.dict_observations import unflatten_dict
from sb3_robust.common.spaces import flatten_observation
from sb3_robust.perturbations.config.probing import Rollouts, round_significant
from sb3_robust.perturbations.config.schema import PerturbationConfig, count_dimensions, format_indices
from sb3_robust.perturbations.sensor_detection import trace_observation_sources
from sb3_robust.simulators import ObservationSource
from sb3_robust.simulators.mujoco.access import is_mujoco_env
from sb3_robust.simulators.mujoco.robot import compute_robot_size

#: The bound of the noise of each quantity, in SI units for a robot of size 1 m, and the exponent of the size.
_NOISE_BOUNDS = {
    "joint_position": (0.01, 0.0),
    "joint_velocity": (1.5, 0.0),
    "position": (0.01, 1.0),
    "orientation": (0.05, 0.0),
    "linear_velocity": (0.1, 0.5),
    "angular_velocity": (0.2, 0.0),
    "linear_acceleration": (0.5, 0.0),
    # In standard deviations under random actions.
    "other": (0.05, 0.0),
}
SENSOR_UNITS = {
    "joint_position": "rad",
    "joint_velocity": "rad/s",
    "position": "m",
    "orientation": "rad",
    "linear_velocity": "m/s",
    "angular_velocity": "rad/s",
    "linear_acceleration": "m/s^2",
}
_SLIDE_JOINT_QUANTITIES = {"joint_position": "position", "joint_velocity": "linear_velocity"}
_IMAGE_NOISE_LEVELS = 4


def derive_sensor_groups(env: gym.Env, rollouts: Rollouts) -> dict[str, dict[str, Any]]:
    """Return the ``sensors`` section of the default config. Raise ``ValueError`` if ``env`` has no sensors."""
    space = env.observation_space
    n_dimensions = count_dimensions(space)
    if isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) > 1:
        return {"image": {"indices": f"0:{n_dimensions}", "noise": _IMAGE_NOISE_LEVELS}}
    sources = _measure_sources(env, rollouts)
    size = compute_robot_size(env.unwrapped.model) if is_mujoco_env(env.unwrapped) else 1.0
    groups = {}
    for key, dimensions in _get_float_dimensions(space).items():
        scales_by_quantity: dict[str, dict[int, float]] = defaultdict(dict)
        for index, dimension in enumerate(dimensions):
            if (source := sources[dimension]) is not None:
                scales_by_quantity[source.quantity][index] = round_significant(source.scale, 3)
        for quantity, scales in scales_by_quantity.items():
            bound, size_exponent = _NOISE_BOUNDS[quantity]
            scale_list = list(scales.values())
            groups[quantity if key is None else f"{quantity}:{key}"] = {
                **({} if key is None else {"key": key}),
                "indices": list(scales),
                "noise": round_significant(bound * size**size_exponent),
                "scale": scale_list if len(set(scale_list)) > 1 else scale_list[0],
            }
    if not groups:
        raise ValueError(f"no floating-point dimension of the observation space {space} depends on the state")
    return groups


def describe_other_dimensions(config: PerturbationConfig, space: spaces.Space) -> list[str]:
    """Return one message for each observation entry with dimensions that are in no sensor group of ``config``."""
    if not config.sensors:
        return []
    is_other = ~config.compute_sensor_mask(space)
    masks = unflatten_dict(space, is_other) if isinstance(space, spaces.Dict) else {"the observation": is_other}
    return [
        f"Omitted indices {format_indices(np.flatnonzero(mask).tolist())} of {name} from sensors: "
        "they are integers, or did not respond to the simulation, as is expected of commands and previous actions."
        for name, mask in masks.items()
        if mask.any()
    ]


def measure_sensor_unit(env: gym.Env, indices: np.ndarray, scale: float | tuple[float, ...]) -> str | None:
    """Return the SI unit of a sensor group, if its ``indices`` report one known quantity with the given ``scale``."""
    if not is_mujoco_env(env.unwrapped):
        return None
    sources, units = trace_observation_sources(env), set()
    for index, dimension_scale in zip(indices, np.broadcast_to(scale, len(indices)), strict=True):
        if (source := sources[index]) is None or not np.isclose(source.scale, dimension_scale, rtol=0.02):
            return None
        units.add(SENSOR_UNITS.get(_resolve_slide_joint(source, env.unwrapped.model).quantity))
    return units.pop() if len(units) == 1 else None


def _get_float_dimensions(space: spaces.Space) -> dict[str | None, np.ndarray]:
    """Return the flat dimensions of each floating-point entry of ``space``. The key of a ``Box`` is ``None``."""
    dimensions = np.arange(count_dimensions(space))
    if not isinstance(space, spaces.Dict):
        return {None: dimensions} if np.dtype(space.dtype).kind == "f" else {}
    entries = unflatten_dict(space, dimensions)
    return {key: entry.ravel() for key, entry in entries.items() if np.dtype(space[key].dtype).kind == "f"}


def _measure_sources(env: gym.Env, rollouts: Rollouts) -> list[ObservationSource | None]:
    """Return the source of each flat dimension. For an unknown quantity, ``scale`` is the standard deviation."""
    observations, previous_observations = (
        np.array(list(map(flatten_observation, values)), dtype=float)
        for values in (rollouts.observations, rollouts.previous_observations)
    )
    # A command is constant within an episode.
    is_sensor = (observations != previous_observations).any(axis=0)
    if env.action_space.shape is not None:
        for action_values in np.reshape(rollouts.actions, (len(observations), -1)).T:
            is_sensor &= ~np.isclose(observations, action_values[:, None]).all(axis=0)
    sources, stds = trace_observation_sources(env), observations.std(axis=0)
    for dimension, source in enumerate(sources):
        if source is not None and source.quantity == "other":
            has_scale = is_sensor[dimension] and 0 < stds[dimension] < np.inf
            sources[dimension] = source._replace(scale=stds[dimension]) if has_scale else None
        elif source is not None and is_mujoco_env(env.unwrapped):
            sources[dimension] = _resolve_slide_joint(source, env.unwrapped.model)
    return sources


def _resolve_slide_joint(source: ObservationSource, model: mujoco.MjModel) -> ObservationSource:
    """Return ``source`` with a linear quantity if it is the position or the velocity of a slide joint."""
    if source.quantity not in _SLIDE_JOINT_QUANTITIES:
        return source
    joint_id = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_JOINT, source.name)
    is_slide = joint_id >= 0 and model.jnt_type[joint_id] == int(mujoco.mjtJoint.mjJNT_SLIDE)
    return source._replace(quantity=_SLIDE_JOINT_QUANTITIES[source.quantity]) if is_slide else source
