from operator import attrgetter

import numpy as np
import pytest

from sb3_robust.simulators.mujoco.parameter_catalog import ParameterCatalog
from sb3_robust.simulators.mujoco.parameter_specs import PARAMETER_SPECS
from sb3_robust.simulators.operations import ParameterChange
from tests.simulators.kinds.support import compile_model


def create_catalog(model):
    return ParameterCatalog(model, {model.body(body_id).name: body_id for body_id in range(1, model.nbody)})


MODEL = compile_model("""
<mujoco><worldbody><geom name="floor" type="plane" size="1 1 1"/>
  <body name="trunk"><freejoint name="root"/><geom size=".1"/><body name="camera_frame"/>
    <body name="left_leg"><joint name="left_hip" damping="1"/><geom name="left_foot" size=".1"/></body>
    <body name="right_leg"><joint name="right_hip"/><geom name="right_foot" size=".1"/></body></body></worldbody>
  <tendon><fixed name="belt"><joint joint="left_hip" coef="1"/></fixed></tendon>
  <actuator><position name="left_servo" joint="left_hip" kp="3.3"/><motor name="trunk" joint="right_hip"/></actuator>
</mujoco>""")
CATALOG = create_catalog(MODEL)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mass", ["mass"]),
        ("mass:*", ["mass:trunk", "mass:left_leg", "mass:right_leg"]),
        ("damping:*", ["damping:left_leg", "damping:right_leg"]),
        ("damping:*_hip", ["damping:left_hip", "damping:right_hip"]),
        ("stiffness:b?lt", ["stiffness:belt"]),
        ("friction:*_foot", ["friction:left_foot", "friction:right_foot"]),
        ("kp:*", ["kp:left_leg"]),
        ("kp:*_servo", ["kp:left_servo"]),
        # The body has no actuator, so the name selects the actuator.
        ("gain:trunk", ["gain:trunk"]),
        ("com", ["com.x", "com.y", "com.z"]),
        ("com:tr*", ["com.x:trunk", "com.y:trunk", "com.z:trunk"]),
        ("com.y:*_leg", ["com.y:left_leg", "com.y:right_leg"]),
    ],
)
def test_expand_returns_concrete_names(name, expected):
    assert CATALOG.expand(name) == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("armatuer:left_leg", "Did you mean 'armature'"),
        ("mass:trnuk", "Did you mean 'mass:trunk'"),
        ("com:trnuk", "Did you mean 'com:trunk'"),
        ("damping:left_hpi", "Did you mean 'damping:left_hip'"),
        ("mass:*_arm", r"Unknown parameter 'mass:\*_arm'"),
        ("mass:", "Unknown parameter 'mass:'"),
        ("kp:right_leg", "the body 'right_leg' has no 'kp'"),
        ("joint_offset:root", "the joint 'root' has no 'joint_offset'"),
        (None, "Unknown parameter kind 'None'"),
    ],
)
def test_invalid_name_raises_value_error(name, message):
    with pytest.raises(ValueError, match=message):
        CATALOG.expand(name)


def test_message_for_many_bodies_is_short():
    bodies = "".join(f'<body name="link{index}"><joint/><geom size="1"/></body>' for index in range(200))
    catalog = create_catalog(compile_model(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>"))
    with pytest.raises(ValueError, match="Did you mean 'mass:link123'") as error:
        catalog.expand("mass:lnik123")
    assert len(str(error.value)) < 300


def test_default_operation_is_add_for_offsets():
    names = ("mass:*", "kp", "com:trunk", "com.x", "joint_offset")
    assert list(map(CATALOG.get_default_operation, names)) == ["scale", "scale", "add", "add", "add"]


def test_default_names_exclude_other_kinds_and_namespaces():
    assert CATALOG.default_names[:5] == ["mass", "friction", "damping", "gravity", "gain"]
    assert {"mass:trunk", "damping:left_leg"} < set(CATALOG.default_names)
    assert not {"kp:left_leg", "damping:left_hip"} & set(CATALOG.default_names)


def test_neutral_changes_return_nominal_values():
    changes = [ParameterChange(name, CATALOG.get_default_operation(name), 0.0) for name in CATALOG.names]
    fields = CATALOG.compute_fields(MODEL, [change._replace(value=float(change[1] == "scale")) for change in changes])
    all_fields = {field for spec in PARAMETER_SPECS.values() for field in spec.fields}
    assert fields.keys() == {field for field in all_fields if np.size(attrgetter(field)(MODEL))}
    for field, values in fields.items():
        assert np.asarray(values).tobytes() == np.asarray(attrgetter(field)(MODEL)).tobytes(), field


def test_changes_combine_in_any_order_and_leave_model_unchanged():
    changes = [
        ParameterChange("damping:left_hip", "set", 2),
        ParameterChange("damping:left_leg", "add", 1),
        ParameterChange("damping", "scale", 3),
        ParameterChange("damping:left_leg", "set", 7),
        ParameterChange("damping", "set", 5),
    ]
    for ordered_changes in (changes, changes[::-1]):
        assert list(CATALOG.compute_fields(MODEL, ordered_changes)["dof_damping"][6:]) == [7, 15]
    assert list(MODEL.dof_damping[6:]) == [1, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("mass", "scale", float("nan")), "must be a finite number"),
        (("damping", "scale", -1), "must be a finite number >= 0"),
        (("mass", "multiply", 2), "must be scale or add or set"),
        (("com", "add", 1), "stands for com.x, com.y, com.z"),
    ],
)
def test_invalid_change_raises_value_error(change, message):
    with pytest.raises(ValueError, match=message):
        CATALOG.compute_fields(MODEL, [ParameterChange(*change)])
