"""Measurement of what a Gymnasium wrapper or a VecEnv wrapper does to the observation."""

import copy
import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecNormalize

from sb3_robust.agents import ObservationNormalizer
from sb3_robust.agents.observation_path import ObservationPath
from sb3_robust.common.rng import preserve_rng_state
from sb3_robust.common.spaces import flatten_observation

type AnyWrapper = gym.Wrapper | VecEnvWrapper

#: The number of consecutive values that identify an element of a frame. It suffices for binary elements.
_SIGNATURE_LENGTH = 40


class WrapperEffect(NamedTuple):
    """The result of :func:`measure_wrapper`."""

    #: The path that the wrapper applies, or ``None`` if it computes new values or drops values of the newest frame.
    path: ObservationPath | None
    #: Whether one ``step`` of the wrapper runs several steps of the wrapped env.
    skips_frames: bool


_effects: WeakKeyDictionary[AnyWrapper, WrapperEffect | None] = WeakKeyDictionary()


def measure_wrapper(wrapper: AnyWrapper) -> WrapperEffect | None:
    """
    Run a copy of ``wrapper`` around a stub env, and return its effect. The result is cached.

    The effect of a ``VecNormalize`` excludes the normalization. The result is ``None`` if ``wrapper`` cannot be copied,
    or if it requires the real env.
    """
    if wrapper not in _effects:
        try:
            with preserve_rng_state(), warnings.catch_warnings(action="ignore"):
                frames, outputs, skips_frames = _run_copy(wrapper)
        except Exception:  # The code of `wrapper` can raise any exception for the stub.
            _effects[wrapper] = None
        else:
            _effects[wrapper] = WrapperEffect(_fit_path(frames, outputs), skips_frames)
    return _effects[wrapper]


def get_wrapped_env(wrapper: AnyWrapper) -> gym.Env | VecEnv:
    """Return the env that ``wrapper`` wraps directly."""
    return wrapper.venv if isinstance(wrapper, VecEnvWrapper) else wrapper.env


