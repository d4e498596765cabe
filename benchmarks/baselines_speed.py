"""Measures the speed and memory of each input-dependent baseline, and LoadBalance's step rate. Use an idle machine."""

import argparse
import time
import tracemalloc
from functools import partial
from statistics import median

import gymnasium as gym
import numpy as np
import torch as th
from sb3_contrib import TRPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_robust import BatchVecEnv, InputBaselineCallback, MlpPolicy

N_TRAINING_ENVS, N_STEPPING_ENVS = 32, 64
#: ``None`` is SB3's state-value critic.
BASELINES = (None, "replay", "lookahead", "lstm", "multi", "meta")
#: The settings of the zoo configs. LoadBalance simulates fastest, so the overhead of a critic is largest there.
MODEL_FACTORIES = {
    "LoadBalance": partial(PPO, n_steps=500, batch_size=1000, n_epochs=4),
    "Walker2dWind": partial(TRPO, n_steps=128, batch_size=512, cg_max_steps=10),
}


def make_env(task: str, n_envs: int) -> BatchVecEnv:
    return make_vec_env(partial(gym.make, f"sb3_robust/{task}-v0"), n_envs, seed=0, vec_env_cls=BatchVecEnv)


def measure_training_rate(task: str, baseline: str | None, n_rollouts: int, **model_kwargs: int) -> float:
    """Return the env steps per second of ``learn``."""
    env, policy_kwargs = VecNormalize(make_env(task, N_TRAINING_ENVS)), {"activation_fn": th.nn.ReLU}
    model = MODEL_FACTORIES[task](MlpPolicy, env, policy_kwargs=policy_kwargs, seed=0, **model_kwargs)
    callback = None if baseline is None else InputBaselineCallback(baseline)
    start_time = time.perf_counter()
    model.learn(n_rollouts * N_TRAINING_ENVS * model.n_steps, callback)
    return model.num_timesteps / (time.perf_counter() - start_time)


def measure_peak_bytes_per_step(baseline: str | None, n_steps: int) -> float:
    """Return the peak bytes per env step that NumPy and Python allocate, including the buffer and feature cache."""
    tracemalloc.start()
    measure_training_rate("LoadBalance", baseline, 1, n_steps=n_steps, n_epochs=1)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes / (N_TRAINING_ENVS * n_steps)


def measure_step_rate(n_steps: int) -> float:
    """Return the env steps per second of LoadBalance with random actions."""
    env = make_env("LoadBalance", N_STEPPING_ENVS)
    env.reset()
    action_batches = np.random.default_rng(0).integers(10, size=(n_steps, N_STEPPING_ENVS))
    start_time = time.perf_counter()
    for actions in action_batches:
        env.step(actions)
    return action_batches.size / (time.perf_counter() - start_time)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=5, help="the number of rollouts per measurement")
    parser.add_argument("--rounds", type=int, default=3, help="the number of repetitions of each speed measurement")
    args = parser.parse_args()
    th.set_num_threads(1)

    step_rate = median(measure_step_rate(2000) for _ in range(args.rounds))
    print(f"Load balancing, {N_STEPPING_ENVS} envs: {step_rate:,.0f} steps per second")
    for task in MODEL_FACTORIES:
        training_rates = np.array(
            [
                [measure_training_rate(task, baseline, args.rollouts) for baseline in BASELINES]
                for _ in range(args.rounds)
            ]
        )
        relative_rates = np.median(training_rates[:, 1:] / training_rates[:, :1], axis=0)
        print(f"{task}: state {np.median(training_rates[:, 0]):,.0f} steps per second;", end="")
        rate_cells = (f" {baseline} {rate:.0%}" for baseline, rate in zip(BASELINES[1:], relative_rates, strict=True))
        print(*rate_cells, flush=True)
    for baseline in BASELINES:
        memory_cells = [
            f"{measure_peak_bytes_per_step(baseline, n_steps):,.0f} at {n_steps}" for n_steps in (250, 1000)
        ]
        print(f"Bytes per step, {baseline or 'state'}: {', '.join(memory_cells)}")


if __name__ == "__main__":
    main()
