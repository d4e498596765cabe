import gymnasium as gym
import pytest

from sb3_robust import DynamicsNoise
from tests.simulators.kinds.support import assert_close, compile_model, perturb_model, run_forward


def compile_arm(joint="", tendon="", actuator='motor joint="hinge"'):
    return compile_model(f"""
    <mujoco><compiler angle="radian"/>
      <worldbody><body name="arm"><joint name="hinge" axis="0 1 0" {joint}/><geom size=".1" pos=".3 0 0"/></body>
      </worldbody><tendon><fixed name="belt" {tendon}><joint joint="hinge" coef="2"/></fixed></tendon>
      <actuator><{actuator}/></actuator>
    </mujoco>""")


@pytest.mark.parametrize(
    "settings",
    [
        {"joint": 'damping="1"'},
        {"joint": 'damping="1 2 3"'},
        {"joint": 'damping="1"', "actuator": 'motor joint="hinge" gear="2" damping="3 1"'},
        {"tendon": 'damping="1 1"', "actuator": 'motor tendon="belt" damping="3"'},
    ],
)
def test_damping_factor_scales_damping_force(settings):
    model = compile_arm(**settings)
    forces = [
        run_forward(model, qvel=2).qfrc_passive for model in (model, perturb_model(model, ("damping", "scale", 0.5)))
    ]
    assert forces[0] < 0
    assert_close(forces[1], 0.5 * forces[0])


@pytest.mark.parametrize(("operation", "value", "expected_force"), [("set", 5, -10), ("add", -5, -24)])
def test_damping_operations_apply_to_total(operation, value, expected_force):
    # The nominal force at velocity 2 is -(1 * 2 + 2 * 4 + 3 * 4 * 2) = -34.
    model = compile_arm('damping="1 2"', actuator='motor joint="hinge" gear="2" damping="3"')
    assert_close(run_forward(perturb_model(model, ("damping", operation, value)), qvel=2).qfrc_passive, expected_force)


@pytest.mark.parametrize("kind", ["damping", "armature", "frictionloss"])
@pytest.mark.parametrize("selector", ["", ":*"])
@pytest.mark.parametrize("base", ["<freejoint/>", '<joint type="slide"/><joint axis="0 1 0"/>'])
def test_add_skips_floating_base(kind, selector, base):
    model = compile_model(f"""
    <mujoco><worldbody>
      <body name="trunk">{base}<geom size=".1"/><body name="leg"><joint name="hip"/><geom size=".1"/></body></body>
    </worldbody><actuator><motor joint="hip"/></actuator></mujoco>""")
    values = getattr(perturb_model(model, (kind + selector, "add", 2)), f"dof_{kind}")
    assert list(values) == [0] * (model.nv - 1) + [2]
    with pytest.raises(ValueError, match="selects only a floating base"):
        perturb_model(model, (f"{kind}:trunk", "set", 2))


@pytest.mark.parametrize("name", ["frictionloss", "frictionloss:*", "frictionloss:*t[01_]*"])
def test_add_skips_goal_joints(name):
    env = DynamicsNoise(gym.make("Reacher-v5"), {name: {"range": (2, 2), "operation": "add"}})
    env.reset(seed=0)
    assert list(env.unwrapped.model.dof_frictionloss) == [2, 2, 0, 0]


@pytest.mark.parametrize(
    "settings",
    [
        {"joint": 'range="-.1 .1"'},
        {"joint": 'stiffness="3 1" springref=".1"'},
        {"tendon": 'range="-.1 .1" stiffness="2"'},
        {"actuator": 'muscle tendon="belt" gear="2" lengthrange="-3 3" force="9"'},
        {"actuator": 'dcmotor joint="hinge" gear="2" resistance="1" motorconst="1" cogging="1 6 .3"'},
    ],
)
def test_joint_offset_changes_only_reading(settings):
    model = compile_arm(**settings)
    offset_model = perturb_model(model, ("joint_offset", "add", 0.3))
    for angle in (-0.2, 0.0, 0.2):
        expected, actual = run_forward(model, qpos=angle, act=0.5), run_forward(offset_model, qpos=angle + 0.3, act=0.5)
        assert_close(actual.xquat, expected.xquat)
        assert_close(actual.qacc, expected.qacc)


def test_servo_tracks_reading_with_joint_offset():
    model = perturb_model(compile_arm(actuator='position joint="hinge" kp="10"'), ("joint_offset:hinge", "add", 0.3))
    assert_close(run_forward(model).qfrc_actuator, -3.0)


@pytest.mark.parametrize(
    ("joint", "change", "message"),
    [
        ('damping="1"', ("damping", "add", -2), "joint 'hinge' would have a value < 0"),
        ("", ("stiffness:belt", "set", -1), "tendon 'belt' would have a value < 0"),
        ("", ("armature:belt", "add", 1), "tendon 'belt' is compiled without armature"),
        ("", ("joint_offset", "scale", 2), "must be add or set"),
        ('stiffness="1" springyield=".1"', ("joint_offset", "add", 1), "joint 'hinge' has a springyield"),
    ],
)
def test_invalid_change_raises_value_error(joint, change, message):
    with pytest.raises(ValueError, match=message):
        perturb_model(compile_arm(joint), change)
