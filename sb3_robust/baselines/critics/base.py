"""The base class of the input-dependent critics, and the data types that they use."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn

from sb3_robust.inputs import InputProcess
from sb3_robust.networks import AutogradNetwork, Mlp, Network

_N_CALIBRATION_SEQUENCES = 64


class CriticArchitecture(NamedTuple):
    observation_size: int
    #: The number of columns of an input sequence.
    n_inputs: int
    hidden_sizes: Sequence[int]
    activation_fn: type[nn.Module]

    def create_network(self, n_features: int) -> nn.Sequential:
        """Return an MLP that maps an observation and ``n_features`` features to a value, with SB3's initialization."""
        input_size = self.observation_size + n_features
        network = nn.Sequential(*create_mlp(input_size, 1, list(self.hidden_sizes), self.activation_fn))
        for layer in network:
            BasePolicy.init_weights(layer, gain=1.0 if layer is network[-1] else np.sqrt(2))
        return network


@dataclass(frozen=True)
class CriticBatch:
    """
    The time steps for which a critic predicts values, one row each.

    :param positions: The position of each step in its input sequence.
    :param rollout_indices: The index of the env or the episode of each step. Steps with different indices have
        independent actions.
    :param returns: The discounted return from each step, or NaN if it is unknown. The baseline of a step may depend
        only on the returns of steps with another rollout index.
    """

    observations: th.Tensor
    sequence_ids: np.ndarray
    positions: np.ndarray
    rollout_indices: np.ndarray
    returns: np.ndarray

    def __getitem__(self, index: np.ndarray | slice) -> CriticBatch:
        arrays = self.sequence_ids, self.positions, self.rollout_indices, self.returns
        return CriticBatch(self.observations[index], *(array[index] for array in arrays))


class FeatureCache:
    """Caches a critic's features for each input sequence in use, since an episode can span many rollouts."""

    def __init__(self, process: InputProcess, compute_features: Callable[[np.ndarray], np.ndarray]) -> None:
        self._process, self._compute_features = process, compute_features
        self._features: dict[int, np.ndarray] = {}

    def get_sequence_features(self, sequence_id: int) -> np.ndarray:
        """Return the features of the sequence ``sequence_id``, with one row per position."""
        if sequence_id not in self._features:
            inputs = self._process.get_sequence(sequence_id)
            self._features[sequence_id] = self._compute_features(inputs).astype(np.float32)
        return self._features[sequence_id]

    def get_batch_features(self, batch: CriticBatch) -> th.Tensor:
        """Return the features at the sequence and position of each row of ``batch``."""
        sort_indices = np.argsort(batch.sequence_ids, kind="stable")
        sequence_ids, starts = np.unique(batch.sequence_ids[sort_indices], return_index=True)
        groups = zip(sequence_ids.tolist(), np.split(batch.positions[sort_indices], starts[1:]), strict=True)
        sorted_features = np.concatenate(
            [self.get_sequence_features(sequence_id)[positions] for sequence_id, positions in groups]
        )
        features = np.empty_like(sorted_features)
        features[sort_indices] = sorted_features
        return th.from_numpy(features).to(batch.observations.device)

    def retain_sequences(self, sequence_ids: np.ndarray) -> None:
        """Evict all sequences except those in ``sequence_ids``."""
        retained_ids = self._features.keys() & set(sequence_ids.tolist())
        self._features = {sequence_id: self._features[sequence_id] for sequence_id in retained_ids}


