"""The definition of a tolerance, which the search and the report share."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

#: A value is tolerated if the mean return falls by at most this fraction of the clean return.
MAX_TOLERATED_LOSS = 0.2
#: A smaller loss, or a smaller change of a loss, is not reported as a finding.
MIN_REPORTED_LOSS = 0.05
#: A tolerance below this multiple of the range is close to the range.
NARROW_MARGIN = 1.5


def compute_losses(returns: ArrayLike, clean_returns: ArrayLike, mean_clean_return: ArrayLike) -> np.ndarray:
    """Return the paired differences ``clean_returns - returns``, as fractions of ``abs(mean_clean_return)``."""
    return (np.asarray(clean_returns) - np.asarray(returns)) / np.maximum(abs(np.asarray(mean_clean_return)), 1e-12)


def find_bracket(losses: Mapping[float, float], nominal_value: float) -> tuple[float, float | None]:
    """
    Return the values on both sides of the tolerance.

    :param losses: The mean loss at each evaluated value. All values are on the same side of ``nominal_value``.
    :param nominal_value: The value that perturbs nothing.
    :return: The last value up to which all are tolerated, and the next value, or ``None`` if all are tolerated.
    """
    tolerated_value = nominal_value
    for value in sorted(losses, key=lambda value: abs(value - nominal_value)):
        # The comparison is negated, so that a NaN loss is a failure.
        if not losses[value] <= MAX_TOLERATED_LOSS:
            return tolerated_value, value
        tolerated_value = value
    return tolerated_value, None
