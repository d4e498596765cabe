"""The subclass of SB3's PPO."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import explained_variance, obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from sb3_robust.common import sb3_internals
from sb3_robust.common.file_io import open_archive_atomically
from sb3_robust.common.model_attributes import record_statistics
from sb3_robust.networks import ActorCritic, Observations, UnsupportedError, check_methods
from sb3_robust.ppo.actor_loss import ActorLoss, register_gradient_hook
from sb3_robust.ppo.flat_adam import FlatAdam, check_optimizer
from sb3_robust.ppo.loss import ClippedLoss, LossMetrics
from sb3_robust.ppo.minibatches import iter_minibatches, read_rollout
from sb3_robust.ppo.normalization import create_step_function
from sb3_robust.ppo.threads import WorkerSelector, limit_blas_threads, limit_torch_threads

logger = logging.getLogger(__name__)


class PPO(sb3.PPO):
    """
    SB3's PPO with a faster rollout loop and update. It has the same arguments, callbacks, logged values and archive.

    The faster loops require an MLP policy on the CPU and Adam. For any other model, this class runs SB3's loops, and
    logs the reason once.
    """

    #: The terms that :func:`add_actor_loss` has added to the loss.
    actor_losses: tuple[ActorLoss, ...] = ()
    _has_logged_fallback = False

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        if self._create_actor_critic() is None:
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        self.policy.set_training_mode(False)
        rollout_buffer.reset()
        with limit_blas_threads():
            callback.on_rollout_start()
            # The callback may have replaced a parameter or added a hook.
            if (actor_critic := self._create_actor_critic()) is None:
                return super().collect_rollouts(env, _skip_rollout_start(callback), rollout_buffer, n_rollout_steps)
            step_env, space = create_step_function(env), self.action_space
            # Callbacks read and edit the local variables, so their names and types are those of SB3's loop.
            n_steps = 0
            while n_steps < n_rollout_steps:
                observations = sb3_internals.get_last_observations(self)
                inputs = actor_critic.preprocess_observations(observations)
                actions, log_prob_array = actor_critic.sample_actions(inputs)
                value_array = actor_critic.compute_values(inputs)
                obs_tensor = obs_as_tensor(observations, self.device)
                values, log_probs = th.from_numpy(value_array), th.from_numpy(log_prob_array)
                clipped_actions = actions.clip(space.low, space.high) if isinstance(space, spaces.Box) else actions
                new_obs, rewards, dones, infos = step_env(clipped_actions)
                self.num_timesteps += env.num_envs

                callback.update_locals(locals())
                if not callback.on_step():
                    return False
                self._update_info_buffer(infos, dones)
                n_steps += 1
                if isinstance(space, spaces.Discrete):
                    actions = actions.reshape(-1, 1)
                self._bootstrap_truncations(actor_critic, rewards, dones, infos)
                self._store_step(rollout_buffer, actions, rewards, value_array, log_prob_array)
                sb3_internals.set_last_observations(self, new_obs)
                sb3_internals.set_episode_starts(self, dones)

            inputs = actor_critic.preprocess_observations(new_obs)
            values = th.from_numpy(actor_critic.compute_values(inputs))
            rollout_buffer.compute_returns_and_advantage(last_values=values, dones=dones)
            callback.update_locals(locals())
            callback.on_rollout_end()
        return True

    def _bootstrap_truncations(
        self, actor_critic: ActorCritic, rewards: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]
    ) -> None:
        """Add the discounted value of the terminal observation to the reward of each truncated episode."""
        terminal_observations = {
            index: observation
            for index in dones.nonzero()[0].tolist()
            if infos[index].get("TimeLimit.truncated")
            and (observation := infos[index].get("terminal_observation")) is not None
        }
        if terminal_observations:
            inputs = actor_critic.preprocess_observations(_stack_observations(list(terminal_observations.values())))
            indices = list(terminal_observations)
            # `+=` would fail for the integer `rewards` that `SubprocVecEnv` can return.
            rewards[indices] = rewards[indices] + self.gamma * actor_critic.compute_values(inputs)[:, 0]

    def _store_step(
        self, buffer: RolloutBuffer, actions: np.ndarray, rewards: np.ndarray, values: np.ndarray, log_probs: np.ndarray
    ) -> None:
        """Do what ``buffer.add`` does, without its copies and tensor conversions."""
        index, observations = buffer.pos, sb3_internals.get_last_observations(self)
        if isinstance(buffer, DictRolloutBuffer):
            for key, array in buffer.observations.items():
                array[index] = observations[key].reshape(array.shape[1:])
        else:
            buffer.observations[index] = observations.reshape(buffer.observations.shape[1:])
        buffer.actions[index] = actions.reshape(buffer.n_envs, -1)
        buffer.rewards[index], buffer.episode_starts[index] = rewards, sb3_internals.get_episode_starts(self)
        buffer.values[index], buffer.log_probs[index] = values[:, 0], log_probs
        buffer.pos, buffer.full = index + 1, index + 1 == buffer.buffer_size

    def train(self) -> None:
        if (actor_critic := self._create_actor_critic()) is None:
            with ExitStack() as hooks:
                for actor_loss in self.actor_losses:
                    hooks.enter_context(register_gradient_hook(self.policy, actor_loss))
                return super().train()
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        progress = sb3_internals.get_remaining_progress(self)
        loss = ClippedLoss(
            actor_critic,
            self.actor_losses,
            clip_range=float(cast(Schedule, self.clip_range)(progress)),
            clip_range_vf=None if self.clip_range_vf is None else float(cast(Schedule, self.clip_range_vf)(progress)),
            ent_coef=float(self.ent_coef),
            vf_coef=float(self.vf_coef),
            normalize_advantage=self.normalize_advantage,
        )
        with (
            limit_blas_threads(),
            limit_torch_threads(),
            closing(FlatAdam(self.policy.optimizer, actor_critic.parameters)) as optimizer,
        ):
            epoch_metrics = self._run_epochs(loss, optimizer)
        sb3_internals.increase_update_count(self, len(epoch_metrics))
        self._record_metrics(loss, epoch_metrics)

    def _run_epochs(self, loss: ClippedLoss, optimizer: FlatAdam) -> list[list[LossMetrics]]:
        """Update the policy, and return the metrics of each minibatch of each epoch."""
        rollout = read_rollout(self.rollout_buffer, loss.actor_critic)
        critic_work = self.batch_size * sum(parameter.numel() for parameter in loss.actor_critic.critic.parameters)
        epoch_metrics: list[list[LossMetrics]] = []
        for epoch in range(self.n_epochs):
            epoch_metrics.append([])
            with self._worker_selector.select_worker(critic_work) as worker:
                for batch in iter_minibatches(rollout, self.batch_size):
                    epoch_metrics[-1].append(metrics := loss.store_gradients(batch, worker))
                    if self.target_kl is not None and metrics.approx_kl > 1.5 * self.target_kl:
                        if self.verbose >= 1:
                            print(f"Early stopping at step {epoch} due to reaching max kl: {metrics.approx_kl:.2f}")
                        return epoch_metrics
                    optimizer.apply_gradient(float(self.max_grad_norm))
        return epoch_metrics

    def _record_metrics(self, loss: ClippedLoss, epoch_metrics: list[list[LossMetrics]]) -> None:
        means = np.concatenate(epoch_metrics).mean(axis=0)
        values = dict(zip(LossMetrics._fields, means, strict=True)) | {
            "approx_kl": np.mean([metrics.approx_kl for metrics in epoch_metrics[-1]]),
            "loss": loss.compute_total(epoch_metrics[-1][-1]),
            "explained_variance": explained_variance(
                self.rollout_buffer.values.ravel(), self.rollout_buffer.returns.ravel()
            ),
            "std": self.policy.log_std.exp().mean().item() if hasattr(self.policy, "log_std") else None,
            "clip_range": loss.clip_range,
            "clip_range_vf": loss.clip_range_vf,
        }
        for name, value in values.items():
            if value is not None:
                self.logger.record(f"train/{name}", value)
        self.logger.record("train/n_updates", sb3_internals.get_update_count(self), exclude="tensorboard")

    def _create_actor_critic(self) -> ActorCritic | None:
        """
        Return the NumPy view of the policy, or ``None`` if SB3's loops must run.

        The result is not cached, because a callback can replace or modify the policy.
        """
        try:
            actor_critic = ActorCritic(self.policy)
            check_optimizer(self.policy.optimizer, actor_critic.parameters)
            buffer_class = DictRolloutBuffer if isinstance(self.observation_space, spaces.Dict) else RolloutBuffer
            check_methods(self.rollout_buffer, buffer_class, ("add", "get", "_get_samples", "to_torch"))
        except UnsupportedError as error:
            if not self._has_logged_fallback:
                logger.warning("sb3_robust.PPO runs SB3's slower implementation, because %s.", error)
            self._has_logged_fallback = True
            return None
        return actor_critic

    @cached_property
    def _worker_selector(self) -> WorkerSelector:
        return WorkerSelector()

    def save(self, path: Any, *args: Any, **kwargs: Any) -> None:
        """
        Save the model, with a copy of its current ``VecNormalize`` statistics for :func:`load_agent`.

        :param path: A binary file, or the path of the archive, which is written atomically.
        :param args: The further positional arguments of SB3's ``save``.
        :param kwargs: The keyword arguments of SB3's ``save``.
        """
        record_statistics(self)
        with open_archive_atomically(path) as file:
            super().save(file, *args, **kwargs)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "actor_losses", "_has_logged_fallback", "_worker_selector"]


def _skip_rollout_start(callback: BaseCallback) -> BaseCallback:
    """Return a proxy of ``callback`` for SB3's loop, whose ``on_rollout_start`` does nothing."""
    methods = {name: getattr(callback, name) for name in ("update_locals", "on_step", "on_rollout_end")}
    return cast(BaseCallback, SimpleNamespace(on_rollout_start=lambda: None, **methods))


def _stack_observations(observations: list[Any]) -> Observations:
    if isinstance(observations[0], dict):
        return {key: np.array([observation[key] for observation in observations]) for key in observations[0]}
    return np.array(observations)


@contextmanager
def add_actor_loss(model: sb3.PPO | sb3.A2C, loss: ActorLoss) -> Iterator[None]:
    """
    Add a term to the loss of ``model`` for the duration of a ``with`` block.

    :param model: An ``sb3_robust.PPO``, or SB3's PPO or A2C, for which the term uses a gradient hook.
    :param loss: The term. The losses that ``model`` logs exclude it.
    """
    if not isinstance(model, sb3.PPO | sb3.A2C):
        raise ValueError(f"model must be PPO or A2C, got {type(model).__name__}")
    if not isinstance(model, PPO):
        with register_gradient_hook(model.policy, loss):
            yield
        return
    model.actor_losses += (loss,)
    try:
        yield
    finally:
        model.actor_losses = tuple(other_loss for other_loss in model.actor_losses if other_loss is not loss)
