"""The parameters of joints and tendons: damping, armature, friction loss, stiffness and the zero offset."""

from dataclasses import dataclass
from functools import cached_property

import mujoco
import numpy as np
from mujoco import mjtBias, mjtJoint, mjtWrap

from sb3_robust.simulators.mujoco.kinds.rows import (
    TRANSMISSION_FIELDS,
    Fields,
    RowChanges,
    RowScope,
    check_rows,
    get_actuator_target_rows,
    get_columns,
    get_wrap_tendon_ids,
)
from sb3_robust.simulators.mujoco.robot import get_floating_base_dofs, get_robot_body_ids

JOINT_OFFSET_FIELDS = (
    "qpos0",
    "qpos_spring",
    "jnt_range",
    "tendon_range",
    "tendon_lengthspring",
    "actuator_lengthrange",
    "actuator_biasprm",
)
JOINT_OFFSET_SHARED_FIELDS = (*TRANSMISSION_FIELDS, "actuator_biastype", "jnt_limited", "tendon_limited", "wrap_prm")


def _get_joint_scopes(model: mujoco.MjModel) -> np.ndarray:
    scopes = np.where(np.isin(model.jnt_bodyid, get_robot_body_ids(model)), RowScope.ALL, RowScope.PATTERN)
    scopes[model.dof_jntid[get_floating_base_dofs(model)]] = RowScope.SCALE
    scopes[model.jnt_type == int(mjtJoint.mjJNT_FREE)] = RowScope.SCALE
    return scopes


@dataclass(frozen=True)
class PassiveCoefficient:
    """
    A coefficient of joints and tendons, whose total is the sum of several terms.

    :param joint_field: The linear term of the joints.
    :param tendon_field: The linear term of the tendons.
    :param actuator_field: The linear term that each actuator adds to its transmission target, before the gear.
    :param has_polynomial: Whether each of these fields has higher-order terms in the field with the suffix ``poly``.
    """

    joint_field: str
    tendon_field: str
    actuator_field: str | None = None
    has_polynomial: bool = False

    @cached_property
    def fields(self) -> tuple[str, ...]:
        linear_fields = [field for field in (self.joint_field, self.tendon_field, self.actuator_field) if field]
        return (*linear_fields, *(f"{field}poly" for field in linear_fields if self.has_polynomial))

    def get_scopes(self, model: mujoco.MjModel) -> np.ndarray:
        """Whole-model ``add`` and ``set`` skip a tendon without this coefficient, which may only measure a length."""
        return np.concatenate(
            [_get_joint_scopes(model), np.where(self.is_used_by_tendon(model), RowScope.ALL, RowScope.PATTERN)]
        )

    def is_used_by_tendon(self, model: mujoco.MjModel) -> np.ndarray:
        """Return for each tendon whether one of its terms is nonzero."""
        is_used = np.zeros(model.njnt + model.ntendon + 1, bool)
        for field in self.fields:
            is_used[_get_field_rows(model, field)[np.nonzero(getattr(model, field))[0]]] = True
        return is_used[model.njnt : -1]

    def apply(self, model: mujoco.MjModel, fields: Fields, changes: RowChanges) -> None:
        """``scale`` multiplies all terms. ``add`` changes the linear term. ``set`` also clears the other terms."""
        # The appended entry is for the row -1, an actuator whose target is neither a joint nor a tendon.
        other_term_factors = _append_column(np.where(changes.is_set, 0.0, changes.scales), 1.0)
        own_fields = [field for field in (self.joint_field, self.tendon_field) if fields[field].size]
        for field, values in fields.items():
            if field not in own_fields and np.count_nonzero(values):
                get_columns(values)[...] *= other_term_factors[:, _get_field_rows(model, field)]
        for field in own_fields:
            fields[field][:] = changes.select_rows(_get_field_rows(model, field)).apply(fields[field])
        if np.count_nonzero(changes.is_absolute):
            self._check_totals(model, fields, changes)

    def _check_totals(self, model: mujoco.MjModel, fields: Fields, changes: RowChanges) -> None:
        actuator_totals = _append_column(np.zeros_like(changes.scales), 0.0)
        if self.actuator_field:
            reflected_terms = fields[self.actuator_field] * model.actuator_gear[model.actuator_outadr, 0] ** 2
            np.add.at(actuator_totals.T, get_actuator_target_rows(model), reflected_terms.T)
        is_negative = np.zeros(changes.scales.shape, bool)
        for field in (self.joint_field, self.tendon_field):
            rows, values = _get_field_rows(model, field), fields[field]
            np.logical_or.at(is_negative.T, rows, (values + actuator_totals[:, rows] < 0).T)
        check_rows(model, "joint_or_tendon", is_negative & changes.is_absolute, "would have a value < 0")


