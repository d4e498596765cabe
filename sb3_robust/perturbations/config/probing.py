"""The random rollouts from which the default config of an env is derived."""

import copy
from contextlib import nullcontext
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_robust.simulators.mujoco.access import is_mujoco_env
from sb3_robust.simulators.mujoco.sandbox import sample_actions, sandbox

_N_STEPS = 200


@dataclass
class Rollouts:
    """For each random step, the action, and the observations before and after it."""

    actions: list[Any]
    previous_observations: list[Any] = field(default_factory=list)
    observations: list[Any] = field(default_factory=list)
    #: The ``info`` keys whose values were all numbers or booleans.
    scalar_info_keys: list[str] = field(default_factory=list)


def copy_env(env: gym.Env) -> gym.Env:
    """Return a deep copy of ``env``, or ``env`` if copying fails. An unwrapped MuJoCo env is shared."""
    unwrapped_env = env.unwrapped
    try:
        return copy.deepcopy(env, {id(unwrapped_env): unwrapped_env} if is_mujoco_env(unwrapped_env) else {})
    except Exception:  # The objects of a foreign simulator can raise any exception.
        return env


def record_rollouts(env: gym.Env) -> Rollouts:
    """Step ``env`` with seeded random actions. An unwrapped MuJoCo env is restored afterwards."""
    # rl-zoo3's `TimeLimit` adds a key of its own, which is not part of the task.
    rollouts, is_scalar = Rollouts(sample_actions(env, _N_STEPS)), {"TimeLimit.truncated": False}
    with sandbox(env.unwrapped) if is_mujoco_env(env.unwrapped) else nullcontext():
        observation = copy.deepcopy(env.reset(seed=0)[0])
        for action in rollouts.actions:
            rollouts.previous_observations.append(observation)
            observation, _, terminated, truncated, info = env.step(action)
            rollouts.observations.append(observation := copy.deepcopy(observation))
            for key, value in info.items():
                is_scalar[key] = is_scalar.get(key, isinstance(key, str)) and isinstance(value, Real | np.bool)
            if terminated or truncated:
                observation = copy.deepcopy(env.reset()[0])
    rollouts.scalar_info_keys = [key for key in is_scalar if is_scalar[key]]
    return rollouts


def round_significant(value: float, n_digits: int = 2) -> float:
    """Return ``value`` with ``n_digits`` significant digits, so that it is readable in a file."""
    return float(f"{value:.{n_digits}g}")
