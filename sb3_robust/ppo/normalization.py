"""The step of SB3's ``VecNormalize`` with less overhead, and with bit-identical results."""

from collections.abc import Callable
from functools import partial
from typing import TypeGuard, cast

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn


def create_step_function(env: VecEnv) -> Callable[[np.ndarray], VecEnvStepReturn]:
    """Return a function that is equivalent to ``env.step``."""
    if not (_is_unmodified(env, VecNormalize) and env.norm_obs):
        return env.step
    if not all(_is_unmodified(moments, RunningMeanStd) for moments in (env.obs_rms, env.ret_rms)):
        return env.step
    space = env.venv.observation_space
    has_float_observations = isinstance(space, spaces.Box) and space.dtype in (np.float32, np.float64)
    return partial(_step_normalized_env, env) if has_float_observations else env.step


def _is_unmodified[T](instance: object, expected_class: type[T]) -> TypeGuard[T]:
    """Return whether ``instance`` has exactly the methods of ``expected_class``."""
    return type(instance) is expected_class and not any(map(callable, vars(instance).values()))


def _step_normalized_env(env: VecNormalize, actions: np.ndarray) -> VecEnvStepReturn:
    if not (env.training and env.norm_obs and env.norm_reward):
        return env.step(actions)
    env.venv.step_async(actions)
    raw_observations, rewards, dones, infos = env.venv.step_wait()
    env.old_obs, env.old_reward = cast(np.ndarray, raw_observations), rewards
    env.returns = env.returns * env.gamma + rewards
    moments = cast(RunningMeanStd, env.obs_rms)
    _update_moments(moments, env.old_obs)
    _update_moments(env.ret_rms, env.returns)

    std = np.sqrt(moments.var + env.epsilon)
    for index in dones.nonzero()[0].tolist():
        env.returns[index], info = 0.0, infos[index]
        if "terminal_observation" in info:
            info["terminal_observation"] = _clip_values(
                (info["terminal_observation"] - moments.mean) / std, env.clip_obs
            )
    observations = _clip_values((env.old_obs - moments.mean) / std, env.clip_obs)
    return observations, _clip_values(rewards / np.sqrt(env.ret_rms.var + env.epsilon), env.clip_reward), dones, infos


def _update_moments(moments: RunningMeanStd, values: np.ndarray) -> None:
    # `np.mean` and `np.var` do the same arithmetic, but their argument handling takes longer than the arithmetic.
    mean = np.add.reduce(values) / len(values)
    deviations = values - mean
    moments.update_from_moments(mean, np.add.reduce(deviations * deviations) / len(values), len(values))


def _clip_values(values: np.ndarray, bound: float) -> np.ndarray:
    return values.clip(-bound, bound).astype(np.float32)
