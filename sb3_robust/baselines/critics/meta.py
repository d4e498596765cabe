"""The ``meta`` critic."""

import numpy as np
import torch as th
from torch import nn

from sb3_robust.baselines.critics.base import CriticArchitecture, CriticBatch, FeatureCache
from sb3_robust.baselines.critics.stacked import N_POSITION_FEATURES, StackedCritic, group_features_by_network
from sb3_robust.common.validation import check_integer, check_number

_MAX_GRADIENT_NORM = 10.0


class MetaCritic(StackedCritic):
    """
    Splits the rollouts of each sequence into two folds, and predicts the values of each fold with a network that is
    adapted to the other fold.

    The weights of an adapted network are the shared weights plus a constant delta, so the gradient of the algorithm's
    value loss is the first-order MAML gradient. Adaptation also estimates a value offset for each position. Where
    the actions rather than the inputs determine the returns, both only transfer noise from the other fold. They are
    therefore scaled by the slope with which they predicted the residuals of earlier rollouts.

    The context consists of the network index, the value offset and the position features. Network 0 is not adapted.

    :param rollouts_per_sequence: The number of envs that run the same sequence.
    :param inner_steps: The number of gradient steps per adaptation.
    :param inner_rate: The learning rate of the adaptation steps, which minimize the mean squared error.
    """

    has_learned_context = True
    requires_returns = True
    context_size = 2 + N_POSITION_FEATURES
    #: A value offset is a weighted mean of the residuals within 3 positions, with these weights. The mean also
    #: includes one residual of 0 with weight 1, which shrinks the offset toward 0.
    _OFFSET_KERNEL: tuple[float, ...] = (0.25, 0.5, 0.75, 1.0, 0.75, 0.5, 0.25)
    _weight_deltas: list[th.Tensor]

    def __init__(
        self,
        architecture: CriticArchitecture,
        *,
        rollouts_per_sequence: int = 8,
        inner_steps: int = 2,
        inner_rate: float = 0.01,
    ) -> None:
        super().__init__(architecture, n_networks=1)
        self.rollouts_per_sequence = check_integer("rollouts_per_sequence", rollouts_per_sequence, low=2)
        self.inner_steps = check_integer("inner_steps", inner_steps, high=1000)
        self.inner_rate = check_number("inner_rate", inner_rate)
        self._reset_weight_deltas()

    def compute_unadapted_context(self, batch: CriticBatch, cache: FeatureCache) -> th.Tensor:
        self._reset_weight_deltas()
        return nn.functional.pad(cache.get_batch_features(batch), (2, 0))

    def compute_context(self, batch: CriticBatch, cache: FeatureCache) -> th.Tensor:
        """Adapt one network to each fold of each sequence, and return the context of each row of ``batch``."""
        features = cache.get_batch_features(batch)
        sequence_ids, sequence_indices = np.unique(batch.sequence_ids, return_inverse=True)
        n_networks, has_return = 1 + 2 * len(sequence_ids), np.isfinite(batch.returns)
        fold_indices = batch.rollout_indices % 2
        prediction_indices = 1 + 2 * sequence_indices + fold_indices
        training_indices = (1 + 2 * sequence_indices + 1 - fold_indices)[has_return]
        residuals = self._adapt_networks(
            th.from_numpy(training_indices).to(features.device),
            th.cat([batch.observations, features], dim=1)[th.from_numpy(has_return)],
            th.from_numpy(batch.returns[has_return]).to(features),
            n_networks,
        )
        # There is one bin per network and position. `stride` includes empty bins, so that `_OFFSET_KERNEL` cannot span
        # the bins of two networks.
        stride = batch.positions.max() + len(self._OFFSET_KERNEL)
        bin_indices = training_indices * stride + batch.positions[has_return]
        residual_sums, counts = (
            np.convolve(np.bincount(bin_indices, weights, n_networks * stride), self._OFFSET_KERNEL, "same")
            for weights in (residuals, None)
        )
        value_offsets = (residual_sums / (counts + 1.0))[prediction_indices * stride + batch.positions]
        adaptation_columns = th.from_numpy(np.column_stack([prediction_indices, value_offsets])).to(features)
        context = th.cat([adaptation_columns, features], dim=1)
        factor = self._estimate_shrinkage(list(self.weights), batch, context)
        self._weight_deltas = [factor * delta for delta in self._weight_deltas]
        context[:, 1] *= factor
        return context

    def forward(self, observations: th.Tensor, context: th.Tensor) -> th.Tensor:
        weights = [weight + delta.to(weight) for weight, delta in zip(self.weights, self._weight_deltas, strict=True)]
        features = th.cat([observations, context[:, 2:]], dim=1)
        return self._evaluate_rows(weights, context[:, 0].long(), features) + context[:, 1:2]

    def _reset_weight_deltas(self) -> None:
        self._weight_deltas = [th.zeros_like(weight) for weight in self.weights]

    @th.enable_grad()
    def _adapt_networks(
        self, network_indices: th.Tensor, features: th.Tensor, returns: th.Tensor, n_networks: int
    ) -> np.ndarray:
        """Fit ``_weight_deltas`` to ``returns``, and return ``returns`` minus the values of the adapted networks."""
        offsets, grouped_features = group_features_by_network(network_indices, features, n_networks)
        sample_weights = 1.0 / th.bincount(network_indices)[network_indices]
        shared_weights = [weight.detach() for weight in self.weights]
        weights = [weight.repeat(n_networks, 1, 1).requires_grad_() for weight in shared_weights]
        for _ in range(self.inner_steps):
            residuals = returns - self._evaluate_groups(weights, grouped_features)[network_indices, offsets]
            gradients = th.autograd.grad((sample_weights * residuals.square()).sum(), weights)
            # Without gradient clipping, a single outlier in `returns` makes the adaptation diverge.
            gradient_norms = th.stack([gradient.square().sum(dim=(1, 2)) for gradient in gradients]).sum(dim=0).sqrt()
            step_sizes = (
                self.inner_rate * (_MAX_GRADIENT_NORM / gradient_norms.clamp(min=_MAX_GRADIENT_NORM))[:, None, None]
            )
            weights = [
                (weight - step_sizes * gradient).detach().requires_grad_()
                for weight, gradient in zip(weights, gradients, strict=True)
            ]
        with th.no_grad():
            self._weight_deltas = [adapted - shared for adapted, shared in zip(weights, shared_weights, strict=True)]
            return (returns - self._evaluate_groups(weights, grouped_features)[network_indices, offsets]).cpu().numpy()
