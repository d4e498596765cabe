"""
Trains and evaluates PD-VF and the methods that it is compared with, and prints the tables of docs/results/pdvf.md.

Repeat the command to resume it. Each finished method adds its agents to pdvf.csv.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from tables import upsert_rows

from sb3_robust import evaluate, load_agent, read_episodes
from sb3_robust.evaluation import AgentSpec
from sb3_robust.evaluation.intervals import estimate_sum_of_means
from sb3_robust.evaluation.transfer import summarize_transfer
from sb3_robust.families import get_family
from sb3_robust.vec_env.episode_runner import EpisodeRunner, EpisodeSpec

INDEX_COLUMNS = ["family", "method", "seed"]
#: The fault starts after `ONSET_STEP` steps. A reward rate is the mean of the last `RATE_STEPS` steps of an interval.
ONSET_STEP, RECOVERY_STEPS, RATE_STEPS = 200, 50, 10
#: The env steps of each test env's specialist. Every other method has the `n_timesteps` of nominal/ppo.yml.
SPECIALIST_TIMESTEPS = 2_000_000


class Family(NamedTuple):
    env_name: str
    #: The number of seeds of each method. The specialists of one seed are one run per test env.
    seed_counts: dict[str, int]
    n_episodes: int = 5
    env_kwargs: tuple[str, ...] = ()
    has_actuator_faults: bool = False


HEADLINE_SEED_COUNTS = {"pdvf": 5, "history": 5, "nominal": 3, "specialist": 1, "rl2": 3}
FAMILIES = {
    "rotation": Family("HalfCheetahRotation", HEADLINE_SEED_COUNTS, has_actuator_faults=True),
    "inversion": Family("HalfCheetahInversion", HEADLINE_SEED_COUNTS, has_actuator_faults=True),
    "rotation-quarter": Family(
        "HalfCheetahRotation",
        {"pdvf": 3, "history": 3, "nominal": 3, "specialist": 1},
        env_kwargs=("held_out:'quarter'",),
        has_actuator_faults=True,
    ),
    "spaceship": Family("Spaceship", {"pdvf": 5, "history": 3, "nominal": 3}, n_episodes=100),
    "swimmer": Family("SwimmerCurrent", {"pdvf": 3}),
    "ant-wind": Family("AntWind", {"pdvf": 3}, n_episodes=10),
    "ant-legs": Family("AntLegs", {"pdvf": 3}, n_episodes=10),
}


def run_study(family: Family, method: str, directory: Path, compare_flags: list[str]) -> pd.DataFrame:
    """Run `compare` for one method, and return one row per agent, per PD-VF ablation and per heuristic."""
    flags = ["--env", f"sb3_robust/{family.env_name}-v0", "--methods", method, "--seeds", family.seed_counts[method]]
    flags += ["--suite", "unseen", "--episodes", family.n_episodes, "--out", directory]
    flags += ["--env-kwargs", *family.env_kwargs] if family.env_kwargs else []
    flags += ["-n", SPECIALIST_TIMESTEPS] if method == "specialist" else []
    subprocess.run([sys.executable, "-m", "sb3_robust", "compare", *map(str, flags), *compare_flags], check=True)

    episodes = read_episodes(directory / "episodes.csv")
    # A heuristic has no training seed.
    seeds = episodes["agent"].str.extract(r"/seed-(\d+)")[0].fillna("0").astype(int).rename("seed")
    rows = episodes.groupby(["method", seeds])[["return"]].mean().to_dict("index")
    agent_seeds = sorted(set(seeds[episodes["role"] == "agent"]))
    for seed in agent_seeds:
        run_directory = directory / "runs" / method / f"seed-{seed}"
        if family.has_actuator_faults:
            rows[method, seed] |= measure_recovery(run_directory, family.n_episodes)
        if method == "pdvf":
            counts = re.search(r"Env steps: ([\d,]+) .*?, ([\d,]+) ", (run_directory / "train.log").read_text())
            rows[method, seed]["env steps"] = sum(int(count.replace(",", "")) for count in counts.groups())
            if seed == agent_seeds[0]:
                rows["population", seed] = measure_gap(run_directory, directory / "transfer", family.n_episodes)
    return pd.DataFrame.from_dict(rows, orient="index")


def measure_recovery(run_directory: Path, n_episodes: int) -> dict[str, float]:
    """Return the reward rates in the test envs before a fault in mid-episode, and `RECOVERY_STEPS` steps after it."""
    agent_spec = AgentSpec.from_source(run_directory, env_kwargs={"onset_step": ONSET_STEP})
    members = get_family(agent_spec.make_task_env()).test
    episodes = [EpisodeSpec(seed, options={"member": member}) for member in members for seed in range(n_episodes)]
    with EpisodeRunner([agent_spec.make_env() for _ in episodes]) as runner:
        trajectories = runner.collect_trajectories(agent_spec.agent, episodes, ONSET_STEP + RECOVERY_STEPS)
    rewards = trajectories.rewards.reshape(len(episodes), -1)
    return {
        "rate before fault": rewards[:, ONSET_STEP - RATE_STEPS : ONSET_STEP].mean(),
        "rate after fault": rewards[:, -RATE_STEPS:].mean(),
    }


def measure_gap(run_directory: Path, output_directory: Path, n_episodes: int) -> dict[str, float]:
    """Run the `transfer` suite for the population of a PD-VF run."""
    archive = Path(load_agent(run_directory).policy.policy_paths[0])
    population_directory = next(path for path in archive.parents if path.name.startswith("population-"))
    runs = sorted(path for path in population_directory.iterdir() if path.is_dir())
    episodes = evaluate(runs, output_directory, suites=["transfer"], episodes=max(2, n_episodes // 2))
    summary = summarize_transfer(episodes)
    return {"best per env": summary.best_per_env, "best single": summary.best_single}


def format_values(values: pd.Series) -> str:
    """Return the mean of `values` over the seeds, and the half-width of its 95% t-interval."""
    if len(values := values.dropna()) < 2:
        return "".join(f"{value:.4g}" for value in values)
    mean, _, upper_bound, _ = estimate_sum_of_means([values.to_numpy()[:, None]])
    return f"{mean:.4g} ± {upper_bound - mean:.3g}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags are passed to compare.", allow_abbrev=False
    )
    parser.add_argument("--out", type=Path, required=True, help="the directory of the studies")
    parser.add_argument("--families", nargs="*", choices=list(FAMILIES), default=list(FAMILIES))
    parser.add_argument("--methods", nargs="+", choices=list(HEADLINE_SEED_COUNTS), default=list(HEADLINE_SEED_COUNTS))
    parser.add_argument("--table", type=Path, default=Path(__file__).with_suffix(".csv"))
    args, compare_flags = parser.parse_known_args()
    # The methods are in order of importance, so that an unfinished study has the main rows of every family.
    for method in args.methods:
        for name in (name for name in args.families if method in FAMILIES[name].seed_counts):
            rows = run_study(FAMILIES[name], method, args.out / name / method, compare_flags)
            upsert_rows(args.table, [pd.concat({name: rows}, names=INDEX_COLUMNS)], INDEX_COLUMNS)
    for name, rows in pd.read_csv(args.table, index_col=INDEX_COLUMNS).groupby("family"):
        print(f"\n{name}\n{rows.dropna(axis=1, how='all').groupby('method').agg(format_values).to_string()}")


if __name__ == "__main__":
    main()
