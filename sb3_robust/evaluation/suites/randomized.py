"""The ``randomized`` suite: each episode samples the whole perturbation config."""

from collections.abc import Iterator

from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.episode_table import RANDOMIZED_KIND
from sb3_robust.evaluation.suites.base import Suite, SuiteContext
from sb3_robust.perturbations import apply_perturbations


def _create_conditions(context: SuiteContext) -> Iterator[Condition]:
    config = context.resolve_perturbations()
    name = "the env's default config" if context.perturbations is None else "the whole config"
    if apply_perturbations(context.task_env, config) is context.task_env:
        raise ValueError(f"{name} contains no perturbation")
    yield Condition(name, apply_perturbations, {"config": config}, kind=RANDOMIZED_KIND, strength=1.0)


RANDOMIZED_SUITE = Suite(
    "randomized",
    create_conditions=_create_conditions,
    description="Each episode samples all perturbations of the perturbation config together, as training does.",
    is_default=True,
    is_cacheable=True,
)
