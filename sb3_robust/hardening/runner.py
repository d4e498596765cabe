"""``harden_agent``, which owns the output directory: its settings, its lock and its report."""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from sb3_robust.common.file_io import lock_directory, write_file_atomically
from sb3_robust.common.provenance import describe_changes
from sb3_robust.common.validation import check_bool, check_fraction, check_integer, check_number
from sb3_robust.evaluation import AgentSpec, EvaluationConfig, EvaluationEntry, run_suites
from sb3_robust.finetuning.record import HardeningRecord, describe_record
from sb3_robust.hardening.job import WORK_DIRECTORY_NAME, HardeningJob
from sb3_robust.jobs import DEFAULT_CHECKPOINT_INTERVAL
from sb3_robust.perturbations import (
    PerturbationConfig,
    PerturbationSource,
    create_default_perturbations,
    load_perturbations,
)
from sb3_robust.wrappers.history import MAX_HISTORY_LENGTH

DEFAULT_TIMESTEPS = 1_500_000
REPORT_DIRECTORY_NAME = "report"
#: The settings of the command and, once the training has ended, its ``HardeningRecord``.
_RECORD_FILE_NAME = "hardening.json"


class HardeningError(RuntimeError):
    """No checkpoint had a higher perturbed return than the input, and a sufficient clean return."""


@dataclass(frozen=True)
class HardeningResult:
    """The result of :func:`harden_agent`."""

    #: The rl-zoo3 run directory of the hardened agent.
    directory: Path
    #: The validations, and the ranges that stayed infeasible.
    record: HardeningRecord
    #: The episode table of the report, with the methods ``before`` and ``after``.
    episodes: pd.DataFrame


def harden_agent(
    run: str | os.PathLike,
    out: str | os.PathLike,
    *,
    perturbations: PerturbationSource | None = None,
    n_timesteps: int = DEFAULT_TIMESTEPS,
    seed: int = 0,
    min_clean_ratio: float = 0.9,
    history_length: int = 0,
    fast_integrator: bool = False,
    hyperparams: Mapping[str, Any] | None = None,
    env_id: str | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    gym_packages: Sequence[str] = (),
    suites: Sequence[str] | None = None,
    episodes: int = EvaluationConfig.episodes,
    workers: int | None = 1,
    checkpoint_interval: float = DEFAULT_CHECKPOINT_INTERVAL,
    statistics: str | os.PathLike | None = None,
    trust: bool = False,
) -> HardeningResult:
    """
    Fine-tune a saved agent under perturbations, and write the best checkpoint with a before-and-after report.

    A call with the same arguments resumes an interrupted one.

    :param run: An rl-zoo3 run directory or an SB3 archive. It is not modified.
    :param out: The run directory to create.
    :param perturbations: A perturbation config. By default, the one that ``run`` records, or else the env's default.
    :param n_timesteps: The number of env steps, including those of the validations.
    :param seed: The seed of the training.
    :param min_clean_ratio: The fraction of the input's clean return that the result must keep.
    :param history_length: The number of previous observations and actions that the actor receives.
    :param fast_integrator: Whether to replace RK4 with Euler for most of the training. Validation never does.
    :param hyperparams: Overrides for the rl-zoo3 config of the fine-tuning, such as ``{"n_epochs": 8}``.
    :param env_id: The ID of the env, which overrides that of ``run``.
    :param env_kwargs: Keyword arguments of the env. Each overrides the argument of that name in ``run``.
    :param gym_packages: The modules that register the env.
    :param suites: The suites of the report, as in :func:`evaluate`.
    :param episodes: The number of episodes per condition in the report.
    :param workers: The number of processes for the report, as in :func:`evaluate`.
    :param checkpoint_interval: The time between two checkpoints, in seconds.
    :param statistics: A ``VecNormalize`` pickle to use, as in :func:`load_agent`.
    :param trust: Whether to load objects outside the allow-list, which can run arbitrary code.
    :return: The directory, the validations and the episodes of the report.
    :raises HardeningError: If no checkpoint beats the input. ``out`` then contains no agent.
    """
    if not isinstance(run, str | os.PathLike) or not isinstance(env_id, str | None):
        raise TypeError(f"run must be a path and env_id an env ID, got {type(run).__name__} and {env_id!r}")
    spec, directory = AgentSpec.from_source(run, env_id, env_kwargs, gym_packages, statistics, trust), Path(out)
    job = HardeningJob(
        spec,
        _select_config(spec, perturbations),
        check_integer("n_timesteps", n_timesteps, high=2**53),
        check_integer("seed", seed, low=0, high=2**29),
        check_fraction("min_clean_ratio", min_clean_ratio),
        check_integer("history_length", history_length, low=0, high=MAX_HISTORY_LENGTH),
        check_bool("fast_integrator", fast_integrator),
        dict(hyperparams or {}),
        check_number("checkpoint_interval", checkpoint_interval),
    )
    evaluation_config = EvaluationConfig(suites, episodes, perturbations=job.config)
    job.check_agent(evaluation_config)
    record_path, settings = directory / _RECORD_FILE_NAME, job.get_settings()
    if not record_path.exists():
        if directory.exists() and any(directory.iterdir()):
            raise FileExistsError(f"The output directory {directory} is not empty. Pass another one.")
        write_file_atomically(record_path, json.dumps({"settings": settings}, indent=2))
    with lock_directory(directory, f"The output directory {directory} is locked by another harden process"):
        content = json.loads(record_path.read_bytes())
        if changes := describe_changes(content["settings"], settings):
            raise ValueError(f"{directory} has other settings: {', '.join(changes)}. Delete it, or pass another one.")
        if "record" not in content:
            content["record"] = job.train_agent(directory)
            write_file_atomically(record_path, json.dumps(content, indent=2))
        shutil.rmtree(directory / WORK_DIRECTORY_NAME, ignore_errors=True)
        if not (record := content["record"])["best_index"]:
            summary = (
                f"No checkpoint beat {run} under the perturbations while keeping {min_clean_ratio:.0%} of its clean "
                "return, so no agent was written. Try more steps, or narrower ranges."
            )
            raise HardeningError("\n".join([summary, *describe_record(record)]))
        specs = {"before": spec, "after": AgentSpec.from_source(directory, gym_packages=gym_packages, trust=trust)}
        entries = [EvaluationEntry(name, name, each, None) for name, each in specs.items()]
        table = run_suites(entries, evaluation_config, directory / REPORT_DIRECTORY_NAME, workers)
    return HardeningResult(directory, record, table)


def _select_config(spec: AgentSpec, perturbations: PerturbationSource | None) -> PerturbationConfig:
    if perturbations is not None:
        return load_perturbations(perturbations)
    with spec.make_task_env() as env:
        config = spec.load_recorded_perturbations() or create_default_perturbations(env)
    return config
