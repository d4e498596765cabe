"""Callbacks that train an adversary in alternation with the agent, within the agent's ``learn`` call."""

import inspect
import io
import warnings
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, ClassVar

import numpy as np
import stable_baselines3 as sb3
import torch as th
from sb3_contrib import TRPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecFrameStack, is_vecenv_wrapped

from sb3_robust.adversarial.adversary_callback import iter_callbacks
from sb3_robust.adversarial.adversary_env import AdversaryActuator, AdversaryEnv, ForceActuator, ObservationActuator
from sb3_robust.adversarial.learned_attack import FORMS
from sb3_robust.adversarial.policy_inputs import get_flat_input_space
from sb3_robust.agents import Agent
from sb3_robust.common.learn_exit import create_learn_exit_stack
from sb3_robust.common.model_attributes import ADAPTATION_STEPS, ATLA_ADVERSARY, RARL_ADVERSARY, ModelAttribute
from sb3_robust.common.sb3_internals import (
    create_noop_callback,
    get_constructor_arguments,
    get_episode_starts,
    get_last_observations,
    get_total_timesteps,
    set_episode_starts,
    set_last_observations,
    update_progress,
)
from sb3_robust.common.validation import check_choice, check_number
from sb3_robust.perturbations.budget import NORMS
from sb3_robust.policies import MlpPolicy
from sb3_robust.ppo import PPO

#: The arguments of the agent's algorithm that the adversary does not inherit.
_AGENT_ONLY_ARGUMENTS = ("policy_kwargs", "seed", "verbose", "tensorboard_log", "use_sde")


