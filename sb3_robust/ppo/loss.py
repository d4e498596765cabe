"""PPO's loss on one minibatch, and its gradient in closed form."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sb3_robust.networks import ActorCritic
from sb3_robust.ppo.actor_loss import ActorLoss
from sb3_robust.ppo.minibatches import Minibatch


class LossMetrics(NamedTuple):
    """The values that SB3 logs under the same names."""

    policy_gradient_loss: float
    entropy_loss: float
    clip_fraction: float
    approx_kl: float
    value_loss: float


@dataclass(frozen=True)
class ClippedLoss:
    """The loss of SB3's PPO plus ``actor_losses``. The numbers are PPO's arguments, with the schedules evaluated."""

    actor_critic: ActorCritic
    actor_losses: Sequence[ActorLoss]
    clip_range: float
    clip_range_vf: float | None
    ent_coef: float
    vf_coef: float
    normalize_advantage: bool

    def store_gradients(self, batch: Minibatch, worker: Executor | None) -> LossMetrics:
        """Overwrite the ``grad`` of each parameter. If ``worker`` is given, it handles the critic concurrently."""
        if worker is None:
            return LossMetrics(*self._store_actor_gradients(batch), self._store_critic_gradients(batch))
        value_loss = worker.submit(self._store_critic_gradients, batch)
        return LossMetrics(*self._store_actor_gradients(batch), value_loss.result())

    def compute_total(self, metrics: LossMetrics) -> float:
        """Return the loss without ``actor_losses``."""
        return metrics.policy_gradient_loss + self.ent_coef * metrics.entropy_loss + self.vf_coef * metrics.value_loss

    # Like torch, ignore overflows. A NaN in the gradient raises an error in the optimizer.
    @np.errstate(all="ignore")
    def _store_actor_gradients(self, batch: Minibatch) -> tuple[float, float, float, float]:
        actor_critic, row_count = self.actor_critic, len(batch.inputs)
        # The observations of `actor_losses` share the forward and the backward pass of the minibatch.
        input_blocks = [batch.inputs[:, : actor_critic.actor.input_size]]
        for loss in self.actor_losses:
            inputs = actor_critic.preprocess_observations(loss.sample_observations())
            input_blocks.append(inputs[:, : actor_critic.actor.input_size])
        outputs, store_gradients = actor_critic.actor.run_training_pass(np.concatenate(input_blocks))

        evaluation = actor_critic.distribution.evaluate_actions(outputs[:row_count], batch.actions)
        log_ratios = evaluation.log_probs - batch.old_log_probs
        ratios = np.exp(log_ratios)
        clipped_ratios = np.minimum(np.maximum(ratios, 1.0 - self.clip_range), 1.0 + self.clip_range)
        advantages = _standardize(batch.advantages) if self.normalize_advantage and row_count > 1 else batch.advantages
        objectives, clipped_objectives = advantages * ratios, advantages * clipped_ratios
        log_prob_gradient = objectives * (objectives <= clipped_objectives) / -row_count

        gradients, start = [evaluation.backpropagate(log_prob_gradient, -self.ent_coef)], row_count
        for loss, inputs in zip(self.actor_losses, input_blocks[1:], strict=True):
            gradients.append(loss.compute_gradient(outputs[start : start + len(inputs)]))
            start += len(inputs)
        store_gradients(np.concatenate(gradients))
        return (
            -float(np.minimum(objectives, clipped_objectives).sum()) / row_count,
            -evaluation.compute_mean_entropy(),
            int(np.count_nonzero(ratios != clipped_ratios)) / row_count,
            float((ratios - 1.0 - log_ratios).sum()) / row_count,
        )

    @np.errstate(all="ignore")
    def _store_critic_gradients(self, batch: Minibatch) -> float:
        outputs, store_gradients = self.actor_critic.critic.run_training_pass(batch.inputs)
        if self.clip_range_vf is None:
            errors = gradient = outputs[:, 0] - batch.returns
        else:
            changes = outputs[:, 0] - batch.old_values
            clipped_changes = changes.clip(-self.clip_range_vf, self.clip_range_vf)
            errors = batch.old_values + clipped_changes - batch.returns
            gradient = errors * (changes == clipped_changes)
        store_gradients(2.0 * self.vf_coef / len(errors) * gradient[:, None])
        return float(errors.dot(errors)) / len(errors)


def _standardize(values: np.ndarray) -> np.ndarray:
    deviations = values - values.sum() / len(values)
    return deviations / (math.sqrt(deviations.dot(deviations) / (len(values) - 1)) + 1e-8)
