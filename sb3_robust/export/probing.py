"""Measurement of what passes through the wrappers of a run."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_robust.common.spaces import are_observations_close, flatten_observation
from sb3_robust.simulators.batching import StepResult

_N_STEPS = 100
#: The offsets reveal a wrapper that changes only unusual observations, for example by clipping.
_OFFSET_SCALES = (0.0, 100.0)


class Recorder(gym.Wrapper):
    """Applies ``transform`` to the floating-point arrays of each observation, and records the latest step."""

    def __init__(self, env: gym.Env, transform: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(env)
        self._transform = transform
        #: Flat copies of the latest observation and action.
        self.last_observation = self.last_action = np.empty(0)
        self.last_reward, self.step_count = 0.0, 0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        self.last_reward, self.step_count = 0.0, 0
        return self._record_observation(observation), info

    def step(self, action: Any) -> StepResult:
        self.last_action = np.array(action).ravel()
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.last_reward, self.step_count = float(reward), self.step_count + 1
        return self._record_observation(observation), reward, terminated, truncated, info

    def _record_observation(self, observation: Any) -> Any:
        observation = self._transform_floats(observation)
        self.last_observation = flatten_observation(observation).copy()
        return observation

    def _transform_floats(self, observation: Any) -> Any:
        if isinstance(observation, Mapping):
            return {key: self._transform_floats(value) for key, value in observation.items()}
        array = np.asarray(observation)
        return self._transform(array).astype(array.dtype) if array.dtype.kind == "f" else observation


def find_wrapper_effect(wrapper: gym.Wrapper, is_reward_observed: bool) -> str | None:
    """Return which input or output of the policy ``wrapper`` changes in a rollout with random actions, or ``None``."""
    inner_env, rng, scale = wrapper.env, np.random.default_rng(0), 0.0
    offset_env = gym.wrappers.TransformReward(inner_env, lambda reward: float(reward) + scale * rng.normal())
    recorder = wrapper.env = Recorder(
        offset_env if is_reward_observed else inner_env, lambda values: values + scale * rng.normal(size=values.shape)
    )
    wrapper.action_space.seed(0)
    try:
        for scale in _OFFSET_SCALES:  # noqa: B007
            observation, is_done = wrapper.reset(seed=0)[0], False
            for _ in range(_N_STEPS):
                if not are_observations_close(flatten_observation(observation), recorder.last_observation):
                    return "the observation"
                if is_done:
                    observation, is_done = wrapper.reset()[0], False
                    continue
                action, step_count = _sample_action(wrapper, rng), recorder.step_count
                observation, reward, terminated, truncated, _ = wrapper.step(action.copy())
                is_done = terminated or truncated
                if recorder.step_count != step_count + 1:
                    return "the number of env steps per action"
                if not are_observations_close(np.ravel(action), recorder.last_action):
                    return "the action"
                if is_reward_observed and float(reward) != recorder.last_reward:
                    return "the reward, which the agent observes"
    finally:
        wrapper.env = inner_env
    return None


def get_action_mask(env: gym.Env) -> np.ndarray | None:
    """Return the valid actions of ``env`` as in sb3-contrib, or ``None`` if ``env`` does not mask actions."""
    return np.ravel(env.get_wrapper_attr("action_masks")()) > 0 if env.has_wrapper_attr("action_masks") else None


def _sample_action(env: gym.Env, rng: np.random.Generator) -> Any:
    space = env.action_space
    if isinstance(space, gym.spaces.Box) and space.is_bounded():
        # A clipped policy often selects the bounds.
        margin = 0.1 * (space.high - space.low)
        return rng.uniform(space.low - margin, space.high + margin).clip(space.low, space.high).astype(space.dtype)
    if isinstance(space, gym.spaces.Discrete) and (mask := get_action_mask(env)) is not None:
        return space.sample(mask.astype(np.int8))
    return space.sample()
