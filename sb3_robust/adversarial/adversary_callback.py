"""The callback that passes the model to the noise wrappers whose attacks require it during training."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EvalCallback, EventCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, is_vecenv_wrapped

from sb3_robust.adversarial.schedules import UpdateInterval
from sb3_robust.agents import Agent
from sb3_robust.common.learn_exit import create_learn_exit_stack
from sb3_robust.common.protocols import HasPrivilegedInputs
from sb3_robust.perturbations import Stage, TerminateOnInstability, connect, get_noise_requirements


class AdversaryCallback(BaseCallback):
    """
    Passes the model and its normalization statistics to each noise wrapper that requires them, in the training env
    and in the env of each ``EvalCallback`` of the same ``learn`` call.

    With any VecEnv, an attack uses a copy of the model that is created at the start of each rollout. An off-policy
    model is copied every 100 steps of each env. After ``learn`` returns or raises, the wrappers use the final model.
    The number of episodes that terminated because the simulation became unstable is logged as ``rollout/blow_ups``.

    :param verbose: The verbosity level, as in SB3's callbacks.
    """

    def __init__(self, verbose: int = 0) -> None:
        super().__init__(verbose)
        self._envs: list[VecEnv] = []
        self._exit_stack = ExitStack()

    def _on_training_start(self) -> None:
        callbacks = iter_callbacks(self.locals.get("callback"))
        eval_envs = [callback.eval_env for callback in callbacks if isinstance(callback, EvalCallback)]
        self._envs = [self.training_env, *eval_envs]
        if not any(map(get_noise_requirements, self._envs)):
            warnings.warn("The env of AdversaryCallback has no noise wrapper, so nothing is perturbed.", stacklevel=2)
        if isinstance(self.model.policy, HasPrivilegedInputs):
            self._check_privileged_inputs(self.model.policy.n_privileged)
        self._update_interval = UpdateInterval(self.model)
        has_instability_check = self.training_env.env_is_wrapped(TerminateOnInstability)
        self._checked_env_indices = [index for index, is_checked in enumerate(has_instability_check) if is_checked]
        # A learned adversary may collect a rollout before the first call of `_on_rollout_start`.
        self._connect_model()
        self._exit_stack = create_learn_exit_stack(self.model)
        self._exit_stack.callback(self._connect_final_model)

    def _check_privileged_inputs(self, n_privileged: int) -> None:
        n_appended = get_appended_parameter_count(self.training_env)
        if n_appended and n_appended != n_privileged:
            raise ValueError(
                f"n_privileged must be {n_appended}, because the env appends {n_appended} parameters, "
                f"got {n_privileged}"
            )
        if n_appended and is_vecenv_wrapped(self.training_env, VecFrameStack):
            raise ValueError(
                "PrivilegedPolicy does not support VecFrameStack: older frames would expose parameters to its actor"
            )
        stages = {requirements.stage for requirements in get_noise_requirements(self.training_env)}
        if not n_appended and Stage.PARAMETERS in stages:
            warnings.warn(
                f"DynamicsNoise lacks observe_parameters=True, so n_privileged={n_privileged} hides the last "
                "dimensions of the env's observation from the actor.",
                stacklevel=2,
            )

    def _on_rollout_start(self) -> None:
        self._is_update_rollout = self._update_interval.start_interval_if_elapsed()
        if self._is_update_rollout:
            self._connect_model()

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        if self._checked_env_indices and self._is_update_rollout:
            instability_counts = self.training_env.env_method("get_blow_up_count", indices=self._checked_env_indices)
            self.logger.record("rollout/blow_ups", sum(instability_counts))

    def _on_training_end(self) -> None:
        self._exit_stack.close()

    def _connect_final_model(self) -> None:
        # After an interrupted step, the workers of a `SubprocVecEnv` have exited or return the replies to that step.
        # The resulting exception must not replace the one that ended `learn`.
        with suppress(Exception):
            self._connect_model()

    def _connect_model(self) -> None:
        # The result of `_needs_agent` is not cached, since another callback may change a wrapper's attack in training.
        if envs := [env for env in self._envs if _needs_agent(env)]:
            agent = Agent.from_model(self.model)
            for env in envs:
                connect(env, agent)


def _needs_agent(env: VecEnv) -> bool:
    return any(requirements.needs_agent for requirements in get_noise_requirements(env))


def get_appended_parameter_count(env: VecEnv) -> int:
    """Return the number of physical parameters that the noise wrappers of ``env`` append to the observation."""
    return max((requirements.n_appended for requirements in get_noise_requirements(env)), default=0)


def iter_callbacks(callback: MaybeCallback) -> Iterator[object]:
    """Yield the callbacks in the ``callback`` argument of ``learn``, including nested callbacks."""
    if isinstance(callback, list | CallbackList):
        for child in callback if isinstance(callback, list) else callback.callbacks:
            yield from iter_callbacks(child)
    elif callback is not None:
        yield callback
        if isinstance(callback, EventCallback):
            yield from iter_callbacks(callback.callback)
