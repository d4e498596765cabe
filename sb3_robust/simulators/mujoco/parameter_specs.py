"""The registry of the kinds of physical parameters of a MuJoCo model, such as mass and friction."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

import mujoco
import numpy as np

from sb3_robust.common.validation import check_choice
from sb3_robust.simulators.mujoco.kinds import actuators, bodies, friction, joints
from sb3_robust.simulators.mujoco.kinds.rows import ROW_TYPES, TRANSMISSION_FIELDS, Fields, RowChanges
from sb3_robust.simulators.operations import OPERATIONS


def apply_to_rows(model: mujoco.MjModel, fields: Fields, changes: RowChanges) -> None:
    """Apply ``changes`` to each entry of the rows of every array in ``fields``. No entry may become negative."""
    for field, values in fields.items():
        if len(values) != len(changes.scales):
            raise ValueError(f"{field} has {len(values)} rows, but row_type gives {len(changes.scales)} rows")
        new_values = changes.apply(values.T).T
        if ((new_values < 0) & (values >= 0)).any():
            raise ValueError(f"an entry of {field} would be < 0")
        values[:] = new_values


@dataclass(frozen=True)
class ParameterSpec:
    """
    A kind of physical parameter of a MuJoCo model.

    :param row_type: What has one value of the parameter: ``"body"``, ``"joint"``, ``"dof"``, ``"tendon"``,
        ``"joint_or_tendon"``, ``"actuator"`` or ``"geom"``. It determines the names that may follow the colon.
    :param fields: The ``MjModel`` attributes that the parameter writes, such as ``("dof_damping",)``.
    :param apply: Takes the nominal model, a dict with a copy of each of ``fields``, and the ``RowChanges``. It modifies
        the copies in place, or raises ``ValueError``. The default changes every entry of the selected rows.
    :param get_scopes: Takes the model and returns the ``RowScope`` of each row. By default, every request applies to
        every row.
    :param operations: The valid operations. The first one is the default.
    :param allows_zero: Whether ``scale`` and ``set`` accept zero.
    :param needs_set_const: Whether MuJoCo derives constants from ``fields``, which ``mj_setConst`` must recompute.
    :param is_default: Whether the evaluation suite ``dynamics`` varies this kind. Registering a kind
        with ``is_default=True`` changes their results.
    :param shared_fields: If not ``None``, ``apply`` is vectorized: each array in its dict and in its ``RowChanges`` has
        a leading axis with one element per model, and it receives only the first model. ``shared_fields`` then names
        the attributes that ``apply`` reads from that model, other than ``fields`` and those that are fixed by the
        compiler. Only models in which these attributes are equal share a call.
    """

    row_type: str
    fields: tuple[str, ...]
    apply: Callable[[mujoco.MjModel, Fields, RowChanges], None] = apply_to_rows
    get_scopes: Callable[[mujoco.MjModel], np.ndarray] | None = None
    operations: tuple[str, ...] = OPERATIONS
    allows_zero: bool = True
    needs_set_const: bool = False
    is_default: bool = False
    shared_fields: tuple[str, ...] | None = None


def _create_passive_spec(coefficient: joints.PassiveCoefficient) -> ParameterSpec:
    # `mj_setConst` records which actuators and tendons have a nonzero coefficient.
    return ParameterSpec(
        "joint_or_tendon",
        coefficient.fields,
        coefficient.apply,
        coefficient.get_scopes,
        needs_set_const=True,
        shared_fields=TRANSMISSION_FIELDS,
    )


#: Kinds are applied in this order, so ``gain`` scales the force that results from ``kp``, ``kd`` and ``force_limit``.
#: The name ``"<group>"`` stands for all kinds that are named ``"<group>.<component>"``.
PARAMETER_SPECS = {
    "mass": ParameterSpec(
        "body",
        ("body_mass", "body_inertia"),
        bodies.apply_mass,
        bodies.get_body_scopes,
        allows_zero=False,
        needs_set_const=True,
        is_default=True,
        shared_fields=(),
    ),
    "friction": ParameterSpec("geom", friction.FRICTION_FIELDS, friction.apply_friction, is_default=True),
    "damping": replace(_create_passive_spec(joints.DAMPING), is_default=True),
    "gravity": ParameterSpec(
        "body", ("opt.gravity", "body_gravcomp"), bodies.apply_gravity, needs_set_const=True, is_default=True
    ),
    "armature": replace(_create_passive_spec(joints.ARMATURE), apply=joints.apply_armature),
    "frictionloss": _create_passive_spec(joints.FRICTIONLOSS),
    "stiffness": _create_passive_spec(joints.STIFFNESS),
    "kp": ParameterSpec("actuator", actuators.FEEDBACK_FIELDS, actuators.apply_kp, actuators.get_kp_scopes),
    "kd": ParameterSpec("actuator", actuators.FEEDBACK_FIELDS, actuators.apply_kd, actuators.get_kd_scopes),
    "force_limit": ParameterSpec(
        "actuator",
        actuators.FORCE_LIMIT_FIELDS,
        actuators.apply_force_limit,
        shared_fields=actuators.FORCE_SHARED_FIELDS,
    ),
    "gain": ParameterSpec(
        "actuator",
        actuators.GAIN_FIELDS,
        actuators.apply_gain,
        operations=("scale",),
        is_default=True,
        shared_fields=actuators.FORCE_SHARED_FIELDS,
    ),
    **{
        f"com.{axis_name}": ParameterSpec(
            "body",
            ("body_ipos",),
            partial(bodies.apply_com, axis=axis),
            bodies.get_body_scopes,
            operations=("add", "set"),
            needs_set_const=True,
            shared_fields=(),
        )
        for axis, axis_name in enumerate("xyz")
    },
    "joint_offset": ParameterSpec(
        "joint",
        joints.JOINT_OFFSET_FIELDS,
        joints.apply_joint_offset,
        joints.get_joint_offset_scopes,
        operations=("add", "set"),
        needs_set_const=True,
        shared_fields=joints.JOINT_OFFSET_SHARED_FIELDS,
    ),
}


def get_kind_names(kinds: Iterable[str]) -> list[str]:
    """Return every text that may precede the colon in a parameter name, including groups such as ``"com"``."""
    return list(dict.fromkeys(name for kind in kinds for name in (kind.partition(".")[0], kind)))


def register_parameter(kind: str, spec: ParameterSpec) -> None:
    """
    Register ``spec`` as the physical parameter ``kind`` of MuJoCo envs. ``DynamicsNoise`` and ``ParameterFamily`` then
    accept ``"<kind>"`` and ``"<kind>:<name or pattern>"``, in envs that are wrapped after this call.

    :param kind: A new name without a colon.
    :param spec: The model arrays that the parameter changes.
    """
    kind_names = get_kind_names(PARAMETER_SPECS)
    if not isinstance(kind, str) or not kind or ":" in kind or kind in kind_names:
        raise ValueError(f"kind must be a name without a colon, other than {', '.join(kind_names)}, got {kind!r}")
    if not isinstance(spec, ParameterSpec) or isinstance(spec.fields, str) or not spec.fields:
        raise ValueError(f"spec must be a ParameterSpec whose fields are a tuple of array names, got {spec!r}")
    check_choice("row_type", spec.row_type, ROW_TYPES)
    for operation in spec.operations or (None,):
        check_choice("operation", operation, OPERATIONS)
    model = mujoco.MjSpec().compile()
    for field in spec.fields:
        with suppress(AttributeError):
            if isinstance(attrgetter(field)(model), np.ndarray):
                continue
        raise ValueError(f"spec.fields must name arrays of MjModel, got {field!r}")
    PARAMETER_SPECS[kind] = spec
