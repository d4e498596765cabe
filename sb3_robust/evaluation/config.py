"""The settings of an evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import gymnasium as gym

from sb3_robust.adversarial import DEFAULT_ADVERSARY_STEPS
from sb3_robust.agents import Agent
from sb3_robust.common.validation import check_choice, check_integer, check_number
from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.info_metrics import check_info_keys
from sb3_robust.evaluation.suites import Suite, SuiteContext, get_registered_suites, resolve_suites
from sb3_robust.perturbations import PerturbationConfig, apply_perturbations
from sb3_robust.perturbations.config.schema import add_file_name_to_errors
from sb3_robust.perturbations.config.wrapping import check_perturbation_names

MAX_EPISODES = 10_000
EPSILON_UNITS = ("shared", "agent")


@dataclass(frozen=True)
class EvaluationConfig:
    """
    The settings of an evaluation that apply to all of its agents.

    :param suites: Suites, or names of registered suites. ``None`` selects the default suites that support the env,
        and only their default conditions.
    :param episodes: The number of episodes per condition.
    :param seed: Episode ``i`` of every agent and condition has the seed ``seed + i``.
    :param epsilon: The budget of the attacks, in standard deviations. ``None`` selects the default of each suite.
    :param adversary_steps: The number of env steps for which each learned attack is trained.
    :param budget_only: Whether to run only the conditions whose magnitude equals the budget, and the corners of the
        parameter grid.
    :param perturbations: The perturbation config that provides the budgets and the ``info`` keys to report.
    :param epsilon_units: ``"shared"`` for one observation scale per env, or ``"agent"`` for each agent's own.
    """

    suites: Sequence[str | Suite] | None = None
    episodes: int = 10
    seed: int = 0
    epsilon: float | None = None
    adversary_steps: int = DEFAULT_ADVERSARY_STEPS
    budget_only: bool = False
    perturbations: PerturbationConfig | None = None
    epsilon_units: str = "shared"
    selected_suites: list[Suite] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "selected_suites", resolve_suites(self.suites))
        check_choice("epsilon_units", self.epsilon_units, EPSILON_UNITS)
        check_integer("episodes", self.episodes, high=MAX_EPISODES)
        check_integer("seed", self.seed, low=0, high=2**32)
        check_integer("adversary_steps", self.adversary_steps, high=2**53)
        if self.epsilon is not None:
            object.__setattr__(self, "epsilon", check_number("epsilon", self.epsilon))
            if not any(suite.uses_epsilon for suite in self.selected_suites):
                expected_names = ", ".join(suite.name for suite in get_registered_suites() if suite.uses_epsilon)
                actual_names = ", ".join(suite.name for suite in self.selected_suites)
                raise ValueError(f"epsilon applies only to the suites {expected_names}, got the suites {actual_names}")

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.episodes)

    @property
    def worst_case_seeds(self) -> range:
        """
        The seeds on which the worst condition of each suite is rerun.

        They are disjoint from :attr:`seeds`, on which the return of the selected condition is biased downward.
        """
        return range(self.seed + self.episodes, self.seed + 2 * self.episodes)

    def check_env(self, env: gym.Env) -> None:
        """Raise ``ValueError`` if ``perturbations`` or a suite in ``suites`` does not support ``env``."""
        self.check_perturbations(env, env, None)
        if self.suites is not None and env.observation_space.shape is not None:
            self.collect_conditions(SuiteContext(env, env, epsilon=self.epsilon, perturbations=self.perturbations))

    def check_perturbations(self, task_env: gym.Env, agent_env: gym.Env, agent: Agent | None) -> None:
        """Raise ``ValueError`` unless each entry of ``perturbations`` applies to the envs."""
        if self.perturbations is not None:
            # The checks are ordered by the number of steps that they simulate.
            check_perturbation_names(task_env, self.perturbations)
            with add_file_name_to_errors(self.perturbations.file_name):
                check_info_keys(self.perturbations.info_keys, agent_env, agent)
            apply_perturbations(task_env, self.perturbations)

    def collect_conditions(self, context: SuiteContext) -> tuple[dict[Suite, list[Condition]], list[str]]:
        """
        Create the conditions of ``selected_suites``. Raise ``ValueError`` if a suite in ``suites`` cannot run.

        :param context: The agent and its envs. The perturbations that the suites skip are appended to
            ``context.skipped_perturbations``.
        :return: The conditions of each suite, and the suites' notes, with one for each default suite that cannot run.
        """
        conditions_by_suite, notes = {}, []
        for suite in self.selected_suites:
            if self.suites is None and suite.applies_to is not None and not suite.applies_to(context.task_env):
                continue
            suite_context = replace(context, notes=[], skipped_perturbations=[])
            try:
                conditions = suite.get_conditions(suite_context)
            except ValueError as error:
                if self.suites is not None:
                    raise ValueError(f"The {suite.name} suite cannot run: {error}") from error
                notes.append(f"The {suite.name} suite was skipped: {error}")
                continue
            notes += suite_context.notes
            context.skipped_perturbations.extend(suite_context.skipped_perturbations)
            if self.budget_only:
                conditions = [condition for condition in conditions if condition.is_at_budget]
            elif self.suites is None and suite.is_default_condition is not None:
                conditions = list(filter(suite.is_default_condition, conditions))
            if conditions:
                conditions_by_suite[suite] = conditions
            elif self.suites is not None:
                raise ValueError(f"The {suite.name} suite cannot run: it has no condition with is_at_budget=True")
        return conditions_by_suite, notes