class Critic(nn.Module, ABC):
    """
    A value function of the observation and a *context*, which :meth:`compute_context` derives from the inputs.

    A context of zeros represents unknown inputs.
    """

    #: Whether the context depends on the critic's weights, and so must be recomputed after each update.
    has_learned_context: ClassVar[bool] = False
    #: Whether the critic learns from other rollouts on the same sequence. If so, ``InputBaselineCallback`` assigns the
    #: sequences of the envs.
    requires_replay: ClassVar[bool] = False
    #: Whether the critic supports only the sequences of :meth:`get_fixed_sequence_ids`.
    has_fixed_sequences: ClassVar[bool] = False
    #: Whether :meth:`compute_context` reads ``CriticBatch.returns``.
    requires_returns: ClassVar[bool] = False

    context_size: int
    #: The number of envs that must run the same sequences, or ``None`` if the envs are independent.
    rollouts_per_sequence: int | None = None
    input_mean: th.Tensor
    input_std: th.Tensor
    is_calibrated: th.Tensor

    def __init__(self, architecture: CriticArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.register_buffer("input_mean", th.zeros(architecture.n_inputs, dtype=th.float64))
        self.register_buffer("input_std", th.ones(architecture.n_inputs, dtype=th.float64))
        self.register_buffer("is_calibrated", th.tensor(False))

    @abstractmethod
    def forward(self, observations: th.Tensor, context: th.Tensor) -> th.Tensor:
        """Return the values for ``observations`` and ``context``, with shape ``(batch_size, 1)``."""

    def create_network(self) -> Network:
        """Return :meth:`forward` as a function of the concatenated observation and context."""
        observation_size = self.architecture.observation_size
        return AutogradNetwork(
            lambda inputs: self(inputs[:, :observation_size], inputs[:, observation_size:]),
            observation_size + self.context_size,
            list(self.parameters()),
        )

    def bind_input_process(self, process: InputProcess) -> FeatureCache:
        """
        Return an empty feature cache for ``process``.

        On the first call, the critic also estimates its input statistics from the sequences of ``process``.
        """
        if not self.is_calibrated:
            self._calibrate_inputs([process.get_sequence(index) for index in range(_N_CALIBRATION_SEQUENCES)])
            self.is_calibrated.fill_(True)
        return FeatureCache(process, self._compute_features)

    def get_fixed_sequence_ids(self) -> list[int]:
        """Return the IDs of the only supported sequences, or an empty list if the critic supports all sequences."""
        return []

    def compute_context(self, batch: CriticBatch, cache: FeatureCache) -> th.Tensor:
        """Return the context of each row of ``batch``."""
        return cache.get_batch_features(batch)

    def compute_unadapted_context(self, batch: CriticBatch, cache: FeatureCache) -> th.Tensor:
        """Return a context that does not depend on ``batch.returns``, for bootstrapping those returns."""
        return self.compute_context(batch, cache)

    def regularize_weights(self, batch: CriticBatch, cache: FeatureCache) -> None:
        """Adjust the weights before they predict the values of the rollout ``batch``, if :attr:`requires_returns`."""

    def correct_advantages(self, batch: CriticBatch, advantages: np.ndarray) -> np.ndarray:
        """Return ``advantages``, one per row of ``batch``, minus any baseline that is not part of the values."""
        return advantages

    def train_context_encoder(self, batch: CriticBatch, context: th.Tensor) -> None:
        """
        Update the weights that compute ``context``, which the algorithm's value loss does not train.

        ``InputRolloutBuffer`` calls this method after it has computed the advantages of ``batch``.
        """

    @abstractmethod
    def _compute_features(self, inputs: np.ndarray) -> np.ndarray:
        """Return the features of the sequence ``inputs`` at each position from 0 to ``len(inputs)`` inclusive."""

    def _calibrate_inputs(self, sequences: list[np.ndarray]) -> None:
        store_statistics(np.concatenate(sequences), self.input_mean, self.input_std)

    def _standardize_inputs(self, inputs: np.ndarray) -> np.ndarray:
        return (inputs - self.input_mean.cpu().numpy()) / self.input_std.cpu().numpy()


class MlpCritic(Critic):
    """An MLP of the observation and a context of ``context_size`` features."""

    def __init__(self, architecture: CriticArchitecture, context_size: int) -> None:
        super().__init__(architecture)
        self.context_size, self.network = context_size, architecture.create_network(context_size)

    def forward(self, observations: th.Tensor, context: th.Tensor) -> th.Tensor:
        return self.network(th.cat([observations, context], dim=1))

    def create_network(self) -> Network:
        return Mlp(list(self.network))


def store_statistics(values: np.ndarray, mean: th.Tensor, std: th.Tensor) -> None:
    """Write the column statistics of ``values`` into ``mean`` and ``std``. A constant column gets a ``std`` of 1."""
    mean.copy_(th.from_numpy(values.mean(axis=0)))
    # Rounding errors give a constant column a small positive standard deviation.
    is_constant = np.ptp(values, axis=0) <= 1e-9 * np.abs(values).max(axis=0) + 1e-12
    std.copy_(th.from_numpy(np.where(is_constant, 1.0, values.std(axis=0))))
