"""
Runs the smaller studies of docs/results/robust.md. Each part writes its own table, with one row per agent.

Repeat the command to resume it. The parts `learned` and `history` use the agents that robustness.py has trained.
"""

import argparse
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from m2td3_suite import SUITE_NAME
from robustness import DIRECTORY, N_EPISODES, TUNING_TASKS, run_command
from robustness_suites import TEST_SUITES, compute_returns

from sb3_robust import read_episodes
from sb3_robust.cli.commands import EXIT_NOT_IMPROVED
from sb3_robust.perturbations import load_perturbations
from sb3_robust.perturbations.config.writing import format_perturbations

PUBLISHED_RUNS = ["ppo/Hopper-v3_1", "a2c/HalfCheetah-v3_1", "trpo/Walker2d-v3_1"]
#: The faults that a history could reveal: a latency of up to three steps, and motors with 20 to 100% of their force.
HISTORY_CASES = {
    "latency": ("Walker2d-v5", {"latency": {"action": {"steps": [0, 3]}}}),
    "weak motors": ("HalfCheetah-v5", {"parameters": {"gain:*": [0.2, 1.0]}}),
}
HISTORY_LENGTHS = (0, 3)
M2TD3_SETS = {"Hopper-v5": "hopper", "Walker2d-v5": "walker2d", "HalfCheetah-v5": "half_cheetah"}
M2TD3_FLAGS = ["-n", 4_000_000, "--gym-packages", "m2td3_suite", "--suite", SUITE_NAME, "--episodes", 10]
#: SAC has one update per 16 steps, since one per step would take hours for each agent.
M2TD3_METHODS = {
    "ppo": ["--methods", "domain-randomization", "robust", "--seeds", 3],
    "sac": ["--methods", "domain-randomization", "--seeds", 1, "-params", "n_envs:16", "gradient_steps:1"],
}


def harden_run(run: Path, directory: Path, *flags: object) -> Path:
    """Return the hardened run, or `run` if no checkpoint beats it."""
    try:
        run_command("harden", run, "--out", directory, "--suite", "nominal", "--trust", *flags)
    except subprocess.CalledProcessError as error:
        if error.returncode != EXIT_NOT_IMPROVED:
            raise
        return run
    return directory


def evaluate_runs(runs: list[Path], directory: Path, *flags: object) -> pd.DataFrame:
    if not (path := directory / "episodes.csv").exists():
        flags = "--episodes", N_EPISODES, "--gym-packages", "robustness_suites", "--trust", *flags
        run_command("evaluate", *runs, "--out", directory, *flags)
    return read_episodes(path)


def compute_suite_means(episodes: pd.DataFrame) -> pd.DataFrame:
    return episodes[episodes["detail"].isna()].pivot_table("return", "agent", "suite", sort=False)


def list_runs(env_id: str, method: str, args: argparse.Namespace) -> list[Path]:
    return sorted((args.robustness / env_id / "runs" / method).glob("seed-?"))


def measure_published_agents(args: argparse.Namespace) -> Iterator[pd.DataFrame]:
    for name in PUBLISHED_RUNS:
        run, directory = args.agents / name, args.out / "published" / name
        runs = [*dict.fromkeys([run, harden_run(run, directory / "hardened")])]
        returns = compute_returns(evaluate_runs(runs, directory / "test", "--suite", *TEST_SUITES))
        yield returns.reset_index(drop=True).assign(run=name, agent=["published", "hardened"][: len(runs)])


def measure_learned_attacks(args: argparse.Namespace) -> Iterator[pd.DataFrame]:
    """Attack the `robust` agents in their own standard deviations, as the literature does."""
    for env_id in TUNING_TASKS:
        flags = "--suite", "nominal", "learned", "--epsilon-units", "agent"
        episodes = evaluate_runs(list_runs(env_id, "robust", args), args.out / "learned" / env_id, *flags)
        yield compute_suite_means(episodes).reset_index(drop=True).rename_axis("seed").reset_index().assign(env=env_id)


def measure_histories(args: argparse.Namespace) -> Iterator[pd.DataFrame]:
    for fault, (env_id, config) in HISTORY_CASES.items():
        (directory := args.out / "history" / fault).mkdir(parents=True, exist_ok=True)
        (config_path := directory / "config.yml").write_text(format_perturbations(load_perturbations(config), []))
        flags = "--perturbations", config_path
        for seed, run in enumerate(list_runs(env_id, "nominal", args)[:3]):
            runs = {"nominal": run}
            for length in HISTORY_LENGTHS:
                hardened_directory = directory / f"history-{length}-seed-{seed}"
                runs[f"history {length}"] = harden_run(run, hardened_directory, "--history", length, *flags)
            for method, each in runs.items():
                test_directory = directory / f"test {method}-seed-{seed}"
                episodes = evaluate_runs([each], test_directory, "--suite", "nominal", "randomized", *flags)
                yield compute_suite_means(episodes).assign(env=env_id, fault=fault, method=method, seed=seed)


def measure_m2td3_sets(args: argparse.Namespace) -> Iterator[pd.DataFrame]:
    for algo, method_flags in M2TD3_METHODS.items():
        for env_id, name in M2TD3_SETS.items():
            directory, config_path = args.out / "m2td3" / algo / env_id, DIRECTORY.parent / f"examples/m2td3/{name}.yml"
            flags = "--env", env_id, "--algo", algo, "--perturbations", config_path, "--out", directory
            run_command("compare", *flags, *M2TD3_FLAGS, *method_flags)
            episodes = read_episodes(directory / "episodes.csv").query("suite == @SUITE_NAME and detail.isna()")
            means = episodes.pivot_table("return", "agent", "condition")
            returns = pd.DataFrame({"worst": means.min(axis=1), "average": means.mean(axis=1)})
            yield returns.reset_index().assign(env=env_id, algo=algo)


PARTS = {
    "published": measure_published_agents,
    "learned": measure_learned_attacks,
    "history": measure_histories,
    "m2td3": measure_m2td3_sets,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the directory of the studies")
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--robustness", type=Path, help="the --out of robustness.py")
    parser.add_argument("--agents", type=Path, help="a clone of DLR-RM/rl-trained-agents")
    args = parser.parse_args()
    for part in args.parts:
        table = pd.concat(PARTS[part](args)).round()
        table.to_csv(DIRECTORY / f"hardening_{part}.csv", index=False)
        print(table.to_string(index=False))


if __name__ == "__main__":
    main()
