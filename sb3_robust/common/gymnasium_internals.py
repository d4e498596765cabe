"""
The only module that accesses private attributes of Gymnasium.

Subclasses in other modules may still override and call Gymnasium's protected methods, such as ``_get_obs``.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.wrappers import TimeLimit

#: Private attributes that can differ between envs without affecting ``step``.
_RESET_ONLY_PREFIXES = ("_np_random", "_ezpickle", "_reset_noise_scale")
#: The attributes in which an env stores its random number generator and its seed.
RNG_ATTRIBUTES = ("_np_random", "_np_random_seed")
#: The methods with which an env may compute its observation.
OBSERVATION_METHODS = ("_get_obs", "get_observation")


def compute_observation(env: gym.Env, *args: Any, **kwargs: Any) -> np.ndarray:
    """Return the observation of the current state of the unwrapped ``env``."""
    return env._get_obs(*args, **kwargs)  # type: ignore[attr-defined]


@contextmanager
def replace_methods(instance: object, names: Iterable[str], replacement: Callable) -> Iterator[None]:
    """Route those of the methods ``names`` that ``instance`` has to ``replacement``, with the method as argument 1."""
    attributes = vars(instance)
    previous_values = {name: attributes.get(name) for name in names if hasattr(instance, name)}
    attributes.update({name: partial(replacement, getattr(instance, name)) for name in previous_values})
    try:
        yield
    finally:
        for name, previous_value in previous_values.items():
            if previous_value is None:
                del attributes[name]
            else:
                attributes[name] = previous_value


def _forward_attribute(name: str) -> Any:
    return property(attrgetter(f"_env.{name}"))


class TaskSettings:
    """A read-only proxy for the constructor arguments of a Gymnasium MuJoCo task. Each task has a subset of them."""

    contact_cost_range: tuple[float, float] = _forward_attribute("_contact_cost_range")
    contact_cost_weight: float = _forward_attribute("_contact_cost_weight")
    contact_force_range: tuple[float, float] = _forward_attribute("_contact_force_range")
    ctrl_cost_weight: float = _forward_attribute("_ctrl_cost_weight")
    exclude_current_positions: bool = _forward_attribute("_exclude_current_positions_from_observation")
    forward_reward_weight: float = _forward_attribute("_forward_reward_weight")
    healthy_angle_range: tuple[float, float] = _forward_attribute("_healthy_angle_range")
    healthy_reward: float = _forward_attribute("_healthy_reward")
    healthy_state_range: tuple[float, float] = _forward_attribute("_healthy_state_range")
    healthy_z_range: tuple[float, float] = _forward_attribute("_healthy_z_range")
    include_actuator_forces: bool = _forward_attribute("_include_qfrc_actuator_in_observation")
    include_body_velocities: bool = _forward_attribute("_include_cvel_in_observation")
    include_contact_forces: bool = _forward_attribute("_include_cfrc_ext_in_observation")
    include_inertias: bool = _forward_attribute("_include_cinert_in_observation")
    main_body: int | str = _forward_attribute("_main_body")
    reward_control_weight: float = _forward_attribute("_reward_control_weight")
    reward_dist_weight: float = _forward_attribute("_reward_dist_weight")
    terminate_when_unhealthy: bool = _forward_attribute("_terminate_when_unhealthy")

    def __init__(self, env: MujocoEnv) -> None:
        self._env = env


def get_attribute_dict(env: gym.Env) -> dict[str, Any]:
    """Return the dict that stores the public and private instance attributes of ``env``. It is not a copy."""
    return vars(env)


def get_instance_attributes(env: gym.Env) -> dict[str, object]:
    """Return the public and private instance attributes of ``env`` that can affect ``step``."""
    return {name: value for name, value in vars(env).items() if not name.startswith(_RESET_ONLY_PREFIXES)}


def clone_env[EnvType: gym.Env](env: EnvType) -> EnvType:
    """Return a deep copy of ``env``. Omit the pygame objects of classic control tasks, since they cannot be copied."""
    clone = copy.deepcopy(env, {id(vars(env).get(name)): None for name in ("screen", "clock", "surf")})
    clone.render_mode = None
    return clone


def get_time_limit_classes() -> list[type]:
    """Return Gymnasium's ``TimeLimit``, and the subclass that replaces it once rl-zoo3 is imported."""
    return [cls for cls in gym.wrappers.TimeLimit.__mro__ if issubclass(cls, gym.Wrapper) and cls is not gym.Wrapper]


def advance_time_limits(time_limits: Sequence[TimeLimit]) -> list[int]:
    """
    Increment the step count of each wrapper in ``time_limits``, unless the count would reach the wrapper's limit.

    :return: The indices of the wrappers that were not incremented. Their episodes are truncated at this step.
    """
    last_step_indices = []
    for index, time_limit in enumerate(time_limits):
        elapsed_steps = time_limit._elapsed_steps + 1  # type: ignore[operator]
        if elapsed_steps < time_limit._max_episode_steps:
            time_limit._elapsed_steps = elapsed_steps  # type: ignore[assignment]
        else:
            last_step_indices.append(index)
    return last_step_indices
