"""The ``present`` critic."""

import numpy as np

from sb3_robust.baselines.critics.base import CriticArchitecture, MlpCritic


class PresentCritic(MlpCritic):
    """Receives only the inputs of the current step. ``RobustCallback`` passes the perturbations as these inputs."""

    def __init__(self, architecture: CriticArchitecture) -> None:
        super().__init__(architecture, architecture.n_inputs)

    def _compute_features(self, inputs: np.ndarray) -> np.ndarray:
        return np.pad(self._standardize_inputs(inputs), ((0, 1), (0, 0)))