def _append_column(values: np.ndarray, fill_value: float) -> np.ndarray:
    return np.concatenate([values, np.full((len(values), 1), fill_value)], axis=1)


def _get_field_rows(model: mujoco.MjModel, field: str) -> np.ndarray:
    """Return the ``"joint_or_tendon"`` row that each row of ``field`` contributes to."""
    match field.partition("_")[0]:
        case "dof":
            return model.dof_jntid
        case "jnt":
            return np.arange(model.njnt)
        case "tendon":
            return model.njnt + np.arange(model.ntendon)
    return get_actuator_target_rows(model)


DAMPING = PassiveCoefficient("dof_damping", "tendon_damping", "actuator_damping", has_polynomial=True)
ARMATURE = PassiveCoefficient("dof_armature", "tendon_armature", "actuator_armature")
FRICTIONLOSS = PassiveCoefficient("dof_frictionloss", "tendon_frictionloss")
STIFFNESS = PassiveCoefficient("jnt_stiffness", "tendon_stiffness", has_polynomial=True)


def apply_armature(model: mujoco.MjModel, fields: Fields, changes: RowChanges) -> None:
    """Apply ``ARMATURE``. The compiler reserves entries of the mass matrix only for tendons that have armature."""
    ARMATURE.apply(model, fields, changes)
    if model.ntendon:
        is_new = (fields["tendon_armature"] != 0) & ~ARMATURE.is_used_by_tendon(model)
        check_rows(model, "tendon", is_new, "is compiled without armature. Give it a nonzero armature in the MJCF")


def get_joint_offset_scopes(model: mujoco.MjModel) -> np.ndarray:
    """Only hinge and slide joints have an offset, and not those of a floating base."""
    scopes = _get_joint_scopes(model)
    return np.where((scopes == RowScope.SCALE) | (model.jnt_type == int(mjtJoint.mjJNT_BALL)), RowScope.NONE, scopes)


def apply_joint_offset(model: mujoco.MjModel, fields: Fields, changes: RowChanges) -> None:
    """Shift ``qpos0``, and every physical quantity that the model expresses in the coordinate of the joint."""
    joint_offsets = changes.apply(0.0)
    is_joint = model.wrap_type == int(mjtWrap.mjWRAP_JOINT)
    tendon_offsets = np.zeros((len(joint_offsets), model.ntendon))
    wrap_offsets = model.wrap_prm[is_joint] * joint_offsets[:, model.wrap_objid[is_joint]]
    np.add.at(tendon_offsets.T, get_wrap_tendon_ids(model)[is_joint], wrap_offsets.T)
    offsets = np.concatenate([joint_offsets, tendon_offsets], axis=1)
    is_plastic = np.concatenate([model.jnt_plasticadr, model.tendon_plasticadr]) >= 0
    problem = "has a springyield, so its rest position is simulation state, which an offset cannot shift"
    check_rows(model, "joint_or_tendon", is_plastic & (offsets != 0), problem)

    for field in ("qpos0", "qpos_spring"):
        fields[field][:, model.jnt_qposadr] += joint_offsets
    fields["jnt_range"] += (joint_offsets * model.jnt_limited)[..., None]
    fields["tendon_range"] += (tendon_offsets * model.tendon_limited)[..., None]
    fields["tendon_lengthspring"] += tendon_offsets[..., None]

    # A servo measures the shifted length. The force-length curve of a muscle and the cogging of a DC motor do not.
    outputs = model.actuator_outadr
    length_offsets = _append_column(offsets, 0.0)[:, get_actuator_target_rows(model)] * model.actuator_gear[outputs, 0]
    has_length_range = np.ptp(fields["actuator_lengthrange"][:, outputs], axis=2) > 0
    fields["actuator_lengthrange"][:, outputs] += (length_offsets * has_length_range)[..., None]
    _, pole_counts, phases = get_columns(fields["actuator_biasprm"])[:3]
    phases -= pole_counts * length_offsets * (model.actuator_biastype == int(mjtBias.mjBIAS_DCMOTOR))
