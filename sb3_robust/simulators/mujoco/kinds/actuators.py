"""The parameters of actuators: the delivered force, the feedback gains and the force limit."""

import mujoco
import numpy as np
from mujoco import mjtBias, mjtCtrlInput, mjtDyn, mjtGain, mjtTrn, mjtWrap

from sb3_robust.simulators.mujoco.kinds.rows import (
    TRANSMISSION_FIELDS,
    Fields,
    RowChanges,
    RowScope,
    cache_by_fields,
    check_rows,
    get_actuator_target_rows,
    get_columns,
    get_wrap_tendon_ids,
)

FEEDBACK_FIELDS = ("actuator_gainprm", "actuator_biasprm")
_RANGE_FIELDS = ("actuator_forcerange", "jnt_actfrcrange", "tendon_actfrcrange")
FORCE_LIMIT_FIELDS = (*_RANGE_FIELDS, "actuator_forcelimited")
GAIN_FIELDS = (*FEEDBACK_FIELDS, "actuator_dynprm", *_RANGE_FIELDS)
_TYPE_FIELDS = ("actuator_gaintype", "actuator_biastype", "actuator_dyntype", "actuator_ctrlspec", "actuator_plugin")
FORCE_SHARED_FIELDS = (*_TYPE_FIELDS, *TRANSMISSION_FIELDS, "jnt_actfrclimited", "tendon_actfrclimited")

# Columns of `actuator_gainprm`, `actuator_biasprm` and `actuator_dynprm`.
_MUSCLE_FORCE, _MUSCLE_SCALE = 2, 3
_DC_RESISTANCE, _DC_KP, _DC_KI, _DC_KD = 0, 4, 5, 6
_DC_COGGING, _DC_COULOMB_FRICTION, _DC_STATIC_FRICTION = 0, 3, 4
_DC_CURRENT_RATE, _DC_THERMAL_RESISTANCE, _DC_HEAT_CAPACITY, _DC_BRISTLE_STIFFNESS, _DC_BRISTLE_DAMPING = 1, 2, 3, 5, 6


class _ActuatorTypes:
    """Masks that classify the actuators of ``model``. MJCF shortcuts such as ``position`` are not in the model."""

    def __init__(self, model: mujoco.MjModel) -> None:
        gain_types, bias_types, inputs = model.actuator_gaintype, model.actuator_biastype, model.actuator_ctrlspec
        gains, biases = model.actuator_gainprm.T, model.actuator_biasprm.T
        self.has_muscle_gain = gain_types == int(mjtGain.mjGAIN_MUSCLE)
        self.has_muscle_bias = bias_types == int(mjtBias.mjBIAS_MUSCLE)
        self.is_dcmotor = gain_types == int(mjtGain.mjGAIN_DCMOTOR)
        is_pid, is_so3 = gain_types == int(mjtGain.mjGAIN_PID), gain_types == int(mjtGain.mjGAIN_SO3)
        self.is_custom = (
            (gain_types == int(mjtGain.mjGAIN_USER))
            | (bias_types == int(mjtBias.mjBIAS_USER))
            | (model.actuator_plugin >= 0)
        )
        has_position_input, has_velocity_input, self.has_feedforward = (
            (is_pid | self.is_dcmotor) & (inputs & int(bit) != 0)
            for bit in (mjtCtrlInput.mjINPUT_POS, mjtCtrlInput.mjINPUT_VEL, mjtCtrlInput.mjINPUT_FF)
        )

        is_servo = (gain_types == int(mjtGain.mjGAIN_FIXED)) & (bias_types == int(mjtBias.mjBIAS_AFFINE))
        is_servo &= inputs != int(mjtCtrlInput.mjINPUT_PRESSURE)
        integrates = model.actuator_dyntype == int(mjtDyn.mjDYN_INTEGRATOR)
        declares_velocity = inputs == int(mjtCtrlInput.mjINPUT_VEL)
        declares_position = (inputs == int(mjtCtrlInput.mjINPUT_POS)) | (declares_velocity & integrates)
        #: ``gainprm[0]`` multiplies a position setpoint.
        self.is_position_servo = is_so3 | (is_servo & (declares_position | (biases[1] < 0)))
        #: ``gainprm[0]`` multiplies a velocity setpoint.
        self.is_velocity_servo = is_servo & ~self.is_position_servo & (declares_velocity | (gains[0] == -biases[2]))
        self.is_damper = (gain_types == int(mjtGain.mjGAIN_AFFINE)) & ~gains[:2].any(axis=0) & (gains[2] < 0)
        self.kp = np.select([self.is_dcmotor, is_so3, is_servo | is_pid], [gains[_DC_KP], gains[0], -biases[1]])
        self.kd = np.select(
            [self.is_dcmotor, self.is_damper, is_servo | is_pid | is_so3], [gains[_DC_KD], -gains[2], -biases[2]]
        )
        self.has_kp = self.is_position_servo | has_position_input | (self.kp > 0)
        self.has_kd = self.has_kp | self.is_velocity_servo | has_velocity_input | (self.kd > 0)


