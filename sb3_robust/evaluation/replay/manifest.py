"""
``replay.json``, from which the jobs of an evaluation are planned again.

It holds the settings, the location of each agent, and the results on which later jobs depend. It holds no code.
"""

import base64
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import cloudpickle
import numpy as np

from sb3_robust.common.file_io import compute_digest
from sb3_robust.common.gym_packages import import_packages
from sb3_robust.evaluation.agent_spec import AgentSource, AgentSpec, EnvSource
from sb3_robust.evaluation.cache_keys import compute_cache_key
from sb3_robust.evaluation.config import EvaluationConfig
from sb3_robust.evaluation.entries import EvaluationEntry
from sb3_robust.evaluation.episode_table import COLUMNS
from sb3_robust.evaluation.jobs import EvaluationJob, ObservationScale
from sb3_robust.evaluation.plan import CompletedJob, EvaluationPlan, PlannedJob
from sb3_robust.evaluation.suites import Suite, get_suite_names
from sb3_robust.evaluation.worst_case import plan_worst_cases
from sb3_robust.perturbations import load_perturbations
from sb3_robust.serialization.allow_list import create_refusal, is_import_allowed
from sb3_robust.serialization.installed_modules import registers_env
from sb3_robust.serialization.rebuilding import load_pickle

MANIFEST_FILE_NAME = "replay.json"
_FORMAT_VERSION = 1
#: These keys of a record affect no other job.
_OMITTED_RECORD_KEYS = {*COLUMNS, "columns"} - {"return"}


class ReplayOverrides(NamedTuple):
    """The arguments of ``replay_episode`` that supply what a manifest cannot hold."""

    run: AgentSource | None
    env_id: EnvSource | None
    suites: Sequence[str | Suite] | None
    gym_packages: Sequence[str]
    trust: bool


def format_manifest(
    plan: EvaluationPlan, entries: Sequence[EvaluationEntry], completed_jobs: Sequence[CompletedJob], directory: Path
) -> str:
    """Return the content of the manifest for the output directory ``directory``."""
    config = plan.config
    settings = {field.name: getattr(config, field.name) for field in fields(config) if field.init} | {
        "suites": config.suites and [suite.name for suite in config.selected_suites],
        "perturbations": config.perturbations and config.perturbations.to_dict(),
    }
    descriptions = []
    for entry in entries:
        # The reference policies of an agent share its `agent_spec`.
        jobs = [job for job in completed_jobs if job.entry.agent_spec is entry.agent_spec]
        descriptions.append(
            {
                "entry": {"name": entry.name, "method": entry.method, "role": entry.role},
                **_describe_agent(entry.agent_spec, directory),
                "observation_scale": plan.observation_scales.get(entry.name),
                "agent_names": sorted({job.entry.name for job in jobs}),
                "jobs": {_compute_job_key(job): _describe_job(job) for job in jobs},
            }
        )
    content = {"format_version": _FORMAT_VERSION, "settings": settings, "agents": descriptions}
    return json.dumps(content, default=lambda value: value.tolist(), separators=(",", ":"))


def _describe_agent(spec: AgentSpec, directory: Path) -> dict[str, Any]:
    run, env_kwargs = spec.run, None
    # An argument that cannot be pickled must not fail the evaluation.
    with suppress(Exception):
        env_kwargs = base64.b64encode(cloudpickle.dumps(dict(spec.env_kwarg_overrides))).decode()
    # For an archive outside a run directory, the original ID determines the observation layout.
    env_id = (run and run.config is None and run.replaced_env_id) or spec.env_id
    return {
        "archive": run and _describe_path(run.archive, directory),
        "archive_digest": run and compute_digest(run.archive),
        "statistics": run and run.named_statistics_file and _describe_path(run.named_statistics_file, directory),
        "env_id": None if spec.env_factory else env_id,
        "env_kwargs": env_kwargs,
        "gym_packages": list(spec.gym_packages),
    }


def _describe_path(path: Path, directory: Path) -> list[str]:
    """Return ``path`` relative to ``directory`` and as an absolute path, so that either or both can be moved."""
    path = Path(os.path.abspath(path))
    return (
        [os.path.relpath(path, directory.resolve()), str(path)]
        if path.anchor == directory.resolve().anchor
        else [str(path)]
    )


def _describe_job(completed_job: CompletedJob) -> dict[str, Any]:
    job, records = completed_job.job, completed_job.records
    return {
        "fields": {name: getattr(job, name) for name in _get_subclass_fields(job)},
        "records": [
            {key: value for key, value in record.items() if key not in _OMITTED_RECORD_KEYS} for record in records
        ],
    }


def _get_subclass_fields(job: EvaluationJob) -> list[str]:
    """Return the names of the fields that hold the results of earlier jobs."""
    return [field.name for field in fields(job)[len(fields(EvaluationJob)) :]]


def _compute_job_key(job: PlannedJob | CompletedJob) -> str:
    return compute_cache_key(
        job.entry.name, job.suite.name, [(case.condition.name, case.seed) for case in job.job.cases]
    )


