"""
Trains and evaluates the methods under the conditions of robustness_suites.py, and prints the table of their returns.

Repeat the command to resume it. Each finished study adds its agents to robustness.csv.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from robustness_suites import GROUPS, TEST_SUITES, compute_returns
from tables import upsert_rows

from sb3_robust import read_episodes
from sb3_robust.evaluation.intervals import estimate_sum_of_means

DIRECTORY = Path(__file__).resolve().parent
MAIN_METHODS = ["nominal", "domain-randomization", "robust"]
#: `nominal` is first in every study, since the first agent defines the unit of epsilon.
OTHER_METHODS = ["nominal", "arpl", "smooth", *map(str, sorted(DIRECTORY.glob("ablations/*.yml")))]
N_EPISODES = 20
INDEX_COLUMNS = ["env", "method", "agent"]


class Task(NamedTuple):
    n_timesteps: int
    n_seeds: int


TUNING_TASKS = ("Hopper-v5", "Walker2d-v5", "HalfCheetah-v5")
TASKS = {
    **dict.fromkeys(TUNING_TASKS, Task(5_000_000, 5)),
    "Swimmer-v5": Task(5_000_000, 3),
    "Ant-v5": Task(5_000_000, 3),
    "Go1Velocity-v0": Task(3_000_000, 3),
    "InvertedDoublePendulum-v5": Task(2_000_000, 3),
}


def run_command(*arguments: object) -> None:
    # The workers import robustness_suites too.
    search_path = os.pathsep.join(filter(None, [str(DIRECTORY), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "sb3_robust", *map(str, arguments)]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": search_path})


def get_env_flags(env_id: str, args: argparse.Namespace) -> list[str]:
    return ["--env", env_id, "--gym-packages", "robustness_suites", *args.gym_packages]


def run_study(env_id: str, methods: list[str], n_seeds: int, args: argparse.Namespace) -> pd.DataFrame:
    """Run `compare`, and return one row per agent. Domain randomization trains under the tested config."""
    directory, n_timesteps = args.out / env_id, args.n_timesteps or TASKS[env_id].n_timesteps
    flags = ["--methods", *methods, "--seeds", n_seeds, "-n", n_timesteps, "--perturbations", f"{directory}.yml"]
    flags += ["--suite", *TEST_SUITES, "--episodes", N_EPISODES, "--out", directory]
    flags += ["--reuse-stale"] * args.reuse_stale
    run_command("compare", *get_env_flags(env_id, args), *flags)
    returns = compute_returns(read_episodes(directory / "episodes.csv")).round()
    return returns.assign(env=env_id).reset_index().set_index(INDEX_COLUMNS)


def summarize_agents(agents: pd.DataFrame) -> pd.DataFrame:
    """Return the median seed of each method, with its clean return and its loss relative to those of `nominal`."""
    methods = agents.groupby(["env", "method"], sort=False)
    medians = methods[["clean", *GROUPS, "perturbed"]].median()
    nominal = medians.xs("nominal", level="method").reindex(medians.index, level="env")
    medians["clean ratio"] = medians["clean"] / nominal["clean"]
    for column in ("perturbed", "untrained"):
        losses, nominal_losses = (nominal["clean"] - returns[column] for returns in (medians, nominal))
        medians[f"{column} loss ratio"] = losses / nominal_losses
    seeds = methods["perturbed"]
    interval = seeds.agg(lambda returns: estimate_sum_of_means([returns.to_numpy()[:, None]]).high) - seeds.mean()
    return medians.assign(**{"perturbed mean": seeds.mean(), "95% interval": interval}).round(2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the directory of the studies")
    parser.add_argument("--tasks", nargs="*", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--other-methods", action="store_true", help="run arpl, smooth and the ablations instead")
    parser.add_argument("--gym-packages", nargs="+", default=[], help="the module that registers Go1Velocity-v0")
    parser.add_argument("--reuse-stale", action="store_true", help="passed to compare")
    parser.add_argument("--table", type=Path, default=DIRECTORY / "robustness.csv")
    parser.add_argument("-n", "--n-timesteps", type=int, help="replace the budget of each task")
    args = parser.parse_args()
    # An env that cannot be created fails here, and not after hours.
    for env_id in args.tasks:
        if not (config_path := args.out / f"{env_id}.yml").exists():
            run_command("init", *get_env_flags(env_id, args), "--out", config_path)
    for env_id in args.tasks:
        if args.other_methods and env_id not in TUNING_TASKS:
            continue
        methods, n_seeds = (OTHER_METHODS, 3) if args.other_methods else (MAIN_METHODS, TASKS[env_id].n_seeds)
        upsert_rows(args.table, [run_study(env_id, methods, n_seeds, args)], INDEX_COLUMNS)
    print(summarize_agents(pd.read_csv(args.table, index_col=INDEX_COLUMNS)).to_string())


if __name__ == "__main__":
    main()
