"""The minibatches of SB3's ``RolloutBuffer.get``, without its copies and tensor conversions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.buffers import RolloutBuffer

from sb3_robust.common.rng import preserve_rng_state
from sb3_robust.networks import ActorCritic


class Minibatch(NamedTuple):
    """The fields of SB3's ``RolloutBufferSamples``, with preprocessed observations."""

    inputs: np.ndarray
    actions: np.ndarray
    old_values: np.ndarray
    old_log_probs: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray


def read_rollout(buffer: RolloutBuffer, actor_critic: ActorCritic) -> Minibatch:
    """Return all rows of ``buffer``."""
    with preserve_rng_state():
        # `get` flattens the arrays of `buffer` to one row per step.
        next(buffer.get(1))
    inputs = actor_critic.preprocess_observations(buffer.observations)
    if inputs.shape[1] < actor_critic.critic.input_size:
        raise RuntimeError(
            f"The critic requires {actor_critic.critic.input_size} inputs, but the rollout buffer has "
            f"{inputs.shape[1]}. For an InputPolicy, pass callback=InputBaselineCallback() to learn()."
        )
    columns = (column.ravel() for column in (buffer.values, buffer.log_probs, buffer.advantages, buffer.returns))
    return Minibatch(inputs, *(np.asarray(array, np.float32) for array in (buffer.actions, *columns)))


def iter_minibatches(rollout: Minibatch, batch_size: int) -> Iterator[Minibatch]:
    """Yield the minibatches of one epoch, in the order that SB3's would have."""
    indices = np.random.permutation(len(rollout.inputs))
    for start in range(0, len(indices), batch_size):
        batch_indices = indices[start : start + batch_size]
        yield Minibatch(*[array.take(batch_indices, axis=0) for array in rollout])
