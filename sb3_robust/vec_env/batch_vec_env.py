"""A ``DummyVecEnv`` subclass that steps compatible envs as one batch."""

import copy
import inspect
import logging
from collections.abc import Callable
from typing import Any, cast

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_robust.common.spaces import flatten_observation
from sb3_robust.common.validation import check_integer
from sb3_robust.envs.base import TaskState
from sb3_robust.jobs import get_available_cpu_count
from sb3_robust.perturbations import add_instability_check
from sb3_robust.simulators.batching import METHODS_WITHOUT_ENV_SYNC, ResetResult, StepResults
from sb3_robust.simulators.mujoco.warnings import redirect_mujoco_warnings
from sb3_robust.vec_env.compatibility import get_unbatchable_reason, select_task_class
from sb3_robust.vec_env.stepper import BatchStepper, reset_serially
from sb3_robust.vec_env.tasks.builtin import ArrayTask

logger = logging.getLogger(__name__)

# Dispatching work to a thread takes about as long as simulating one env.
_MIN_ENVS_PER_THREAD = 4


class BatchVecEnv(DummyVecEnv):
    """
    A faster replacement for ``DummyVecEnv``, with identical results for the same seeds.

    It steps any MuJoCo env, with any wrappers, and this package's tasks as one batch. It steps other envs serially, and
    logs the reason once. In both modes, an unstable MuJoCo simulation terminates the episode.

    :param env_fns: Functions that each create one env.
    :param n_threads: The number of threads that step the simulations. If ``None``, one per 4 envs, with a minimum of
        1 and a maximum of one per available core.
    :param verbose: Whether to log the reason for stepping serially.
    """

    def __init__(
        self, env_fns: list[Callable[[], gym.Env]], n_threads: int | None = None, verbose: bool = True
    ) -> None:
        if n_threads is None:
            n_threads = max(1, min(get_available_cpu_count(), len(env_fns) // _MIN_ENVS_PER_THREAD))
        self.n_threads = check_integer("n_threads", n_threads)
        self.verbose = verbose
        self._stepper: BatchStepper | None = None
        self._was_reset = False
        self._envs_may_be_modified = True
        with redirect_mujoco_warnings():
            super().__init__(env_fns)
        self._all_env_indices = np.arange(self.num_envs)
        if (reason := get_unbatchable_reason(self._envs)) is None:
            self._stepper = BatchStepper(self._envs, self.n_threads)
        else:
            self._step_serially(reason)

    @property
    def envs(self) -> list[gym.Env]:
        """The envs, synchronized with the batch. The next step reloads them, so modifications take effect."""
        if self._stepper is not None and not self._envs_may_be_modified:
            self._stepper.sync_to_envs()
        self._envs_may_be_modified = True
        return self._envs

    @envs.setter
    def envs(self, envs: list[gym.Env]) -> None:
        self._envs = [add_instability_check(env) for env in envs]
        self._stepper, self._envs_may_be_modified = None, True

    @property
    def is_batched(self) -> bool:
        """Whether the envs are stepped as one batch."""
        return self._get_synced_stepper() is not None

    def reset(self) -> VecEnvObs:
        self._was_reset = True
        return super().reset()

    def step_wait(self) -> VecEnvStepReturn:
        if not (self._was_reset and self.is_batched):
            return super().step_wait()
        results = self._step_batch(self._all_env_indices, self.actions)
        dones = np.zeros(self.num_envs, dtype=bool)
        for info in results.infos:
            info["TimeLimit.truncated"] = False
        done_indices = results.get_done_indices()
        for index in done_indices:
            dones[index] = True
            results.infos[index]["TimeLimit.truncated"] = not results.terminated[index]
            results.infos[index]["terminal_observation"] = copy.deepcopy(results.observations[index])
        for index, reset_result in zip(done_indices, self._reset_envs(done_indices), strict=True):
            results.observations[index], self.reset_infos[index] = reset_result
        rewards = np.array(results.rewards, dtype=np.float32)
        if self.observation_space.shape is not None:
            return np.asarray(results.observations, self.observation_space.dtype), rewards, dones, results.infos
        for index, observation in enumerate(results.observations):
            self._save_obs(index, observation)
        return self._obs_from_buf(), rewards, dones, results.infos

    def reset_env(self, index: int, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict[str, Any]]:
        """Call Gymnasium's ``reset`` on the env at ``index``, and return its result."""
        result = self._envs[index].reset(seed=seed, **({"options": options} if options else {}))
        if self._stepper is not None:
            self._stepper.sync_reset_envs([index])
        return result

    def _reset_envs(self, env_indices: list[int]) -> list[ResetResult]:
        if env_indices and self._stepper is not None:
            return self._stepper.reset_envs(env_indices)
        return reset_serially([self._envs[index] for index in env_indices])

    def step_envs(self, env_indices: np.ndarray, actions: np.ndarray) -> StepResults[np.ndarray]:
        """
        Step the envs at ``env_indices``, without automatic resets.

        ``env_indices`` must be in ascending order. A ``Dict`` observation is flattened in the order of its sorted keys.
        """
        if self.is_batched:
            results = self._step_batch(env_indices, actions)
        else:
            env_results = [self._envs[index].step(action) for index, action in zip(env_indices, actions, strict=True)]
            results = StepResults(*map(list, zip(*env_results, strict=True)))
        if isinstance(self.observation_space, gym.spaces.Dict):
            results.observations = list(map(flatten_observation, results.observations))
        results.observations = np.asarray(results.observations)
        return cast("StepResults[np.ndarray]", results)

    def _step_batch(self, env_indices: np.ndarray, actions: np.ndarray) -> StepResults:
        assert self._stepper is not None
        if (action_shape := self.action_space.shape) is not None:
            actions, expected_shape = np.asarray(actions), (len(env_indices), *action_shape)
            if actions.shape != expected_shape:
                raise ValueError(f"actions must have shape {expected_shape}, got {actions.shape}")
        results = self._stepper.step_envs(env_indices, actions)
        if (reason := self._stepper.task.unbatchable_reason) is not None:
            self._step_serially(reason)
        return results

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        indices = list(self._get_indices(indices))
        methods = [self._envs[index].get_wrapper_attr(method_name) for index in indices]
        # `METHODS_WITHOUT_ENV_SYNC` skip the copy of the batch state to the envs, which takes as long as several steps.
        if not all(inspect.ismethod(method) and method.__func__ in METHODS_WITHOUT_ENV_SYNC for method in methods):
            return super().env_method(method_name, *args, indices=indices, **kwargs)
        return [method(*args, **kwargs) for method in methods]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [is_wrapped(self._envs[index], wrapper_class) for index in self._get_indices(indices)]

    def get_task_state(self) -> TaskState:
        """Return the state of a batch of ``ArrayEnv`` instances. It is not a copy, so the caller must not modify it."""
        stepper = self._get_synced_stepper()
        if stepper is None or not isinstance(stepper.task, ArrayTask):
            reason = get_unbatchable_reason(self._envs) or "they are not ArrayEnv instances"
            raise RuntimeError(f"The envs have no batched task state, because {reason}")
        return stepper.task.state

    def _get_synced_stepper(self) -> BatchStepper | None:
        """
        Return the stepper, or ``None`` if the envs cannot be batched.

        If :attr:`envs` was accessed, the stepper first reloads the envs.
        """
        if self._stepper is not None and self._envs_may_be_modified:
            if (reason := get_unbatchable_reason(self._envs)) is not None:
                self._step_serially(reason)
            elif select_task_class(self._envs) is type(self._stepper.task):
                self._stepper.sync_from_envs()
            else:
                self._stepper = BatchStepper(self._envs, self.n_threads)
            self._envs_may_be_modified = False
        return self._stepper

    def _step_serially(self, reason: str) -> None:
        self._stepper = None
        if self.verbose:
            logger.warning("BatchVecEnv steps its envs serially, because %s.", reason)

    def __getstate__(self) -> dict[str, Any]:
        # The MuJoCo batch in `_stepper` cannot be copied, so `__setstate__` creates a new `BatchStepper`.
        overrides = {"_envs": self.envs, "_stepper": self._stepper is not None, "_envs_may_be_modified": True}
        return self.__dict__ | overrides

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._stepper = BatchStepper(self._envs, self.n_threads) if state["_stepper"] else None
