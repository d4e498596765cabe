"""
The second pass of an evaluation.

It reruns the worst condition of each suite on new seeds, and runs the episodes that paired comparisons lack.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.episode_table import SEARCH_KIND, TOLERANCE_KIND
from sb3_robust.evaluation.jobs import EpisodeRecord
from sb3_robust.evaluation.plan import CompletedJob, PlannedJob
from sb3_robust.evaluation.suites.nominal import CLEAN_CONDITION, NOMINAL_SUITE
from sb3_robust.evaluation.suites.tolerance_search import ToleranceJob


@dataclass
class _WorstCaseCandidate:
    completed_job: CompletedJob
    condition: Condition
    first_record: EpisodeRecord
    total_return: float = 0.0

    def get_sort_key(self) -> tuple:
        """Return a key that is largest for the lowest ``total_return``, with ties broken by perturbation severity."""
        condition = self.condition
        is_search, is_adversarial = condition.kind == SEARCH_KIND, condition.kind != "random"
        return -self.total_return, is_search, condition.strength, condition.probability or 0, is_adversarial


def plan_worst_cases(completed_jobs: Sequence[CompletedJob], seeds: Sequence[int]) -> Iterator[PlannedJob]:
    """
    Yield jobs that rerun the worst condition of each agent and suite on ``seeds``.

    The worst condition has the lowest return among the conditions with ``strength <= 1``.
    """
    candidates_by_suite: dict[tuple[str, str], dict[str, _WorstCaseCandidate]] = {}
    for completed_job in completed_jobs:
        for condition, _, record in completed_job.iter_episodes():
            if condition.is_worst_case_candidate and condition.kind != TOLERANCE_KIND:
                candidates = candidates_by_suite.setdefault((completed_job.entry.name, completed_job.suite.name), {})
                candidate = candidates.setdefault(condition.name, _WorstCaseCandidate(completed_job, condition, record))
                candidate.total_return += record["return"]
    for candidates in candidates_by_suite.values():
        # A single candidate has no selection bias, so it is not rerun.
        if len(candidates) > 1:
            worst_candidate = max(candidates.values(), key=_WorstCaseCandidate.get_sort_key)
            entry, suite, job, _ = worst_candidate.completed_job
            worst_case_job = job.create_worst_case_job(worst_candidate.condition, worst_candidate.first_record, seeds)
            yield from (PlannedJob(entry, suite, split_job) for split_job in worst_case_job.split_cases())


def plan_comparisons(completed_jobs: Sequence[CompletedJob]) -> dict[int, PlannedJob]:
    """
    Continue the tolerance searches, so that a range limit runs on all seeds for all agents if it did for one.

    The range limit with the largest loss of each agent is included, since it is the worst case of the suite.

    :return: The job that replaces each incomplete job, keyed by the index of the latter in ``completed_jobs``.
    """
    searches = {
        index: (entry, suite, job, records)
        for index, (entry, suite, job, records) in enumerate(completed_jobs)
        if isinstance(job, ToleranceJob)
    }
    compared_names = {name for _, _, job, records in searches.values() for name in job.find_complete_axes(records)}
    losses_by_agent: dict[str, dict[str, float]] = defaultdict(dict)
    for entry, _, job, records in searches.values():
        losses_by_agent[entry.name] |= job.compute_limit_losses(records)
    compared_names |= {max(losses, key=losses.__getitem__) for losses in losses_by_agent.values()}
    return {
        index: PlannedJob(entry, suite, replace(job, earlier_records=records, compared_names=sorted(missing_names)))
        for index, (entry, suite, job, records) in searches.items()
        if (missing_names := (compared_names & job.axes.keys()) - job.find_complete_axes(records))
    }


def plan_clean_controls(planned_jobs: Sequence[PlannedJob]) -> Iterator[PlannedJob]:
    """Yield jobs that measure ``clean_return`` for the seeds on which an agent has only perturbed episodes."""
    for entry in {planned_job.entry.name: planned_job.entry for planned_job in planned_jobs}.values():
        suite_cases = [
            (suite, case) for job_entry, suite, job in planned_jobs if job_entry is entry for case in job.cases
        ]
        perturbed_seeds = {case.seed for _, case in suite_cases if case.condition.wrapper is not None}
        clean_seeds = {case.seed for suite, case in suite_cases if suite.measures_clean_return}
        for job in NOMINAL_SUITE.create_jobs(entry, [CLEAN_CONDITION], sorted(perturbed_seeds - clean_seeds)):
            yield PlannedJob(entry, NOMINAL_SUITE, job)
