"""A batch of MuJoCo simulations, whose states are the rows of arrays."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain
from operator import attrgetter
from typing import ClassVar, cast

import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from mujoco.batch import Batch

from sb3_robust.simulators.base import SINGLE_ENV_INDEX, Simulator
from sb3_robust.simulators.mujoco.access import MujocoHost
from sb3_robust.simulators.mujoco.forces import MujocoBodies
from sb3_robust.simulators.mujoco.hooks import suspend_interception
from sb3_robust.simulators.mujoco.physics_threads import run_concurrently
from sb3_robust.simulators.mujoco.state import INSTABILITY_WARNINGS, MujocoSimulator
from sb3_robust.simulators.mujoco.substeps import ControlFilter, ControlSequence, run_substeps

#: Env indices, or ``slice(None)`` for all envs, which avoids copies.
type EnvSelection = np.ndarray | slice
#: For each name of a field of ``MjData``, an array with one row per env.
type DataFields = Mapping[str, np.ndarray]

_INTEGRATION_STATE = int(mujoco.mjtState.mjSTATE_INTEGRATION)


class BatchSimulator[EnvType: MujocoEnv = MujocoEnv](Simulator):
    """
    One simulation per env, each with the model of that env.

    The batch holds the state between steps, so the ``data`` of an env is stale until :meth:`sync_to_env`. The
    exception is a task that reads contact forces, which ``mujoco.batch`` does not compute. Its simulations run *in
    place*, in the ``data`` of each env, because copying a whole ``MjData`` out of the batch is slower.

    :param envs: Unwrapped envs of one task.
    :param n_threads: The number of threads that step the simulations.
    """

    #: The fields of ``MjData``, besides ``qpos`` and ``qvel``, that the task reads from :attr:`fields`.
    extra_field_names: ClassVar[tuple[str, ...]] = ()
    #: Whether :meth:`compute_observations` returns the whole observation, so that it can be read between physics steps.
    can_capture_observations: ClassVar[bool] = False

    def __init__(self, envs: Sequence[EnvType], n_threads: int) -> None:
        self.envs, self._n_threads = envs, n_threads
        #: The first env. The batch reads the settings that all envs share from this env.
        self.env = envs[0]
        self.runs_in_place = "cfrc_ext" in self.extra_field_names
        # With `persistent=True`, `sync_to_env` can restore contacts and forces as well as the state.
        self.batch = Batch(self.env.model, len(envs), *((1, False) if self.runs_in_place else (n_threads, True)))
        self.qpos, self.qvel, self._ctrl = self.batch.qpos, self.batch.qvel, self.batch.ctrl
        self._qfrc_applied = self.batch.qfrc_applied
        #: ``qpos`` followed by ``qvel``. Column 0 of the batch state is the time.
        self.states = self.batch.state[:, 1 : 1 + self.env.model.nq + self.env.model.nv]
        self._warning_counts = self.batch.warning[:, :, 1]
        self._instability_counts = self._warning_counts[:, INSTABILITY_WARNINGS]
        self.fields = {"qpos": self.qpos, "qvel": self.qvel} | {
            name: np.zeros((len(envs), *getattr(self.env.data, name).shape)) for name in self.extra_field_names
        }
        self._captured_fields = {name: np.zeros_like(values) for name, values in self.fields.items()}
        self._outputs = {name: self.batch.bind(name) for name in self.extra_field_names if not self.runs_in_place}
        #: For each field, its view in the ``data`` of each env.
        self._data_views = {name: [np.empty(0)] * len(envs) for name in (*self.fields, "ctrl", "warning.number")}
        self._all_indices = np.arange(len(envs))
        #: Each array has one flag per env. ``_has_pending_step`` is true if the env's ``data`` does not yet contain the
        #: result of the last :meth:`step_physics`. ``_has_pending_offsets`` is true if ``data`` does not yet contain
        #: the offsets from :meth:`add_state_offsets`.
        self._has_pending_step, self._has_pending_offsets = np.zeros((2, len(envs)), dtype=bool)
        #: The indices of the envs whose models may have changed since the last :meth:`step_physics`.
        self.stale_model_indices = set(range(len(envs)))
        self._limits: np.ndarray | None = None
        #: For each env index, the bodies whose pending forces act during the next :meth:`step_physics`.
        self.forced_bodies: dict[int, MujocoBodies] = {}
        #: The filters through which :meth:`step_physics` passes the controls, in order.
        self.control_filters: list[ControlFilter] = []
        #: For each env, the number of physics steps after which :meth:`step_physics` captures :attr:`fields`, or 0.
        self.capture_indices = np.zeros(len(envs), dtype=int)

    @cached_property
    def env_simulators(self) -> list[MujocoSimulator]:
        """The simulator of each env. It is valid only after :meth:`sync_to_env`."""
        envs = cast(Sequence[MujocoHost], self.envs)
        first_simulator = MujocoSimulator(envs[0])
        return [first_simulator.copy_for_env(env) for env in envs]

    def invalidate_models(self, env_indices: Iterable[int]) -> None:
        """Make the next :meth:`step_physics` reload the models at ``env_indices``, as MuJoCo requires after an edit."""
        self.stale_model_indices.update(env_indices)
        self._limits = None

    def sync_from_env(self, index: int) -> None:
        """Copy the state of the env at ``index`` into the batch."""
        env = self.envs[index]
        mujoco.mj_getState(env.model, env.data, self.batch.state[index], _INTEGRATION_STATE)
        self._warning_counts[index] = env.data.warning.number
        if self.extra_field_names:
            for name, views in self._data_views.items():
                views[index] = attrgetter(name)(env.data)
            self._read_extra_fields(index)
        self._has_pending_step[index] = self._has_pending_offsets[index] = False

    def sync_to_env(self, index: int) -> None:
        """Update the ``data`` of the env at ``index``, as if that env had been stepped directly."""
        env = self.envs[index]
        if self._has_pending_step[index]:
            self.batch.get_data(index, env.data)
            mujoco.mj_rnePostConstraint(env.model, env.data)
            self._has_pending_step[index] = False
        if self._has_pending_offsets[index]:
            self.env_simulators[index].write_state(self.states[index])
            self._has_pending_offsets[index] = False
            self._read_extra_fields(index)

    def _read_extra_fields(self, index: int) -> None:
        for name in self.extra_field_names:
            self.fields[name][index] = self._data_views[name][index]

    def compute_observations(self, fields: DataFields) -> np.ndarray:
        """Return a new array with the observations that result from ``fields``, a selection of :attr:`fields`."""
        raise NotImplementedError

    def get_observations(self, selection: EnvSelection) -> np.ndarray:
        return self.compute_observations({name: values[selection] for name, values in self.fields.items()})

    def get_captured_observations(self, env_indices: np.ndarray) -> np.ndarray:
        """Return the observations at the ``capture_indices`` of the last step, which must be nonzero for these envs."""
        return self.compute_observations({name: values[env_indices] for name, values in self._captured_fields.items()})

    def step_physics(self, selection: EnvSelection, actions: np.ndarray) -> None:
        """Apply ``actions`` to the envs in ``selection``, and simulate ``frame_skip`` physics steps."""
        if self.stale_model_indices:
            if not self.runs_in_place:
                self.batch.set_models([env.model for env in self.envs])
            self.dt = self.env.dt
            self.stale_model_indices.clear()
        env_forces = []
        for index, bodies in self.forced_bodies.items():
            self.sync_to_env(index)
            qfrc_applied = self.envs[index].data.qfrc_applied if self.runs_in_place else self._qfrc_applied[index]
            env_forces.append((qfrc_applied, qfrc_applied.copy()))
            bodies.add_generalized_forces(qfrc_applied)
        if self.runs_in_place:
            self._step_in_place(selection, actions)
        else:
            self._step_in_batch(selection, actions)
        for qfrc_applied, values in env_forces:
            qfrc_applied[:] = values
        self.forced_bodies.clear()

    def _create_control_sequences(self, actions: np.ndarray) -> list[ControlSequence]:
        n_steps = self.env.frame_skip
        sequences = [[controls] * n_steps for controls in np.array(actions, dtype=float)]
        for filter_controls in self.control_filters:
            sequences = filter_controls(sequences)
        return sequences

    def _step_in_batch(self, selection: EnvSelection, actions: np.ndarray) -> None:
        if self.control_filters or np.count_nonzero(self.capture_indices):
            self._roll_out(self._all_indices[selection], self._create_control_sequences(actions))
            self._ctrl[selection] = actions
        else:
            self._ctrl[selection] = actions
            self.batch.step(None if isinstance(selection, slice) else selection, self.env.frame_skip)
        for name, values in self._outputs.items():
            self.fields[name][selection] = values[selection]
        self._has_pending_step[selection], self._has_pending_offsets[selection] = True, False

    def _roll_out(self, env_indices: np.ndarray, sequences: list[ControlSequence]) -> None:
        """Simulate ``sequences`` in one native call. Only ``qpos`` and ``qvel`` are captured."""
        states, warning_counts = self.batch.state.copy(), self._warning_counts.copy()
        records = self.batch.rollout(
            self.env.frame_skip,
            np.concatenate(list(chain.from_iterable(sequences))).reshape(len(sequences), self.env.frame_skip, -1),
            record=("qpos", "qvel"),
            ids=None if len(env_indices) == len(self.envs) else env_indices,
        )
        rows, columns = self._all_indices[: len(env_indices)], self.capture_indices[env_indices] - 1
        for name, values in records.items():
            self._captured_fields[name][env_indices] = values[rows, columns]
        if warning_counts.tobytes() == self._warning_counts.tobytes():
            return
        # `rollout` stops a simulation at a warning, whereas `mj_step` continues.
        for index, controls in zip(env_indices.tolist(), sequences, strict=True):
            if (warning_counts[index] != self._warning_counts[index]).any():
                self.batch.state[index], self._warning_counts[index] = states[index], warning_counts[index]
                step, capture = partial(self.batch.step, [index]), partial(self._capture_fields, self.fields, index)
                run_substeps(step, self._ctrl[index], controls, int(self.capture_indices[index]), capture)

    def _step_in_place(self, selection: EnvSelection, actions: np.ndarray) -> None:
        env_indices, capture_indices = self._all_indices[selection].tolist(), self.capture_indices.tolist()
        sequences, ctrl_views = self._create_control_sequences(actions), self._data_views["ctrl"]

        def capture_fields(index: int) -> None:
            mujoco.mj_rnePostConstraint(self.envs[index].model, self.envs[index].data)
            self._capture_fields(self._data_views, index)

        def step_env(row: int) -> None:
            env, ctrl = self.envs[index := env_indices[row]], ctrl_views[index]
            step = partial(mujoco.mj_step, env.model, env.data)
            run_substeps(step, ctrl, sequences[row], capture_indices[index], partial(capture_fields, index))
            if self.control_filters:
                ctrl[:] = actions[row]
            mujoco.mj_rnePostConstraint(env.model, env.data)

        # Hooks are local to a thread, so they would apply to an arbitrary subset of the envs.
        with suspend_interception():
            run_concurrently(deque(range(len(env_indices))), step_env, step_env, self._n_threads)
        for name, values in (*self.fields.items(), ("warning.number", self._warning_counts)):
            views = self._data_views[name]
            values[selection] = views if isinstance(selection, slice) else [views[index] for index in env_indices]

    def _capture_fields(self, source: Mapping[str, np.ndarray | list[np.ndarray]], index: int) -> None:
        for name, values in self._captured_fields.items():
            values[index] = source[name][index]

    def find_unstable_envs(self, env_indices: np.ndarray) -> list[int]:
        """Return the indices into ``env_indices`` of the simulations that became unstable since their last reset."""
        if not np.count_nonzero(self._instability_counts):
            return []
        return np.flatnonzero(self._instability_counts[env_indices].any(axis=1)).tolist()

    def get_variance_weights(self) -> np.ndarray:
        return self.env_simulators[0].get_variance_weights()

    def add_state_offsets(self, env_indices: np.ndarray, offsets: np.ndarray, max_delta: np.ndarray) -> None:
        coordinates = (sensitivity := self.env_simulators[0].sensitivity).coordinates
        # `write_state` computes the change of the derived fields from the unperturbed state in the env's `data`.
        for index in env_indices.tolist() if sensitivity.uses_derived_fields else ():
            self.sync_to_env(index)
        if self._limits is None:
            self._limits = coordinates.compute_limits(np.array([env.model.jnt_range for env in self.envs]))
        states, limits = self.states[env_indices], self._limits[:, env_indices]
        self.states[env_indices] = coordinates.add_limited_offsets(states, offsets, max_delta, limits)
        self._has_pending_offsets[env_indices] = True
        for index in env_indices.tolist() if self.extra_field_names else ():
            self.sync_to_env(index)

    def compute_jacobian(self, env_indices: np.ndarray) -> np.ndarray:
        if not len((sensitivity := self.env_simulators[0].sensitivity).nonlinear_coordinates):
            return sensitivity.compute_jacobian(self.states[env_indices])
        for index in env_indices.tolist():
            self.sync_to_env(index)
        return np.concatenate([self.env_simulators[index].compute_jacobian(SINGLE_ENV_INDEX) for index in env_indices])
