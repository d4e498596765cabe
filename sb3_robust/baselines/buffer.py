"""The rollout buffer for an input-dependent critic. Archives store its module path, so this module cannot move."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch as th

from sb3_robust.baselines.context_buffer import ContextRolloutBuffer
from sb3_robust.baselines.critics import Critic, CriticBatch, FeatureCache
from sb3_robust.inputs import INPUT_POSITION_KEY, InputProcess

#: The value after a truncation is the mean value of the terminal observation at these fractions of the episode's final
#: position. No step starts at the final position itself, so the critic is never trained there.
_BOOTSTRAP_FRACTIONS = (np.arange(8) + 0.5) / 8


class InputRolloutBuffer(ContextRolloutBuffer):
    """
    Computes advantages with an input-dependent critic, whose context consists of the features that it derives from the
    input sequence. :class:`InputBaselineCallback` installs it. The arguments are those of SB3's ``RolloutBuffer``.
    """

    n_bootstrap_rows = len(_BOOTSTRAP_FRACTIONS)
    _feature_cache: FeatureCache
    #: The input position of each env at the end of the previous rollout.
    _last_positions: np.ndarray | None = None

    def attach_critic(self, critic: Critic, process: InputProcess) -> None:
        """Use ``critic`` to compute the values of rollouts whose inputs come from ``process``."""
        self.critic, self._feature_cache = critic, critic.bind_input_process(process)

    def invalidate_positions(self) -> None:
        """Discard the input positions of the previous rollout, because an adversary has since stepped the envs."""
        self._last_positions = None

    def reset(self) -> None:
        super().reset()
        #: For each step, the concatenated ``info[INPUT_POSITION_KEY]`` of all envs.
        self._input_positions = np.zeros((self.buffer_size, 3 * self.n_envs), dtype=np.int64)

    def record_step(
        self, next_observations: np.ndarray, rewards: np.ndarray, dones: np.ndarray, infos: Sequence[dict[str, Any]]
    ) -> None:
        try:
            self._input_positions[self.pos] = [value for info in infos for value in info[INPUT_POSITION_KEY]]
        except KeyError:
            raise RuntimeError(
                f"An input-dependent baseline requires info[{INPUT_POSITION_KEY!r}] at every step, "
                "but a wrapper removed it"
            ) from None
        super().record_step(next_observations, rewards, dones, infos)

    def compute_returns_and_advantage(self, last_values: th.Tensor, dones: np.ndarray) -> None:
        if len(self._env_rewards) != self.buffer_size:
            raise RuntimeError(
                f"InputRolloutBuffer requires the input positions of {self.buffer_size} steps, "
                f"got {len(self._env_rewards)}. Pass callback=InputBaselineCallback() to learn()."
            )
        self._critic_batch, self._final_dones = self._create_critic_batch(), dones
        self._apply_critic()

    def copy_with_critic(self, critic: Critic, cache: FeatureCache) -> Self:
        """Return the finished rollout with the context, the values, the advantages and the returns of ``critic``."""
        buffer = copy.copy(self)
        buffer.critic, buffer._feature_cache = critic, cache
        buffer.observations = self.observations[..., : critic.architecture.observation_size]
        buffer.advantages = np.empty_like(self.advantages)
        buffer._apply_critic()
        return buffer

    def _apply_critic(self) -> None:
        critic, cache, batch, dones = self.critic, self._feature_cache, self._critic_batch, self._final_dones
        n_samples = self.buffer_size * self.n_envs
        if critic.requires_returns:
            # `gae_lambda=1.0` gives Monte Carlo returns, bootstrapped only at truncations and at the rollout's end.
            context = critic.compute_unadapted_context(batch, cache)
            self._compute_advantages(batch.observations, context, dones, gae_lambda=1.0)
            batch.returns[:n_samples] = self.returns.ravel()
            critic.regularize_weights(batch[:n_samples], cache)
        with th.enable_grad():
            context = critic.compute_context(batch, cache)
        self._compute_advantages(batch.observations, context, dones, self.gae_lambda)

        step_batch, context = replace(batch[:n_samples], returns=self.returns.ravel()), context[:n_samples]
        self.advantages = critic.correct_advantages(step_batch, self.advantages.ravel()).reshape(self.values.shape)
        critic.train_context_encoder(step_batch, context)
        self._append_context(context.detach().cpu().numpy())
        cache.retain_sequences(batch.sequence_ids[n_samples:])

    def _create_critic_batch(self) -> CriticBatch:
        input_positions = self._input_positions.reshape(self.buffer_size, self.n_envs, 3)
        sequence_ids, start_positions, end_positions = np.moveaxis(input_positions, 2, 0)
        # With frame skipping, `start_positions` refers to the last step of the inner env, and so depends on the action.
        # `positions` therefore uses `end_positions` of the previous step, which is independent of the action.
        first_positions = start_positions[0] if self._last_positions is None else self._last_positions
        positions = np.where(self.episode_starts, 0, np.vstack([first_positions, end_positions[:-1]]))
        self._last_positions = end_positions[-1]

        observations, bootstrap_steps, bootstrap_envs = self._get_bootstrap_rows()
        position_fractions = np.append(np.ones(self.n_envs), np.tile(_BOOTSTRAP_FRACTIONS, len(self._truncations)))
        bootstrap_positions = (position_fractions * end_positions[bootstrap_steps, bootstrap_envs]).astype(np.int64)
        return CriticBatch(
            observations=observations,
            sequence_ids=np.concatenate([sequence_ids.ravel(), sequence_ids[bootstrap_steps, bootstrap_envs]]),
            positions=np.concatenate([positions.ravel(), bootstrap_positions]),
            rollout_indices=np.concatenate([np.tile(np.arange(self.n_envs), self.buffer_size), bootstrap_envs]),
            returns=np.full(len(observations), np.nan, dtype=np.float32),
        )
