"""A wrapper from whose observation a feed-forward policy can infer the dynamics."""

from collections.abc import Sequence
from typing import Self

import gymnasium as gym
import numpy as np

from sb3_robust.common.spaces import extend_box, is_flat_box, is_flat_float_box
from sb3_robust.common.validation import check_integer
from sb3_robust.simulators.batching import (
    BatchableWrapper,
    BatchValues,
    ResetFunction,
    ResetResult,
    StepContext,
    StepFunction,
    StepResults,
)

MAX_HISTORY_LENGTH = 1000


class ObservationActionHistory(BatchableWrapper, gym.utils.RecordConstructorArgs, vectorized=True):
    """
    Appends the last ``history_length`` steps to the observation, newest first.

    A step consists of the observation before it, followed by its action, clipped to the action space. The steps before
    the start of the episode are zero.

    :param env: An env whose observation space and action space are flat ``Box`` spaces.
    :param history_length: The number of steps.
    """

    def __init__(self, env: gym.Env, history_length: int) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, history_length=history_length)
        gym.Wrapper.__init__(self, env)
        observation_space, action_space = env.observation_space, env.action_space
        if not (is_flat_float_box(observation_space) and is_flat_box(action_space)):
            raise ValueError(
                "ObservationActionHistory requires flat Box spaces of floats, "
                f"got observation_space={observation_space} and action_space={action_space}"
            )
        self.history_length = check_integer("history_length", history_length, high=MAX_HISTORY_LENGTH)
        self._frame_size, self._action_bounds = observation_space.shape[0], (action_space.low, action_space.high)
        self._step_size = self._frame_size + action_space.shape[0]
        self.observation_space = extend_box(observation_space, self.history_length * self._step_size)
        self._observation = np.empty(0)

    def get_batch_signature(self) -> dict[str, object]:
        return {"history_length": self.history_length}

    @classmethod
    def reset_batch(cls, wrappers: Sequence[Self], reset_wrapped_envs: ResetFunction) -> list[ResetResult]:
        results = []
        for wrapper, (observation, info) in zip(wrappers, reset_wrapped_envs(), strict=True):
            wrapper._observation = np.pad(observation, (0, wrapper.history_length * wrapper._step_size))
            results.append((wrapper._observation.copy(), info))
        return results

    @classmethod
    def step_batch(
        cls, wrappers: Sequence[Self], step_wrapped_envs: StepFunction, context: StepContext, actions: BatchValues
    ) -> StepResults:
        results, first_wrapper = step_wrapped_envs(actions), wrappers[0]
        previous_observations = np.array([wrapper._observation for wrapper in wrappers])
        previous_frames = previous_observations[:, : first_wrapper._frame_size]
        older_steps = previous_observations[:, first_wrapper._frame_size : -first_wrapper._step_size]
        blocks = results.observations, previous_frames, np.clip(actions, *first_wrapper._action_bounds), older_steps
        observations = np.concatenate(blocks, axis=1, dtype=previous_observations.dtype)
        for wrapper, observation in zip(wrappers, observations, strict=True):
            wrapper._observation = observation
        results.observations = observations.copy()
        return results
