"""Batched versions of this package's tasks. They delegate to the batch methods of the env classes."""

from collections.abc import Sequence

import numpy as np

from sb3_robust.envs.base import ArrayEnv, InputDrivenEnv, TaskState, TaskStepResult
from sb3_robust.envs.input_driven.arm_tracking import ArmTrackingEnv
from sb3_robust.envs.input_driven.cheetah_tiles import HalfCheetahTilesEnv
from sb3_robust.envs.input_driven.walker_wind import Walker2dWindEnv
from sb3_robust.simulators.mujoco.batch import EnvSelection
from sb3_robust.vec_env.tasks.base import KinematicTask, MujocoTask, VectorizedTask
from sb3_robust.vec_env.tasks.gymnasium_v5 import Ant, HalfCheetah, Walker2d


class StateBatch:
    """The ``state`` arrays of several envs, stacked."""

    def __init__(self, envs: Sequence[ArrayEnv | InputDrivenEnv]) -> None:
        self._envs = envs
        self.state = TaskState()
        self._all_indices = np.arange(len(envs))

    def sync_from_env(self, index: int) -> None:
        arrays = self.state.get_arrays()
        for name, values in self._envs[index].state.get_arrays().items():
            if name not in arrays:
                arrays[name] = np.zeros((len(self._envs), *values.shape[1:]), values.dtype)
            arrays[name][index] = values[0]

    def sync_to_env(self, index: int) -> None:
        arrays = self.state.get_arrays()
        for name, values in self._envs[index].state.get_arrays().items():
            values[0] = arrays[name][index]

    def select_envs(self, selection: EnvSelection) -> tuple[TaskState, np.ndarray]:
        """Return ``self.state`` and the env indices in ``selection``: the first two arguments of a batch method."""
        return self.state, self._all_indices[selection]


class ArrayTask(StateBatch, VectorizedTask):
    """The batched task for any :class:`ArrayEnv`."""

    def __init__(self, envs: Sequence[ArrayEnv], n_threads: int) -> None:
        super().__init__(envs)
        self.env = envs[0]

    def advance_states(self, selection: EnvSelection, actions: np.ndarray) -> TaskStepResult:
        self.env.check_actions(actions)
        return self.env.step_batch(*self.select_envs(selection), actions)

    def get_observations(self, selection: EnvSelection) -> np.ndarray:
        return self.env.get_observations(*self.select_envs(selection))


class _InputDrivenTask[EnvType: Walker2dWindEnv | HalfCheetahTilesEnv | ArmTrackingEnv](MujocoTask[EnvType]):
    """A MuJoCo task that also has a ``TaskState``."""

    can_capture_observations = False

    def __init__(self, envs: Sequence[EnvType], n_threads: int) -> None:
        super().__init__(envs, n_threads)
        self._task_states = StateBatch(envs)

    def sync_from_env(self, index: int) -> None:
        super().sync_from_env(index)
        self._task_states.sync_from_env(index)

    def sync_to_env(self, index: int) -> None:
        super().sync_to_env(index)
        self._task_states.sync_to_env(index)


class Walker2dWind(_InputDrivenTask[Walker2dWindEnv], Walker2d[Walker2dWindEnv]):
    def advance_states(self, selection: EnvSelection, actions: np.ndarray) -> TaskStepResult:
        input_info = self.env.apply_wind(*self._task_states.select_envs(selection), self.batch.xfrc_applied)
        rewards, terminated, info = super().advance_states(selection, actions)
        return TaskStepResult(rewards, terminated, info | input_info)

    def get_observations(self, selection: EnvSelection) -> np.ndarray:
        return self.env.append_wind(*self._task_states.select_envs(selection), super().get_observations(selection))


class HalfCheetahTiles(_InputDrivenTask[HalfCheetahTilesEnv], HalfCheetah[HalfCheetahTilesEnv]):
    def advance_states(self, selection: EnvSelection, actions: np.ndarray) -> TaskStepResult:
        rewards, terminated, info = super().advance_states(selection, actions)
        input_info = self.env.update_tile_index(*self._task_states.select_envs(selection), self.qpos)
        return TaskStepResult(rewards, terminated, info | input_info)

    def get_observations(self, selection: EnvSelection) -> np.ndarray:
        return self.env.get_observations(*self._task_states.select_envs(selection), self.qpos, self.qvel)


class ArmTracking(_InputDrivenTask[ArmTrackingEnv], KinematicTask[ArmTrackingEnv]):
    def __init__(self, envs: Sequence[ArmTrackingEnv], n_threads: int) -> None:
        super().__init__(envs, n_threads)
        self._body_positions = self.batch.bind("xpos")

    def advance_states(self, selection: EnvSelection, actions: np.ndarray) -> TaskStepResult:
        self.step_physics(selection, actions)
        state, env_indices = self._task_states.select_envs(selection)
        result = self.env.compute_step_result(state, env_indices, self._body_positions, self.batch.mocap_pos)
        self._observations[selection] = self.env.get_observations(
            state, env_indices, self.qpos, self.qvel, self._body_positions
        )
        return result


class AntWithoutContacts(Ant):
    """The batched task for Ant envs that use no contact forces, so that ``mujoco.batch`` can run their physics."""

    extra_field_names = ("xpos",)

    def _compute_squared_contact_norms(self, selection: EnvSelection) -> np.ndarray:
        return np.zeros_like(self.qpos[selection, 0])
