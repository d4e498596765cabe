"""The parameters of bodies: mass, center of mass and gravity."""

import mujoco
import numpy as np

from sb3_robust.simulators.mujoco.kinds.rows import Fields, RowChanges, RowScope, check_rows
from sb3_robust.simulators.mujoco.robot import get_robot_body_ids


def get_body_scopes(model: mujoco.MjModel) -> np.ndarray:
    """Exclude static and massless bodies from patterns, and all but the robot from whole-model ``add`` and ``set``."""
    scopes = np.full(model.nbody, RowScope.PATTERN)
    scopes[get_robot_body_ids(model)] = RowScope.ALL
    scopes[(model.body_treeid < 0) | (model.body_mass == 0)] = RowScope.NAME
    return scopes


def apply_mass(model: mujoco.MjModel, fields: Fields, changes: RowChanges) -> None:
    """``scale`` and ``set`` change the density. ``add`` is a point mass at the center of mass, so it has no inertia."""
    masses = fields["body_mass"]
    set_ratios = np.divide(changes.set_values, masses, out=np.ones_like(masses), where=changes.is_set & (masses > 0))
    new_masses = changes.apply(masses)
    check_rows(model, "body", (new_masses <= 0) & (new_masses != masses), "would have a mass <= 0")
    fields["body_inertia"] *= (set_ratios * changes.scales)[..., None]
    masses[:] = new_masses


def apply_com(model: mujoco.MjModel, fields: Fields, changes: RowChanges, axis: int) -> None:
    """Change the coordinate ``axis`` of the center of mass in the body frame."""
    coordinates = fields["body_ipos"][..., axis]
    new_coordinates = changes.apply(coordinates)
    check_rows(
        model,
        "body",
        (new_coordinates != coordinates) & (model.body_simple > 0),
        'is compiled with a diagonal mass matrix, so its center of mass cannot move. Set simple="false" on the body',
    )
    coordinates[:] = new_coordinates


def apply_gravity(model: mujoco.MjModel, fields: Fields, changes: RowChanges) -> None:
    """Change the magnitude of ``opt.gravity`` for the whole model, and ``body_gravcomp`` for single bodies."""
    gravity, compensation = fields["opt.gravity"], fields["body_gravcomp"]
    nominal_magnitude = float(np.linalg.norm(gravity))
    (magnitude,) = changes.select_whole_model().apply(nominal_magnitude)
    if magnitude < 0:
        raise ValueError(f"the magnitude of gravity would be {magnitude:g}, but must be >= 0")
    if magnitude != nominal_magnitude:
        gravity[:] = magnitude * (gravity / nominal_magnitude if nominal_magnitude else np.array([0.0, 0.0, -1.0]))

    body_magnitudes = changes.apply(nominal_magnitude)
    differs = body_magnitudes != magnitude
    if not differs.any():
        return
    check_rows(model, "body", body_magnitudes < 0, "would have a gravity < 0")
    check_rows(model, "body", differs & (magnitude == 0), "cannot have gravity while option/gravity is zero")
    check_rows(
        model,
        "body",
        differs & _has_clamped_compensation(model),
        "is moved by a joint with actuatorgravcomp and actuatorfrcrange, which would clamp the change of its weight",
    )
    compensation[differs] = 1.0 - (1.0 - compensation[differs]) * body_magnitudes[differs] / magnitude
    if (compensation < 0).any():
        # `mj_setConst` enables gravity compensation only if an entry is positive. The world's entry exerts no force.
        compensation[0] = 1.0


def _has_clamped_compensation(model: mujoco.MjModel) -> np.ndarray:
    is_clamped = np.zeros(model.nbody, bool)
    is_clamped[model.jnt_bodyid[model.jnt_actgravcomp & model.jnt_actfrclimited]] = True
    for body_id, parent_id in enumerate(model.body_parentid):
        is_clamped[body_id] |= is_clamped[parent_id]
    return is_clamped
