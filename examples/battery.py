"""
Train a battery controller for a building, and compare it with rule-based controllers on the test split.

Usage: python examples/battery.py [STEPS [BUILDING.csv [PRICES.csv]]]. Without files, the data is synthetic.
"""

import sys

import gymnasium as gym
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_robust import PPO, BatchVecEnv, InputBaselineCallback, evaluate

total_timesteps = int(sys.argv[1]) if len(sys.argv) > 1 else 500_000
files = dict(zip(["traces", "prices"], sys.argv[2:], strict=False))


def make_env():
    return gym.make("sb3_robust/Battery-v0", **files)


env = VecNormalize(make_vec_env(make_env, n_envs=32, seed=0, vec_env_cls=BatchVecEnv))
model = PPO(
    "MlpPolicy",
    env,
    learning_rate=LinearSchedule(3e-3, 0.0, end_fraction=1.0),
    n_steps=168,
    batch_size=672,
    n_epochs=4,
    policy_kwargs={"activation_fn": nn.ReLU, "log_std_init": -1.0},
    seed=0,
)
model.learn(total_timesteps, InputBaselineCallback("auto"))
print("Critic:", model.policy.baseline, getattr(model, "critic_selection", ""))

# evaluate uses the test split, which is the last 20% of the rows of the files.
episodes = evaluate(model, env_id="sb3_robust/Battery-v0", env_kwargs=files, suites=["nominal"], episodes=100)
print(episodes.groupby("agent")["return"].mean().rename("negative cost per week"))
