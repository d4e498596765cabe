"""Times the mass-by-friction grid of `evaluate` against a loop of `evaluate_policy`. Run it on an idle machine."""

import argparse
import time
from functools import partial
from itertools import product

import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_robust import DynamicsNoise
from sb3_robust.evaluation import EvaluationConfig
from sb3_robust.evaluation.entries import create_entries
from sb3_robust.evaluation.episode_table import GRID_KIND
from sb3_robust.evaluation.plan import EvaluationPlan
from sb3_robust.jobs import run_jobs
from sb3_robust.serialization import SavedRun, find_run

FACTORS = [tenths / 10 for tenths in range(5, 16)]


def measure_sb3_throughput(run: SavedRun, n_envs: int, stride: int) -> float:
    """Return the env steps per second of `evaluate_policy`, measured on every `stride`-th grid point."""
    model, n_steps, start_time = PPO.load(run.archive, device="cpu"), 0, time.perf_counter()
    for mass_factor, friction_factor in list(product(FACTORS, repeat=2))[stride // 2 :: stride]:
        ranges = {"mass:torso": (mass_factor, mass_factor), "friction": (friction_factor, friction_factor)}
        wrapper = partial(DynamicsNoise, parameters=ranges)
        env = make_vec_env(run.env_id, n_envs, seed=0, wrapper_class=wrapper)
        env = VecNormalize.load(str(run.statistics_files[-1]), env)
        env.training = False
        _, episode_lengths = evaluate_policy(model, env, max(n_envs, 10), return_episode_rewards=True)
        n_steps += sum(episode_lengths)
    return n_steps / (time.perf_counter() - start_time)


def measure_suite_throughput(run_path: str) -> float:
    """Return the env steps per second of `evaluate` on the complete grid, including the startup of the workers."""
    start_time, plan = time.perf_counter(), EvaluationPlan(EvaluationConfig(["dynamics"]))
    plan.add_entry(create_entries(run_path, None)[0])
    jobs = [job.to_job("grid") for _, _, job in plan.agent_jobs if job.cases[0].condition.kind == GRID_KIND]
    n_steps = sum(record["length"] for records in run_jobs(jobs, hide_progress=True) for record in records)
    return n_steps / (time.perf_counter() - start_time)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", help="rl-zoo3 run directories of PPO with VecNormalize")
    parser.add_argument("--stride", type=int, default=24, help="time every STRIDE-th of the 121 grid points")
    args = parser.parse_args()
    th.set_num_threads(1)
    for run_path in args.runs:
        run, throughput = find_run(run_path), measure_suite_throughput(run_path)
        speedups = {n_envs: throughput / measure_sb3_throughput(run, n_envs, args.stride) for n_envs in (1, 20)}
        comparison = ", ".join(f"{speedup:.1f}x SB3 with n_envs={n_envs}" for n_envs, speedup in speedups.items())
        print(f"{run.env_id}: {throughput:,.0f} steps per second, {comparison}")


if __name__ == "__main__":
    main()
