"""The ``sensor`` suite: biased, missing, frozen and delayed observations."""

from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import DelayObservation

from sb3_robust.common.spaces import get_box_space
from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.episode_table import SINGLE_SENSOR_KIND
from sb3_robust.evaluation.suites.base import ConfigVariant, Suite, SuiteContext
from sb3_robust.evaluation.suites.curves import CONFIG_MULTIPLE_UNIT, add_unit, create_curve, create_latency_curve
from sb3_robust.perturbations import (
    Constant,
    ObservationNoise,
    PerturbationConfig,
    SensorBias,
    SensorDelay,
    SensorDropout,
    SensorStuck,
    apply_perturbations,
)
from sb3_robust.perturbations.config.schema import SENSOR_ATTACKS
from sb3_robust.simulators import get_observation_names, get_observation_sources

_MAX_SENSOR_GROUPS = 24
_CONFIG_STRENGTHS = (0.5, 1, 2, 4)
_BIAS_ATTACK = Constant()
_BIAS_SETTINGS = {"attack": _BIAS_ATTACK, "units": "normalized"}


def _create_conditions(context: SuiteContext) -> Iterator[Condition]:
    space, mask = get_box_space(context.agent_env, "A sensor fault"), context.noise_mask
    if context.has_float_observations:
        yield from create_curve("bias", SensorBias, "epsilon", 0.1, (0.5, 1, 2, 4, 8), **_BIAS_SETTINGS, mask=mask)
        for name, group_mask in _iter_sensor_groups(context, space.low.size):
            yield Condition(
                f"bias of {name}",
                SensorBias,
                {"epsilon": 1.0, **_BIAS_SETTINGS, "mask": group_mask},
                kind=SINGLE_SENSOR_KIND,
                magnitude=1.0,
                detail=name,
                is_at_budget=False,
            )
    yield from create_curve("dropout", SensorDropout, "probability", 0.01, (0.25, 1, 4, 16), mask=mask)
    yield from create_curve("stuck", SensorStuck, "probability", 0.02, (0.25, 1, 4, 16), duration=5, mask=mask)
    yield from create_curve("delay", DelayObservation, "delay", 1, (1, 2, 4))


def _iter_sensor_groups(context: SuiteContext, n_dimensions: int) -> Iterator[tuple[str, tuple[bool, ...]]]:
    """
    Yield the name and the mask of each observation dimension.

    If there are more than ``_MAX_SENSOR_GROUPS`` dimensions, those of one joint or sensor are combined, and so are
    adjacent dimensions without a name.
    """
    names = get_observation_names(context.task_env.unwrapped) if context.preserves_observation else {}
    indices = np.arange(n_dimensions) if context.noise_mask is None else np.flatnonzero(context.noise_mask)
    if len(indices) > _MAX_SENSOR_GROUPS and names:
        sources = get_observation_sources(context.task_env.unwrapped)
        source_names = np.array(
            [getattr(sources[index], "name", "") if index in names else "" for index in indices.tolist()], dtype=str
        )
        for name in dict.fromkeys(filter(None, source_names.tolist())):
            yield name, tuple(np.isin(np.arange(n_dimensions), indices[source_names == name]).tolist())
        indices = indices[source_names == ""]
    for group in np.array_split(indices, min(len(indices), _MAX_SENSOR_GROUPS)) if len(indices) else ():
        first_index, last_index = int(group[0]), int(group[-1])
        # `name` is saved in the `condition` and `detail` columns, so its format must not change.
        if last_index > first_index:
            name = f"entries {first_index}-{last_index}"
        else:
            name = f"{names.get(first_index, 'entry')} [{first_index}]"
        yield name, tuple(np.isin(np.arange(n_dimensions), group).tolist())


def compute_sensor_scale(env: gym.Env, config: PerturbationConfig, setting: str) -> tuple[float, ...]:
    """Return the size of ``setting``, ``"noise"`` or ``"bias"``, for each observation dimension of ``env``."""
    sizes = [config.compute_sensor_magnitudes(env.observation_space, setting, name) for name in SENSOR_ATTACKS]
    return tuple(np.sum(sizes, axis=0).tolist())


def _create_config_conditions(context: SuiteContext, config: PerturbationConfig) -> Iterator[Condition]:
    env = context.task_env
    for setting in ("noise", "bias"):
        groups = {name: group for name, group in config.sensors.items() if getattr(group, setting)}
        if len(groups) == 1:
            ((name, group),) = groups.items()
            # With a size of 1 in `scale`, `epsilon` has the physical unit of the group.
            unit_config = PerturbationConfig(sensors={name: replace(group, noise=1.0, bias=1.0)})
            curve = _create_sensor_curve(env, unit_config, setting, name, getattr(group, setting))
            yield from add_unit(curve, "physical units")
        elif groups:
            # The `tolerance` suite evaluates each group alone.
            curve = _create_sensor_curve(env, PerturbationConfig(sensors=groups), setting, "all sensor groups", 1.0)
            yield from add_unit(curve, CONFIG_MULTIPLE_UNIT)
    if config.sensor_latency:
        mask = tuple(config.compute_sensor_mask(env.observation_space).tolist())
        yield from create_latency_curve(SensorDelay, config.sensor_latency, mask=mask)


def _create_sensor_curve(
    env: gym.Env, config: PerturbationConfig, setting: str, name: str, budget: float
) -> Iterator[Condition]:
    """Return a curve on which ``epsilon`` multiplies ``setting`` of all sensor groups in ``config``."""
    kind, scale = f"{setting} of {name}", compute_sensor_scale(env, config, setting)
    if setting == "bias":
        return create_curve(kind, SensorBias, "epsilon", budget, _CONFIG_STRENGTHS, attack=_BIAS_ATTACK, scale=scale)
    distribution, *other_distributions = {group.distribution for group in config.sensors.values()}
    if other_distributions:
        return create_curve(kind, _add_mixed_noise, "epsilon", budget, _CONFIG_STRENGTHS, config=config)
    attack = SENSOR_ATTACKS[distribution]
    return create_curve(kind, ObservationNoise, "epsilon", budget, _CONFIG_STRENGTHS, attack=attack, scale=scale)


def _add_mixed_noise(env: gym.Env, epsilon: float, config: PerturbationConfig) -> gym.Env:
    """Apply ``epsilon`` times the noise of ``config``, whose groups need one wrapper per distribution."""
    groups = {name: replace(group, noise=epsilon * group.noise, bias=0.0) for name, group in config.sensors.items()}
    return apply_perturbations(env, PerturbationConfig(sensors=groups))


SENSOR_SUITE = Suite(
    "sensor",
    on_sensors=True,
    create_conditions=_create_conditions,
    description="Observations are biased by epsilon standard deviations, dropped, frozen for five steps, or delayed by "
    "a number of steps. A delayed observation is zero for that many steps after a reset.",
    config_variant=ConfigVariant(
        _create_config_conditions,
        "The sensor groups of the config have noise of size epsilon, a bias of epsilon with a random sign in each "
        "dimension, or a delay. The budgets are the sizes and the largest sensor latency in the config.",
    ),
    is_default=True,
    is_default_condition=attrgetter("is_at_budget"),
    is_cacheable=True,
)
