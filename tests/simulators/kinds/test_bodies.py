import mujoco
import pytest

from tests.simulators.kinds.support import assert_close, compile_model, perturb_model, run_forward


def compile_lift(option="", joint="", body=""):
    """Return a model with an actuated vertical slider, and a free box whose center of mass is at its origin."""
    return compile_model(f"""
    <mujoco><option {option}/><worldbody><site name="imu"/>
      <body name="lift" {body}><joint name="slide" type="slide" {joint}/><geom size=".1" mass="2"/>
        <body name="frame"/></body>
      <body name="box" pos="1 0 0"><freejoint/><geom size=".1" mass="1"/></body>
    </worldbody><actuator><motor joint="slide"/></actuator><sensor><accelerometer site="imu"/></sensor></mujoco>""")


@pytest.mark.parametrize(
    ("changes", "expected_masses", "inertia_factor"),
    [
        ([("mass", "scale", 2)], [4, 0, 2], 2),
        ([("mass", "add", 1)], [3, 0, 1], 1),
        ([("mass:*", "add", 1)], [3, 0, 2], 1),
        ([("mass:frame", "add", 1)], [2, 1, 1], 1),
        ([("mass:lift", "set", 3), ("mass", "set", 9)], [3, 0, 1], 1.5),
        ([("mass:lift", "add", 1), ("mass", "scale", 3)], [7, 0, 3], 3),
    ],
)
def test_mass_operations(changes, expected_masses, inertia_factor):
    model = compile_lift()
    new_model = perturb_model(model, *changes)
    assert_close(new_model.body_mass[1:], expected_masses)
    assert_close(new_model.body("lift").inertia, inertia_factor * model.body("lift").inertia)


@pytest.mark.parametrize("joint", ["", 'actuatorgravcomp="true"'])
@pytest.mark.parametrize("compensation", [0, 0.5])
@pytest.mark.parametrize(
    ("operation", "value", "expected_gravity"), [("scale", 0.5, 5), ("scale", 3, 30), ("add", 2, 12), ("set", 2, 2)]
)
def test_body_gravity_changes_only_that_body(joint, compensation, operation, value, expected_gravity):
    model = compile_lift('gravity="0 0 -10"', joint, f'gravcomp="{compensation}"')
    new_model = perturb_model(model, ("gravity:lift", operation, value))
    # An env may call `mj_setConst`, which must not disable a negative `body_gravcomp`.
    mujoco.mj_setConst(new_model, mujoco.MjData(new_model))
    data = run_forward(new_model)
    assert_close(data.qacc[[0, 3]], [-expected_gravity * (1 - compensation), -10])
    assert_close(data.sensordata, run_forward(model).sensordata)


@pytest.mark.parametrize(("gravity", "expected"), [("3 0 -4", [6, 0, -8]), ("0 0 0", [0, 0, -5])])
def test_whole_model_gravity_keeps_direction(gravity, expected):
    assert_close(perturb_model(compile_lift(f'gravity="{gravity}"'), ("gravity", "add", 5)).opt.gravity, expected)


def test_com_moves_neither_geoms_nor_other_bodies():
    data = run_forward(perturb_model(compile_lift(), ("com.y", "add", 0.1)))
    assert_close(data.xipos[[1, 3]], [[0, 0.1, 0], [1, 0, 0]])
    assert_close(data.geom_xpos, [[0, 0, 0], [1, 0, 0]])


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({}, ("mass:lift", "add", -2), "body 'lift' would have a mass <= 0"),
        ({}, ("mass", "scale", 0), "factor for 'mass' must be > 0"),
        ({}, ("com.x:box", "add", 0.1), "body 'box' .* simple=\"false\""),
        ({}, ("gravity", "add", -20), "must be >= 0"),
        ({}, ("gravity:box", "add", -20), "body 'box' would have a gravity < 0"),
        ({"option": 'gravity="0 0 0"'}, ("gravity:box", "set", 1), "option/gravity is zero"),
        ({"joint": 'actuatorgravcomp="true" actuatorfrcrange="-1 1"'}, ("gravity:lift", "scale", 2), "would clamp"),
    ],
)
def test_invalid_change_raises_value_error(settings, change, message):
    with pytest.raises(ValueError, match=message):
        perturb_model(compile_lift(**settings), change)
