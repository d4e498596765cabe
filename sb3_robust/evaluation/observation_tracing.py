"""Measurement of the effect of a run's wrappers on the observations of the task env."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

from sb3_robust.agents import Agent
from sb3_robust.agents.dict_observations import unflatten_dict
from sb3_robust.common.rng import preserve_rng_state
from sb3_robust.common.spaces import flatten_observation
from sb3_robust.common.wrapper_utils import find_instances
from sb3_robust.perturbations import NoiseWrapper, ObservationNoise, connect
from sb3_robust.perturbations.connection import collect_appended_values

#: Takes a function that wraps the task env, and returns the agent's env with that wrapper inside the run's wrappers.
type EnvBuilder = Callable[[Callable[[gym.Env], gym.Env]], gym.Env]

_N_STEPS = 20


class _Trace(NamedTuple):
    """The flat observations of a rollout, with one row per step of the agent."""

    task_observations: np.ndarray
    #: The observations that the agent receives, without the physical parameters that ``DynamicsNoise`` appends.
    agent_observations: np.ndarray
    n_appended: int


def is_observation_preserved(build_env: EnvBuilder) -> bool:
    """Return whether the agent receives the observations of the task env, followed by any appended parameters."""
    # The offsets reveal a wrapper that changes only unusual observations, for example by clipping.
    traces = (_trace_rollout(build_env, offset_scale) for offset_scale in (0.0, 10.0))
    return all(np.array_equal(trace.task_observations, trace.agent_observations) for trace in traces)


def can_connect_agent(build_env: EnvBuilder, agent: Agent) -> bool:
    """Return whether noise on the task env can account for the run's wrappers, as it can for a frame stack."""
    agent = copy.copy(agent)
    agent.observation_std = np.ones(agent.observation_shape)

    def build_connected_env(wrap_task_env: Callable[[gym.Env], gym.Env]) -> gym.Env:
        env = build_env(lambda task_env: ObservationNoise(wrap_task_env(task_env), 1.0, units="normalized"))
        connect(env, agent)
        return env

    try:
        # `connect` checks some wrappers only while the env runs.
        _trace_rollout(build_connected_env, 0.0)
    except ValueError:
        return False
    return True


def propagate_mask(build_env: EnvBuilder, task_mask: np.ndarray) -> np.ndarray:
    """Return, for each dimension of the agent's observation, whether it depends on a dimension in ``task_mask``."""
    clean_trace, offset_trace = (_trace_rollout(build_env, scale * task_mask) for scale in (0.0, 1.0))
    is_changed = (clean_trace.agent_observations != offset_trace.agent_observations).any(axis=0)
    return np.pad(is_changed, (0, clean_trace.n_appended))


@preserve_rng_state()
def _trace_rollout(build_env: EnvBuilder, offset_scale: float | np.ndarray) -> _Trace:
    """Run seeded random actions, and add Gaussian offsets of size ``offset_scale`` to float task observations."""
    rng, latest_observation = np.random.default_rng(0), np.empty(0)

    def add_offsets(space: spaces.Space, observation: Any) -> Any:
        nonlocal latest_observation
        values = flatten_observation(observation)
        observation = _replace_floats(space, observation, values + offset_scale * rng.normal(size=values.shape))
        latest_observation = flatten_observation(observation)
        return observation

    with build_env(lambda env: TransformObservation(env, partial(add_offsets, env.observation_space), None)) as env:
        env.action_space.seed(0)
        observation, is_done = env.reset(seed=0)[0], False
        rows = [(latest_observation, flatten_observation(observation))]
        while len(rows) <= _N_STEPS and not is_done:
            observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
            rows.append((latest_observation, flatten_observation(observation)))
            is_done = terminated or truncated
        n_appended = len(collect_appended_values(find_instances(env, NoiseWrapper)))
    task_observations, agent_observations = map(np.array, zip(*rows, strict=True))
    return _Trace(task_observations, agent_observations[:, : agent_observations.shape[1] - n_appended], n_appended)


def _replace_floats(space: spaces.Space, observation: Any, flat_values: np.ndarray) -> Any:
    """Return ``observation`` with its floating-point arrays replaced by the corresponding ``flat_values``."""
    if isinstance(space, spaces.Dict):
        values = unflatten_dict(space, flat_values)
        return {key: _replace_floats(space[key], observation[key], values[key]) for key in observation}
    array = np.asarray(observation)
    return flat_values.reshape(array.shape).astype(array.dtype) if array.dtype.kind == "f" else observation