class TwoPlayerCallback[Actuator: AdversaryActuator = AdversaryActuator](BaseCallback):
    """
    After each update of the agent, an adversary collects a rollout in the same envs and trains on that rollout.

    The adversary has the agent's algorithm and hyperparameters. From the agent's ``policy_kwargs``, it inherits only
    ``net_arch`` and ``activation_fn``. The adversary's steps count toward ``total_timesteps``, and the schedules of
    both models use the same training progress.

    :param adversary_kwargs: Constructor arguments for the adversary. By default, the adversary uses the agent's
        algorithm and hyperparameters.
    :param verbose: The verbosity level, as in SB3's callbacks.
    """

    #: The attribute of the agent's model that stores the adversary's archive, so that ``model.save`` includes it.
    archive_attribute: ClassVar[ModelAttribute[bytes]]
    model: OnPolicyAlgorithm
    #: The adversary's model, which is created when training starts.
    adversary: OnPolicyAlgorithm

    def __init__(self, adversary_kwargs: Mapping[str, object] | None = None, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.adversary_kwargs = dict(adversary_kwargs or {})
        #: The current observations without the adversary's perturbation, or ``None`` before the first rollout.
        self._unperturbed_observations: np.ndarray | None = None
        self._exit_stack = ExitStack()

    @abstractmethod
    def _create_actuator(self) -> Actuator: ...

    def _init_callback(self) -> None:
        model, callback_name = self.model, type(self).__name__
        algorithm = next((cls for cls in (PPO, sb3.PPO, TRPO, sb3.A2C) if isinstance(model, cls)), None)
        if algorithm is None or ADAPTATION_STEPS.get(model):
            raise ValueError(
                f"{callback_name} requires PPO, TRPO or A2C without adaptation_steps, got {type(model).__name__}"
            )
        self._input_space = get_flat_input_space(model, callback_name)
        self._actuator = self._create_actuator()
        self._adversary_env = AdversaryEnv(self.training_env, self._actuator, model.predict)
        self.adversary = algorithm(MlpPolicy, self._adversary_env, **self._get_adversary_arguments(algorithm))
        self.adversary.set_logger(Logger(None, []))
        archive = self.archive_attribute.get(model)
        # The agent collects the first and the last rollout, so the adversary starts only if `archive` exists, that is,
        # if training is resumed.
        self._is_adversary_next = self._was_adversary_loaded = archive is not None
        if archive is not None:
            self._load_adversary(archive)
        self._save_adversary()

    def _get_adversary_arguments(self, algorithm: type[OnPolicyAlgorithm]) -> dict[str, Any]:
        parameter_names = [
            name
            for name in inspect.signature(algorithm).parameters
            if name not in ("policy", "env") and not name.startswith(("_", "rollout_buffer"))
        ]
        for name in self.adversary_kwargs:
            check_choice("adversary_kwargs key", name, parameter_names)
        arguments = get_constructor_arguments(
            self.model, (name for name in parameter_names if name not in _AGENT_ONLY_ARGUMENTS)
        )
        policy = self.model.policy
        arguments["policy_kwargs"] = {"net_arch": policy.net_arch, "activation_fn": policy.activation_fn}
        return arguments | self.adversary_kwargs

    def _on_training_start(self) -> None:
        callbacks = iter_callbacks(self.locals.get("callback"))
        if (n_adversaries := sum(isinstance(callback, TwoPlayerCallback) for callback in callbacks)) > 1:
            raise ValueError(f"callback must contain at most one RarlCallback or AtlaCallback, got {n_adversaries}")
        self._unperturbed_observations = None
        self._exit_stack = create_learn_exit_stack(self.model)
        self._exit_stack.callback(self._remove_perturbation)

    def _on_rollout_start(self) -> None:
        model = self.model
        if self._unperturbed_observations is None:
            # `_on_training_start` cannot read the observations, since a later callback may still reset the envs.
            self._unperturbed_observations = get_last_observations(model).copy()
        # Skip the adversary's rollout if it would reach `total_timesteps`, so that the agent collects the last one.
        adversary_end_timestep = model.num_timesteps + self.adversary.n_steps * model.n_envs
        if self._is_adversary_next and adversary_end_timestep < get_total_timesteps(model):
            self._unperturbed_observations = self._train_adversary(self._unperturbed_observations)
            set_last_observations(model, self._unperturbed_observations.copy())
        get_last_observations(model)[:] = self._perturb_next_step(self._unperturbed_observations)
        self._is_adversary_next = True

    def _on_step(self) -> bool:
        self._unperturbed_observations = self.locals["new_obs"].copy()
        # The algorithm holds a reference to `new_obs`, so the array is modified in place.
        self.locals["new_obs"][:] = self._perturb_next_step(self._unperturbed_observations)
        return True

    def _on_training_end(self) -> None:
        self._exit_stack.close()
        has_started = self._unperturbed_observations is not None
        if has_started and not self._was_adversary_loaded and not self.adversary.num_timesteps:
            warnings.warn(
                "total_timesteps was too small for a rollout of the adversary: got "
                f"{get_total_timesteps(self.model)}, expected more than one rollout of the agent plus "
                f"{self.adversary.n_steps * self.model.n_envs} steps.",
                stacklevel=2,
            )

    def _remove_perturbation(self) -> None:
        """Undo the adversary's action for the next step, which the agent no longer takes."""
        self._actuator.discard_actions()
        if self._unperturbed_observations is not None:
            set_last_observations(self.model, self._unperturbed_observations)

    def _perturb_next_step(self, unperturbed_observations: np.ndarray) -> np.ndarray:
        """Sample and apply the adversary's actions, and return the observations that the agent receives."""
        with th.no_grad():
            actions = self.adversary.policy(th.as_tensor(unperturbed_observations, device=self.adversary.device))[0]
        return self._actuator.apply_actions(actions.cpu().numpy(), unperturbed_observations)

    def _train_adversary(self, unperturbed_observations: np.ndarray) -> np.ndarray:
        """Collect a rollout from ``unperturbed_observations`` and train on it. Return the last observations."""
        model, adversary, initial_timesteps = self.model, self.adversary, self.adversary.num_timesteps
        self._adversary_env.resume_episodes(unperturbed_observations, get_episode_starts(model))
        set_last_observations(adversary, unperturbed_observations)
        set_episode_starts(adversary, get_episode_starts(model))
        adversary.ep_info_buffer, adversary.ep_success_buffer = model.ep_info_buffer, model.ep_success_buffer
        adversary.collect_rollouts(
            self._adversary_env, create_noop_callback(adversary), adversary.rollout_buffer, adversary.n_steps
        )
        set_episode_starts(model, get_episode_starts(adversary))
        model.num_timesteps += adversary.num_timesteps - initial_timesteps
        update_progress(adversary, model.num_timesteps, get_total_timesteps(model))
        adversary.train()
        for key, value in adversary.logger.name_to_value.items():
            self.logger.record(key.replace("train/", "adversary/"), value)
        self._save_adversary()
        return get_last_observations(adversary)

    def _load_adversary(self, archive: bytes) -> None:
        try:
            # SB3 accepts a file object, although the annotation of `set_parameters` omits that type.
            self.adversary.set_parameters(io.BytesIO(archive), device=self.model.device)  # type: ignore[arg-type]
        except RuntimeError as error:
            attribute = f"model.{self.archive_attribute.name}"
            raise ValueError(
                f"The adversary in {attribute} has different parameter shapes than this env and policy require. "
                f"To train a new adversary, delete {attribute}."
            ) from error

    def _save_adversary(self) -> None:
        self.adversary.save(buffer := io.BytesIO(), exclude=["ep_info_buffer", "ep_success_buffer"])
        self.archive_attribute.set(self.model, buffer.getvalue())


class RarlCallback(TwoPlayerCallback[ForceActuator]):
    """
    RARL (Pinto et al., 2017): trains an adversary that controls the forces of the env's ``AdversarialPush``.

    The adversary's archive is stored in ``model.rarl_adversary``. The adversary's env steps count toward
    ``total_timesteps``.

    :param adversary_kwargs: Constructor arguments for the adversary. By default, the adversary uses the agent's
        algorithm and hyperparameters.
    :param verbose: The verbosity level, as in SB3's callbacks.
    """

    archive_attribute = RARL_ADVERSARY

    def _create_actuator(self) -> ForceActuator:
        return ForceActuator(self.training_env)


class AtlaCallback(TwoPlayerCallback[ObservationActuator]):
    """
    ATLA (Zhang et al., 2021): trains an adversary that perturbs every observation. The env requires no wrapper.

    The adversary's archive is stored in ``model.atla_adversary``. The adversary's env steps count toward
    ``total_timesteps``.

    :param epsilon: The maximum perturbation of the policy's input. Under ``VecNormalize``, its unit is the standard
        deviation of the observations.
    :param form: ``"action"`` if the adversary outputs the direction in which the perturbation must move the agent's
        action, as in PA-ATLA (Sun et al., 2022), or ``"observation"`` if it outputs the direction of the perturbation.
    :param norm: ``"linf"`` to bound each dimension by ``epsilon``, or ``"l2"`` to bound the Euclidean norm.
    :param adversary_kwargs: Constructor arguments for the adversary. By default, the adversary uses the agent's
        algorithm and hyperparameters.
    :param verbose: The verbosity level, as in SB3's callbacks.
    """

    archive_attribute = ATLA_ADVERSARY

    def __init__(
        self,
        epsilon: float,
        form: str = "action",
        norm: str = "linf",
        adversary_kwargs: Mapping[str, object] | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(adversary_kwargs, verbose)
        self.epsilon = check_number("epsilon", epsilon)
        self.form, self.norm = check_choice("form", form, FORMS), check_choice("norm", norm, NORMS)

    def _create_actuator(self) -> ObservationActuator:
        if is_vecenv_wrapped(self.training_env, VecFrameStack):
            raise ValueError(
                "AtlaCallback does not support VecFrameStack: the perturbations of a frame would accumulate"
            )
        agent = Agent(self.model.policy)
        return ObservationActuator(self._input_space, agent, self.form, epsilon=self.epsilon, norm=self.norm)

    def _on_rollout_start(self) -> None:
        self._actuator.noise.attach_agent(Agent(self.model.policy))
        super()._on_rollout_start()
