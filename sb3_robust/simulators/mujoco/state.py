"""The state of a single MuJoCo env."""

import copy
from typing import Self

import mujoco
import numpy as np

from sb3_robust.simulators.base import Simulator
from sb3_robust.simulators.mujoco.access import MujocoHost
from sb3_robust.simulators.mujoco.kinematics import DerivedFields, get_state, set_state
from sb3_robust.simulators.mujoco.observation_reader import ObservationReader
from sb3_robust.simulators.mujoco.sensitivity import get_sensitivity

#: The indices of MuJoCo's counters for non-finite or out-of-range positions, velocities, accelerations and controls.
INSTABILITY_WARNINGS = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADCTRL) + 1)


class MujocoSimulator(Simulator):
    """The simulator of one env. ``env.model`` and ``env.data`` are not cached, because the env may replace them."""

    def __init__(self, env: MujocoHost) -> None:
        self.env, self.reader, self.sensitivity = env, ObservationReader(env), get_sensitivity(env)
        self.observation_error = self.reader.behavior.error
        self._joint_types = env.model.jnt_type.tobytes()
        self._joint_ranges, self._limits = b"", np.empty(0)
        self._derived_fields: DerivedFields | None = None

    def copy_for_env(self, env: MujocoHost) -> Self:
        """Return a simulator for ``env``, an env of the same task, without repeating the measurements."""
        simulator = copy.copy(self)
        simulator.env, simulator.reader = env, ObservationReader(env, self.reader.behavior)
        return simulator

    def get_variance_weights(self) -> np.ndarray:
        return self.sensitivity.variance_weights

    def get_fallback_variances(self) -> np.ndarray:
        return self.sensitivity.fallback_variances

    def get_observations(self, env_indices: np.ndarray) -> np.ndarray:
        return self.reader.read(update_history=True)[None]

    def add_state_offsets(self, env_indices: np.ndarray, offsets: np.ndarray, max_delta: np.ndarray) -> None:
        states, limits = get_state(self.env.data)[None], self._get_limits()
        self.write_state(self.sensitivity.coordinates.add_limited_offsets(states, offsets, max_delta, limits)[0])

    def write_state(self, state: np.ndarray) -> None:
        """Replace ``qpos`` and ``qvel`` with ``state``, and update the derived fields."""
        if self.sensitivity.uses_derived_fields:
            self._get_derived_fields().shift_state(self.env.model, state)
        else:
            set_state(self.env.model, self.env.data, state)

    def compute_jacobian(self, env_indices: np.ndarray) -> np.ndarray:
        jacobian = self.sensitivity.compute_jacobian(get_state(self.env.data)[None])
        if len(columns := self.sensitivity.nonlinear_coordinates):
            values = (fields := self._get_derived_fields()).read()
            jacobian[0][:, columns] = self.sensitivity.differentiate(self.reader, columns)
            fields.write(values)
        return jacobian

    def _get_derived_fields(self) -> DerivedFields:
        if self._derived_fields is None or self._derived_fields.data is not self.env.data:
            self._derived_fields = DerivedFields(self.env.data)
        return self._derived_fields

    def _get_limits(self) -> np.ndarray:
        """Return the limits of the current model. The env and ``joint_offset`` can change them."""
        model = self.env.model
        if (joint_ranges := model.jnt_range.tobytes()) != self._joint_ranges:
            if model.jnt_type.tobytes() != self._joint_types:
                raise RuntimeError(
                    f"{type(self.env).__name__} changed the joints of its model, so the coordinates of the process "
                    "noise no longer exist"
                )
            self._joint_ranges = joint_ranges
            self._limits = self.sensitivity.coordinates.compute_limits(model.jnt_range[None])
        return self._limits

    def __getstate__(self) -> dict[str, object]:
        # A copy of `_derived_fields` would not be a view of the copied env's data.
        return self.__dict__ | {"_derived_fields": None}
