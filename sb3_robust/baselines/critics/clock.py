"""The ``clock`` critic, and the time features that all critics receive."""

import numpy as np

from sb3_robust.baselines.critics.base import CriticArchitecture, MlpCritic

N_TIME_FEATURES = 2


def compute_time_features(sequence_length: int) -> np.ndarray:
    """
    Return two features for each position from 0 to ``sequence_length``.

    Column 0 is linear in the position. Column 1 increases exponentially toward the end of the sequence.
    """
    elapsed_fractions = np.linspace(0.0, 1.0, sequence_length + 1)
    return np.column_stack([2.0 * elapsed_fractions - 1.0, 2.0 * np.exp(16.0 * (elapsed_fractions - 1.0))])


class ClockCritic(MlpCritic):
    """
    The experimental control: an MLP that receives the position in the sequence, but no inputs.

    :param n_input_features: The number of features that a subclass appends to the time features.
    """

    def __init__(self, architecture: CriticArchitecture, n_input_features: int = 0) -> None:
        super().__init__(architecture, N_TIME_FEATURES + n_input_features)

    def _compute_features(self, inputs: np.ndarray) -> np.ndarray:
        return compute_time_features(len(inputs))
