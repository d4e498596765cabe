"""Supervised training of a critic on complete episodes, with early stopping."""

import copy
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch as th

from sb3_robust.baselines.critics import Critic, CriticBatch, FeatureCache

#: Episodes are processed in consecutive groups of this size. If sequences are replayed, a group shares one sequence.
EPISODES_PER_GROUP = 8
#: The fraction of episodes that is used for validation is ``1 / _VALIDATION_INTERVAL``.
_VALIDATION_INTERVAL = 8
_LEARNING_RATES = (3e-3, 1e-3, 3e-4)
_MAX_EPOCHS, _EARLY_STOPPING_EPOCHS = 200, 3
_MINIBATCH_SIZE, _MIN_MINIBATCHES = 2048, 16


def fit_critic(
    critic: Critic, cache: FeatureCache, batch: CriticBatch, episode_indices: np.ndarray, rng: np.random.Generator
) -> None:
    """Fit ``critic`` to ``batch.returns``. Each learning rate is used until the validation loss stops decreasing."""
    # If `critic.has_fixed_sequences`, every sequence requires training episodes, so single episodes are held out.
    # Otherwise, groups of `EPISODES_PER_GROUP` episodes are held out.
    split_keys = episode_indices if critic.has_fixed_sequences else episode_indices // EPISODES_PER_GROUP
    is_validation = split_keys % _VALIDATION_INTERVAL == 0
    training_batch, validation_batch = batch[~is_validation], batch[is_validation]
    constant_context = None if critic.has_learned_context else critic.compute_context(training_batch, cache)

    def iter_minibatches() -> Iterator[tuple[np.ndarray | slice, th.Tensor]]:
        if constant_context is None:
            group_slices = _get_group_slices(episode_indices[~is_validation])
            for index in rng.permutation(len(group_slices)):
                yield group_slices[index], critic.compute_context(training_batch[group_slices[index]], cache)
        else:
            permutation = rng.permutation(len(constant_context))
            for indices in np.array_split(permutation, max(_MIN_MINIBATCHES, len(permutation) // _MINIBATCH_SIZE)):
                yield indices, constant_context[th.from_numpy(indices)]

    best_loss, best_state = np.inf, copy.deepcopy(critic.state_dict())
    for learning_rate in _LEARNING_RATES:
        optimizer = th.optim.Adam(critic.parameters(), learning_rate, fused=True)
        remaining_epochs = _EARLY_STOPPING_EPOCHS
        for _ in range(_MAX_EPOCHS):
            for indices, context in iter_minibatches():
                optimizer.zero_grad()
                values = critic(training_batch.observations[indices], context)[:, 0]
                th.nn.functional.mse_loss(values, th.from_numpy(training_batch.returns[indices])).backward()
                optimizer.step()
            validation_values = predict_values(critic, cache, validation_batch, episode_indices[is_validation])
            loss = np.mean(np.square(validation_values - validation_batch.returns))
            remaining_epochs = _EARLY_STOPPING_EPOCHS if loss < 0.99 * best_loss else remaining_epochs - 1
            if loss < best_loss:
                best_loss, best_state = loss, copy.deepcopy(critic.state_dict())
            if not remaining_epochs:
                break
        critic.load_state_dict(best_state)


@th.no_grad()
def predict_values(critic: Critic, cache: FeatureCache, batch: CriticBatch, episode_indices: np.ndarray) -> np.ndarray:
    """Return the value that ``critic`` predicts for each row of ``batch``, for one group of episodes at a time."""
    groups = (batch[group_slice] for group_slice in _get_group_slices(episode_indices))
    return np.concatenate([_predict_group_values(critic, cache, group) for group in groups])


def _predict_group_values(critic: Critic, cache: FeatureCache, group: CriticBatch) -> np.ndarray:
    values = critic(group.observations, critic.compute_context(group, cache))[:, 0].numpy()
    return group.returns - critic.correct_advantages(group, group.returns - values)


def _get_group_slices(episode_indices: np.ndarray) -> list[slice]:
    """Return the slice of ``episode_indices`` for each group of ``EPISODES_PER_GROUP`` episodes."""
    group_starts = (np.flatnonzero(np.diff(episode_indices // EPISODES_PER_GROUP)) + 1).tolist()
    return [slice(start, end) for start, end in pairwise([0, *group_starts, len(episode_indices)])]
