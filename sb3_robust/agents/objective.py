"""The objective of a gradient attack."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class AttackObjective(NamedTuple):
    """
    The score that an attack maximizes, defined by its partial derivatives so that an MLP agent can compute the gradient
    without torch.

    :param action_gradient: Maps the mean actions to the gradient of the score with respect to those actions.
    :param value_weight: The derivative of the score with respect to the critic's value. It is a scalar, or an array of
        shape ``(batch_size, 1)``.
    :param true_observations: The ``true_observations`` argument of :meth:`Agent.value`.
    """

    action_gradient: Callable[[np.ndarray], np.ndarray] | None = None
    value_weight: float | np.ndarray | None = None
    true_observations: np.ndarray | None = None
