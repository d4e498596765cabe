"""The ``process`` suite: attacks on the simulator state."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from sb3_robust.evaluation.agent_spec import ConditionEnv
from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.episode_table import SEARCH_KIND
from sb3_robust.evaluation.jobs import EvaluationJob
from sb3_robust.evaluation.suites.base import Suite, SuiteContext
from sb3_robust.evaluation.suites.curves import create_attack_curves, resolve_attack_budget, select_attacks
from sb3_robust.evaluation.suites.search import SearchJob, SearchSpace
from sb3_robust.perturbations import Constant, ProcessNoise

_PROBABILITIES = (0.05, 0.1, 0.2, 0.3, 0.5)


class ProcessNoiseJob(EvaluationJob):
    """
    Evaluates an agent under ``ProcessNoise``.

    If the run's wrappers compute new observations, the ``observation_std`` that scales random noise is that
    of the observations of the task env.
    """

    def _connect_agent(self, condition_envs: Sequence[ConditionEnv]) -> None:
        if self.agent_spec.supports_task_attacks:
            super()._connect_agent(condition_envs)
            return
        agent = copy.copy(self.agent_spec.agent)
        assert self.observation_scale is not None
        agent.observation_std = self.observation_scale.task_std
        for _, wrapper in condition_envs:
            cast(ProcessNoise, wrapper).attach_agent(agent)


class DriftSearchJob(SearchJob, ProcessNoiseJob):
    """
    Searches for the constant direction of the noise with the lowest return. A point has one sign per coordinate.

    The ``critic`` attack is only as strong as the agent's critic, so it can rate an agent with a poor one as robust.
    """

    n_iterations, population_size, n_elites = 2, 32, 6

    def create_space(self) -> SearchSpace:
        with self.agent_spec.make_task_env() as env:
            n_coordinates = cast(ProcessNoise, self.cases[0].condition.wrap_env(env)).n_coordinates
        return SearchSpace(n_coordinates, _convert_to_signs, self._create_condition)

    def _create_condition(self, signs: Mapping[str, float]) -> Condition:
        search, symbols = self.cases[0].condition, "".join("+" if sign > 0 else "-" for sign in signs.values())
        return replace(
            search,
            name=f"drift epsilon={search.epsilon:g} probability={search.probability:g} signs={symbols}",
            settings={**search.settings, "attack": Constant(list(signs.values()))},
        )


def _convert_to_signs(point: np.ndarray) -> dict[str, float]:
    return {str(index): 1.0 if value > 0.5 else -1.0 for index, value in enumerate(point)}


def _create_conditions(context: SuiteContext) -> Iterator[Condition]:
    budget, strengths = resolve_attack_budget(context, 0.01, (0.25, 0.5, 1, 4, 16))
    for attack in select_attacks(context, "state", is_inside_run_wrappers=True):
        yield from create_attack_curves(
            attack, ProcessNoise, budget, strengths, _PROBABILITIES, {"units": "normalized"}
        )
    yield Condition(
        "search of constant drifts",
        ProcessNoise,
        {"attack": Constant(), "epsilon": budget, "probability": _PROBABILITIES[-1], "units": "normalized"},
        kind=SEARCH_KIND,
        strength=1.0,
        epsilon=budget,
        probability=_PROBABILITIES[-1],
        is_at_budget=False,
    )


def _is_default_condition(condition: Condition) -> bool:
    return condition.is_at_budget or condition.kind == SEARCH_KIND


PROCESS_SUITE = Suite(
    "process",
    create_conditions=_create_conditions,
    description="The simulator state is perturbed by up to epsilon standard deviations.",
    is_default=True,
    is_default_condition=_is_default_condition,
    uses_epsilon=True,
    is_cacheable=True,
    job_class=ProcessNoiseJob,
    job_class_by_kind={SEARCH_KIND: DriftSearchJob},
)
