"""The base class of the critics that use a different value network for each input sequence."""

from collections.abc import Sequence

import numpy as np
import torch as th
from torch import nn

from sb3_robust.baselines.critics.base import Critic, CriticArchitecture, CriticBatch
from sb3_robust.baselines.critics.clock import N_TIME_FEATURES, compute_time_features
from sb3_robust.baselines.critics.shrinkage import RunningSlope

_N_FREQUENCIES = 6
N_POSITION_FEATURES = N_TIME_FEATURES + 2 * _N_FREQUENCIES


class StackedCritic(Critic):
    """Evaluates MLPs of equal shape with batched matrix products. Column 0 of the context is the network index."""

    requires_replay = True

    def __init__(self, architecture: CriticArchitecture, n_networks: int) -> None:
        super().__init__(architecture)
        # The networks start equal, so that the mean of their weights is a value network too.
        parameters = architecture.create_network(N_POSITION_FEATURES).parameters()
        stacked_parameters = [th.stack([parameter.detach()] * n_networks) for parameter in parameters]
        #: The weight and the bias of each layer, in alternation. Axis 0 of each tensor is the network index.
        self.weights = nn.ParameterList(
            tensor.mT.contiguous() if tensor.ndim == 3 else tensor[:, None] for tensor in stacked_parameters
        )
        # With random weights, the sinusoids would add noise to the values that training removes only slowly.
        self.weights[0].data[:, -2 * _N_FREQUENCIES :] = 0.0
        self._shrinkage = RunningSlope(1.0)

    @th.no_grad()
    def _estimate_shrinkage(self, shared_weights: Sequence[th.Tensor], batch: CriticBatch, context: th.Tensor) -> float:
        """
        Return the factor on the difference between the critic's values and those of the network ``shared_weights``
        that minimized the error in earlier calls. ``batch`` affects only the results of later calls.
        """
        factor, has_return = self._shrinkage.value, np.isfinite(batch.returns)
        features = th.cat([batch.observations, context[:, -N_POSITION_FEATURES:]], dim=1)
        shared_values = self._evaluate_groups(shared_weights, features[None])[0].cpu().numpy()
        differences = self(batch.observations, context)[:, 0].cpu().numpy() - shared_values
        self._shrinkage.update(differences[has_return], (batch.returns - shared_values)[has_return])
        return factor

    def _compute_features(self, inputs: np.ndarray) -> np.ndarray:
        # The sine and cosine of `angles` let a small value network distinguish nearby positions in `inputs`.
        angles = np.linspace(0.0, np.pi, len(inputs) + 1)[:, None] * 2.0 ** np.arange(1, _N_FREQUENCIES + 1)
        return np.hstack([compute_time_features(len(inputs)), np.sin(angles), np.cos(angles)])

    def _evaluate_groups(self, weights: Sequence[th.Tensor], features: th.Tensor) -> th.Tensor:
        """Return the values for ``features`` of shape ``(n_networks, group_size, n_features)``."""
        activation = self.architecture.activation_fn()
        for index in range(0, len(weights), 2):
            features = th.baddbmm(weights[index + 1], activation(features) if index else features, weights[index])
        return features[..., 0]

    def _evaluate_rows(
        self, weights: Sequence[th.Tensor], network_indices: th.Tensor, features: th.Tensor
    ) -> th.Tensor:
        """Return the value of ``features[i]`` under the network ``network_indices[i]``, for each row ``i``."""
        offsets, grouped_features = group_features_by_network(network_indices, features, len(weights[0]))
        return self._evaluate_groups(weights, grouped_features)[network_indices, offsets, None]


def group_features_by_network(
    network_indices: th.Tensor, features: th.Tensor, n_networks: int
) -> tuple[th.Tensor, th.Tensor]:
    """
    Group the rows of ``features`` by ``network_indices``.

    Return the index of each row within its group, and the groups as a zero-padded tensor of shape
    ``(n_networks, group_size, n_features)``.
    """
    group_sizes, sort_indices = th.bincount(network_indices, minlength=n_networks), network_indices.argsort(stable=True)
    group_starts, offsets = group_sizes.cumsum(0) - group_sizes, th.empty_like(network_indices)
    offsets[sort_indices] = (
        th.arange(len(sort_indices), device=sort_indices.device) - group_starts[network_indices[sort_indices]]
    )
    grouped_features = features.new_zeros(n_networks, int(group_sizes.max()), features.shape[1])
    grouped_features[network_indices, offsets] = features
    return offsets, grouped_features
