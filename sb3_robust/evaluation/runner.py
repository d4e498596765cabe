"""Runs an evaluation, from the agents to the episode table and the report."""

import json
import os
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from sb3_robust.evaluation.agent_spec import EnvSource
from sb3_robust.evaluation.cache_keys import compute_cache_key
from sb3_robust.evaluation.config import EvaluationConfig
from sb3_robust.evaluation.entries import AgentSources, EvaluationEntry, create_entries
from sb3_robust.evaluation.episode_table import create_table
from sb3_robust.evaluation.next_step import HARDEN_CONFIG_FILE_NAME, plan_next_step
from sb3_robust.evaluation.plan import CompletedJob, EvaluationPlan, PlannedJob
from sb3_robust.evaluation.replay.manifest import MANIFEST_FILE_NAME, format_manifest
from sb3_robust.evaluation.replay.video import check_rendering, plan_videos
from sb3_robust.evaluation.results import format_result_files, save_files
from sb3_robust.evaluation.suites import Suite
from sb3_robust.evaluation.worst_case import plan_clean_controls, plan_comparisons, plan_worst_cases
from sb3_robust.jobs import preload_workers, run_jobs
from sb3_robust.perturbations import PerturbationSource, load_perturbations

#: Up to this number of episodes, starting worker processes takes longer than running the episodes.
_MAX_IN_PROCESS_EPISODES = 200
#: The name differs from those that users give their own configs, which the output must not replace.
_PERTURBATIONS_FILE_NAME = "evaluated-perturbations.yml"
_SCALE_FILE_NAME = "observation-scale.json"
_OPTIONAL_FILE_NAMES = {_PERTURBATIONS_FILE_NAME, _SCALE_FILE_NAME, HARDEN_CONFIG_FILE_NAME}

#: The unperturbed return for each entry name and seed.
type _CleanReturns = defaultdict[str, dict[int, float]]


def evaluate(
    runs: AgentSources,
    out: str | os.PathLike | None = None,
    *,
    env_id: EnvSource | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    gym_packages: Sequence[str] = (),
    perturbations: PerturbationSource | None = None,
    suites: Sequence[str | Suite] | None = None,
    episodes: int = EvaluationConfig.episodes,
    seed: int = EvaluationConfig.seed,
    epsilon: float | None = None,
    epsilon_units: str = EvaluationConfig.epsilon_units,
    adversary_steps: int = EvaluationConfig.adversary_steps,
    video: bool = False,
    workers: int | None = 1,
    statistics: str | os.PathLike | None = None,
    trust: bool = False,
) -> pd.DataFrame:
    """
    Evaluate agents under perturbations, all on the same episode seeds.

    :param runs: An rl-zoo3 run directory, an SB3 archive, a model or an agent, or a list of these. It can also be a
        dict from method names to runs. The report treats the runs of one method as different training seeds.
    :param out: The output directory for ``episodes.csv``, ``report.html`` and ``summary.json``.
    :param env_id: An env ID, or a function that creates the env. It overrides the env recorded in a saved run.
    :param env_kwargs: Keyword arguments of the env. Each overrides the argument of that name in a saved run.
    :param gym_packages: The modules that register the env. This process and each worker import them.
    :param perturbations: A perturbation config, its path, or its content as a dict. Its ranges are the budgets of the
        suites. ``None`` selects the config that the runs were trained with, if they all record the same one.
    :param suites: Names of registered suites, and :class:`Suite` objects. ``None`` selects the default suites that
        support the env. The built-in default suites are those that involve no training. They run at their budgets,
        whereas a suite that ``suites`` names also runs its curves and its grid.
    :param episodes: The number of episodes per condition.
    :param seed: The seed of the first episode.
    :param epsilon: The maximum perturbation magnitude of the attacks, in standard deviations of the
        observations. It takes precedence over ``perturbations``.
    :param epsilon_units: With ``"shared"``, all agents in an env get the same physical perturbation. With ``"agent"``,
        the standard deviations are those of each agent's ``VecNormalize``, as in published results.
    :param adversary_steps: The number of env steps for which the ``learned`` suite trains each adversary.
    :param video: Whether the report shows a video of each agent's worst episode, beside the clean one.
    :param workers: The number of processes, or ``None`` for one per CPU. With more than one process, a script needs a
        ``__main__`` guard.
    :param statistics: For a single run, a ``VecNormalize`` pickle to use, as in :func:`load_agent`.
    :param trust: Whether to load objects outside the allow-list, which can run arbitrary code.
    :return: The episode table, with one row per episode. ``attrs["notes"]`` lists the skipped suites and
        perturbations, and the differences between each agent's training env and evaluation env.
    """
    # `create_entries` imports `gym_packages`, which can register suites.
    entries = create_entries(runs, env_id, env_kwargs, gym_packages, statistics, trust)
    perturbations = None if perturbations is None else load_perturbations(perturbations)
    config = EvaluationConfig(
        suites, episodes, seed, epsilon, adversary_steps, perturbations=perturbations, epsilon_units=epsilon_units
    )
    output_directory = None if out is None else Path(out)
    # A cache key cannot detect that the code of a callable `env_id` or of a custom suite has changed.
    is_cacheable = not callable(env_id) and all(suite.is_cacheable for suite in config.selected_suites)
    if output_directory is not None and is_cacheable:
        entries = [_add_temporary_cache(entry, output_directory) for entry in entries]
    table = run_suites(entries, config, output_directory, workers, video)
    for entry in entries:
        if entry.cache_directory is not None:
            shutil.rmtree(entry.cache_directory, ignore_errors=True)
    return table


