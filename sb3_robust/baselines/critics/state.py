"""The ``state`` critic."""

import numpy as np
import torch as th

from sb3_robust.baselines.critics.base import CriticArchitecture, CriticBatch, FeatureCache, MlpCritic


class StateCritic(MlpCritic):
    """
    Receives only the observation, as SB3's critic does.

    The context is one column of zeros, since ``InputPolicy`` recognizes the rows of a rollout buffer by their context.
    """

    def __init__(self, architecture: CriticArchitecture) -> None:
        super().__init__(architecture, context_size=1)

    def compute_context(self, batch: CriticBatch, cache: FeatureCache) -> th.Tensor:
        # Bypassing `cache` avoids generating each sequence a second time.
        return batch.observations.new_zeros(len(batch.observations), 1)

    def _compute_features(self, inputs: np.ndarray) -> np.ndarray:
        return np.zeros((len(inputs) + 1, 1))
