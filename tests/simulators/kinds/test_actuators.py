import mujoco
import numpy as np
import pytest

from tests.simulators.kinds.support import assert_close, compile_model, perturb_model, run_forward

DC_MOTOR = 'dcmotor joint="hinge" resistance="2" motorconst=".5"'
ACTUATORS = [
    'motor joint="hinge" gear="-3"',
    'motor jointinparent="ball" gear="0 1 0"',
    'motor site="tip" gear="1 0 1 0 1 0"',
    'motor cranksite="tip" slidersite="origin" cranklength="1"',
    'position joint="hinge" kp="20" kv="1" timeconst=".01"',
    'position joint="hinge" kp="100" forcerange="-5 5"',
    'position tendon="cable" kp="20"',
    'velocity joint="hinge" kv="2"',
    'intvelocity joint="hinge" kp="5" kv="1" actrange="-1 1"',
    'damper joint="hinge" kv="2" ctrlrange="0 1"',
    'cylinder joint="hinge" timeconst=".01" bias="1 -1 -2"',
    'muscle joint="hinge" force="10" lengthrange="-1 1"',
    'muscle tendon="cable" lengthrange="0 1"',
    'adhesion body="hand" ctrlrange="0 1" gain="3"',
    'pid joint="hinge" kp="3" kv="1" ki="5" imax=".01" slewmax="7"',
    'orientation joint="ball" kp="3" kv="1" input="quat"',
    'orientation site="tip" refsite="origin" kp="30" forcerange="0 1"',
    DC_MOTOR,
    f'{DC_MOTOR} inductance=".01 0" saturation=".05 0 3" cogging=".1 6 .3"',
    f'{DC_MOTOR} thermal="3 .001 0 .04 21 26"',
    f'{DC_MOTOR} input="pos vel voltage" controller="3 2 1 9 1 4" lugre="100 1 .1 .2 .1"',
]


def compile_arm(*actuators, joint="", tendon=""):
    return compile_model(f"""
    <mujoco><worldbody><geom type="plane" size="1 1 1" pos="0 0 -.1" gap="1"/><site name="origin" pos="0 0 .2"/>
      <body name="arm"><joint name="hinge" axis="0 1 0" {joint}/><geom size=".05" pos=".1 0 0"/>
        <body name="hand" pos=".3 0 0"><joint name="ball" type="ball"/><geom size=".05" pos=".1 0 0"/>
          <site name="tip" pos=".1 0 0"/></body></body></worldbody>
      <tendon><spatial name="cable" {tendon}><site site="origin"/><site site="tip"/></spatial></tendon>
      <actuator>{"".join(f"<{actuator}/>" for actuator in actuators)}</actuator>
    </mujoco>""")


def measure_forces(model, ctrl=0.8):
    """Return ``qfrc_actuator`` along a prescribed motion, during which the activations evolve."""
    data, forces = mujoco.MjData(model), []
    for step_index in range(30):
        data.qpos[:], data.qvel[:], data.ctrl[:] = model.qpos0, np.cos(0.3 * step_index), ctrl
        data.qpos[0] = 0.2 * np.sin(0.3 * step_index)
        mujoco.mj_step(model, data)
        forces.append(data.qfrc_actuator.copy())
    return np.array(forces)


@pytest.mark.parametrize("actuator", ACTUATORS)
def test_gain_scales_delivered_force(actuator):
    # The first actuator makes the numbers of actuators, controls and outputs differ.
    model = compile_arm('orientation joint="ball" kp="0" input="quat"', f'{actuator} name="tested"')
    nominal_forces = measure_forces(model)
    assert np.abs(nominal_forces).max() > 0.01
    for factor in (0.5, 1.5):
        assert_close(measure_forces(perturb_model(model, ("gain:tested", "scale", factor))), factor * nominal_forces)


@pytest.mark.parametrize("kind", ["gain", "force_limit"])
@pytest.mark.parametrize(
    ("actuators", "limits"),
    [
        (['motor joint="hinge" gear="9"'] * 2, {"joint": 'actuatorfrcrange="-1 1"'}),
        (['general tendon="cable" gainprm="9"'] * 2, {"tendon": 'actuatorfrcrange="-1 1"'}),
        (['motor joint="hinge" forcerange="-.1 .1"'], {}),
    ],
)
def test_factor_scales_saturated_force(kind, actuators, limits):
    model = compile_arm(*actuators, **limits)
    assert_close(measure_forces(perturb_model(model, (kind, "scale", 1.5))), 1.5 * measure_forces(model))


