"""The state variables of a MuJoCo robot that process noise changes."""

import mujoco
import numpy as np

from sb3_robust.simulators.base import add_clipped_offsets

_FREE_JOINT, _BALL_JOINT = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_BALL)


def is_rotation_dof(model: mujoco.MjModel) -> np.ndarray:
    """Return, for each degree of freedom, whether its position is stored as part of a quaternion."""
    joint_types, offsets = model.jnt_type[model.dof_jntid], np.arange(model.nv) - model.jnt_dofadr[model.dof_jntid]
    return (joint_types == _BALL_JOINT) | ((joint_types == _FREE_JOINT) & (offsets >= 3))


def get_position_indices(model: mujoco.MjModel) -> np.ndarray:
    """Return the index in ``qpos`` of each degree of freedom. A quaternion's first rotation has its start index."""
    return (model.jnt_qposadr - model.jnt_dofadr)[model.dof_jntid] + np.arange(model.nv)


class StateCoordinates:
    """
    Scalar positions, then three angles per quaternion, then velocities. A *state* is ``qpos`` followed by ``qvel``.

    :param model: The model. Only its structure is stored.
    :param position_dofs: The degrees of freedom whose positions are coordinates.
    :param velocity_dofs: The degrees of freedom whose velocities are coordinates.
    """

    def __init__(self, model: mujoco.MjModel, position_dofs: np.ndarray, velocity_dofs: np.ndarray) -> None:
        is_rotation, position_indices = is_rotation_dof(model)[position_dofs], get_position_indices(model)
        scalar_dofs, rotation_dofs = position_dofs[~is_rotation], position_dofs[is_rotation]
        #: For each coordinate, its index in a vector of ``nv`` displacements followed by ``nv`` velocities.
        self.tangent_indices = np.concatenate([scalar_dofs, rotation_dofs, model.nv + velocity_dofs])
        #: For each quaternion, its start index in the state, and the index of its first coordinate.
        self.quaternions = [
            (int(position_indices[dof]), len(scalar_dofs) + 3 * index) for index, dof in enumerate(rotation_dofs[::3])
        ]
        # The joint id of each limited quaternion, or -1.
        joint_ids = np.where(model.jnt_limited[model.dof_jntid], model.dof_jntid, -1)
        self._ball_joint_ids = joint_ids[rotation_dofs[::3]].tolist()
        limited_dofs = scalar_dofs[joint_ids[scalar_dofs] >= 0]
        self._limited_joint_ids, self._limited_indices = joint_ids[limited_dofs], position_indices[limited_dofs]

        # Multiplying by `_coordinates_to_state` is faster than indexing. Its rows for rotation coordinates are zero.
        identity = np.eye(model.nq + model.nv)
        rotation_rows = np.zeros((len(rotation_dofs), len(identity)))
        self._coordinates_to_state = np.vstack(
            [identity[position_indices[scalar_dofs]], rotation_rows, identity[model.nq + velocity_dofs]]
        )

    def __len__(self) -> int:
        return len(self.tangent_indices)

    def compute_limits(self, joint_ranges: np.ndarray) -> np.ndarray:
        """
        Convert ``joint_ranges``, one ``jnt_range`` per env, to limits of shape ``(2, n_envs, state_size)``.

        The upper limit at the start index of a quaternion is the maximum angle of that joint.
        """
        limits = np.full((2, len(joint_ranges), self._coordinates_to_state.shape[1]), [[[-np.inf]], [[np.inf]]])
        limits[:, :, self._limited_indices] = joint_ranges[:, self._limited_joint_ids].transpose(2, 0, 1)
        for (start, _), joint_id in zip(self.quaternions, self._ball_joint_ids, strict=True):
            if joint_id >= 0:
                limits[1, :, start] = joint_ranges[:, joint_id, 1]
        return limits

    def add_offsets(self, states: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return ``states`` with ``offsets`` added to the coordinates, regardless of the joint limits."""
        return self._rotate_quaternions(states + offsets @ self._coordinates_to_state, offsets)

    def add_limited_offsets(
        self, states: np.ndarray, offsets: np.ndarray, max_delta: np.ndarray, limits: np.ndarray
    ) -> np.ndarray:
        """Return ``states`` with ``offsets`` added within ``limits``. No coordinate changes by over ``max_delta``."""
        to_state = self._coordinates_to_state
        new_states = add_clipped_offsets(states, offsets @ to_state, limits[0], limits[1], max_delta @ to_state)
        self._rotate_quaternions(new_states, offsets)
        for (start, _), joint_id in zip(self.quaternions, self._ball_joint_ids, strict=True):
            if joint_id >= 0:
                # The scalar part of a quaternion is the cosine of half its angle.
                min_cosines = np.minimum(np.cos(limits[1, :, start] / 2), np.abs(states[:, start]))
                is_beyond_limit = np.abs(new_states[:, start]) < min_cosines
                new_states[is_beyond_limit, start : start + 4] = states[is_beyond_limit, start : start + 4]
        return new_states

    def _rotate_quaternions(self, states: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        for start, column in self.quaternions:
            for quaternion, rotation in zip(states[:, start : start + 4], offsets[:, column : column + 3], strict=True):
                mujoco.mju_quatIntegrate(quaternion, rotation, 1.0)
        return states
