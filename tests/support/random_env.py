"""An env with arbitrary spaces, whose observations do not depend on the actions."""

import copy

import gymnasium as gym
import numpy as np

DEFAULT_OBSERVATION_SPACE, DEFAULT_ACTION_SPACE = gym.spaces.Box(-2, 2, (5,)), gym.spaces.Box(-1, 1, (2,))


class RandomEnv(gym.Env):
    """Each step terminates the episode with probability 0.15, and independently truncates it with probability 0.15."""

    def __init__(self, observation_space=DEFAULT_OBSERVATION_SPACE, action_space=DEFAULT_ACTION_SPACE):
        self.observation_space, self.action_space = copy.deepcopy(observation_space), action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        terminated, truncated = (self.np_random.random(2) < 0.15).tolist()
        reward = float(np.sum(action)) + self.np_random.normal()
        return self.observation_space.sample(), reward, terminated, truncated, {"is_success": terminated}
