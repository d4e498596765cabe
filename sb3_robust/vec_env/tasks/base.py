"""The interface of a batched task."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

from sb3_robust.common.gymnasium_internals import TaskSettings, compute_observation
from sb3_robust.envs.base import InfoColumns, TaskStepResult
from sb3_robust.simulators.batching import BatchValues, StepResults
from sb3_robust.simulators.mujoco.batch import BatchSimulator, EnvSelection


class BatchedTask(ABC):
    """Steps several envs as one batch. The ``sync`` methods do nothing unless the task stores the envs' states."""

    #: Set if a step shows that the envs must be stepped serially.
    unbatchable_reason: str | None = None

    @abstractmethod
    def __init__(self, envs: Sequence[Any], n_threads: int) -> None: ...

    @abstractmethod
    def step_envs(self, selection: EnvSelection, actions: BatchValues) -> StepResults:
        """Step the envs in ``selection`` with ``actions``."""

    def sync_from_env(self, index: int) -> None:  # noqa: B027
        """Copy the state of the env at ``index`` into the batch."""

    def sync_to_env(self, index: int) -> None:  # noqa: B027
        """Copy the state in the batch to the env at ``index``."""

    def invalidate_models(self, env_indices: Iterable[int]) -> None:  # noqa: B027
        """Reload the simulator models of the envs at ``env_indices``, if they have any, before the next step."""

    def sync_from_envs(self, env_indices: np.ndarray) -> None:
        """Copy the states of the envs at ``env_indices`` into the batch, and reload the models."""
        for index in env_indices.tolist():
            self.sync_from_env(index)
        self.invalidate_models(env_indices.tolist())

    def sync_to_envs(self, env_indices: np.ndarray) -> None:
        """Copy the states in the batch to the envs at ``env_indices``."""
        for index in env_indices.tolist():
            self.sync_to_env(index)


class VectorizedTask(BatchedTask):
    """Stores the states of several unwrapped envs of one class, and reimplements their ``step`` on arrays."""

    #: The ``info`` keys whose values are arrays. All other values are converted to Python numbers or lists.
    array_info_keys: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def advance_states(self, selection: EnvSelection, actions: np.ndarray) -> TaskStepResult:
        """Apply ``actions`` to the envs in ``selection``."""

    @abstractmethod
    def get_observations(self, selection: EnvSelection) -> np.ndarray:
        """Return a new array with the current observations of the envs in ``selection``."""

    def step_envs(self, selection: EnvSelection, actions: BatchValues) -> StepResults:
        rewards, terminated, info = self.advance_states(selection, np.asarray(actions))
        observations, n_envs = self.get_observations(selection), len(rewards)
        infos = _split_info_columns(info, n_envs, self.array_info_keys)
        return StepResults(observations, rewards.tolist(), terminated.tolist(), [False] * n_envs, infos)


class MujocoTask[EnvType: MujocoEnv = MujocoEnv](BatchSimulator[EnvType], VectorizedTask):
    """A task whose physics run in a :class:`BatchSimulator`."""

    def __init__(self, envs: Sequence[EnvType], n_threads: int) -> None:
        super().__init__(envs, n_threads)
        self.settings = TaskSettings(self.env)


class KinematicTask[EnvType: MujocoEnv = MujocoEnv](MujocoTask[EnvType]):
    """A task whose observation depends on body positions, so that process noise must run in each env."""

    def __init__(self, envs: Sequence[EnvType], n_threads: int) -> None:
        super().__init__(envs, n_threads)
        self._observations = np.zeros((len(envs), *(self.env.observation_space.shape or ())))

    def get_observations(self, selection: EnvSelection) -> np.ndarray:
        return self._observations[selection].copy()

    def sync_from_env(self, index: int) -> None:
        super().sync_from_env(index)
        self._observations[index] = compute_observation(self.envs[index])

    def add_state_offsets(self, env_indices: np.ndarray, offsets: np.ndarray, max_delta: np.ndarray) -> None:
        super().add_state_offsets(env_indices, offsets, max_delta)
        for index in env_indices.tolist():
            self.sync_to_env(index)
            self._observations[index] = compute_observation(self.envs[index])


def _split_info_columns(columns: InfoColumns, n_envs: int, array_keys: tuple[str, ...]) -> list[dict[str, Any]]:
    # Assigning values to copies of `template` is faster than constructing each dict.
    template = dict.fromkeys(columns)
    infos = [template.copy() for _ in range(n_envs)]
    for key, column in columns.items():
        for info, value in zip(infos, column if key in array_keys else column.tolist(), strict=True):
            info[key] = value
    return infos
