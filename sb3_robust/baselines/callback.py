"""The callback that adds an input-dependent baseline to an unmodified PPO, A2C or TRPO."""

import logging
import warnings
from contextlib import ExitStack
from typing import cast

import numpy as np
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.utils import explained_variance

from sb3_robust.baselines.buffer import InputRolloutBuffer
from sb3_robust.baselines.critic_selection import REFERENCE_BASELINE, CriticSelector, is_selection_due
from sb3_robust.baselines.critics import BASELINES, Critic, resolve_critic_options
from sb3_robust.baselines.policy import DEFAULT_BASELINE, InputPolicy, create_model_policy
from sb3_robust.baselines.sequence_scheduler import SequenceScheduler, get_input_process, preserve_sequence_selection
from sb3_robust.common.learn_exit import create_learn_exit_stack
from sb3_robust.common.model_attributes import ADAPTATION_STEPS, CRITIC_SELECTION
from sb3_robust.common.sb3_internals import get_episode_starts, get_update_count
from sb3_robust.common.validation import check_choice
from sb3_robust.policies import MlpPolicy

logger = logging.getLogger(__name__)

_AUTO_BASELINE = "auto"
_SUPPORTED_POLICIES = (ActorCriticPolicy, MlpPolicy, InputPolicy)


class InputBaselineCallback(BaseCallback):
    """
    Trains PPO, A2C or TRPO with a critic that receives the future values of the env's input process, such as wind.

    The callback replaces an ``MlpPolicy`` with an :class:`InputPolicy` that has the same actor, and the rollout buffer
    with an :class:`InputRolloutBuffer`. An existing ``InputPolicy`` with the same settings, such as that of a loaded
    model, is not replaced.

    :param baseline: ``"auto"``, ``"replay"``, ``"lookahead"``, ``"lstm"``, ``"multi"``, ``"meta"``, or one of the
        experimental controls ``"clock"`` and ``"state"``. ``"auto"`` starts with ``"state"``, measures the variance of
        the policy gradient on the first rollouts, and switches to ``"replay"`` or ``"lookahead"`` if one reduces it.
        The default is the model's current baseline, or ``"lookahead"`` if the model has none.
    :param verbose: The verbosity level, as in SB3's callbacks.
    :param options: The options of the critic, such as ``n_scales`` for ``"lookahead"``.
    """

    model: OnPolicyAlgorithm
    _scheduler: SequenceScheduler

    def __init__(self, baseline: str | None = None, verbose: int = 0, **options: object) -> None:
        super().__init__(verbose)
        if baseline is not None and baseline != _AUTO_BASELINE:
            resolve_critic_options(check_choice("baseline", baseline, [_AUTO_BASELINE, *BASELINES]), options)
        elif options:
            raise ValueError(
                f"baseline must be specified with the options {', '.join(options)}, and name a critic, got {baseline!r}"
            )
        self.baseline, self.options = baseline, options
        self._selector: CriticSelector | None = None
        self._exit_stack = ExitStack()

    @property
    def _policy(self) -> InputPolicy:
        return cast(InputPolicy, self.model.policy)

    @property
    def _buffer(self) -> InputRolloutBuffer:
        return cast(InputRolloutBuffer, self.model.rollout_buffer)

    def _init_callback(self) -> None:
        model = self.model
        if not isinstance(model, OnPolicyAlgorithm) or model.policy_class not in _SUPPORTED_POLICIES:
            raise ValueError(
                "The model must be PPO, A2C or TRPO with an MlpPolicy for an input-dependent baseline, "
                f"got {type(model).__name__} with {model.policy_class.__name__}"
            )
        if model.rollout_buffer_class not in (RolloutBuffer, InputRolloutBuffer):
            raise ValueError(
                "rollout_buffer_class must be RolloutBuffer or InputRolloutBuffer for an input-dependent baseline, "
                f"got {model.rollout_buffer_class}"
            )
        if self.baseline == _AUTO_BASELINE and ADAPTATION_STEPS.get(model):
            raise ValueError("baseline must be 'lookahead' or 'lstm' for meta-policy optimization, got 'auto'")
        process = self._process = get_input_process(self.training_env)
        self._has_new_critic = self._install_policy(n_inputs=process.get_sequence(0).shape[1])
        spaces = model.observation_space, model.action_space
        model.rollout_buffer_class = InputRolloutBuffer
        model.rollout_buffer = InputRolloutBuffer(
            model.n_steps, *spaces, model.device, model.gae_lambda, model.gamma, model.n_envs
        )
        self._buffer.attach_critic(self._policy.value_net, process)

    def _install_policy(self, n_inputs: int) -> bool:
        """
        Replace ``model.policy`` unless its critic matches ``n_inputs``, ``self.baseline`` and ``self.options``. Return
        whether the policy was replaced.
        """
        model, old_policy = self.model, self.model.policy
        baseline, options = self.baseline or DEFAULT_BASELINE, self.options
        if baseline == _AUTO_BASELINE:
            baseline = REFERENCE_BASELINE
        if isinstance(old_policy, InputPolicy):
            if self.baseline in (None, _AUTO_BASELINE):
                baseline, options = old_policy.baseline, old_policy.baseline_kwargs
            old_settings = old_policy.n_inputs, old_policy.baseline, old_policy.baseline_kwargs
            if old_settings == (n_inputs, baseline, resolve_critic_options(baseline, options)):
                return False
        if get_update_count(model):
            warnings.warn(
                f"The model's trained critic is replaced with an untrained {baseline} critic. The actor is unchanged.",
                stacklevel=2,
            )
        policy_kwargs = dict(model.policy_kwargs)
        policy_kwargs.update(n_inputs=n_inputs, baseline=baseline, baseline_kwargs=options)
        policy = create_model_policy(model, InputPolicy, policy_kwargs)
        actor_state = {name: tensor for name, tensor in old_policy.state_dict().items() if "value_net" not in name}
        policy.load_state_dict(actor_state, strict=False)
        model.policy, model.policy_class, model.policy_kwargs = policy, InputPolicy, policy_kwargs
        CRITIC_SELECTION.delete(model)
        return True

    def _on_training_start(self) -> None:
        self._scheduler = SequenceScheduler(self.model)
        self._exit_stack = create_learn_exit_stack(self.model)
        self._exit_stack.callback(setattr, self._policy, "is_buffer_attached", False)
        self._policy.is_buffer_attached, self._last_timestep = True, self.model.num_timesteps
        self._replay_stack = self._exit_stack.enter_context(ExitStack())
        self._selector = None
        if (critic := self._policy.value_net).requires_replay:
            # SB3's reset precedes the assignment of the input sequences.
            self._start_replay(critic, reset=self._has_new_critic or bool(get_episode_starts(self.model).all()))

    def _start_replay(self, critic: Critic, reset: bool) -> None:
        """Assign the sequences that ``critic`` requires, until ``_replay_stack`` is closed."""
        self._replay_stack.enter_context(preserve_sequence_selection(self.training_env))
        self._scheduler.restrict_sequences(critic.get_fixed_sequence_ids())
        if critic.rollouts_per_sequence is not None:
            self._scheduler.create_groups(critic.rollouts_per_sequence)
        if reset:
            self._scheduler.reset_envs()

    def _on_rollout_start(self) -> None:
        if self._selector is not None and self._selector.is_finished:
            self._finish_selection(self._selector)
        if self.baseline == _AUTO_BASELINE and self._selector is None and is_selection_due(self.model):
            self._selector = CriticSelector(self.model, self._process)
            if (critic := self._selector.critics.get("replay")) is not None:
                self._start_replay(critic, reset=True)

    def _finish_selection(self, selector: CriticSelector) -> None:
        self._selector = None
        selector.install_best_critic()
        self._buffer.attach_critic(self._policy.value_net, self._process)
        if not self._policy.value_net.requires_replay:
            self._replay_stack.close()
            self._scheduler = SequenceScheduler(self.model)

    def _on_step(self) -> bool:
        buffer, rollout_locals = self._buffer, self.locals
        if self.num_timesteps != self._last_timestep + self.model.n_envs:
            # `num_timesteps` has advanced by more than one step per env, so an adversary has stepped the same envs.
            buffer.invalidate_positions()
        self._last_timestep = self.num_timesteps
        buffer.record_step(
            rollout_locals["new_obs"], rollout_locals["rewards"], rollout_locals["dones"], rollout_locals["infos"]
        )
        return True

    def _on_rollout_end(self) -> None:
        buffer = self._buffer
        returns = buffer.returns.ravel()
        self.logger.record(
            "baseline/explained_variance", explained_variance(returns - buffer.advantages.ravel(), returns)
        )
        self.logger.record("baseline/advantage_std", float(np.std(buffer.advantages)))
        if self._selector is not None:
            self._selector.measure_rollout(buffer, self._scheduler.groups)
        self._scheduler.reassign_sequences(buffer.episode_starts[1:].any(axis=0) | self.locals["dones"])

    def _on_training_end(self) -> None:
        if self._selector is not None and self._selector.is_finished:
            self._finish_selection(self._selector)
        elif self._selector is not None and CRITIC_SELECTION.get(self.model) is None:
            logger.warning(
                "Training used the state critic, because selecting a critic requires %d rollouts in one call of learn.",
                self._selector.n_rollouts,
            )
        self._exit_stack.close()
