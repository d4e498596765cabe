"""Measurement of which model fields affect the dynamics of an env, and of which fields the env edits in ``step``."""

import copy
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import MODEL_FIELDS

from sb3_robust.simulators.mujoco.access import MujocoHost
from sb3_robust.simulators.mujoco.hooks import PhysicsHook, StepPhysics, intercept_physics
from sb3_robust.simulators.mujoco.model_fields import ModelFields
from sb3_robust.simulators.mujoco.parameter_catalog import ParameterCatalog
from sb3_robust.simulators.mujoco.robot import get_locked_dofs
from sb3_robust.simulators.mujoco.sandbox import cache_by_fingerprint, sample_actions, sandbox
from sb3_robust.simulators.mujoco.task_metadata import get_named_bodies
from sb3_robust.simulators.operations import ParameterChange

_N_STEPS = 1000
_STATE_SIGNATURE = int(mujoco.mjtState.mjSTATE_INTEGRATION)


class _EditDetector(PhysicsHook):
    """Finds the real-valued arrays of the model that ``env`` edits before or after the physics of a step."""

    def __init__(self, env: MujocoHost) -> None:
        self.env, self.has_run_physics = env, False
        self.edited_fields: set[str] = set()
        self._contents: dict[str, bytes] = {}
        self._arrays: dict[str, np.ndarray] = {}

    def watch_model(self) -> None:
        fields = ModelFields(self.env.model)
        self._arrays = {
            field: array
            for field in MODEL_FIELDS
            if (array := fields[field]).ndim and array.size and array.dtype.kind == "f"
        }
        self._contents = {field: array.tobytes() for field, array in self._arrays.items()}

    def record_edits(self) -> None:
        self.edited_fields |= {
            field for field, array in self._arrays.items() if array.tobytes() != self._contents[field]
        }

    def run_steps(self, step: StepPhysics, n_steps: int) -> None:
        if not self.has_run_physics:
            self.record_edits()
        self.has_run_physics = True
        step(n_steps)


class RandomRollout:
    """
    The states that ``env`` visits with random actions. The constructor runs in a sandbox, so ``env`` is unchanged.

    :ivar model: A copy of the model as the env leaves it after a reset.
    :ivar step_edits: The fields that the env edited in a step whose physics could be intercepted.
    :ivar effects: For each change that was tested on :attr:`model`, whether it changes the dynamics.
    """

    def __init__(self, env: MujocoHost) -> None:
        self._states: list[np.ndarray] = []
        self._nominal_responses: dict[int, np.ndarray] = {}
        detector = _EditDetector(env)
        self.step_edits: set[str] = set()
        self.effects: dict[ParameterChange, bool] = {}
        with sandbox(env), intercept_physics([detector]):
            env.reset(seed=0)
            self.model, self.data = copy.copy(env.model), copy.copy(env.data)
            self.fields = ModelFields(self.model)
            self._named_bodies = get_named_bodies(env)
            self._catalog = ParameterCatalog(self.model, self._named_bodies)
            is_episode_start = True
            for action in sample_actions(env, _N_STEPS):
                if is_episode_start:
                    detector.watch_model()
                detector.edited_fields, detector.has_run_physics = set(), False
                is_episode_start = any(env.step(action)[2:4])
                if detector.has_run_physics:
                    detector.record_edits()
                    self.step_edits |= detector.edited_fields
                self._record_state(env)
                if is_episode_start:
                    env.reset()
        # Perturb `qvel`, because a parameter such as the mass of Pusher's object has no effect at zero velocity.
        self._velocity_offsets = np.random.default_rng(0).uniform(-0.1, 0.1, (_N_STEPS, self.model.nv))
        self._velocity_offsets[:, get_locked_dofs(self.model)] = 0.0

    @property
    def catalog(self) -> ParameterCatalog:
        """The catalog of :attr:`model`. A cached rollout can be older than a call of ``register_parameter``."""
        if self._catalog.is_outdated:
            self._catalog, self.effects = ParameterCatalog(self.model, self._named_bodies), {}
        return self._catalog

    def changes_dynamics(self, values: Mapping[str, Any]) -> bool:
        """Return whether writing ``values`` to :attr:`model` changes an acceleration or a pose in any state."""
        if all(np.array_equal(value, self.fields[field]) for field, value in values.items()):
            return False
        model = copy.copy(self.model)
        ModelFields(model).write(values)
        for index in range(len(self._states)):
            if (nominal_response := self._nominal_responses.get(index)) is None:
                nominal_response = self._nominal_responses[index] = self._compute_response(self.model, index)
            errors = np.abs(self._compute_response(model, index) - nominal_response)
            if (errors > 1e-7 * (1.0 + np.abs(nominal_response))).any():
                return True
        return False

    def _record_state(self, env: MujocoHost) -> None:
        # The state of a recompiled model is valid for `self.model` only if the two have the same coordinates.
        size = mujoco.mj_stateSize(env.model, _STATE_SIGNATURE)
        if size == mujoco.mj_stateSize(self.model, _STATE_SIGNATURE):
            self._states.append(np.empty(size))
            mujoco.mj_getState(env.model, env.data, self._states[-1], _STATE_SIGNATURE)

    def _compute_response(self, model: mujoco.MjModel, index: int) -> np.ndarray:
        mujoco.mj_setState(model, self.data, self._states[index], _STATE_SIGNATURE)
        self.data.qvel += self._velocity_offsets[index]
        mujoco.mj_forward(model, self.data)
        # A joint offset can change only the poses, if the env computes its controls from the joint's reading.
        return np.concatenate([self.data.qacc, self.data.act_dot, self.data.xpos, self.data.xmat], axis=None)


#: Returns the rollout of an env. Equal envs share one rollout.
get_random_rollout = cache_by_fingerprint(RandomRollout)
