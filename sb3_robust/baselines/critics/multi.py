"""The ``multi`` critic."""

from typing import Self

import numpy as np
import torch as th

from sb3_robust.baselines.critics.base import CriticArchitecture, CriticBatch, FeatureCache
from sb3_robust.baselines.critics.stacked import N_POSITION_FEATURES, StackedCritic
from sb3_robust.common.validation import check_integer
from sb3_robust.inputs import sample_training_sequence_ids


class MultiCritic(StackedCritic):
    """
    Has one value network for each of ``n_sequences`` fixed sequences. Training uses only these sequences.

    A sequence has too few steps to learn the effect of the state, so each network also receives the gradients of all
    others. Before each prediction, its difference from the mean of all networks is scaled by the slope with which that
    difference predicted the residuals of earlier rollouts.

    :param n_sequences: The number of fixed sequences. With too few, the policy overfits to the fixed sequences.
    """

    has_fixed_sequences = True
    requires_returns = True
    context_size = 1 + N_POSITION_FEATURES
    #: The sorted sequence IDs, or zeros if they have not been sampled yet.
    sequences: th.Tensor

    def __init__(self, architecture: CriticArchitecture, *, n_sequences: int = 10) -> None:
        super().__init__(architecture, check_integer("n_sequences", n_sequences, high=10_000))
        self.register_buffer("sequences", th.zeros(n_sequences, dtype=th.int64))

    @classmethod
    def from_sequence_ids(cls, architecture: CriticArchitecture, sequence_ids: np.ndarray) -> Self:
        """Return a critic for ``sequence_ids``, which must be sorted."""
        critic = cls(architecture, n_sequences=len(sequence_ids))
        critic.sequences.copy_(th.from_numpy(sequence_ids))
        return critic

    def get_fixed_sequence_ids(self) -> list[int]:
        return self.sequences.tolist()

    def compute_context(self, batch: CriticBatch, cache: FeatureCache) -> th.Tensor:
        fixed_ids = self.sequences.cpu().numpy()
        network_indices = np.searchsorted(fixed_ids, batch.sequence_ids).clip(max=len(fixed_ids) - 1)
        if (is_unknown := fixed_ids[network_indices] != batch.sequence_ids).any():
            raise RuntimeError(
                f"The multi baseline requires each env to run one of its {len(fixed_ids)} fixed input sequences, "
                f"got sequence ID {batch.sequence_ids[is_unknown][0]}"
            )
        features = cache.get_batch_features(batch)
        return th.cat([th.from_numpy(network_indices).to(features)[:, None], features], dim=1)

    def forward(self, observations: th.Tensor, context: th.Tensor) -> th.Tensor:
        features = th.cat([observations, context[:, 1:]], dim=1)
        # The added term is 0. It gives each network the gradients of all networks, in addition to its own.
        weights = [weight + (weight - weight.detach()).sum(dim=0) for weight in self.weights]
        return self._evaluate_rows(weights, context[:, 0].long(), features)

    @th.no_grad()
    def regularize_weights(self, batch: CriticBatch, cache: FeatureCache) -> None:
        mean_weights = [weight.mean(dim=0, keepdim=True) for weight in self.weights]
        factor = self._estimate_shrinkage(mean_weights, batch, self.compute_context(batch, cache))
        for weight, mean_weight in zip(self.weights, mean_weights, strict=True):
            weight.lerp_(mean_weight, 1.0 - factor)

    def _calibrate_inputs(self, sequences: list[np.ndarray]) -> None:
        # The value networks do not receive the inputs, so `sequences` is unused. Only the IDs in `self.sequences`
        # require initialization.
        if not self.sequences.any():
            self.sequences.copy_(th.tensor(sorted(sample_training_sequence_ids(len(self.sequences)))))
