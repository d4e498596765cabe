"""The estimate of how much of a sequence-specific prediction generalizes to other rollouts."""

import numpy as np

_DECAY = 0.8


class RunningSlope:
    """
    The least-squares slope through the origin over recent rollouts, clipped to ``[0, 1]``.

    Read :attr:`value` before the :meth:`update` with a rollout, so that it is independent of that rollout's actions.
    """

    def __init__(self, initial_value: float) -> None:
        self.value = initial_value
        self._moments = np.zeros(2)

    def update(self, predictors: np.ndarray, targets: np.ndarray) -> None:
        """Include the samples of one rollout in the regression of ``targets`` on ``predictors``."""
        # Dividing by `scale` gives equal weights to the rollouts, even if the returns are heavy-tailed.
        if predictors.any() and (scale := predictors @ predictors + targets @ targets):
            self._moments = _DECAY * self._moments + np.array([predictors @ targets, predictors @ predictors]) / scale
            self.value = float(np.clip(self._moments[0] / self._moments[1], 0.0, 1.0))
