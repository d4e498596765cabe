"""The ``dynamics`` suite: physical parameters that are changed for a complete episode."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import gymnasium as gym

from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.episode_table import GRID_KIND, SAMPLED_KIND, SEARCH_KIND, SINGLE_PARAMETER_KIND
from sb3_robust.evaluation.suites.base import ConfigVariant, Suite, SuiteContext
from sb3_robust.evaluation.suites.parameter_samples import ParameterSampleJob, create_sampled_conditions
from sb3_robust.evaluation.suites.parameter_search import (
    ParameterRanges,
    ParameterSearchJob,
    create_parameter_condition,
    fix_ranges,
    format_parameters,
    get_parameter_unit,
    interpolate_range,
)
from sb3_robust.perturbations import ParameterRange, PerturbationConfig
from sb3_robust.perturbations.parameter_entries import resolve_operation
from sb3_robust.simulators import get_main_body, get_shared_bodies, get_shared_parameters

_DEFAULT_RANGE = ParameterRange(0.5, 1.5)
_GRID_FRACTIONS = tuple(tenths / 10 for tenths in range(11))
#: The axes of the default grid if the main body's mass or friction has no effect. The ARPL paper uses the first pair.
_FALLBACK_GRID_AXES = (("mass:cart", "mass:pole"), ("mass", "gravity"), ("mass", "damping"))


def _create_grid(ranges: ParameterRanges) -> Iterator[Condition]:
    """Yield the grid over the two ``ranges``. All matches of a pattern get the same value."""
    (name_x, range_x), (name_y, range_y) = ranges.items()
    for fraction_x, fraction_y in product(_GRID_FRACTIONS, repeat=2):
        values = {name_x: interpolate_range(range_x, fraction_x), name_y: interpolate_range(range_y, fraction_y)}
        yield replace(
            create_parameter_condition(
                format_parameters(ranges, values), GRID_KIND, ranges, fix_ranges(ranges, values)
            ),
            parameter_x=name_x,
            factor_x=values[name_x],
            operation_x=range_x.operation,
            unit_x=get_parameter_unit(name_x, range_x.operation),
            parameter_y=name_y,
            factor_y=values[name_y],
            operation_y=range_y.operation,
            unit_y=get_parameter_unit(name_y, range_y.operation),
            is_at_budget={fraction_x, fraction_y} <= {0.0, 1.0},
        )


def _create_single_parameter_conditions(ranges: ParameterRanges) -> Iterator[Condition]:
    """Yield a condition for each bound of each of ``ranges``. All matches of a pattern get the same value."""
    # The other parameters get neutral values, so that the conditions can reuse one env. `"set"` has no such value.
    neutral_values = {name: bounds.center for name, bounds in ranges.items() if bounds.operation != "set"}
    for name, bounds in ranges.items():
        for value in dict.fromkeys([bounds.low, bounds.high]):
            values = neutral_values | {name: value}
            label, initial_ranges = format_parameters(ranges, {name: value}), {key: ranges[key] for key in values}
            settings = fix_ranges(ranges, values)
            yield replace(
                create_parameter_condition(label, SINGLE_PARAMETER_KIND, initial_ranges, settings), detail=name
            )


def _create_search_condition(ranges: ParameterRanges) -> Condition:
    return create_parameter_condition("search of the parameter box", SEARCH_KIND, ranges, ranges)


def _get_main_mass_name(env: gym.Env) -> str:
    """Return the name of the main body's mass, or ``"mass"`` if ``env`` has no main body."""
    with suppress(ValueError):
        return f"mass:{get_main_body(get_shared_bodies(env))}"
    return "mass"


def _create_default_ranges(names: Sequence[str]) -> ParameterRanges:
    return dict.fromkeys(names, _DEFAULT_RANGE)


def _create_conditions(context: SuiteContext) -> Iterator[Condition]:
    parameters = get_shared_parameters(context.task_env)
    effective_names = parameters.get_effective_names()
    whole_model_names = [name for name in effective_names if ":" not in name]
    candidate_pairs = ((_get_main_mass_name(context.task_env), "friction"), *_FALLBACK_GRID_AXES, whole_model_names[:2])
    grid_names = next((pair for pair in candidate_pairs if len(pair) == 2 and set(pair) <= set(effective_names)), ())
    if not (grid_names or whole_model_names):
        raise ValueError(f"No physical parameter affects the dynamics of {parameters.env_name}")
    if grid_names:
        yield from _create_grid(_create_default_ranges(grid_names))
    body_mass_names = [name for name in effective_names if name.startswith("mass:")]
    single_ranges = _create_default_ranges([*whole_model_names, *grid_names, *body_mass_names])
    yield from _create_single_parameter_conditions(single_ranges)
    ranges = _create_default_ranges(parameters.get_independent_names())
    yield from create_sampled_conditions(context.task_env, ranges)
    yield _create_search_condition(ranges)


def _create_config_conditions(context: SuiteContext, config: PerturbationConfig) -> Iterator[Condition]:
    if not config.parameters:
        return
    parameters = get_shared_parameters(context.task_env)
    ranges = {name: resolve_operation(parameters, name, bounds) for name, bounds in config.parameters.items()}
    if len(varied_names := [name for name, bounds in ranges.items() if bounds.low < bounds.high]) > 1:
        mass_names = [name for name in varied_names if name.partition(":")[0] == "mass"]
        friction_names = [name for name in varied_names if name.partition(":")[0] == "friction"]
        main_mass_name = _get_main_mass_name(context.task_env)
        mass_names.sort(key=lambda name: name != main_mass_name)
        grid_names = list(dict.fromkeys([*mass_names[:1], *friction_names[:1], *varied_names]))[:2]
        yield from _create_grid({name: ranges[name] for name in grid_names})
    yield from _create_single_parameter_conditions(ranges)
    yield from create_sampled_conditions(context.task_env, ranges)
    yield _create_search_condition(ranges)


def _is_default_condition(condition: Condition) -> bool:
    """Select the search, and the samples of the whole ranges. The ``tolerance`` suite covers single parameters."""
    return condition.kind in (SEARCH_KIND, SAMPLED_KIND) and condition.strength == 1


DYNAMICS_SUITE = Suite(
    "dynamics",
    create_conditions=_create_conditions,
    description="Physical parameters are scaled by constant factors for the complete episode.",
    config_variant=ConfigVariant(
        _create_config_conditions,
        "Physical parameters are constant for the complete episode, within their ranges in the config. The symbol × "
        "marks a factor, + or - an added amount, and = a value that replaces the nominal one.",
    ),
    is_default=True,
    is_default_condition=_is_default_condition,
    is_cacheable=True,
    job_class_by_kind={SAMPLED_KIND: ParameterSampleJob, SEARCH_KIND: ParameterSearchJob},
)
