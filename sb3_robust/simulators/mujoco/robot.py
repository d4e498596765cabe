"""Identification of the robot among the bodies of a MuJoCo model."""

import mujoco
import numpy as np

_FREE_JOINT, _SLIDE_JOINT = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_SLIDE)
_Transmission = mujoco.mjtTrn
#: The ratio of the timestep to the time in which the damping stops a joint, above which that joint counts as locked.
_LOCKING_DAMPING_RATIO = 1e5


def get_robot_body_ids(model: mujoco.MjModel) -> np.ndarray:
    """
    Return the ids of the bodies in the kinematic trees that an actuator drives.

    If no tree is actuated, as in a model that is controlled through applied forces, return all movable bodies.
    """
    is_movable = model.body_treeid >= 0
    is_actuated = is_movable & np.isin(model.body_treeid, model.body_treeid[_get_actuated_body_ids(model)])
    return np.flatnonzero(is_actuated if is_actuated.any() else is_movable)


def get_robot_dofs(model: mujoco.MjModel) -> np.ndarray:
    """Return the indices of the robot's degrees of freedom, except those of :func:`get_locked_dofs`."""
    return np.setdiff1d(np.flatnonzero(np.isin(model.dof_bodyid, get_robot_body_ids(model))), get_locked_dofs(model))


def get_locked_dofs(model: mujoco.MjModel) -> np.ndarray:
    """Return the indices of the degrees of freedom that an extreme damping immobilizes, as in Fetch's base."""
    return np.flatnonzero(model.dof_damping * model.opt.timestep > _LOCKING_DAMPING_RATIO * model.dof_M0)


def compute_robot_mass(model: mujoco.MjModel, body_id: int) -> float:
    """Return the mass of the robot that contains ``body_id``. For any other body, use the first robot."""
    robot_ids = get_robot_body_ids(model)
    root_ids = model.body_rootid[robot_ids]
    root_id = model.body_rootid[body_id] if body_id in robot_ids else root_ids[:1]
    return float(model.body_mass[robot_ids[root_ids == root_id]].sum())


def compute_robot_size(model: mujoco.MjModel) -> float:
    """Return the longest side of the box that bounds the robot's geoms and bodies in the reference pose."""
    mujoco.mj_kinematics(model, data := mujoco.MjData(model))
    body_ids = get_robot_body_ids(model)
    is_robot = np.isin(model.geom_bodyid, body_ids)
    rotations, boxes = data.geom_xmat[is_robot].reshape(-1, 3, 3), model.geom_aabb[is_robot]
    centers = data.geom_xpos[is_robot] + np.matvec(rotations, boxes[:, :3])
    half_sides = np.matvec(np.abs(rotations), boxes[:, 3:])
    points = np.concatenate([centers - half_sides, centers + half_sides, data.xipos[body_ids]])
    return float(np.ptp(points, axis=0).max()) if len(points) else 0.0


def get_floating_base_dofs(model: mujoco.MjModel) -> np.ndarray:
    """
    Return the indices of the degrees of freedom that locate a tree in the world, and are not mechanical joints.

    They belong to a free joint, or to the unactuated and unlimited root joints of a planar robot.
    """
    is_base = model.jnt_type == _FREE_JOINT
    is_passive = ~model.jnt_limited.astype(bool)
    is_passive[_get_actuated_joint_ids(model)] = False
    for body_id in np.unique(model.dof_bodyid[model.dof_parentid < 0]):
        is_candidate = is_passive & (model.jnt_bodyid == body_id)
        # A single passive joint, or several hinges, attach a mechanism such as a pendulum to the world.
        if is_candidate.sum() > 1 and (model.jnt_type[is_candidate] == _SLIDE_JOINT).any():
            is_base |= is_candidate
    return np.flatnonzero(is_base[model.dof_jntid])


def _get_targets(model: mujoco.MjModel, *transmissions: mujoco.mjtTrn) -> np.ndarray:
    """Return the rows of ``actuator_trnid`` for the actuators with one of ``transmissions``."""
    return model.actuator_trnid[np.isin(model.actuator_trntype, list(map(int, transmissions)))]


def _get_tendon_objects(model: mujoco.MjModel, *wrap_types: mujoco.mjtWrap) -> np.ndarray:
    """Return the ids of the path elements with one of ``wrap_types``, over all actuated tendons."""
    wrap_tendon_ids = np.repeat(np.arange(model.ntendon), model.tendon_num)
    is_actuated = np.isin(wrap_tendon_ids, _get_targets(model, _Transmission.mjTRN_TENDON)[:, 0])
    return model.wrap_objid[is_actuated & np.isin(model.wrap_type, list(map(int, wrap_types)))]


def _get_actuated_joint_ids(model: mujoco.MjModel) -> np.ndarray:
    joint_ids = _get_targets(model, _Transmission.mjTRN_JOINT, _Transmission.mjTRN_JOINTINPARENT)[:, 0]
    # An SO3 transmission drives a ball joint, or a site relative to a reference site.
    so3_targets = _get_targets(model, _Transmission.mjTRN_SO3)
    ball_joint_ids = so3_targets[so3_targets[:, 1] < 0, 0]
    return np.concatenate([joint_ids, ball_joint_ids, _get_tendon_objects(model, mujoco.mjtWrap.mjWRAP_JOINT)])


def _get_actuated_body_ids(model: mujoco.MjModel) -> np.ndarray:
    so3_targets = _get_targets(model, _Transmission.mjTRN_SO3)
    site_ids = np.concatenate(
        [
            _get_targets(model, _Transmission.mjTRN_SITE)[:, 0],
            _get_targets(model, _Transmission.mjTRN_SLIDERCRANK).ravel(),
            so3_targets[so3_targets[:, 1] >= 0, 0],
            _get_tendon_objects(model, mujoco.mjtWrap.mjWRAP_SITE),
        ]
    )
    adhesive_body_ids = _get_targets(model, _Transmission.mjTRN_BODY)[:, 0]
    joint_body_ids = model.jnt_bodyid[_get_actuated_joint_ids(model)]
    return np.concatenate([joint_body_ids, model.site_bodyid[site_ids], adhesive_body_ids])