@dataclass(frozen=True)
class Manifest:
    path: Path
    settings: dict[str, Any]
    agents: list[dict[str, Any]]

    @classmethod
    def read_directory(cls, directory: Path) -> Self:
        """Read the manifest in the output directory ``directory``."""
        if not directory.is_dir():
            raise NotADirectoryError(
                f"A replay requires the output directory of evaluate or compare, but {directory} "
                + ("is a file" if directory.exists() else "does not exist")
            )
        if not (path := directory / MANIFEST_FILE_NAME).is_file():
            raise FileNotFoundError(
                f"{directory} has no {MANIFEST_FILE_NAME}. A replay requires the output directory of evaluate or "
                "compare. If an earlier version wrote that directory, repeat the command."
            )
        try:
            content = json.loads(path.read_bytes())
            if (version := content["format_version"]) != _FORMAT_VERSION:
                raise ValueError(f"format_version must be {_FORMAT_VERSION}, got {version!r}")
            return cls(path, content["settings"], content["agents"])
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"Cannot read {path} ({type(error).__name__}: {error})") from error

    def find_episode(self, row: Mapping[str, Any], overrides: ReplayOverrides) -> tuple[CompletedJob, int]:
        """Return the job that produced ``row`` of the episode table, and the index of the row's record."""
        for description in self.agents:
            if row["agent"] not in description["agent_names"]:
                continue
            for job in self._iter_jobs(description, row["suite"], overrides):
                actual = job.entry.name, job.entry.format_env_kwargs(), job.suite.name
                if actual == (row["agent"], row["env_kwargs"], row["suite"]):
                    for index, (condition, seed, _) in enumerate(job.iter_episodes()):
                        if (condition.name, seed) == (row["condition"], row["seed"]):
                            return job, index
        raise ValueError(
            f"{self.path} does not yield the episode with agent={row['agent']!r}, suite={row['suite']!r}, "
            f"condition={row['condition']!r} and seed={row['seed']}. The table, the env or sb3-robust has changed "
            "since the evaluation."
        )

    def _iter_jobs(
        self, description: Mapping[str, Any], suite_name: str, overrides: ReplayOverrides
    ) -> Iterator[CompletedJob]:
        """Plan the jobs of one agent and its reference policies, and yield them with their stored records."""
        entry = EvaluationEntry(agent_spec=self._create_agent_spec(description, overrides), **description["entry"])
        # A custom suite is required only for its own episodes.
        known_names, names = get_suite_names(), self.settings["suites"]
        if not overrides.suites and suite_name not in known_names:
            raise ValueError(
                f"The suite {suite_name!r} is not registered. Import its module with --gym-packages, or pass it in "
                "suites to replay_episode."
            )
        suites = overrides.suites or (names and [name for name in names if name in known_names])
        settings: dict[str, Any] = {**self.settings, "suites": suites}
        if settings["perturbations"] is not None:
            settings["perturbations"] = load_perturbations(settings["perturbations"])
        plan = EvaluationPlan(EvaluationConfig(**settings))
        if (scale := description["observation_scale"]) is not None:
            plan.observation_scales[entry.name] = ObservationScale(*map(np.array, scale))
        plan.add_entry(entry)

        def complete_jobs(planned_jobs: Sequence[PlannedJob]) -> Iterator[CompletedJob]:
            for planned_job in planned_jobs:
                if stored := description["jobs"].get(_compute_job_key(planned_job)):
                    values = {name: stored["fields"][name] for name in _get_subclass_fields(planned_job.job)}
                    yield CompletedJob(*planned_job._replace(job=replace(planned_job.job, **values)), stored["records"])

        yield from (jobs := list(complete_jobs(plan.agent_jobs + plan.reference_jobs)))
        yield from complete_jobs(list(plan_worst_cases(jobs, plan.config.worst_case_seeds)))

    def _create_agent_spec(self, description: Mapping[str, Any], overrides: ReplayOverrides) -> AgentSpec:
        name, trust = description["entry"]["name"], overrides.trust
        if (env_id := overrides.env_id or description["env_id"]) is None:
            raise ValueError(f"{name} was evaluated in an env from a function. Pass it as env_id to replay_episode.")
        if description["env_kwargs"] is None:
            raise ValueError(f"{name} was evaluated with env_kwargs that cannot be stored")
        import_packages(overrides.gym_packages)
        packages = [package for package in description["gym_packages"] if _may_import(package, env_id, trust)]
        # `gym.make` imports the module of an ID of the form module:name.
        module_name, separator, env_name = str(description["env_id"]).partition(":")
        if separator and not overrides.env_id and not _may_import(module_name, env_name, trust):
            raise create_refusal(f"the module {module_name}", self.path)
        env_kwargs = load_pickle(base64.b64decode(description["env_kwargs"]), f"The env_kwargs in {self.path}", trust)
        source = self._find_archive(description) if overrides.run is None else overrides.run
        statistics = description["statistics"] and self._find_file(description["statistics"])
        spec = AgentSpec.from_source(source, env_id, env_kwargs, packages, statistics, trust)
        if spec.run and description["archive_digest"] not in (None, compute_digest(spec.run.archive)):
            raise ValueError(f"{spec.run.archive} is not the archive that was evaluated as {name}: its content differs")
        return spec

    def _find_archive(self, description: Mapping[str, Any]) -> Path:
        if description["archive"] is None:
            raise ValueError(
                f"{description['entry']['name']} was evaluated in memory. Pass it as run to replay_episode."
            )
        return self._find_file(description["archive"], " If the agent has moved, pass --run.")

    def _find_file(self, candidates: Sequence[str], hint: str = "") -> Path:
        for candidate in candidates:
            if (path := self.path.parent / candidate).is_file():
                return path
        raise FileNotFoundError(f"The replay requires {candidates[-1]}, which does not exist.{hint}")


def _may_import(module_name: str, env_id: object, trust: bool) -> bool:
    return trust or is_import_allowed(module_name) or registers_env(module_name, str(env_id))
