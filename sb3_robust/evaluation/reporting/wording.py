"""Weaknesses, losses and changes as text."""

import math

from sb3_robust.evaluation.episode_table import describe_parameter
from sb3_robust.evaluation.interactions import Interaction
from sb3_robust.evaluation.intervals import Estimate
from sb3_robust.evaluation.weaknesses import Axis, Change, Ranking, Weakness

_SUITE_DESCRIPTIONS = {
    "nominal": "no perturbation",
    "randomized": "all perturbations together",
    "process": "worst attack on the state",
    "observation": "worst attack on the observations",
    "sensor": "worst sensor fault",
    "dynamics": "worst combination of parameters",
    "force": "worst external force",
    "action": "worst action fault",
    "learned": "learned attack",
    "unseen": "unseen envs",
    "transfer": "training envs",
}


def get_display_unit(axis: Axis) -> tuple[float, str]:
    """Return the factor and the unit with which the values of ``axis`` are shown."""
    if axis.unit == "seconds":
        return 1000.0, "ms"
    return 1.0, "×" if axis.operation == "scale" else axis.unit or ""


def format_value(axis: Axis, value: float) -> str:
    """Return ``value`` with its unit, such as ``"0.62×"``, ``"+1.5 kg"`` or ``"14 ms"``."""
    factor, unit = get_display_unit(axis)
    number = f"{float(f'{factor * value:.4g}'):{'+' if axis.operation == 'add' else ''}g}"
    if unit == "steps" and value == 1:
        unit = "step"
    return f"{number}{unit}" if unit in ("", "×") else f"{number} {unit}"


def describe_axis(axis: Axis) -> str:
    """Return the quantity, and the direction if it has two, such as ``"lower friction"``."""
    adjectives = ("negative", "positive") if axis.name.endswith("offset") else ("lower", "higher")
    return axis.name if axis.operation is None else f"{adjectives[axis.direction == 'above']} {axis.name}"


def describe_range(axis: Axis) -> str:
    limit = f"{'up' if axis.direction == 'above' else 'down'} to {format_value(axis, axis.limit)}"
    return f"{limit} (assumed)" if axis.is_assumed else limit


def describe_weakness(weakness: Weakness) -> str:
    """Return the values at which the agent fails, such as ``"friction below 0.62× nominal"``."""
    axis = weakness.axis
    value = format_value(axis, weakness.tolerance) + (" nominal" if axis.operation == "scale" else "")
    if weakness.failing_value is None:
        return f"{axis.name}: no failure {'up' if axis.direction == 'above' else 'down'} to {value}"
    return f"{axis.name} {axis.direction} {value}" + (f", mostly {weakness.element}" if weakness.element else "")


def format_tolerance(weakness: Weakness) -> str:
    """Return the tolerance, marked as a bound if no value failed."""
    value = format_value(weakness.axis, weakness.tolerance)
    return (
        value if weakness.failing_value is not None else f"{'>' if weakness.axis.direction == 'above' else '<'} {value}"
    )


def format_percentage(value: float) -> str:
    return "NaN" if math.isnan(value) else f"{value:z.0%}"


def format_margin(estimate: Estimate) -> str:
    """Return half the width of the interval in percentage points, or an empty string if there is no interval."""
    return "" if not math.isfinite(estimate.low) else f"± {math.ceil(round(50 * (estimate.high - estimate.low), 6))}"


def describe_suite(name: str) -> str:
    return _SUITE_DESCRIPTIONS.get(name, f"suite {name}")


def describe_subject(change: Change) -> str:
    return describe_suite(change.subject) if isinstance(change.subject, str) else describe_axis(change.subject)


def describe_change(change: Change, ranking: Ranking) -> str:
    subject, size = change
    details = [] if size is None else [f"return {size.value:+.0%} {format_margin(size)}"]
    tolerances = [] if isinstance(subject, str) else list(map(format_tolerance, ranking[subject].values()))
    if len(set(tolerances)) > 1:
        details.append("tolerance " + " → ".join(tolerances))
    return f"{describe_subject(change)}: {', '.join(details)}"


def describe_interaction(interaction: Interaction) -> str:
    pairs = zip(interaction.is_high, interaction.names, strict=True)
    return " with ".join(f"{'high' if is_high else 'low'} {describe_parameter(name)}" for is_high, name in pairs)
