"""The jobs of an evaluation, for the agents and for the reference policies."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_robust.agents import Agent
from sb3_robust.evaluation.agent_spec import AgentSpec
from sb3_robust.evaluation.cache_keys import compute_agent_key
from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.config import EvaluationConfig
from sb3_robust.evaluation.entries import EvaluationEntry
from sb3_robust.evaluation.episode_table import AGENT_STD_UNIT, CUSTOM_KIND, REFERENCE_ROLE
from sb3_robust.evaluation.heuristics import ZERO_ACTION_POLICY, HeuristicJob, get_heuristics
from sb3_robust.evaluation.jobs import EpisodeRecord, EvaluationJob, ObservationScale
from sb3_robust.evaluation.noise_mask import compute_noise_mask
from sb3_robust.evaluation.observation_scale import ScaleReference
from sb3_robust.evaluation.pdvf_variants import NEAREST_POLICY, get_variant_names, sample_embeddings
from sb3_robust.evaluation.reporting import EmbeddingSamples
from sb3_robust.evaluation.suites import ReferencePolicies, Suite, SuiteContext
from sb3_robust.evaluation.suites.tolerance import TOLERANCE_SUITE
from sb3_robust.pdvf import PDVFPolicy
from sb3_robust.perturbations import PerturbationConfig, connect, get_noise_requirements
from sb3_robust.simulators import get_shared_parameters


class PlannedJob(NamedTuple):
    entry: EvaluationEntry
    suite: Suite
    job: EvaluationJob


class CompletedJob(NamedTuple):
    entry: EvaluationEntry
    suite: Suite
    job: EvaluationJob
    records: list[EpisodeRecord]

    def iter_episodes(self) -> Iterator[tuple[Condition, int, EpisodeRecord]]:
        """Yield the condition, the seed and the record of each episode."""
        for (condition, seed), record in zip(self.job.get_cases(self.records), self.records, strict=True):
            yield condition, seed, record


class EvaluationPlan:
    """Collects the jobs that run every condition. ``plan_worst_cases`` plans the reruns from their results."""

    def __init__(self, config: EvaluationConfig) -> None:
        self.config = config
        self.agent_jobs: list[PlannedJob] = []
        self.reference_jobs: list[PlannedJob] = []
        #: Messages for the report, such as skipped suites and differences between the training and evaluation envs.
        self.notes: list[str] = []
        #: For each PD-VF method, the embedding samples of its first agent.
        self.embeddings: dict[str, EmbeddingSamples] = {}
        #: The scale of each agent that has a condition with ``units="normalized"``, keyed by the agent's name.
        self.observation_scales: dict[str, ObservationScale] = {}
        #: For each agent with the ``tolerance`` suite, the config whose ranges that suite searches.
        self.searched_configs: dict[str, PerturbationConfig] = {}
        self._scale_references: dict[tuple[str | None, str], ScaleReference] = {}
        self._envs_with_heuristics: set[tuple[str | None, str]] = set()

    def add_entry(self, entry: EvaluationEntry) -> None:
        """Validate the agent of ``entry`` against its env and the suites, and add its jobs."""
        config = self.config
        agent_key = "" if entry.cache_directory is None else compute_agent_key(entry.agent_spec)
        planned_jobs = [
            PlannedJob(entry, suite, self._add_observation_scale(entry, replace(job, agent_key=agent_key)))
            for suite, conditions in self._collect_conditions(entry).items()
            if entry.role != REFERENCE_ROLE or _includes_specialist(suite, conditions, entry)
            for job in suite.create_jobs(entry, conditions, config.seeds, config.adversary_steps, config.perturbations)
        ]
        if entry.role == REFERENCE_ROLE:
            self.reference_jobs += planned_jobs
            return
        self.agent_jobs += planned_jobs
        if isinstance(policy := entry.agent_spec.agent.policy, PDVFPolicy):
            self._add_pdvf_variants(entry, policy, _select_jobs(planned_jobs, ReferencePolicies.PDVF_VARIANTS))
        if (env_key := (entry.agent_spec.env_id, entry.format_env_kwargs())) not in self._envs_with_heuristics:
            self._envs_with_heuristics.add(env_key)
            self._add_heuristics(entry.agent_spec, planned_jobs)

    def _collect_conditions(self, entry: EvaluationEntry) -> dict[Suite, list[Condition]]:
        agent_spec, agent = entry.agent_spec, entry.agent_spec.agent
        with agent_spec.make_task_env() as task_env, agent_spec.make_env() as agent_env:
            agent.check_spaces(agent_env, str(agent_spec.run.archive) if agent_spec.run else entry.name)
            _check_first_step(agent, agent_env, agent_spec.env_id or "The env")
            self.config.check_perturbations(task_env, agent_env, agent)
            context = SuiteContext(
                task_env,
                agent_env,
                agent,
                self.config.epsilon,
                compute_noise_mask(agent_spec, task_env, agent_env, self.config.perturbations),
                agent_spec.preserves_observation,
                agent_spec.supports_task_attacks,
                self.config.perturbations,
            )
            conditions_by_suite, suite_notes = self.config.collect_conditions(context)
            if TOLERANCE_SUITE in conditions_by_suite:
                self.searched_configs[entry.name] = context.resolve_perturbations()
            observed_names = context.observed_parameters
            unobserved_names = _find_unobserved_parameters(context, conditions_by_suite) if observed_names else set()
        for suite, conditions in conditions_by_suite.items():
            for condition in conditions:
                if condition.kind == CUSTOM_KIND:
                    _check_custom_condition(agent_spec, suite, condition)
        self.notes += [*suite_notes, *_describe_substitutions(entry), *_describe_skipped_perturbations(entry, context)]
        if unobserved_names:
            self.notes.append(
                f"{entry.name} observes {', '.join(sorted(observed_names))}, "
                f"but not the factors for {', '.join(sorted(unobserved_names))}."
            )
        if self.config.epsilon_units == "agent":
            return {suite: list(map(_add_agent_unit, conditions)) for suite, conditions in conditions_by_suite.items()}
        return conditions_by_suite

    def _add_observation_scale(self, entry: EvaluationEntry, job: EvaluationJob) -> EvaluationJob:
        if not job.needs_observation_scale():
            return job
        if entry.name not in self.observation_scales:
            self.observation_scales[entry.name] = self._measure_observation_scale(entry)
        return replace(job, observation_scale=self.observation_scales[entry.name])

    def _measure_observation_scale(self, entry: EvaluationEntry) -> ObservationScale:
        agent_spec = entry.agent_spec
        if self.config.epsilon_units == "agent":
            self.notes.append(
                "Epsilon is in each agent's own standard deviations, so its physical size differs between agents."
            )
            scale, own_std = ScaleReference(agent_spec).measure_scale(agent_spec), agent_spec.agent.observation_std
            return scale if own_std is None else scale._replace(agent_std=own_std)
        env_key = agent_spec.env_id, entry.format_env_kwargs()
        # The first agent is the reference, so that adding agents to a study changes no existing result.
        reference = self._scale_references.setdefault(env_key, ScaleReference(agent_spec))
        return reference.measure_scale(agent_spec)

    def _add_pdvf_variants(self, entry: EvaluationEntry, policy: PDVFPolicy, agent_jobs: Sequence[PlannedJob]) -> None:
        if not agent_jobs:
            return
        self.embeddings.setdefault(entry.method, EmbeddingSamples(entry.name, sample_embeddings(policy)))
        variants = get_variant_names(policy)
        if NEAREST_POLICY not in variants:
            self.notes.append(
                f"{entry.name} has no '{NEAREST_POLICY}' row, because the files of its population do not exist."
            )
        for variant in variants:
            name, method = f"{entry.name}: {variant}", f"{entry.method}: {variant}"
            reference_entry = EvaluationEntry(name, method, entry.agent_spec, role=REFERENCE_ROLE)
            self.reference_jobs += [
                PlannedJob(reference_entry, suite, replace(job, variant=variant)) for _, suite, job in agent_jobs
            ]

    def _add_heuristics(self, agent_spec: AgentSpec, agent_jobs: Sequence[PlannedJob]) -> None:
        with agent_spec.make_task_env() as env:
            flags_by_name = dict.fromkeys(get_heuristics(env), ReferencePolicies.HEURISTICS)
            if isinstance(env.action_space, spaces.Box):
                flags_by_name[ZERO_ACTION_POLICY] = ReferencePolicies.ZERO_ACTION
        for _, suite, job in agent_jobs:
            is_unperturbed = job.cases[0].condition.wrapper is None
            for name, reference_flag in flags_by_name.items():
                if is_unperturbed and reference_flag in suite.references:
                    reference_entry = EvaluationEntry(name, name, agent_spec, role=REFERENCE_ROLE)
                    heuristic_job = HeuristicJob(
                        suite.name, agent_spec, job.cases, perturbations=job.perturbations, variant=name
                    )
                    self.reference_jobs.append(PlannedJob(reference_entry, suite, heuristic_job))


def _includes_specialist(suite: Suite, conditions: Sequence[Condition], entry: EvaluationEntry) -> bool:
    members = {condition.member for condition in conditions}
    return ReferencePolicies.SPECIALISTS in suite.references and entry.agent_spec.env_kwargs.get("member") in members


def _add_agent_unit(condition: Condition) -> Condition:
    return replace(condition, unit=AGENT_STD_UNIT) if condition.settings.get("units") == "normalized" else condition


def _select_jobs(planned_jobs: Sequence[PlannedJob], references: ReferencePolicies) -> list[PlannedJob]:
    """Return the ``planned_jobs`` whose ``suite.references`` includes ``references``."""
    return [planned_job for planned_job in planned_jobs if references in planned_job.suite.references]


def _find_unobserved_parameters(context: SuiteContext, conditions_by_suite: dict[Suite, list[Condition]]) -> set[str]:
    """Return the names and patterns in ``conditions_by_suite`` with a match that the agent does not observe."""
    expand_name, observed_names = get_shared_parameters(context.task_env).expand_name, context.observed_parameters
    names = {name for condition in chain(*conditions_by_suite.values()) for name in condition.parameter_names}
    return {name for name in names if not observed_names.issuperset(expand_name(name))}


def _check_first_step(agent: Agent, env: gym.Env, env_name: str) -> None:
    """Raise ``ValueError`` if ``env`` returns a NaN observation or reward from ``reset`` or its first ``step``."""
    outputs = [env.reset(seed=0)[0]]
    if not np.isnan(outputs[0]).any():
        outputs += env.step(agent.predict(outputs[0], deterministic=True)[0])[:2]
    if any(np.isnan(output).any() for output in outputs):
        raise ValueError(f"{env_name} returns NaN from reset or from its first step, without any perturbation")


def _check_custom_condition(agent_spec: AgentSpec, suite: Suite, condition: Condition) -> None:
    agent = copy.copy(agent_spec.agent)
    # A placeholder suffices for validation. `EvaluationJob` uses its `observation_scale`.
    agent.observation_std = np.ones(agent.observation_shape)
    try:
        with agent_spec.make_condition_env(condition).env as env:
            agent.check_spaces(env, "The agent")
            if any(requirements.needs_agent for requirements in get_noise_requirements(env)):
                connect(env, agent)
    except ValueError as error:
        raise ValueError(f"The condition {condition.name!r} of the suite {suite.name!r} cannot run: {error}") from error


def _describe_substitutions(entry: EvaluationEntry) -> Iterator[str]:
    """Yield a note for each difference between the agent's training and evaluation, and each assumption."""
    run, agent = entry.agent_spec.run, entry.agent_spec.agent
    yield from agent.notes
    if run and run.replaced_env_id:
        yield f"{entry.name} was trained on {run.replaced_env_id}, and is evaluated on {run.env_id}."
    if agent.placement is not None:
        yield f"{entry.name} receives zeros in the observation dimensions that were zero in training."
    if run and run.config is None and agent.n_frames > 1:
        yield f"{entry.name} receives {agent.n_frames} stacked frames, as inferred from its observation shape."


def _describe_skipped_perturbations(entry: EvaluationEntry, context: SuiteContext) -> Iterator[str]:
    """Yield one note for each distinct reason in ``context.skipped_perturbations``."""
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in context.skipped_perturbations:
        names_by_reason.setdefault(reason, []).append(name)
    for reason, names in names_by_reason.items():
        yield f"Skipped for {entry.name}: {', '.join(names)}. Reason: {reason}."