@cache_by_fields(*_TYPE_FIELDS, *FEEDBACK_FIELDS)
def _get_actuator_types(model: mujoco.MjModel) -> _ActuatorTypes:
    return _ActuatorTypes(model)


def _check_builtin(model: mujoco.MjModel, types: _ActuatorTypes, changes: RowChanges) -> None:
    problem = "is a plugin or has the gaintype or biastype 'user', so the meaning of its parameters is unknown"
    check_rows(model, "actuator", types.is_custom & changes.is_changed, problem)


def get_kp_scopes(model: mujoco.MjModel) -> np.ndarray:
    """Include custom actuators, so that a whole-model change raises an error instead of skipping them."""
    types = _get_actuator_types(model)
    return np.where(types.has_kp | types.is_custom, RowScope.ALL, RowScope.NONE)


def get_kd_scopes(model: mujoco.MjModel) -> np.ndarray:
    """See :func:`get_kp_scopes`."""
    types = _get_actuator_types(model)
    return np.where(types.has_kd | types.is_custom, RowScope.ALL, RowScope.NONE)


def apply_kp(model: mujoco.MjModel, fields: Fields, changes: RowChanges) -> None:
    """Change the position feedback gain. The setpoint that a control encodes stays the same."""
    types, gains, biases = _get_actuator_types(model), fields["actuator_gainprm"].T, fields["actuator_biasprm"].T
    _check_builtin(model, types, changes)
    kp = _compute_feedback_gains(model, changes, types.kp)
    np.copyto(gains[_DC_KP], kp, where=changes.is_changed & types.is_dcmotor)
    np.copyto(biases[1], -kp, where=changes.is_changed & ~types.is_dcmotor)
    _rescale_setpoint_terms(gains[0], biases[0], types.kp, kp, changes.is_changed & types.is_position_servo)


def apply_kd(model: mujoco.MjModel, fields: Fields, changes: RowChanges) -> None:
    """Change the velocity feedback gain, which MJCF calls ``kv``."""
    types, gains, biases = _get_actuator_types(model), fields["actuator_gainprm"].T, fields["actuator_biasprm"].T
    _check_builtin(model, types, changes)
    kd = _compute_feedback_gains(model, changes, types.kd)
    np.copyto(gains[_DC_KD], kd, where=changes.is_changed & types.is_dcmotor)
    np.copyto(gains[2], -kd, where=changes.is_changed & types.is_damper)
    np.copyto(biases[2], -kd, where=changes.is_changed & ~types.is_dcmotor & ~types.is_damper)
    _rescale_setpoint_terms(gains[0], biases[0], types.kd, kd, changes.is_changed & types.is_velocity_servo)


def _compute_feedback_gains(model: mujoco.MjModel, changes: RowChanges, nominal_gains: np.ndarray) -> np.ndarray:
    gains = changes.apply(nominal_gains)
    check_rows(model, "actuator", changes.is_absolute & (gains < 0), "would have a feedback gain < 0")
    return gains


