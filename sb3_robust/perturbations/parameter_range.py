"""The range from which ``DynamicsNoise`` samples the value of a physical parameter."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from sb3_robust.common.validation import check_choice, check_number
from sb3_robust.simulators.operations import OPERATIONS

DISTRIBUTIONS = ("uniform", "log_uniform", "normal")
#: On ``[0, 1]``, the normal distribution whose standard deviation is a quarter of the interval.
_UNIT_NORMAL = NormalDist(0.5, 0.25)
_TAIL_PROBABILITY = _UNIT_NORMAL.cdf(0.0)


@dataclass(frozen=True)
class ParameterRange:
    """
    The distribution of one physical parameter. All samples are in ``[low, high]``.

    :param low: The lower bound.
    :param high: The upper bound.
    :param operation: ``"scale"`` multiplies the nominal value by the sample, ``"add"`` adds the sample to it, and
        ``"set"`` replaces it. ``None`` selects the default operation of the parameter's kind.
    :param distribution: ``"uniform"``, ``"log_uniform"`` or ``"normal"``. The normal distribution is centered on the
        midpoint, and truncated at the bounds, which are two standard deviations from the midpoint.
    """

    low: float
    high: float
    operation: str | None = None
    distribution: str = "uniform"

    def compute_quantile(self, probability: float) -> float:
        """Return the value at the cumulative ``probability``. A uniform ``probability`` gives a sample."""
        if self.distribution == "log_uniform":
            return min(self.low * (self.high / self.low) ** probability, self.high)
        if self.distribution == "normal":
            fraction = _UNIT_NORMAL.inv_cdf(_TAIL_PROBABILITY + (1.0 - 2.0 * _TAIL_PROBABILITY) * probability)
            probability = min(max(fraction, 0.0), 1.0)
        return self.low + (self.high - self.low) * probability

    @property
    def center(self) -> float:
        """The value towards which :meth:`shrink_value` moves: 1 for ``"scale"``, 0 for ``"add"``, else the median."""
        return self.compute_quantile(0.5) if self.operation == "set" else float(self.operation != "add")

    def shrink_value(self, value: float, scale: float) -> float:
        """Return ``value`` with its distance from :attr:`center` multiplied by ``scale``."""
        return (1.0 - scale) * self.center + scale * value

    def clip_value(self, value: float, scale: float) -> float:
        """Clip ``value`` to the range, after :meth:`shrink_value` is applied to its bounds."""
        return min(max(value, self.shrink_value(self.low, scale)), self.shrink_value(self.high, scale))

    def to_dict(self) -> dict[str, object]:
        """Return the dict form, which :func:`parse_parameter_range` accepts."""
        operation = {} if self.operation is None else {"operation": self.operation}
        return {"range": [self.low, self.high], **operation, "distribution": self.distribution}


def parse_parameter_range(name: str, value: object) -> ParameterRange:
    """
    Return ``value`` as a validated :class:`ParameterRange`, or raise a ``ValueError`` that contains ``name``.

    :param name: The description of ``value`` in error messages, such as ``"parameters['mass']"``.
    :param value: ``(low, high)``, a ``ParameterRange``, or a dict with the key ``"range"`` and the optional keys
        ``"operation"`` and ``"distribution"``.
    """
    if isinstance(value, ParameterRange):
        value = value.to_dict()
    settings: Mapping[str, Any] = value if isinstance(value, Mapping) else {"range": value}
    for key in settings:
        check_choice(f"key of {name}", key, ("range", "operation", "distribution"))
    bounds = settings.get("range")
    if np.shape(np.array(bounds, dtype=object)) != (2,):
        raise ValueError(
            f"{name} must be a pair of bounds, such as [0.5, 1.5], or a dict with such a pair as 'range', got {value!r}"
        )
    if (operation := settings.get("operation")) is not None:
        check_choice(f"operation of {name}", operation, OPERATIONS)
    distribution = settings.get("distribution", "uniform")
    distribution = "log_uniform" if distribution == "log-uniform" else distribution
    check_choice(f"distribution of {name}", distribution, DISTRIBUTIONS)
    min_bound = 0.0 if operation == "scale" else -math.inf
    low, high = (check_number(f"Each bound of {name}", bound, low=min_bound) for bound in np.array(bounds, object))
    if low > high:
        raise ValueError(f"{name} must satisfy low <= high, got low={low:g}, high={high:g}")
    if distribution == "log_uniform" and low <= 0:
        raise ValueError(f"{name} must satisfy low > 0 for the distribution 'log_uniform', got low={low:g}")
    return ParameterRange(low, high, operation, distribution)
