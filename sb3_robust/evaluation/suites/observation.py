"""The ``observation`` suite: attacks on the agent's observations."""

from collections.abc import Iterator
from operator import attrgetter

from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.suites.base import ConfigVariant, Suite, SuiteContext
from sb3_robust.evaluation.suites.curves import (
    CONFIG_MULTIPLE_UNIT,
    create_attack_curves,
    resolve_attack_budget,
    select_attacks,
)
from sb3_robust.evaluation.suites.sensor import compute_sensor_scale
from sb3_robust.perturbations import ObservationNoise, PerturbationConfig

_PROBABILITIES = (0.25, 0.5, 1.0)
_STRENGTHS = (0.125, 0.25, 0.5, 1, 2)


def _create_conditions(context: SuiteContext) -> Iterator[Condition]:
    is_float = context.has_float_observations
    budget, strengths = resolve_attack_budget(context, 0.3 if is_float else 8.0, _STRENGTHS)
    if not is_float:
        # An epsilon (`strength * budget`) below 1 cannot change an integer observation.
        strengths = [strength for strength in strengths if strength == 1 or strength * budget >= 1]
    settings = {"units": "normalized" if is_float else "raw", "mask": context.noise_mask}
    for attack in select_attacks(context, "observation"):
        yield from create_attack_curves(attack, ObservationNoise, budget, strengths, _PROBABILITIES, settings)


def _create_config_conditions(context: SuiteContext, config: PerturbationConfig) -> Iterator[Condition]:
    if not any(group.noise for group in config.sensors.values()):
        return
    settings = {"scale": compute_sensor_scale(context.task_env, config, "noise")}
    for attack in select_attacks(context, "observation", is_inside_run_wrappers=True):
        yield from create_attack_curves(
            attack, ObservationNoise, 1.0, _STRENGTHS, _PROBABILITIES, settings, CONFIG_MULTIPLE_UNIT
        )


OBSERVATION_SUITE = Suite(
    "observation",
    on_sensors=True,
    create_conditions=_create_conditions,
    description="The observation is perturbed by up to epsilon standard deviations, or intensity levels for images.",
    config_variant=ConfigVariant(
        _create_config_conditions, "Each sensor is perturbed by up to epsilon times its noise size in the config."
    ),
    is_default=True,
    is_default_condition=attrgetter("is_at_budget"),
    uses_epsilon=True,
    is_cacheable=True,
)
