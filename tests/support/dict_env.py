"""An env with a ``Dict`` observation."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class DictEnv(gym.Env):
    """Returns seeded random observations, whose keys are not in sorted order."""

    def __init__(self, has_image=False):
        entries = {
            "velocity": spaces.Box(-np.inf, np.inf, (3,), np.float64),
            "mode": spaces.Discrete(3),
            "position": spaces.Box(-1, 1, (2,), np.float32),
            "count": spaces.Box(0, 20, (2,), np.int64),
        }
        if has_image:
            entries["image"] = spaces.Box(0, 255, (36, 40, 3), np.uint8)
        self.observation_space = spaces.Dict(list(entries.items()))
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), -float(np.square(action).sum()), False, False, {}