class _StubEnv(gym.Env):
    """Has the spaces of ``env``, returns seeded random observations, and never ends an episode."""

    def __init__(self, env: gym.Env | VecEnv, seed: int) -> None:
        self.observation_space, self.action_space = copy.deepcopy((env.observation_space, env.action_space))
        self.observation_space.seed(seed)
        self.action_space.seed(seed)
        self.frame, self.step_count = np.empty(0), 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return self.step(None)[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation = _sample_observation(self.observation_space)
        self.frame, self.step_count = flatten_observation(observation).astype(float), self.step_count + 1
        return observation, 0.0, False, False, {}


def _sample_observation(space: spaces.Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _sample_observation(subspace) for key, subspace in space.items()}
    if not (isinstance(space, spaces.Box) and space.dtype.kind == "f"):
        return space.sample()
    # The magnitudes range from 0.01 to 1000, so that a wrapper that rounds or clips is detected.
    values = space.np_random.standard_normal(space.shape) * 10 ** space.np_random.uniform(-2, 3, space.shape)
    is_inside = (space.low < values) & (values < space.high)
    if not is_inside.all():
        values = np.where(is_inside | (space.low == space.high), values, space.sample())
    return values.astype(space.dtype)


def _copy_wrapper(wrapper: AnyWrapper, stub: gym.Env | VecEnv) -> Any:
    """Return a deep copy of ``wrapper``, in which each reference to a wrapped env refers to ``stub``."""
    # The attributes are copied directly, because the `__getstate__` of `VecNormalize` omits some of them.
    clone = object.__new__(type(wrapper))
    deepcopy_memo: dict[int, object] = {id(wrapper): clone}
    env: gym.Env | VecEnv = wrapper
    while isinstance(env, gym.Wrapper | VecEnvWrapper):
        env = get_wrapped_env(env)
        deepcopy_memo[id(env)] = stub
    if isinstance(wrapper, VecEnvWrapper):
        deepcopy_memo[id(wrapper.class_attributes)] = wrapper.class_attributes
    vars(clone).update(copy.deepcopy(vars(wrapper), deepcopy_memo))
    return clone


def _run_copy(wrapper: AnyWrapper) -> tuple[np.ndarray, np.ndarray, bool]:
    """
    Run two episodes, so that state that survives a reset is detected.

    :return: The newest frames and the outputs, both of shape ``(2, n_calls, size)``, and ``skips_frames``.
    """
    n_envs, normalizer = wrapper.num_envs if isinstance(wrapper, VecEnvWrapper) else 1, None
    stubs = [_StubEnv(get_wrapped_env(wrapper), seed) for seed in range(n_envs)]
    action = _StubEnv(wrapper, 0).action_space.sample()
    if isinstance(wrapper, VecEnvWrapper):
        clone = _copy_wrapper(wrapper, DummyVecEnv([partial(stubs.__getitem__, index) for index in range(n_envs)]))
        action = np.array([action] * n_envs)
    else:
        clone = _copy_wrapper(wrapper, stubs[0])
    if isinstance(clone, VecNormalize):
        clone.training, normalizer = False, ObservationNormalizer.from_vec_normalize(clone)
    frames, outputs, skips_frames = [], [], False

    def record_result(result: Any) -> None:
        output, frame = result[0] if isinstance(result, tuple) else result, stubs[0].frame
        if isinstance(wrapper, VecEnvWrapper):
            output = {key: output[key][0] for key in output} if isinstance(output, Mapping) else output[0]
        if normalizer is not None:
            frame = normalizer.normalize_observations(frame.reshape(normalizer.mean.shape)).ravel()
        frames.append(frame)
        outputs.append(flatten_observation(output).astype(float))

    for _ in range(2):
        record_result(clone.reset())
        n_steps, initial_step_count = _count_frames(frames[0], outputs[0]) + _SIGNATURE_LENGTH, stubs[0].step_count
        for _ in range(n_steps):
            record_result(clone.step(action))
        skips_frames |= stubs[0].step_count > initial_step_count + n_steps
    # A policy receives float32 values, so a wrapper that only converts the dtype changes nothing.
    shape = 2, n_steps + 1, -1
    return np.array(frames, np.float32).reshape(shape), np.array(outputs, np.float32).reshape(shape), skips_frames


def _count_frames(frame: np.ndarray, output: np.ndarray) -> int:
    return math.ceil(output.size / frame.size)


def _fit_path(frames: np.ndarray, outputs: np.ndarray) -> ObservationPath | None:
    """Return the path that maps ``frames`` to ``outputs`` and retains the whole newest frame, if there is one."""
    frame_size, shape = frames.shape[-1], outputs.shape[-1:]
    if np.array_equal(frames, outputs):
        return ObservationPath.create_identity(shape)
    lagged_frames = [frames[0, : frames.shape[1] - lag] for lag in range(_count_frames(frames[0], outputs[0]))]
    signatures = np.concatenate([_compute_signatures(values) for values in lagged_frames])
    order = signatures.argsort()
    sources = order.take(np.searchsorted(signatures, _compute_signatures(outputs[0]), sorter=order), mode="clip")
    lags, indices = np.divmod(sources, frame_size)
    path = ObservationPath(indices, lags, np.where(lags > 0, outputs[0, 0], 0.0).astype(float), shape)
    if not np.array_equal(np.sort(indices[lags == 0]), np.arange(frame_size)):
        return None
    for candidate in (path, replace(path, padding=np.zeros(shape), repeats_first_frame=True)):
        if all(_is_consistent(candidate, *episode) for episode in zip(frames, outputs, strict=True)):
            return candidate
    return None


def _compute_signatures(values: np.ndarray) -> np.ndarray:
    """Return a hash of the last ``_SIGNATURE_LENGTH`` values of each column of the float32 array ``values``."""
    weights = np.random.default_rng(0).integers(2**64, size=_SIGNATURE_LENGTH, dtype=np.uint64)
    return weights @ values[-_SIGNATURE_LENGTH:].view(np.uint32)


def _is_consistent(path: ObservationPath, frames: np.ndarray, outputs: np.ndarray) -> bool:
    """Return whether ``path`` maps the ``frames`` of one episode to ``outputs``."""
    for index, (frame, output) in enumerate(zip(frames, outputs, strict=True)):
        previous_values = path.gather_previous_values(list(frames[max(index - path.max_lag, 0) : index]))
        if not np.array_equal(np.where(path.get_newest_mask(not index), frame[path.indices], previous_values), output):
            return False
    return True
