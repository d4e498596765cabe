"""
Compare the returns of SB3's PPO and of sb3-robust's on Hopper-v5, with the hyperparameters of the `nominal` method.

Each line of the output is the mean return of one run over deterministic episodes on the task's own integrator.
"""

import argparse

import stable_baselines3
import torch as th
from speed_worker import create_vec_env, load_hopper_config
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

import sb3_robust

LEARNERS = ["sb3", "sb3_robust", "fast_integrator"]
N_TIMESTEPS, N_EPISODES, EVALUATION_SEED = 1_000_000, 20, 10**6


def train_and_evaluate(learner: str, seed: int) -> float:
    config = load_hopper_config(use_plugin=True) | {"policy": "MlpPolicy"}
    del config["n_timesteps"]
    env = VecNormalize(create_vec_env("Hopper-v5", config.pop("n_envs"), "batch"), gamma=config["gamma"])
    algorithm_class = stable_baselines3.PPO if learner == "sb3" else sb3_robust.PPO
    callback = sb3_robust.FastIntegratorCallback() if learner == "fast_integrator" else None
    model = algorithm_class(env=env, seed=seed, device="cpu", **config).learn(N_TIMESTEPS, callback)
    evaluation_env = VecNormalize(create_vec_env("Hopper-v5", N_EPISODES, "batch"), training=False)
    evaluation_env.obs_rms = env.obs_rms
    evaluation_env.seed(EVALUATION_SEED)
    return evaluate_policy(model, evaluation_env, N_EPISODES)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=LEARNERS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1000, 2000, 3000, 4000, 5000])
    args = parser.parse_args()
    th.set_num_threads(1)
    for learner in args.learners:
        for seed in args.seeds:
            print(f"{learner},{seed},{train_and_evaluate(learner, seed):.0f}", flush=True)


if __name__ == "__main__":
    main()