def run_suites(
    entries: Sequence[EvaluationEntry],
    config: EvaluationConfig,
    output_directory: Path | None,
    workers: int | None,
    video: bool = False,
) -> pd.DataFrame:
    """Validate and evaluate ``entries``, write the files to ``output_directory``, and return the episode table."""
    if video and output_directory is None:
        raise ValueError("video=True requires an output directory, got out=None")
    # Suites that are selected by name may have too few episodes to need workers.
    if config.suites is None:
        preload_workers(workers)
    config, config_notes = _select_recorded_perturbations(entries, config)
    plan = EvaluationPlan(config)
    for entry in entries:
        plan.add_entry(entry)
        if video:
            check_rendering(entry.agent_spec)
    if output_directory is not None:
        output_directory.mkdir(parents=True, exist_ok=True)

    completed_jobs, clean_returns = _run_plan(plan, workers)
    table = create_table([row for job in completed_jobs for row in _iter_rows(job, clean_returns)])
    table.attrs["notes"] = list(dict.fromkeys([*config_notes, *plan.notes]))
    if output_directory is not None:
        videos = plan_videos(completed_jobs, clean_returns) if video else []
        table.attrs["videos"] = [{"agent": item.agent, "path": item.path, "caption": item.caption} for item in videos]
        if next_step := plan_next_step(table, entries, plan.searched_configs, output_directory):
            table.attrs["next_step"] = {
                name: value for name, value in next_step._asdict().items() if name != "config_text"
            }
        files = format_result_files(table, plan.embeddings, config.selected_suites)
        files[MANIFEST_FILE_NAME] = format_manifest(plan, entries, completed_jobs, output_directory)
        if next_step:
            files[HARDEN_CONFIG_FILE_NAME] = next_step.config_text
        if config.perturbations is not None:
            files[_PERTURBATIONS_FILE_NAME] = yaml.safe_dump(
                config.perturbations.to_dict(), sort_keys=False, default_flow_style=None
            )
        if plan.observation_scales:
            scales = {name: scale._asdict() for name, scale in plan.observation_scales.items()}
            files[_SCALE_FILE_NAME] = json.dumps(scales, default=np.ndarray.tolist)
        save_files(output_directory, files, obsolete_names=_OPTIONAL_FILE_NAMES - files.keys())
        for planned_video in videos:
            planned_video.write_file(output_directory)
    return table


def _run_plan(plan: EvaluationPlan, workers: int | None) -> tuple[list[CompletedJob], _CleanReturns]:
    """Run the unperturbed episodes, then the perturbed ones, and then those that depend on the results of both."""
    config, planned_jobs = plan.config, plan.agent_jobs + plan.reference_jobs
    run_planned_jobs = partial(_run_planned_jobs, workers=workers, hide_progress=config.budget_only)

    clean_jobs = [planned_job for planned_job in planned_jobs if planned_job.suite.measures_clean_return]
    # The control jobs provide only the `clean_return` column, and add no rows.
    clean_results = run_planned_jobs([*clean_jobs, *plan_clean_controls(plan.agent_jobs)])
    clean_returns = _collect_clean_returns(clean_results)
    results = clean_results[: len(clean_jobs)] + run_planned_jobs(
        [
            PlannedJob(entry, suite, job.add_clean_returns(clean_returns[entry.name]))
            for entry, suite, job in planned_jobs
            if not suite.measures_clean_return
        ]
    )

    worst_case_jobs = list(plan_worst_cases(results, config.worst_case_seeds))
    comparison_jobs = plan_comparisons(results)
    later_results = iter(
        run_planned_jobs([*comparison_jobs.values(), *worst_case_jobs, *plan_clean_controls(worst_case_jobs)])
    )
    for index in comparison_jobs:
        results[index] = next(later_results)
    results += islice(later_results, len(worst_case_jobs))
    return _group_by_entry(results), _collect_clean_returns([*clean_results, *later_results])


