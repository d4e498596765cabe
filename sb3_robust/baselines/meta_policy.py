"""Meta-policy optimization: first-order MAML over input sequences, with the update of PPO, A2C or TRPO."""

from typing import Any, Self

import torch as th
from sb3_contrib import TRPO
from stable_baselines3 import A2C
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_robust.baselines.gradients import DEFAULT_ADAPTATION_RATE, adapt_actor, add_actor_deltas
from sb3_robust.baselines.policy import InputPolicy
from sb3_robust.baselines.sequence_scheduler import SequenceScheduler, get_input_process, preserve_sequence_selection
from sb3_robust.common.file_io import open_archive_atomically
from sb3_robust.common.model_attributes import record_statistics
from sb3_robust.common.sb3_internals import get_episode_starts
from sb3_robust.common.validation import check_integer, check_number
from sb3_robust.inputs import sample_training_sequence_ids
from sb3_robust.ppo import PPO


class MetaPolicyMixin(OnPolicyAlgorithm):
    """
    A mixin that makes an on-policy algorithm learn an actor that adapts to an input sequence in few gradient steps.

    All envs run the same sequence, and are reset before each rollout, so ``n_steps`` must cover an episode. Each of
    the first ``adaptation_steps`` rollouts is used for one vanilla policy-gradient step, and the next rollout is used
    for the algorithm's regular update. The adaptation steps are then reverted, and a new sequence is sampled. All
    rollouts count toward ``total_timesteps``.

    :param args: The positional arguments of the algorithm.
    :param adaptation_steps: The number of adaptation steps per sequence. With 0, the algorithm is unmodified.
    :param adaptation_rate: The learning rate of the adaptation steps.
    :param kwargs: The keyword arguments of the algorithm.
    """

    def __init__(
        self, *args: Any, adaptation_steps: int = 1, adaptation_rate: float = DEFAULT_ADAPTATION_RATE, **kwargs: Any
    ) -> None:
        self.adaptation_steps = check_integer("adaptation_steps", adaptation_steps, low=0)
        self.adaptation_rate = check_number("adaptation_rate", adaptation_rate)
        #: The parameter deltas of each adaptation step on the current sequence.
        self._adaptation_deltas: list[list[th.Tensor]] = []
        super().__init__(*args, **kwargs)

    def learn(self, *args: Any, **kwargs: Any) -> Self:
        if not self.adaptation_steps:
            return super().learn(*args, **kwargs)
        assert self.env is not None, "learn() requires an env. Pass env to load(), or call set_env()."
        # `get_input_process` raises `ValueError` if `self.env` is not input-driven.
        get_input_process(self.env)
        try:
            with preserve_sequence_selection(self.env):
                return super().learn(*args, **kwargs)
        finally:
            self._revert_adaptation()

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> bool:
        if self.adaptation_steps:
            if isinstance(self.policy, InputPolicy) and self.policy.value_net.requires_replay:
                raise ValueError(
                    "baseline must not replay sequences, because meta-policy optimization assigns them, "
                    f"got {self.policy.baseline!r}. Use 'lookahead' or 'lstm'."
                )
            scheduler = SequenceScheduler(self)
            if not self._adaptation_deltas:
                scheduler.restrict_sequences(sample_training_sequence_ids(1))
            scheduler.reset_envs()
        return super().collect_rollouts(*args, **kwargs)

    def train(self) -> None:
        has_finished_episode = self.rollout_buffer.episode_starts[1:].any(axis=0) | get_episode_starts(self)
        if self.adaptation_steps and not has_finished_episode.all():
            raise ValueError(
                f"n_steps must be at least the length of the longest episode, got {self.n_steps}. Meta-policy "
                "optimization resets the envs before each rollout, so it would never train on steps after n_steps."
            )
        if len(self._adaptation_deltas) < self.adaptation_steps:
            samples = next(self.rollout_buffer.get())
            self._adaptation_deltas.append(
                adapt_actor(
                    self.policy, samples.observations, samples.actions, samples.advantages, self.adaptation_rate
                )
            )
        else:
            super().train()
            self._revert_adaptation()

    def save(self, path: Any, *args: Any, **kwargs: Any) -> None:
        """
        Save the model with the unadapted actor, even if the actor is currently adapted to an input sequence.

        :param path: A binary file, or the path of the archive, which is written atomically.
        :param args: The further positional arguments of SB3's ``save``.
        :param kwargs: The keyword arguments of SB3's ``save``.
        """
        record_statistics(self)
        adaptation_deltas = self._adaptation_deltas
        adapted_parameters = [parameter.detach().clone() for parameter in self.policy.parameters()]
        self._revert_adaptation()
        try:
            with open_archive_atomically(path) as file:
                super().save(file, *args, **kwargs)
        finally:
            self._adaptation_deltas = adaptation_deltas
            for parameter, adapted_parameter in zip(self.policy.parameters(), adapted_parameters, strict=True):
                parameter.data.copy_(adapted_parameter)

    def _excluded_save_params(self) -> list[str]:
        unused_settings = [] if self.adaptation_steps else ["adaptation_steps", "adaptation_rate"]
        return [*super()._excluded_save_params(), "_adaptation_deltas", *unused_settings]

    def _revert_adaptation(self) -> None:
        for deltas in self._adaptation_deltas:
            add_actor_deltas(self.policy, deltas, scale=-1.0)
        self._adaptation_deltas = []


class MetaPPO(MetaPolicyMixin, PPO):
    """
    PPO with meta-policy optimization: the actor learns to adapt to an input sequence in a few gradient steps.
    ``PPO.load`` can load its archives.

    :param args: The positional arguments of ``PPO``. ``n_steps`` must be at least the length of the longest episode.
    :param adaptation_steps: The number of vanilla policy-gradient steps per input sequence before the regular update.
    :param adaptation_rate: The learning rate of the adaptation steps.
    :param kwargs: The keyword arguments of ``PPO``.
    """


class MetaA2C(MetaPolicyMixin, A2C):
    """
    A2C with meta-policy optimization: the actor learns to adapt to an input sequence in a few gradient steps.
    ``A2C.load`` can load its archives.

    :param args: The positional arguments of ``A2C``. ``n_steps`` must be at least the length of the longest episode.
    :param adaptation_steps: The number of vanilla policy-gradient steps per input sequence before the regular update.
    :param adaptation_rate: The learning rate of the adaptation steps.
    :param kwargs: The keyword arguments of ``A2C``.
    """


class MetaTRPO(MetaPolicyMixin, TRPO):
    """
    TRPO with meta-policy optimization: the actor learns to adapt to an input sequence in a few gradient steps.
    ``TRPO.load`` can load its archives.

    :param args: The positional arguments of ``TRPO``. ``n_steps`` must be at least the length of the longest episode.
    :param adaptation_steps: The number of vanilla policy-gradient steps per input sequence before the regular update.
    :param adaptation_rate: The learning rate of the adaptation steps.
    :param kwargs: The keyword arguments of ``TRPO``.
    """
