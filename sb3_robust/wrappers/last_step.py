"""A wrapper that provides the observations of RL² (Duan et al., 2016)."""

from collections.abc import Sequence
from typing import Self

import gymnasium as gym
import numpy as np

from sb3_robust.common.spaces import extend_box, is_flat_box
from sb3_robust.simulators.batching import (
    BatchableWrapper,
    BatchValues,
    ResetFunction,
    ResetResult,
    StepContext,
    StepFunction,
    StepResults,
)


class ObserveLastStep(BatchableWrapper, gym.utils.RecordConstructorArgs, vectorized=True):
    """
    Appends the previous action and the previous reward to the observation. Both are zero after a reset.

    :param env: An env whose observation space and action space are flat ``Box`` spaces.
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        observation_space, action_space = env.observation_space, env.action_space
        if not (is_flat_box(observation_space) and is_flat_box(action_space)):
            raise ValueError(
                "ObserveLastStep requires flat Box spaces, "
                f"got observation_space={observation_space} and action_space={action_space}"
            )
        self._n_appended_dimensions = action_space.shape[0] + 1
        self.observation_space = extend_box(observation_space, self._n_appended_dimensions)

    @classmethod
    def reset_batch(cls, wrappers: Sequence[Self], reset_wrapped_envs: ResetFunction) -> list[ResetResult]:
        padding = 0, wrappers[0]._n_appended_dimensions
        return [(np.pad(observation, padding), info) for observation, info in reset_wrapped_envs()]

    @classmethod
    def step_batch(
        cls, wrappers: Sequence[Self], step_wrapped_envs: StepFunction, context: StepContext, actions: BatchValues
    ) -> StepResults:
        results = step_wrapped_envs(actions)
        observations, rewards = np.asarray(results.observations), np.asarray(results.rewards)[:, None]
        results.observations = np.concatenate([observations, actions, rewards], axis=1, dtype=observations.dtype)
        return results
