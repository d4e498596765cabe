"""The callback of the ``robust`` method and of ``harden``."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import CallbackList
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_robust.adversarial import AdversaryCallback, SmoothnessCallback, iter_callbacks
from sb3_robust.baselines.context_buffer import PrivilegedRolloutBuffer
from sb3_robust.common.learn_exit import create_learn_exit_stack
from sb3_robust.common.sb3_internals import get_total_timesteps, get_update_count
from sb3_robust.common.spaces import compute_half_range
from sb3_robust.common.validation import check_bool, check_fraction, check_number
from sb3_robust.common.wrapper_utils import find_instances
from sb3_robust.finetuning.failures import FailureModel
from sb3_robust.finetuning.privileged_critic import use_privileged_critic
from sb3_robust.finetuning.record import HARDENING_RECORD, NOISE_STRENGTHS, HardeningRecord, describe_record
from sb3_robust.finetuning.resets import replace_first_reset, reseed_training_env
from sb3_robust.finetuning.selection import CheckpointSelector
from sb3_robust.finetuning.validation import ValidationResult, set_episode_distribution, validate_agent
from sb3_robust.finetuning.weights import load_weights
from sb3_robust.jobs import WORKER_DISCONNECT_ERRORS
from sb3_robust.perturbations import (
    SAMPLED_EPISODE_KEY,
    EpisodeDistribution,
    EpisodeSampler,
    ObservationNoise,
    call_on_envs,
    connect,
    get_noise_requirements,
)
from sb3_robust.vec_env import FastIntegratorCallback

logger = logging.getLogger(__name__)

_NOMINAL_FRACTION = 0.6
#: The fraction of the episodes with perturbations. It decreases together with the magnitudes.
_PERTURBED_PROBABILITY = 0.7
#: The fraction of the hardening over which the magnitudes increase from 0.
_RAMP_FRACTION = 0.25
#: In units of half the action range, the minimum standard deviation at the start, and that in the penalty's divergence.
_MIN_INITIAL_STD, _MIN_PENALTY_STD = 0.22, 0.3
#: The perturbation of the smoothness penalty, as a fraction of the largest observation attack.
_PENALTY_FRACTION = 0.5


class RobustCallback(CallbackList):
    """
    Trains without perturbations, and then hardens the agent: it fine-tunes the agent under the noise wrappers of the
    training env, such as those of :func:`every_noise`.

    After ``learn``, the model has the weights of the best validated checkpoint, and ``model.hardening`` lists the
    validations. Their env steps count towards ``total_timesteps``.

    :param keep: The fraction of the clean return that the selected checkpoint must keep. The reference is the model's
        return before ``learn``, or with a ``nominal_fraction`` the highest validated one.
    :param smoothness: The weight of the smoothness penalty for PPO and A2C. 0 disables the penalty.
    :param pessimism: Negative advantages are multiplied by ``1 + pessimism``.
    :param ent_coef: The entropy coefficient during the hardening. ``None`` keeps that of the model.
    :param nominal_fraction: The fraction of the timesteps that precede the hardening. By default, 0 for a model that
        has been trained, and otherwise 0.6.
    :param privileged_critic: Whether the critic receives the perturbations.
    :param adaptive_sampling: Whether to prefer the perturbations under which the agent fails in some episodes.
    :param critic_warmup: The fraction of the hardening during which only the critic learns.
    :param input_returns: The clean and the perturbed validation return to improve on. By default, the model's own.
    """

    model: OnPolicyAlgorithm

    def __init__(
        self,
        keep: float = 0.92,
        smoothness: float = 0.08,
        pessimism: float = 1.0,
        *,
        ent_coef: float | None = 0.0,
        nominal_fraction: float | None = None,
        privileged_critic: bool = True,
        adaptive_sampling: bool = True,
        critic_warmup: float = 0.0,
        input_returns: Sequence[float] | None = None,
    ) -> None:
        self.keep, self.pessimism = check_fraction("keep", keep), check_number("pessimism", pessimism)
        self.nominal_fraction = nominal_fraction and check_number("nominal_fraction", nominal_fraction, high=0.99)
        self.ent_coef = ent_coef and check_number("ent_coef", ent_coef)
        self.privileged_critic = check_bool("privileged_critic", privileged_critic)
        self.adaptive_sampling = check_bool("adaptive_sampling", adaptive_sampling)
        self.critic_warmup, self.input_returns = check_fraction("critic_warmup", critic_warmup), input_returns
        self._penalty = SmoothnessCallback(0.0, smoothness, ramp=0.0, n_steps=1)
        self._exit_stack, self._is_training = ExitStack(), False
        super().__init__([AdversaryCallback()])

    def _init_callback(self) -> None:
        if not isinstance(model := self.model, OnPolicyAlgorithm):
            raise ValueError(
                f"RobustCallback requires an on-policy algorithm, got {type(model).__name__}. "
                "For a trained off-policy agent, use harden_agent."
            )
        _add_episode_samplers(self.training_env)
        has_attack = any(
            requirements.kind == ObservationNoise.noise_kind and requirements.needs_gradient
            for requirements in get_noise_requirements(self.training_env)
        )
        has_penalty = has_attack and isinstance(model, PPO | A2C) and self._penalty.weight > 0
        self.callbacks[1:] = [self._penalty] if has_penalty else []
        super()._init_callback()

    def _on_training_start(self) -> None:
        model, env = self.model, self.training_env
        self._exit_stack = create_learn_exit_stack(model)
        self._record, self._failure_model = self._open_record(), FailureModel()
        self._selector = CheckpointSelector(model, self._record, self.keep, self._run_validation)
        self._n_inputs = set_episode_distribution(env, EpisodeDistribution(scale=0.0))
        self._is_training = True
        self._exit_stack.callback(self._restore_noise)
        self._buffer: PrivilegedRolloutBuffer | None = None
        if self._selector.progress >= 0:
            self._prepare_model()
        # Until the hardening, the run is identical to one without perturbations, so the two can be compared in pairs.
        random_state = np.random.get_state()
        super()._on_training_start()
        np.random.set_state(random_state)
        if self._penalty in self.callbacks:
            self._penalty.scale = np.max([sizes for each in call_on_envs(env, _get_attack_sizes) for sizes in each], 0)
            self._penalty.min_std = _MIN_PENALTY_STD * compute_half_range(model.action_space)
        self._update_distribution()
        replace_first_reset(model)

    def _prepare_model(self) -> None:
        """Give the model the entropy coefficient and the critic of the hardening, until ``learn`` ends."""
        if self.ent_coef is not None:
            self._record.setdefault("ent_coef", self.model.ent_coef)
            self._exit_stack.callback(lambda: setattr(self.model, "ent_coef", self._record["ent_coef"]))
            self.model.ent_coef = self.ent_coef
        if self.privileged_critic:
            self._buffer = self._exit_stack.enter_context(use_privileged_critic(self.model, self._n_inputs))

    def _open_record(self) -> HardeningRecord:
        """Return the record of the hardening that this ``learn`` call resumes, or else a new record."""
        model, end = self.model, get_total_timesteps(self.model)
        record = HARDENING_RECORD.get(model)
        if record is None or "infeasible_ranges" in record or not model.num_timesteps or record["end_timestep"] != end:
            default_fraction = 0.0 if get_update_count(model) else _NOMINAL_FRACTION
            fraction = default_fraction if self.nominal_fraction is None else self.nominal_fraction
            start = model.num_timesteps + round(fraction * (end - model.num_timesteps))
            # The hardening has at least one rollout.
            start = min(start, end - model.n_steps * model.n_envs)
            record = HardeningRecord(
                start_timestep=start,
                end_timestep=end,
                interrupts_training=fraction > 0,
                scale=1.0,
                validations=[],
                best_index=0,
                validation_timesteps=[],
            )
            HARDENING_RECORD.set(model, record)
        return record

    def _restore_noise(self) -> None:
        self._is_training = False
        with suppress(*WORKER_DISCONNECT_ERRORS):
            set_episode_distribution(self.training_env, None)

    def _on_rollout_start(self) -> None:
        selector = self._selector
        if self._record["validations"]:
            if selector.progress < self.critic_warmup:
                load_weights(self.model, self._record["fallback_weights"], includes_critic=False)
            if has_validated := selector.is_validation_due():
                selector.validate_checkpoint()
        elif has_validated := selector.progress >= 0:
            selector.validate_input(self.input_returns)
            _raise_standard_deviation(self.model)
            selector.save_fallback()
        self._update_distribution()
        if has_validated:
            reseed_training_env(self.model)
        super()._on_rollout_start()

    def _update_distribution(self) -> None:
        is_hardening = bool(self._record["validations"])
        scale = is_hardening * self._record["scale"] * min(max(self._selector.progress, 0.0) / _RAMP_FRACTION, 1.0)
        coefficients = self._failure_model.fit_coefficients() if self.adaptive_sampling else None
        clean_probability = 1.0 - _PERTURBED_PROBABILITY * self._record["scale"]
        distribution = EpisodeDistribution(scale, clean_probability, is_hardening, coefficients)
        set_episode_distribution(self.training_env, distribution)
        self._penalty.epsilon = _PENALTY_FRACTION * scale
        kinds = sorted({requirements.kind for requirements in get_noise_requirements(self.training_env)})
        NOISE_STRENGTHS.set(self.model, dict.fromkeys(kinds, scale))
        self.logger.record("hardening/scale", scale)

    def _run_validation(self) -> ValidationResult:
        connect(self.training_env, self.model)
        with ExitStack() as stack:
            for callback in iter_callbacks(self.locals.get("callback")):
                if isinstance(callback, FastIntegratorCallback):
                    stack.enter_context(callback.use_original_integrator())
            result = validate_agent(self.model, self.training_env, self._selector.n_timesteps)
        self.logger.record("hardening/clean_return", result.clean_return)
        self.logger.record("hardening/perturbed_return", result.perturbed_return)
        return result

    def _on_step(self) -> bool:
        step_locals = self.locals
        dones, infos = step_locals["dones"], step_locals["infos"]
        if self._buffer is not None:
            self._buffer.record_step(step_locals["new_obs"], step_locals["rewards"], dones, infos)
        for index in dones.nonzero()[0].tolist() if self._record["validations"] else ():
            # A wrapper outside the `EpisodeSampler` can end an episode too.
            if SAMPLED_EPISODE_KEY in infos[index]:
                self._failure_model.episodes.append(infos[index][SAMPLED_EPISODE_KEY])
        return super()._on_step()

    def _on_rollout_end(self) -> None:
        super()._on_rollout_end()
        if self._record["validations"]:
            advantages = self.model.rollout_buffer.advantages
            advantages[advantages < 0] *= 1.0 + self.pessimism
        elif self._selector.progress >= 0:
            # SB3 selects the buffer of a rollout before `_on_rollout_start`, so this is the last chance to replace it.
            plain_buffer = self.model.rollout_buffer
            self._prepare_model()
            if self._buffer is not None:
                self._buffer.copy_unperturbed_rollout(plain_buffer, self._n_inputs)

    def _on_training_end(self) -> None:
        # rl-zoo3 calls this method again after `learn` has returned or raised.
        if not self._is_training:
            return
        record = self._record
        if record["validations"]:
            self._selector.load_best_checkpoint()
            record["infeasible_ranges"] = self._failure_model.find_infeasible_ranges()
            if not record["best_index"]:
                logger.warning("No checkpoint beat the agent before the hardening, so its weights were restored.")
            if self.model.verbose:
                print(*describe_record(record), sep="\n")
        self._exit_stack.close()
        super()._on_training_end()
        # A later `learn` call may continue from the last observations of the model.
        reseed_training_env(self.model)


def _add_episode_samplers(env: VecEnv) -> None:
    if all(has_sampler := env.env_is_wrapped(EpisodeSampler)):
        return
    if not isinstance(venv := env.unwrapped, DummyVecEnv):
        raise ValueError(
            f"With {type(venv).__name__}, RobustCallback requires envs in every_noise or in EpisodeSampler"
        )
    venv.envs[:] = [
        each if is_wrapped else EpisodeSampler(each) for each, is_wrapped in zip(venv.envs, has_sampler, strict=True)
    ]


def _raise_standard_deviation(model: OnPolicyAlgorithm) -> None:
    """Apply ``_MIN_INITIAL_STD``, since a converged agent explores too little to adapt."""
    if hasattr(model.policy, "log_std") and not model.use_sde:
        min_log_std = th.as_tensor(np.log(_MIN_INITIAL_STD * compute_half_range(model.action_space)))
        model.policy.log_std.data.clamp_(min=min_log_std.to(model.policy.log_std))


def _get_attack_sizes(env: gym.Env) -> list[np.ndarray]:
    """Return the size of each observation attack on each input of the policy."""
    return [
        wrapper.compute_input_sizes() for wrapper in find_instances(env, ObservationNoise) if wrapper.attack.needs_agent
    ]
