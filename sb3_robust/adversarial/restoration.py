"""Restoring the noise settings of the training env when ``learn`` returns or raises."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv

from sb3_robust.common.wrapper_utils import find_instances
from sb3_robust.jobs import WORKER_DISCONNECT_ERRORS
from sb3_robust.perturbations import NoiseWrapper, call_on_envs


@contextmanager
def preserve_noise_setting(env: VecEnv, name: str) -> Iterator[None]:
    """On exit, restore the setting ``name`` for each kind of noise in each env of ``env``."""
    env_indices = [index for index, has_noise in enumerate(env.env_is_wrapped(NoiseWrapper)) if has_noise]
    values_per_env = call_on_envs(env, partial(_get_setting_per_kind, name=name))
    try:
        yield
    finally:
        with suppress(*WORKER_DISCONNECT_ERRORS):
            for env_index, values in zip(env_indices, values_per_env, strict=True):
                for kind, value in values.items():
                    env.env_method(NoiseWrapper.configure_noise.__name__, kind, indices=env_index, **{name: value})


def _get_setting_per_kind(env: gym.Env, name: str) -> dict[str, float]:
    return {wrapper.noise_kind: getattr(wrapper, name) for wrapper in find_instances(env, NoiseWrapper)}
