"""
Trains and evaluates the state baseline and the input-dependent baselines on the input-driven tasks.

Repeat the command to resume it. Each finished study adds its agents to baselines.csv. baselines_targets.csv compares
`input` with the state baseline on each task. The steps per second are wall-clock rates, so use an idle machine.
Further flags, such as --workers, are passed to `compare`.
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

import pandas as pd
from tables import upsert_rows

from sb3_robust import read_episodes
from sb3_robust.evaluation.intervals import estimate_sum_of_means

INDEX_COLUMNS = ["task", "budget", "method", "seed"]
MAIN_METHODS = ("nominal", "input")
N_HEADLINE_SEEDS, N_OTHER_SEEDS = 5, 3
MIN_SPEED_RATIO = 0.85
#: The seed in the rows of the rule-based policies.
REFERENCE_SEED = -1


class Task(NamedTuple):
    env_name: str
    algo: str
    n_timesteps: int
    n_episodes: int
    #: The number of seeds of `MAIN_METHODS`.
    n_seeds: int = N_OTHER_SEEDS
    #: Whether `MAIN_METHODS` are also trained for half of the steps.
    has_half_budget: bool = False
    other_methods: tuple[str, ...] = ()
    #: The env kwargs that name a path within --data.
    data_paths: tuple[tuple[str, str], ...] = ()


FIXED_CRITICS = ("input-replay", "input-lookahead", "input-meta", "input-multi", "input-lstm", "input-clock")
BITRATE_PATHS = (("traces", "norway-3g"),)
BATTERY_PATHS = (("traces", "citylearn/Building_1.csv"), ("prices", "citylearn/pricing.csv"))
TASKS = {
    "battery": Task("Battery", "ppo", 1_000_000, 200, N_HEADLINE_SEEDS, True, FIXED_CRITICS[:3], BATTERY_PATHS),
    "bitrate": Task("Bitrate", "ppo", 1_500_000, 100, N_HEADLINE_SEEDS, True, FIXED_CRITICS[:3], BITRATE_PATHS),
    "ten-servers": Task("LoadBalance", "ppo", 3_000_000, 400, N_HEADLINE_SEEDS, True, FIXED_CRITICS),
    "ten-servers-a2c": Task("LoadBalance", "a2c", 4_000_000, 400),
    "two-servers": Task("LoadBalanceTwoServers", "ppo", 1_000_000, 400),
    "grid-world": Task("GridWorld", "ppo", 100_000, 100),
    "arm": Task("ArmTracking", "ppo", 1_000_000, 100),
    "tiles": Task("HalfCheetahTiles", "ppo", 1_000_000, 30),
    "walker": Task(
        "Walker2dWind", "trpo", 1_200_000, 30, N_HEADLINE_SEEDS, False, (*FIXED_CRITICS[1:4], "mpo", "mpo-input")
    ),
}


def iter_studies(task: Task, parts: list[str]) -> Iterator[tuple[float, tuple[str, ...], int]]:
    """Yield the fraction of the task's steps, the methods and the number of seeds of each call of `compare`."""
    if "targets" in parts:
        yield 1.0, MAIN_METHODS, task.n_seeds
        if task.has_half_budget:
            yield 0.5, MAIN_METHODS, task.n_seeds
    if "comparisons" in parts and task.other_methods:
        yield 1.0, task.other_methods, N_OTHER_SEEDS


def read_run(directory: Path) -> dict[str, Any]:
    """Return the steps per second of the run in `directory`, and the result of its selection of a critic."""
    rates = re.findall(r"\| +fps +\| (\d+)", (directory / "train.log").read_text(encoding="utf-8"))
    with ZipFile(next(path for path in directory.glob("*/*/*.zip") if path.stem.endswith("-v0"))) as archive:
        selection = json.loads(archive.read("data")).get("critic_selection", {})
    return {
        "steps per second": float(rates[-1]) if rates else None,
        "critic": selection.get("baseline"),
        "selection step": selection.get("timestep"),
        **{f"{name} reduction": reduction for name, reduction in selection.get("reductions", {}).items()},
    }


