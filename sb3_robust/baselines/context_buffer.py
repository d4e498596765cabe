"""The rollout buffers for a critic that has further inputs, which the actor does not receive."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.buffers import RolloutBuffer

from sb3_robust.baselines.critics import Critic
from sb3_robust.perturbations import PRIVILEGED_INPUTS_KEY


class _Truncation(NamedTuple):
    step_index: int
    env_index: int
    terminal_observation: np.ndarray


class ContextRolloutBuffer(RolloutBuffer):
    """
    Computes the values at the end of a rollout, and appends the critic's context to the stored observations.

    SB3 passes neither the policy nor the infos to a buffer, so a callback must set :attr:`critic`, and call
    :meth:`record_step`. The critic is evaluated on one row for each step of the rollout, then one for the final state
    of each env, then ``n_bootstrap_rows`` for each truncation.
    """

    critic: Critic
    #: The number of contexts over which the value of a terminal observation is averaged.
    n_bootstrap_rows = 1

    def reset(self) -> None:
        super().reset()
        self._env_rewards: list[np.ndarray] = []
        self._truncations: list[_Truncation] = []

    def record_step(
        self, next_observations: np.ndarray, rewards: np.ndarray, dones: np.ndarray, infos: Sequence[dict[str, Any]]
    ) -> None:
        """Store the result of ``VecEnv.step``, before the algorithm adds its bootstrap values to ``rewards``."""
        for env_index in dones.nonzero()[0].tolist():
            if infos[env_index].get("TimeLimit.truncated"):
                self._truncations.append(_Truncation(self.pos, env_index, infos[env_index]["terminal_observation"]))
        self._env_rewards.append(rewards.copy())
        self._next_observations = next_observations

    def _get_bootstrap_rows(self) -> tuple[th.Tensor, list[int], list[int]]:
        """Return the observations of all rows, and the step and the env that each row after the rollout follows."""
        truncations = [truncation for truncation in self._truncations for _ in range(self.n_bootstrap_rows)]
        # If the last step of an env ended its episode, the value of that env's final state is not used.
        step_indices = [self.buffer_size - 1] * self.n_envs + [truncation.step_index for truncation in truncations]
        env_indices = [*range(self.n_envs), *(truncation.env_index for truncation in truncations)]
        observations = np.vstack(
            [
                self.observations.reshape(self.buffer_size * self.n_envs, -1),
                self._next_observations,
                *(truncation.terminal_observation for truncation in truncations),
            ]
        )
        return th.as_tensor(observations, dtype=th.float32, device=self.device), step_indices, env_indices

    @th.no_grad()
    def _compute_advantages(
        self, observations: th.Tensor, context: th.Tensor, dones: np.ndarray, gae_lambda: float
    ) -> None:
        """Overwrite ``values``, ``rewards``, ``advantages`` and ``returns`` using the critic's values for all rows."""
        values = self.critic(observations, context)[:, 0].cpu()
        step_values, last_values, truncation_values = values.tensor_split(
            [self.buffer_size * self.n_envs, (self.buffer_size + 1) * self.n_envs]
        )
        truncation_values = truncation_values.reshape(-1, self.n_bootstrap_rows).mean(dim=1)
        self.values = step_values.numpy().reshape(self.buffer_size, self.n_envs)
        self.rewards = np.array(self._env_rewards, dtype=np.float32)
        for truncation, value in zip(self._truncations, truncation_values.tolist(), strict=True):
            self.rewards[truncation.step_index, truncation.env_index] += self.gamma * value
        configured_lambda, self.gae_lambda = self.gae_lambda, gae_lambda
        super().compute_returns_and_advantage(last_values, dones)
        self.gae_lambda = configured_lambda

    def _append_context(self, context: np.ndarray) -> None:
        """Append ``context``, which has one row for each step of the rollout, to ``observations``."""
        columns = context.reshape(self.buffer_size, self.n_envs, -1)
        self.observations = np.concatenate([self.observations, columns], axis=2, dtype=np.float32, casting="unsafe")


class PrivilegedRolloutBuffer(ContextRolloutBuffer):
    """Uses the perturbations that an ``EpisodeSampler`` reports for each step as the context."""

    def reset(self) -> None:
        super().reset()
        self._contexts: list[np.ndarray] = []

    def record_step(
        self, next_observations: np.ndarray, rewards: np.ndarray, dones: np.ndarray, infos: Sequence[dict[str, Any]]
    ) -> None:
        try:
            self._contexts.append(np.array([info[PRIVILEGED_INPUTS_KEY] for info in infos]))
        except KeyError:
            raise RuntimeError(
                f"The privileged critic requires info[{PRIVILEGED_INPUTS_KEY!r}], but a wrapper removed it"
            ) from None
        super().record_step(next_observations, rewards, dones, infos)

    def copy_unperturbed_rollout(self, source: RolloutBuffer, n_inputs: int) -> None:
        """Take over the finished rollout in ``source``, with a context of ``n_inputs`` zeros for each step."""
        vars(self).update(vars(source))
        self._append_context(np.zeros((self.buffer_size * self.n_envs, n_inputs)))

    def compute_returns_and_advantage(self, last_values: th.Tensor, dones: np.ndarray) -> None:
        observations, step_indices, env_indices = self._get_bootstrap_rows()
        contexts = np.array(self._contexts)
        # The perturbations of a step that has not run are unknown, so those of the preceding step replace them.
        context = np.vstack([*contexts, contexts[step_indices, env_indices]])
        self._compute_advantages(observations, th.as_tensor(context, device=self.device), dones, self.gae_lambda)
        self._append_context(contexts)
