"""Writing the state of a MuJoCo simulation, together with the quantities that derive from it."""

from itertools import pairwise
from operator import attrgetter

import mujoco
import numpy as np

#: The fields of ``MjData`` that derive from the positions and the velocities, and that envs read.
_DERIVED_FIELDS = (
    *("xpos", "xquat", "xmat", "xipos", "ximat", "geom_xpos", "geom_xmat", "site_xpos", "site_xmat"),
    *("subtree_com", "cdof", "cinert", "cvel", "ten_length", "ten_velocity", "sensordata"),
    *("actuator_length", "actuator_velocity"),
)


def set_state(model: mujoco.MjModel, data: mujoco.MjData, state: np.ndarray) -> None:
    """
    Write ``state``, which is ``qpos`` followed by ``qvel``, and recompute the kinematics and the sensors of the state.

    Contact forces and accelerations describe the last physics step, so they and their sensors keep their values.
    """
    data.qpos[:], data.qvel[:] = state[: model.nq], state[model.nq :]
    mujoco.mj_fwdKinematics(model, data)
    mujoco.mj_transmission(model, data)
    mujoco.mj_fwdVelocity(model, data)
    if model.nsensor:
        mujoco.mj_sensorPos(model, data)
        mujoco.mj_sensorVel(model, data)


def get_state(data: mujoco.MjData) -> np.ndarray:
    """Return ``qpos`` followed by ``qvel``."""
    return np.concatenate([data.qpos, data.qvel])


class DerivedFields:
    """The derived fields of ``data``, as one flat array."""

    def __init__(self, data: mujoco.MjData) -> None:
        self.data = data
        self._views = [array.ravel() for array in attrgetter(*_DERIVED_FIELDS)(data) if array.size]
        bounds = np.cumulative_sum([len(view) for view in self._views], include_initial=True).tolist()
        self._slices = [slice(start, stop) for start, stop in pairwise(bounds)]

    def read(self) -> np.ndarray:
        return np.concatenate(self._views)

    def write(self, values: np.ndarray) -> None:
        for view, view_slice in zip(self._views, self._slices, strict=True):
            view[:] = values[view_slice]

    def shift_state(self, model: mujoco.MjModel, state: np.ndarray) -> None:
        """
        Write ``state``, and change the derived fields by the effect of that write alone.

        After ``mj_step``, the derived fields describe the state of one physics step earlier. Recomputing them would
        also remove that lag: a reward that measures progress from body positions would lose one physics step, and
        sensors would change by more than the write explains.
        """
        lagging_values = self.read()
        set_state(model, self.data, get_state(self.data))
        current_values = self.read()
        set_state(model, self.data, state)
        self.write(lagging_values + (self.read() - current_values))