def summarize_study(directory: Path) -> pd.DataFrame:
    """Return one row for each agent and each rule-based policy of the last call of `compare` on `directory`."""
    rows = []
    for agent_name, mean_return in read_episodes(directory / "episodes.csv").groupby("agent")["return"].mean().items():
        method, _, seed = str(agent_name).partition("/seed-")
        run_columns = read_run(directory / "runs" / str(agent_name)) if seed else {}
        rows.append({"method": method, "seed": int(seed or REFERENCE_SEED), "return": mean_return, **run_columns})
    return pd.DataFrame(rows)


def check_targets(agents: pd.DataFrame) -> dict[str, Any]:
    """Compare `input` with the state baseline, given the rows of one task. A margin is half of a 95% t-interval."""
    row: dict[str, Any] = {}
    for label, method in (("state", "nominal"), ("input", "input")):
        for suffix, budget in (("", 1.0), (" at half", 0.5)):
            if len(returns := agents.loc[(agents["method"] == method) & (agents["budget"] == budget), "return"]):
                mean, _, upper_bound, _ = estimate_sum_of_means([returns.to_numpy()[:, None]])
                row |= {label + suffix: mean, f"{label}{suffix} margin": upper_bound - mean}
    full_runs = agents[agents["budget"] == 1.0].groupby("method")
    rates = full_runs["steps per second"].median()
    return row | {
        "critics": " ".join(full_runs.get_group("input")["critic"].fillna("state")),
        "speed ratio": (speed_ratio := rates["input"] / rates["nominal"]),
        "is not worse": row["input"] + row["input margin"] >= row["state"] - row["state margin"],
        "reaches state at half": row["input at half"] >= row["state"] if "input at half" in row else None,
        "is fast enough": speed_ratio >= MIN_SPEED_RATIO,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path, required=True, help="the directory of the studies")
    parser.add_argument("--data", type=Path, required=True, help="the directory that has norway-3g/ and citylearn/")
    parser.add_argument("--tasks", nargs="+", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--parts", nargs="+", choices=["targets", "comparisons"], default=["targets", "comparisons"])
    parser.add_argument("--step-factor", type=float, default=1.0, help="scales all numbers of steps, for a quick test")
    parser.add_argument("--table", type=Path, default=Path(__file__).with_suffix(".csv"))
    args, compare_flags = parser.parse_known_args()
    for name in args.tasks:
        task = TASKS[name]
        env_kwargs = [f"{key}:{str((args.data / path).resolve(strict=True))!r}" for key, path in task.data_paths]
        for budget, methods, n_seeds in iter_studies(task, args.parts):
            directory = args.out / f"{name}-{budget:g}"
            flags = ["--env", f"sb3_robust/{task.env_name}-v0", "--algo", task.algo, "--methods", *methods]
            flags += ["--seeds", n_seeds, "-n", round(budget * args.step_factor * task.n_timesteps), "--out", directory]
            flags += ["--suite", "nominal", "--episodes", task.n_episodes, *compare_flags]
            flags += ["--env-kwargs", *env_kwargs] if env_kwargs else []
            subprocess.run([sys.executable, "-m", "sb3_robust", "compare", *map(str, flags)], check=True)
            new_rows = summarize_study(directory).assign(task=name, budget=budget).set_index(INDEX_COLUMNS)
            upsert_rows(args.table, [new_rows], INDEX_COLUMNS)
    tasks = pd.read_csv(args.table).groupby("task")
    targets = pd.DataFrame(
        [{"task": name} | check_targets(rows) for name, rows in tasks if "input" in rows["method"].array]
    )
    targets.to_csv(args.table.with_stem(f"{args.table.stem}_targets"), index=False, float_format="%g")
    print(targets.to_string(index=False))


if __name__ == "__main__":
    main()