def _rescale_setpoint_terms(
    slopes: np.ndarray, intercepts: np.ndarray, old_gains: np.ndarray, new_gains: np.ndarray, mask: np.ndarray
) -> None:
    """Keep the setpoint ``(slope * ctrl + intercept) / gain`` constant in the rows of ``mask``."""
    ratios = np.divide(new_gains, old_gains, out=np.ones(len(mask)), where=mask & (old_gains != 0))
    # MuJoCo wraps the setpoint of a ball joint only if the slope equals the gain exactly.
    slopes[:] = np.where(mask & (slopes == old_gains), new_gains, slopes * ratios)
    intercepts *= ratios


def apply_gain(model: mujoco.MjModel, fields: Fields, changes: RowChanges) -> None:
    """Scale every term of the actuator force, and every limit that clamps it."""
    types, factors = _get_actuator_types(model), changes.scales
    _check_builtin(model, types, changes)
    problem = "has the input 'ff', a force that no parameter of the model scales. Use kp, kd or force_limit"
    check_rows(model, "actuator", types.has_feedforward & changes.is_changed, problem)
    check_rows(model, "actuator", types.is_dcmotor & (factors == 0), "is a dcmotor, so its gain must be > 0")
    gains, biases, dynamics = (get_columns(fields[f"actuator_{name}prm"]) for name in ("gain", "bias", "dyn"))

    for parameters, is_muscle in ((gains, types.has_muscle_gain), (biases, types.has_muscle_bias)):
        parameters[:3] *= np.where(is_muscle | types.is_dcmotor, 1.0, factors)
        # A negative force tells MuJoCo to derive the force from the scale.
        is_derived = parameters[_MUSCLE_FORCE] < 0
        parameters[_MUSCLE_FORCE] *= np.where(is_muscle & ~is_derived, factors, 1.0)
        parameters[_MUSCLE_SCALE] *= np.where(is_muscle & is_derived, factors, 1.0)

    if types.is_dcmotor.any():
        # The current scales, while the voltage, the temperature and the bristle deflection stay the same.
        dc_factors = np.where(types.is_dcmotor, factors, 1.0)
        gains[_DC_RESISTANCE] /= dc_factors
        gains[[_DC_KP, _DC_KI, _DC_KD]] *= dc_factors
        biases[[_DC_COGGING, _DC_COULOMB_FRICTION, _DC_STATIC_FRICTION]] *= dc_factors
        dynamics[_DC_THERMAL_RESISTANCE] /= dc_factors
        dynamics[[_DC_CURRENT_RATE, _DC_HEAT_CAPACITY, _DC_BRISTLE_STIFFNESS, _DC_BRISTLE_DAMPING]] *= dc_factors
    _change_force_ranges(model, fields, changes)


def apply_force_limit(model: mujoco.MjModel, fields: Fields, changes: RowChanges) -> None:
    """Change ``forcerange`` and ``actuatorfrcrange``. Only ``set`` limits an actuator that has no limit."""
    is_limited = fields["actuator_forcelimited"]
    is_new = changes.is_set & ~is_limited
    fields["actuator_forcerange"][is_new] = (-1.0, 1.0)
    # The range of an orientation servo bounds the norm of its torque.
    fields["actuator_forcerange"][is_new & (model.actuator_gaintype == int(mjtGain.mjGAIN_SO3)), 0] = 0.0
    is_limited |= is_new
    _change_force_ranges(model, fields, changes)
    lows, highs = get_columns(fields["actuator_forcerange"])
    check_rows(model, "actuator", is_limited & (lows > highs), "would have an empty forcerange")