@pytest.mark.parametrize(
    ("template", "kind"),
    [
        ('position joint="hinge" kp="{}" kv="2"', "kp"),
        ('position joint="hinge" kp="2" kv="{}"', "kd"),
        ('position joint="ball" gear="0 1 0" kp="{}"', "kp"),
        ('intvelocity joint="hinge" actrange="-1 1" kp="{}" kv="2"', "kp"),
        ('intvelocity joint="hinge" actrange="-1 1" kp="3" kv="{}"', "kd"),
        ('velocity joint="hinge" kv="{}"', "kd"),
        ('damper joint="hinge" ctrlrange="0 1" kv="{}"', "kd"),
        ('pid joint="hinge" input="pos vel ff" ki="1" kp="{}" kv="2"', "kp"),
        ('pid joint="hinge" input="pos vel ff" ki="1" kp="2" kv="{}"', "kd"),
        ('orientation joint="ball" kp="{}" kv="2"', "kp"),
        ('orientation joint="ball" kp="2" kv="{}"', "kd"),
        (DC_MOTOR + ' input="pos vel" controller="{} 1 2"', "kp"),
        (DC_MOTOR + ' input="pos vel" controller="2 1 {}"', "kd"),
        ('position joint="hinge" kp="90" forcerange="-{0} {0}"', "force_limit"),
        ('orientation joint="ball" kp="90" forcerange="0 {}"', "force_limit"),
    ],
)
def test_each_operation_matches_compiled_actuator(template, kind):
    expected = measure_forces(compile_arm(template.format(4.5)), ctrl=4)
    for operation, value in (("scale", 1.5), ("add", 1.5), ("set", 4.5)):
        model = perturb_model(compile_arm(template.format(3)), (kind, operation, value))
        assert_close(measure_forces(model, ctrl=4), expected, operation)


@pytest.mark.parametrize(
    ("actuator", "changes", "expected_actuator"),
    [
        ('position joint="hinge"', [("kd", "add", 2)], 'position joint="hinge" kv="2"'),
        ('position joint="hinge" kp="0"', [("kp", "set", 2)], 'position joint="hinge" kp="2"'),
        ('motor joint="hinge"', [("force_limit", "set", 0.1)], 'motor joint="hinge" forcerange="-.1 .1"'),
        ('orientation joint="ball"', [("force_limit", "set", 0.1)], 'orientation joint="ball" forcerange="0 .1"'),
        (
            'general joint="hinge" biastype="affine" gainprm=".1" biasprm="1 -10 -1"',
            [("kp", "set", 20)],
            'general joint="hinge" biastype="affine" gainprm=".2" biasprm="2 -20 -1"',
        ),
        (
            'position joint="hinge" kp="9" kv="1"',
            [("gain", "scale", 0.5), ("kp", "set", 4), ("force_limit", "set", 2)],
            'position joint="hinge" kp="2" kv=".5" forcerange="-1 1"',
        ),
    ],
)
def test_changes_match_compiled_actuator(actuator, changes, expected_actuator):
    model = perturb_model(compile_arm(actuator), *changes)
    assert_close(measure_forces(model), measure_forces(compile_arm(expected_actuator)))


@pytest.mark.parametrize(("operation", "expected_torque"), [("set", 6.0), ("add", 7.0)])
def test_force_limit_includes_limit_of_joint(operation, expected_torque):
    model = compile_arm('motor joint="hinge" gear="2"', joint='actuatorfrcrange="-1 1"')
    model = perturb_model(model, ("force_limit", operation, 3))
    assert_close(run_forward(model, ctrl=9).qfrc_actuator[0], expected_torque)


def test_mass_does_not_change_muscle_force():
    model = compile_arm('muscle joint="hinge" lengthrange="-1 1"')
    assert_close(measure_forces(perturb_model(model, ("mass", "scale", 3))), measure_forces(model))


@pytest.mark.parametrize(
    ("actuator", "change", "message"),
    [
        ('general joint="hinge" gaintype="user"', ("gain", "scale", 2), "actuator 'tested' is a plugin or has"),
        ('general joint="hinge" biastype="user"', ("kp", "scale", 2), "actuator 'tested' is a plugin or has"),
        ('pid joint="hinge" input="pos ff"', ("gain", "scale", 2), "has the input 'ff'"),
        (DC_MOTOR, ("gain", "scale", 0), "gain must be > 0"),
        ('motor joint="hinge"', ("gain", "add", 1), "must be scale, got 'add'"),
        ('motor joint="hinge"', ("kp", "scale", 2), "'kp' has no effect"),
        ('pid joint="hinge" input="vel" kp="0" kv="1"', ("kp", "set", 2), "'kp' has no effect"),
        ('position joint="hinge"', ("kp", "add", -2), "feedback gain < 0"),
        ('motor joint="ball" forcerange="-1 1"', ("force_limit:tested", "add", -2), "force limit would be < 0"),
        ('motor joint="hinge"', ("gain:tested", "scale", 2), "joint 'hinge' has an actuatorfrcrange"),
        ('motor tendon="cable"', ("gain:tested", "scale", 2), "joint 'hinge' has an actuatorfrcrange"),
        ('motor site="tip"', ("gain:tested", "scale", 2), "joint 'hinge' has an actuatorfrcrange"),
        ('motor joint="hinge"', ("force_limit", "set", 2), "joint 'hinge' has an actuatorfrcrange"),
    ],
)
def test_invalid_change_raises_value_error(actuator, change, message):
    model = compile_arm('motor joint="hinge"', f'{actuator} name="tested"', joint='actuatorfrcrange="-1 1"')
    with pytest.raises(ValueError, match=message):
        perturb_model(model, change)
