"""Conditions with fixed physical parameters, and the search for the values with the lowest return."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.episode_table import format_parameter_value
from sb3_robust.evaluation.suites.search import SearchJob, SearchSpace
from sb3_robust.perturbations import DynamicsNoise, ParameterRange

#: The range of each name or pattern. The ranges of a config have an ``operation``, and the default ranges have none.
type ParameterRanges = Mapping[str, ParameterRange]

#: The unit of an added or assigned value, for the kinds whose unit does not depend on the type of a joint.
_UNITS_BY_KIND = {"mass": "kg", "com": "m", "gravity": "m/s²"}


def interpolate_range(bounds: ParameterRange, fraction: float) -> float:
    """Return the value at ``fraction`` of ``bounds``, rounded to the digits that a condition's name shows."""
    # Only a log-uniform range has logarithmic spacing.
    spacing = replace(bounds, distribution="uniform") if bounds.distribution == "normal" else bounds
    return float(f"{round(spacing.compute_quantile(fraction), 12):zg}")


def get_parameter_unit(name: str, operation: str | None) -> str | None:
    """Return the unit of the value that ``operation`` applies to the parameter ``name``, if it is known."""
    kind = name.partition(":")[0].partition(".")[0]
    return _UNITS_BY_KIND.get(kind) if operation in ("add", "set") else None


def format_parameters(ranges: ParameterRanges, values: Mapping[str, float]) -> str:
    """Describe ``values``, with the operations in ``ranges``."""
    if not any(bounds.operation for bounds in ranges.values()):
        return " ".join(f"{name}={value:g}" for name, value in values.items())
    operations = {name: str(ranges[name].operation) for name in values}
    return ", ".join(
        f"{name} {format_parameter_value(values[name], operation, get_parameter_unit(name, operation))}"
        for name, operation in operations.items()
    )


def create_parameter_condition(name: str, kind: str, ranges: ParameterRanges, settings: ParameterRanges) -> Condition:
    """Return a condition whose wrapper is created with ``ranges``, and is then restricted to ``settings``."""
    return Condition(
        name,
        DynamicsNoise,
        {"parameters": settings},
        kind=kind,
        strength=1.0,
        is_at_budget=False,
        initial_settings={"parameters": ranges},
    )


def fix_ranges(ranges: ParameterRanges, values: Mapping[str, float]) -> ParameterRanges:
    """Return a range of zero width for each of ``values``, with its operation in ``ranges``."""
    return {name: ParameterRange(value, value, ranges[name].operation) for name, value in values.items()}


class ParameterSearchJob(SearchJob):
    """Searches the ranges of its condition. A point has one fraction of a range for each match of each pattern."""

    def create_space(self) -> SearchSpace:
        ranges = self._expand_ranges()
        return SearchSpace(len(ranges), partial(_convert_to_values, ranges), partial(self._create_condition, ranges))

    def _expand_ranges(self) -> ParameterRanges:
        """Return the range of each value that the wrapper of the search condition samples."""
        condition = self.cases[0].condition
        if condition.budget_source is None:
            return cast(ParameterRanges, condition.settings["parameters"])
        with self.agent_spec.make_task_env() as env:
            ranges = cast(DynamicsNoise, condition.wrap_env(env)).parameters
        return ranges

    def _create_condition(self, ranges: ParameterRanges, values: Mapping[str, float]) -> Condition:
        name, settings = format_parameters(ranges, values), {"parameters": fix_ranges(ranges, values)}
        return replace(self.cases[0].condition, name=name, settings=settings)


def _convert_to_values(ranges: ParameterRanges, point: np.ndarray) -> dict[str, float]:
    return dict(zip(ranges, map(interpolate_range, ranges.values(), point.tolist(), strict=True), strict=True))