def _change_force_ranges(model: mujoco.MjModel, fields: Fields, changes: RowChanges) -> None:
    """Apply ``changes`` to the range of each actuator, and to the ranges of the joints and tendons that it drives."""
    _change_bounds(get_columns(fields["actuator_forcerange"]), changes)
    is_limited = np.concatenate([model.jnt_actfrclimited, model.tendon_actfrclimited])
    if not is_limited.any():
        return
    drives = _get_drive_matrix(model)
    rows = np.flatnonzero(is_limited & drives[changes.is_changed].any(axis=0))
    drives, actuator_ids = drives[:, rows], drives[:, rows].argmax(axis=0)
    is_exclusive = (drives.sum(axis=0) == 1) & (get_actuator_target_rows(model)[actuator_ids] == rows)
    differs = changes.is_absolute[..., None] | (changes.scales[..., None] != changes.scales[:, None, actuator_ids])
    is_inexpressible = np.zeros_like(is_limited)
    is_inexpressible[rows] = ~is_exclusive & (drives & differs).any(axis=(0, 1))
    problem = "has an actuatorfrcrange that clamps several actuators, or an indirect one. Scale them by the same factor"
    check_rows(model, "joint_or_tendon", is_inexpressible, problem)

    # The range of a joint clamps the force after the gear, and the range of a tendon clamps the force before it.
    gears = np.where(rows < model.njnt, np.abs(model.actuator_gear[model.actuator_outadr[actuator_ids], 0]), 1.0)
    ranges = np.concatenate([fields["jnt_actfrcrange"], fields["tendon_actfrcrange"]], axis=1)
    bounds = ranges[:, rows]
    _change_bounds(get_columns(bounds), changes.select_rows(actuator_ids), gears)
    ranges[:, rows] = bounds
    fields["jnt_actfrcrange"][:], fields["tendon_actfrcrange"][:] = np.split(ranges, [model.njnt], axis=1)


def _change_bounds(bounds: np.ndarray, changes: RowChanges, units: np.ndarray | float = 1.0) -> None:
    """Change the magnitudes of ``bounds``. ``add`` and ``set`` skip a bound that excludes forces of its direction."""
    signs = np.array([-1.0, 1.0])[:, None, None]
    magnitudes = signs * bounds
    new_magnitudes = np.where(changes.is_set, changes.set_values * units, magnitudes) * changes.scales
    new_magnitudes += changes.offsets * units
    if (new_magnitudes[magnitudes > 0] < 0).any():
        raise ValueError("a force limit would be < 0")
    bounds[:] = signs * np.where(magnitudes > 0, new_magnitudes, magnitudes * changes.scales)


def _get_drive_matrix(model: mujoco.MjModel) -> np.ndarray:
    """Return whether each actuator (axis 0) can exert a force on each joint or tendon (axis 1)."""
    moves_body = np.zeros((model.nbody, model.njnt), bool)
    moves_body[model.jnt_bodyid, np.arange(model.njnt)] = True
    for body_id, parent_id in enumerate(model.body_parentid):
        moves_body[body_id] |= moves_body[parent_id]

    drives = np.zeros((model.nactuator, model.njnt + model.ntendon), bool)
    for actuator_id, target_row in enumerate(get_actuator_target_rows(model)):
        drives_joint, target_ids = drives[actuator_id, : model.njnt], model.actuator_trnid[actuator_id]
        if target_row >= 0:
            drives[actuator_id, target_row] = True
        if target_row >= model.njnt:
            is_in_path = get_wrap_tendon_ids(model) == target_ids[0]
            joint_ids, site_ids, sphere_ids, cylinder_ids = (
                model.wrap_objid[is_in_path & (model.wrap_type == int(wrap_type))]
                for wrap_type in (
                    mjtWrap.mjWRAP_JOINT,
                    mjtWrap.mjWRAP_SITE,
                    mjtWrap.mjWRAP_SPHERE,
                    mjtWrap.mjWRAP_CYLINDER,
                )
            )
            body_ids = [*model.site_bodyid[site_ids], *model.geom_bodyid[[*sphere_ids, *cylinder_ids]]]
            drives_joint |= moves_body[body_ids].any(axis=0) & ~moves_body[body_ids].all(axis=0)
            drives_joint[joint_ids] = True
        elif model.actuator_trntype[actuator_id] == mjtTrn.mjTRN_BODY:
            # Adhesion also pulls on every body that the target touches.
            drives_joint[:] = True
        elif target_row < 0:
            # A joint that moves both the site and the reference site receives no net force.
            drives_joint[:] = np.logical_xor.reduce(moves_body[model.site_bodyid[target_ids[target_ids >= 0]]])
    return drives