def _select_recorded_perturbations(
    entries: Sequence[EvaluationEntry], config: EvaluationConfig
) -> tuple[EvaluationConfig, list[str]]:
    """If ``config`` has no perturbations, add those that all ``entries`` record. Also return notes for the report."""
    if config.perturbations is not None:
        return config, []
    recorded_configs = [entry.agent_spec.load_recorded_perturbations() for entry in entries]
    if not any(recorded_configs):
        return config, []
    if any(recorded_config != recorded_configs[0] for recorded_config in recorded_configs):
        note = (
            "The default budgets apply, since the runs do not all record the same perturbation config. "
            "To select a config, pass --perturbations."
        )
        return config, [note]
    note = "The budgets come from the perturbation config that was used in training."
    return replace(config, perturbations=recorded_configs[0]), [note]


def _add_temporary_cache(entry: EvaluationEntry, output_directory: Path) -> EvaluationEntry:
    """If ``entry`` is a saved run, return it with a cache directory, so that an interrupted evaluation can resume."""
    if entry.agent_spec.run is None:
        return entry
    return replace(entry, cache_directory=output_directory / f"episodes-{compute_cache_key(entry.name)}.unfinished")


def _run_planned_jobs(
    planned_jobs: Sequence[PlannedJob], workers: int | None, hide_progress: bool
) -> list[CompletedJob]:
    """Run the ``planned_jobs`` that have no cached records, and return all jobs with their records, in order."""
    records = {index: job.read_cache() or [] for index, (_, _, job) in enumerate(planned_jobs)}
    # The longest jobs start first, so that no worker is idle while the last one runs.
    indices = sorted(records, key=lambda index: not planned_jobs[index].job.is_iterative)
    pending_jobs = {index: planned_jobs[index] for index in indices if not records[index]}
    n_episodes = sum(len(job.cases) for _, _, job in pending_jobs.values())
    has_training = any(suite.involves_training for _, suite, _ in pending_jobs.values())
    if workers is None and n_episodes <= _MAX_IN_PROCESS_EPISODES and not has_training:
        workers = 1
    jobs = [job.to_job(f"evaluate {entry.name}") for entry, _, job in pending_jobs.values()]
    records.update(zip(pending_jobs, run_jobs(jobs, workers, hide_progress), strict=True))
    return [CompletedJob(*planned_job, records[index]) for index, planned_job in enumerate(planned_jobs)]


def _collect_clean_returns(completed_jobs: Sequence[CompletedJob]) -> _CleanReturns:
    clean_returns: _CleanReturns = defaultdict(dict)
    for job in completed_jobs:
        clean_returns[job.entry.name] |= {seed: record["return"] for _, seed, record in job.iter_episodes()}
    return clean_returns


def _group_by_entry(completed_jobs: Sequence[CompletedJob]) -> list[CompletedJob]:
    """Return ``completed_jobs`` grouped by ``entry.name``, with the groups in order of first occurrence."""
    names = list(dict.fromkeys(completed_job.entry.name for completed_job in completed_jobs))
    return sorted(completed_jobs, key=lambda completed_job: names.index(completed_job.entry.name))


def _iter_rows(completed_job: CompletedJob, clean_returns: _CleanReturns) -> Iterator[dict[str, object]]:
    entry = completed_job.entry
    job_columns = {
        "agent": entry.name,
        "method": entry.method,
        "role": entry.role,
        "env": entry.agent_spec.env_id or "your env",
        "suite": completed_job.suite.name,
    }
    for condition, seed, record in completed_job.iter_episodes():
        yield {
            **job_columns,
            # The episodes in all training envs form one matrix, whichever env each agent was trained on.
            "env_kwargs": entry.format_env_kwargs(omit_member=condition.split is not None),
            "condition": condition.name,
            "seed": seed,
            **condition.columns,
            **record,
            **record["columns"],
            "clean_return": clean_returns[entry.name].get(seed),
        }
