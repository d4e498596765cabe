"""Registers an InvertedPendulum whose process receives ``SIGNAL_NAME`` when an instance takes step ``SIGNAL_STEP``."""

import os
import signal

import gymnasium as gym
from gymnasium.envs.mujoco.inverted_pendulum_v5 import InvertedPendulumEnv


class SignalAtStep(gym.Wrapper):
    step_count = 0

    def step(self, action):
        self.step_count += 1
        if str(self.step_count) == os.environ.get("SIGNAL_STEP"):
            signal.raise_signal(signal.Signals[os.environ["SIGNAL_NAME"]])
        return super().step(action)


gym.register("Signalling-v0", lambda **kwargs: SignalAtStep(InvertedPendulumEnv(**kwargs)), max_episode_steps=20)
