"""A task that PPO learns in a few thousand steps, and on which the best action depends on a hidden parameter."""

import os
import signal

import gymnasium as gym
import numpy as np

TARGET_ID = "Target-v0"
#: Under this config, the best action is about 0.3 lower than without it.
OFFSET_CONFIG = {"parameters": {"offset": {"range": [0.5, 0.7], "operation": "add"}}}


class TargetEnv(gym.Env):
    """The reward is ``2 - (action + offset - observation) ** 2``. Step ``TARGET_KILL_STEP`` kills the process."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (1,)), gym.spaces.Box(-2, 2, (1,))

    offset, step_count = 0.0, 0

    def get_parameters(self):
        return {"offset": self.offset}

    def set_parameters(self, parameters):
        self.offset = parameters["offset"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._sample_target(), {}

    def step(self, action):
        self.step_count += 1
        if str(self.step_count) == os.environ.get("TARGET_KILL_STEP"):
            signal.raise_signal(signal.SIGKILL)
        reward = 2.0 - float(action[0] + self.offset - self.target) ** 2
        return self._sample_target(), reward, False, False, {}

    def _sample_target(self):
        self.target = self.np_random.uniform(0, 1)
        return np.array([self.target], np.float32)


gym.register(TARGET_ID, TargetEnv, max_episode_steps=10)
