"""The expansion of the ``parameters`` argument of ``DynamicsNoise`` into one entry per sampled value."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sb3_robust.perturbations.parameter_range import ParameterRange, parse_parameter_range
from sb3_robust.simulators import PhysicalParameters
from sb3_robust.simulators.operations import ParameterChange


class ParameterEntry(NamedTuple):
    """One sampled value. ``name`` is a parameter that matches ``pattern``, the key in the user's ``parameters``."""

    name: str
    pattern: str


def parse_ranges(name: str, value: object) -> dict[str, ParameterRange]:
    """Return the setting ``value`` with each range parsed, or raise a ``ValueError`` that contains ``name``."""
    if not isinstance(value, Mapping) or not value:
        raise ValueError(f"{name} must map names to ranges, such as {{'mass': (0.5, 1.5)}}, got {value!r}")
    return {key: parse_parameter_range(f"{name}[{key!r}]", bounds) for key, bounds in value.items()}


def resolve_operation(parameters: PhysicalParameters, name: str, bounds: ParameterRange) -> ParameterRange:
    """Return ``bounds`` with the default operation of ``name``, unless it specifies an operation."""
    return bounds if bounds.operation else replace(bounds, operation=parameters.get_default_operation(name))


def expand_entries(parameters: PhysicalParameters, ranges: Mapping[str, ParameterRange]) -> dict[str, ParameterEntry]:
    """
    Return an entry for each match in ``ranges`` that affects the dynamics, keyed by the name of the match.

    If several keys of ``ranges`` match one name, the key of a pattern's entry is ``"<name> (<pattern>)"``.
    """
    # The checks that need no simulation come first.
    for pattern in ranges:
        parameters.expand_name(pattern)
    entries = [
        ParameterEntry(name, pattern)
        for pattern, bounds in ranges.items()
        for name in parameters.select_effective_names(pattern, bounds.operation, (bounds.low, bounds.high))
    ]
    counts = Counter(entry.name for entry in entries)
    return {
        entry.name
        if counts[entry.name] == 1 or entry.name == entry.pattern
        else f"{entry.name} ({entry.pattern})": entry
        for entry in entries
    }


def check_bounds(
    parameters: PhysicalParameters, entries: Mapping[str, ParameterEntry], ranges: Mapping[str, ParameterRange]
) -> None:
    """Raise ``ValueError`` unless the lower bounds, the upper bounds and a mixed sample of ``ranges`` are valid."""
    # A model may be able to express two changes only if their values are equal.
    samples = [
        tuple(
            ParameterChange(entries[key].name, str(bounds.operation), bounds.compute_quantile(probability))
            for (key, bounds), probability in zip(ranges.items(), probabilities.tolist(), strict=True)
        )
        for probabilities in (*np.outer([0.0, 1.0], np.ones(len(ranges))), np.linspace(0.1, 0.8, len(ranges)))
    ]
    # The samples of constant ranges, which evaluation sets before each episode, are equal.
    for changes in dict.fromkeys(samples):
        parameters.check_changes(changes)
