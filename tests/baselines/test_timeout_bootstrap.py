"""Compares the value that is bootstrapped at a truncation with its closed form."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_robust import InputBaselineCallback, InputDriven
from sb3_robust.baselines import BASELINES
from tests.baselines.helpers import GAMMA

EPISODE_LENGTH, N_ENVS = 10, 16
CRITIC_OPTIONS = {"lstm": {"n_units": 4, "horizon": 4}, "multi": {"n_sequences": 2}}


class ConstantRewardEnv(gym.Env):
    """The reward is constant, and the env never terminates, so the value is ``reward / (1 - GAMMA)``."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, reward):
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        return np.array([self.reward], np.float32), {}

    def step(self, action):
        return np.array([self.reward], np.float32), self.reward, False, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("baseline", "sequence_length"), [*((baseline, EPISODE_LENGTH) for baseline in BASELINES), ("clock", 12)]
)
def test_bootstrap_value_matches_geometric_series(baseline, sequence_length):
    def make_env(reward):
        env = gym.wrappers.TimeLimit(ConstantRewardEnv(reward), EPISODE_LENGTH)
        return InputDriven(env, lambda rng: rng.normal(size=sequence_length), lambda env, inputs: None)

    rewards = np.resize([1.0, 1.0, -0.5, -0.5], N_ENVS)
    env = DummyVecEnv([lambda reward=reward: make_env(reward) for reward in rewards])
    batch_size = N_ENVS * EPISODE_LENGTH
    ppo_kwargs = {"n_epochs": 6, "gamma": GAMMA, "gae_lambda": 1.0, "policy_kwargs": {"net_arch": [32]}, "seed": 0}
    model = PPO("MlpPolicy", env, lambda remaining: 0.05 * remaining, EPISODE_LENGTH, batch_size, **ppo_kwargs)
    model.learn(25 * batch_size, InputBaselineCallback(baseline, **CRITIC_OPTIONS.get(baseline, {})))
    bootstrap_values = (model.rollout_buffer.rewards[-1] - rewards) / GAMMA
    np.testing.assert_allclose(bootstrap_values, rewards / (1 - GAMMA), atol=0.5)
