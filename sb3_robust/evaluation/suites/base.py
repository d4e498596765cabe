"""The ``Suite`` class for built-in and custom suites, and the context from which a suite creates its conditions."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import Flag, auto
from itertools import groupby
from typing import Any, NamedTuple

import gymnasium as gym

from sb3_robust.agents import Agent
from sb3_robust.common.spaces import get_box_space
from sb3_robust.common.wrapper_utils import find_instances
from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.entries import EvaluationEntry
from sb3_robust.evaluation.episode_table import CONFIG_BUDGET_SOURCE, CUSTOM_KIND
from sb3_robust.evaluation.jobs import EpisodeCase, EvaluationJob
from sb3_robust.perturbations import DynamicsNoise, PerturbationConfig
from sb3_robust.perturbations.config.defaults import derive_default_perturbations


class ReferencePolicies(Flag):
    """The reference policies that a suite evaluates in addition to the agents."""

    NONE = 0
    #: The heuristics of the task. They run only in conditions without a wrapper.
    HEURISTICS = auto()
    #: The zero action, if actions are continuous. It runs only in conditions without a wrapper.
    ZERO_ACTION = auto()
    #: The ablations of a PD-VF agent.
    PDVF_VARIANTS = auto()
    #: The specialists: agents that ``compare`` trained on one env each. One runs only if the suite includes that env.
    SPECIALISTS = auto()


class SkippedPerturbation(NamedTuple):
    name: str
    reason: str


@dataclass(frozen=True)
class SuiteContext:
    """
    The agent and the envs for which a suite creates its conditions.

    :param task_env: The env without the run's wrappers.
    :param agent_env: The env with the run's wrappers, and with a ``Dict`` observation flattened.
    :param agent: The agent, or ``None`` when ``compare`` validates the suites before training.
    :param epsilon: The attack budget that the user requested, or ``None`` for the default of each suite.
    :param noise_mask: For each observation dimension of ``agent_env``, whether it is a sensor that noise may
        change. ``None`` if all are.
    :param preserves_observation: Whether the agent receives the observations of ``task_env``, followed by any
        ``observed_parameters``. The value is measured by a rollout.
    :param supports_task_attacks: Whether a gradient attack on ``task_env`` can account for the run's wrappers.
    :param perturbations: The perturbation config of the evaluation, or ``None``.
    :param notes: Sentences for the report, to which a suite can append.
    :param skipped_perturbations: The perturbations that :meth:`skip_perturbation` has recorded.
    :param shared_values: Values that are computed once for all suites.
    """

    task_env: gym.Env
    agent_env: gym.Env
    agent: Agent | None = None
    epsilon: float | None = None
    noise_mask: tuple[bool, ...] | None = None
    preserves_observation: bool = True
    supports_task_attacks: bool = True
    perturbations: PerturbationConfig | None = None
    notes: list[str] = field(default_factory=list)
    skipped_perturbations: list[SkippedPerturbation] = field(default_factory=list)
    shared_values: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def has_float_observations(self) -> bool:
        """Whether the agent's observations are floats. Raises ``ValueError`` if their space is not a ``Box``."""
        return get_box_space(self.agent_env, "Observation noise").dtype.kind == "f"

    @property
    def observed_parameters(self) -> set[str]:
        """The physical parameters whose factors are appended to the agent's observation."""
        wrappers = find_instances(self.agent_env, DynamicsNoise)
        return {name for wrapper in wrappers if wrapper.observe_parameters for name in wrapper.parameters}

    def resolve_perturbations(self) -> PerturbationConfig:
        """Return ``perturbations``, or else the env's default config, with a note that lists what it omits."""
        if self.perturbations is not None:
            return self.perturbations
        if "default_config" not in self.shared_values:
            self.shared_values["default_config"] = derive_default_perturbations(self.task_env)
        config, omissions = self.shared_values["default_config"]
        note = "The randomized and tolerance suites use the env's default config, which 'sb3-robust init' writes."
        # The first screen has no room for the reasons, which `init` prints.
        self.notes.append(" ".join([note, *(f"{omission.partition(': ')[0]}." for omission in omissions)]))
        return config

    def skip_perturbation(self, name: str, reason: str) -> None:
        """
        Record that the perturbation ``name`` does not run for this agent. The report shows ``reason`` in a note.

        :param name: The skipped perturbation, such as ``"action noise"``.
        :param reason: A clause without a final period, such as ``"the action space is discrete"``.
        """
        self.skipped_perturbations.append(SkippedPerturbation(name, reason))


class ConfigVariant(NamedTuple):
    """The conditions and the description that a suite has if a perturbation config provides its budgets."""

    #: Returns conditions that wrap the task env, or no condition if the config has no entry for the suite.
    create_conditions: Callable[[SuiteContext, PerturbationConfig], Iterable[Condition]]
    description: str


