"""The ``replay`` critic."""

import numpy as np

from sb3_robust.baselines.critics.base import CriticArchitecture, CriticBatch
from sb3_robust.baselines.critics.clock import ClockCritic
from sb3_robust.baselines.critics.shrinkage import RunningSlope
from sb3_robust.common.validation import check_integer


class ReplayCritic(ClockCritic):
    """
    Subtracts from each advantage its best linear prediction from the advantages that the other envs had at the same
    position of the same sequence. The value network is that of the ``clock`` critic.

    :param rollouts_per_sequence: The number of envs that run the same sequence.
    """

    requires_replay = True

    def __init__(self, architecture: CriticArchitecture, *, rollouts_per_sequence: int = 4) -> None:
        super().__init__(architecture)
        self.rollouts_per_sequence = check_integer("rollouts_per_sequence", rollouts_per_sequence, low=2)
        #: The correlation between the advantages of two envs at the same position of the same sequence.
        self._correlation = RunningSlope(0.0)

    def correct_advantages(self, batch: CriticBatch, advantages: np.ndarray) -> np.ndarray:
        sequence_indices = np.unique(batch.sequence_ids, return_inverse=True)[1]
        position_keys = sequence_indices * (batch.positions.max() + 1) + batch.positions
        # An env can take several steps at one position, and all of them must be excluded.
        own_keys = position_keys * (batch.rollout_indices.max() + 1) + batch.rollout_indices
        sums, counts = _aggregate_by_key(position_keys, advantages) - _aggregate_by_key(own_keys, advantages)
        correlation, has_others = self._correlation.value, counts > 0
        self._correlation.update(advantages[has_others], sums[has_others] / counts[has_others])
        predictions = correlation * sums / (1.0 + correlation * np.maximum(counts - 1.0, 0.0))
        return advantages - predictions.astype(advantages.dtype)


def _aggregate_by_key(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the sum and the count of the ``values`` that have the key of each element, with shape ``(2, n_keys)``."""
    indices = np.unique(keys, return_inverse=True)[1]
    return np.array([np.bincount(indices, values), np.bincount(indices)])[:, indices]
