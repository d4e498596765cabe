"""Env ids and helpers that step envs."""

import numpy as np

VECTORIZED_ENV_IDS = [
    f"{name}-v5" for name in ("InvertedPendulum", "HalfCheetah", "Hopper", "Walker2d", "Swimmer", "Ant", "Humanoid")
]
V5_ENV_IDS = VECTORIZED_ENV_IDS + [
    f"{name}-v5" for name in ("HumanoidStandup", "InvertedDoublePendulum", "Reacher", "Pusher")
]
V4_ENV_IDS = [env_id.replace("v5", "v4") for env_id in V5_ENV_IDS if env_id != "Pusher-v5"]
CLASSIC_ENV_IDS = ["CartPole-v1", "Pendulum-v1"]
ALL_ENV_IDS = V5_ENV_IDS + V4_ENV_IDS + CLASSIC_ENV_IDS


def sample_actions(env, n_actions, seed=0):
    env.action_space.seed(seed)
    return [env.action_space.sample() for _ in range(n_actions)]


def collect_trajectory(env, n_steps=30, seed=0):
    """Return the observations and rewards under seeded random actions, across episodes, as one flat array."""
    observations, rewards = [env.reset(seed=seed)[0]], []
    for action in sample_actions(env, n_steps):
        observation, reward, terminated, truncated, _ = env.step(action)
        observations.append(observation)
        rewards.append(reward)
        if terminated or truncated:
            observations.append(env.reset()[0])
    return np.concatenate([np.ravel(observations), rewards])


def get_state(env):
    task = env.unwrapped
    return task.state_vector() if hasattr(task, "data") else np.array(task.state, dtype=float)
