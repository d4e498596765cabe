"""Helpers for stacks of Gymnasium wrappers."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from sb3_robust.common.gymnasium_internals import replace_methods
from sb3_robust.common.protocols import HasSplits
from sb3_robust.common.spaces import flatten_observation


def iter_wrappers(env: gym.Env) -> Iterator[gym.Wrapper]:
    """Yield the wrappers of ``env``, outermost first."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def find_instances[T](env: gym.Env, cls: type[T]) -> list[T]:
    """Return the instances of ``cls`` among the wrappers of ``env`` and ``env.unwrapped``, outermost first."""
    return [layer for layer in (*iter_wrappers(env), env.unwrapped) if isinstance(layer, cls)]


@contextmanager
def record_observations(env: object, method_names: Iterable[str]) -> Iterator[list[np.ndarray]]:
    """Yield a list that receives a flat copy of each observation that the methods of an env or a VecEnv return."""
    observations: list[np.ndarray] = []

    def record(method: Callable, *args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        observations.append(extract_observation(result))
        return result

    with replace_methods(env, method_names, record):
        yield observations


def extract_observation(result: Any) -> np.ndarray:
    """Return a flat copy of the observation in ``result``, the return value of a reset or a step."""
    return flatten_observation(result[0] if isinstance(result, tuple) else result).copy()


def apply_split(env: gym.Env, split: str) -> gym.Env:
    """Call ``use_split(split)`` on every family and input-driven layer of ``env``, and return ``env``."""
    for layer in find_instances(env, HasSplits):
        layer.use_split(split)
    return env


class InjectedWrapper(gym.Wrapper):
    """
    A wrapper that another wrapper inserts into the wrapper stack.

    ``spec`` omits the inserted wrapper, because ``gym.make(spec)`` would otherwise add it twice.
    """

    @property
    def spec(self) -> EnvSpec | None:
        return self.env.spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        self.env.spec = spec


def find_replaced_methods(layer: gym.Env) -> frozenset[str]:
    """Return the methods of the class of ``layer`` that an attribute of the instance overrides."""
    cls: type = type(layer)
    return _get_method_names(cls).intersection(layer.__dict__)


@cache
def _get_method_names(cls: type) -> frozenset[str]:
    return frozenset(name for name, _ in inspect.getmembers(cls, inspect.isfunction))