@dataclass(frozen=True, eq=False)
class Suite:
    """
    A group of related conditions. Pass it in ``evaluate(suites=[...])``, or register it with ``register_suite``.

    :param name: The value of the ``suite`` column.
    :param conditions: For each condition name, a function that wraps an env. The agent is connected automatically to
        any noise wrapper that the function adds.
    :param on_sensors: If true, the conditions are applied outside the wrappers of the saved run, after a ``Dict``
        observation is flattened. By default, they are applied to the task env, which has none of those wrappers.
    :param create_conditions: An alternative to ``conditions``: a function that returns the conditions for one agent
        and env. It raises ``ValueError`` if the suite cannot run.
    :param description: The text of the suite's section in the report.
    :param config_variant: Replaces the conditions and the description in an evaluation with a perturbation config,
        unless an explicit ``epsilon`` applies to the suite.
    :param is_default: Whether the suite, once registered, runs when ``suites`` is ``None``.
    :param is_default_condition: Selects the conditions that run when ``suites`` is ``None``. By default, all do.
    :param applies_to: For a default suite, a predicate on the task env. If it returns false, the suite is omitted
        without a note in the report.
    :param involves_training: Whether the suite trains a model. With ``workers=None``, such a suite runs in worker
        processes even if it has few episodes.
    :param uses_epsilon: Whether ``create_conditions`` reads ``SuiteContext.epsilon``.
    :param measures_clean_return: Whether the episodes provide the ``clean_return`` column.
    :param is_cacheable: Whether episode results may be cached. This requires that a condition's ``name`` and its fields
        from ``kind`` to ``element`` determine its result.
    :param references: The reference policies to evaluate in addition to the agents.
    :param job_class: The class that runs the episodes.
    :param job_class_by_kind: For each ``Condition.kind`` in the mapping, the class that overrides ``job_class``.
    """

    name: str
    conditions: Mapping[str, Callable[[gym.Env], gym.Env]] | None = None
    on_sensors: bool = False
    _: KW_ONLY
    create_conditions: Callable[[SuiteContext], Iterable[Condition]] | None = None
    description: str = ""
    config_variant: ConfigVariant | None = None
    is_default: bool = False
    is_default_condition: Callable[[Condition], bool] | None = None
    applies_to: Callable[[gym.Env], bool] | None = None
    involves_training: bool = False
    uses_epsilon: bool = False
    measures_clean_return: bool = False
    is_cacheable: bool = False
    references: ReferencePolicies = ReferencePolicies.NONE
    job_class: type[EvaluationJob] = EvaluationJob
    job_class_by_kind: Mapping[str | None, type[EvaluationJob]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        conditions = self.conditions
        if self.create_conditions is not None:
            if conditions is not None:
                raise ValueError(f"The suite {self.name!r} must have either conditions or create_conditions, got both")
        elif not (isinstance(conditions, Mapping) and conditions and all(map(callable, conditions.values()))):
            raise ValueError(
                f"The conditions of the suite {self.name!r} must map names to functions that wrap an env, "
                f"got {conditions!r}"
            )

    def get_conditions(self, context: SuiteContext) -> list[Condition]:
        """
        Create and validate the conditions for one agent. Raises ``ValueError`` if the suite cannot run.

        :param context: The agent and its envs.
        :return: At least one condition.
        """
        config_conditions = self._create_config_conditions(context)
        conditions = config_conditions or self._create_default_conditions(context)
        on_sensors = self.on_sensors and not config_conditions
        if not conditions or not all(isinstance(condition, Condition) for condition in conditions):
            raise ValueError(f"create_conditions must return at least one Condition, got {conditions!r}")
        name, name_count = Counter(condition.name for condition in conditions).most_common(1)[0]
        if name_count > 1:
            raise ValueError(f"Condition names must be unique, got {name!r} {name_count} times")
        is_perturbed = any(condition.wrapper is not None for condition in conditions)
        if is_perturbed and not any(condition.is_worst_case_candidate for condition in conditions):
            raise ValueError(
                "At least one condition must have strength <= 1, so that the suite has a worst case, "
                f"got the strengths {[condition.strength for condition in conditions]}"
            )
        # `wrap_env` validates the first condition, since a wrapper's constructor rejects an unsupported env.
        wrapped_env = conditions[0].wrap_env(context.agent_env if on_sensors else context.task_env)
        if not isinstance(wrapped_env, gym.Env):
            raise ValueError(f"The condition {conditions[0].name!r} must return an env, got {wrapped_env!r}")
        return [replace(condition, on_sensors=on_sensors) for condition in conditions]

    def create_jobs(
        self,
        entry: EvaluationEntry,
        conditions: Sequence[Condition],
        seeds: Sequence[int],
        adversary_steps: int = 0,
        perturbations: PerturbationConfig | None = None,
    ) -> Iterator[EvaluationJob]:
        """
        Split the episodes of ``entry`` into jobs. Only adjacent conditions with equal ``env_key`` can share a job.

        :param entry: The agent to evaluate, with its cache directory.
        :param conditions: Conditions of this suite.
        :param seeds: The episode seeds for each condition.
        :param adversary_steps: The number of env steps of training, for a job that trains an adversary.
        :param perturbations: The perturbation config of the evaluation.
        :return: The jobs, in the order of ``conditions``.
        """
        cache_directory = entry.cache_directory if self.is_cacheable else None
        for (job_class, _), group in groupby(conditions, self._get_job_key):
            cases = [EpisodeCase(condition, seed) for condition in group for seed in seeds]
            job = job_class(self.name, entry.agent_spec, cases, cache_directory, adversary_steps, perturbations)
            yield from job.split_cases()

    def _create_config_conditions(self, context: SuiteContext) -> list[Condition]:
        has_explicit_budget = self.uses_epsilon and context.epsilon is not None
        if self.config_variant is None or context.perturbations is None or has_explicit_budget:
            return []
        conditions = list(self.config_variant.create_conditions(context, context.perturbations))
        if not conditions:
            context.notes.append(f"The {self.name} suite uses its default budgets, since the config has none for it.")
        return [replace(condition, budget_source=CONFIG_BUDGET_SOURCE) for condition in conditions]

    def _create_default_conditions(self, context: SuiteContext) -> list[Condition]:
        if self.create_conditions is not None:
            return list(self.create_conditions(context))
        wrappers = (self.conditions or {}).items()
        return [Condition(str(name), wrapper, kind=CUSTOM_KIND, strength=1.0) for name, wrapper in wrappers]

    def _get_job_key(self, condition: Condition) -> tuple[type[EvaluationJob], tuple]:
        return self.job_class_by_kind.get(condition.kind, self.job_class), condition.env_key
