import gymnasium as gym
import pytest

from sb3_robust import DynamicsNoise
from tests.simulators.kinds.support import (
    assert_close,
    compile_model,
    get_sliding_coefficients,
    perturb_model,
    run_forward,
)

PAIR = '<contact><pair geom1="floor" geom2="b" friction=".8 .7 .1"/></contact>'
PATCH = '<geom name="patch" type="box" size=".5 .5 .1" pos="0 2 -.1" friction=".05"/>'
FLEX = '<flexcomp name="cloth" type="grid" count="2 2 1" spacing=".1 .1 .1" pos="3 0 0" dim="2" radius=".01"/>'


def compile_feet(option="", flag="", floor="", foot='friction=".6"', scene="", contact="", b_position="0 2 .099"):
    return compile_model(f"""
    <mujoco><option {option}><flag {flag}/></option>
      <worldbody><geom name="floor" type="plane" size="9 9 .1" {floor}/>{scene}
        <body name="a" pos="0 0 .099"><joint name="a" type="slide"/><geom name="a" size=".1" {foot}/></body>
        <body name="b" pos="{b_position}"><joint name="b" type="slide"/><geom name="b" size=".1" {foot}/></body>
      </worldbody>{contact}<actuator><motor joint="a"/><motor joint="b"/></actuator>
    </mujoco>""")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"a-floor": 0.5, "b-floor": 1.0}),
        ({"option": 'fricmix="min"'}, {"a-floor": 0.3, "b-floor": 0.6}),
        ({"option": 'fricmix="geometric"'}, {"a-floor": 0.5 * 0.6**0.5, "b-floor": 0.6**0.5}),
        ({"foot": 'friction=".6" priority="1"'}, {"a-floor": 0.3, "b-floor": 0.6}),
        ({"floor": 'priority="1"'}, {"a-floor": 0.5, "b-floor": 1.0}),
        ({"foot": 'friction=".05"', "scene": PATCH}, {"a-floor": 0.5, "b-floor": 1.0, "b-patch": 0.05}),
        ({"contact": PAIR}, {"a-floor": 0.5, "b-floor": 0.8}),
        ({"b_position": "0 .19 .099"}, {"a-floor": 0.5, "b-floor": 1.0, "a-b": 0.3}),
    ],
)
def test_body_factor_scales_only_contacts_of_that_body(settings, expected):
    model = perturb_model(compile_feet(**settings), ("friction:a", "scale", 0.5))
    assert get_sliding_coefficients(model) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ([("friction", "scale", 0.5)], [0.4, 0.35, 0.05]),
        ([("friction:floor", "add", 0.1)], [0.9, 0.8, 0.1]),
        ([("friction:b", "set", 0.2), ("friction", "set", 0.9), ("friction:floor", "scale", 2)], [0.4, 0.4, 0.2]),
    ],
)
def test_explicit_pair_changes(changes, expected):
    data = run_forward(perturb_model(compile_feet(contact=PAIR), *changes))
    assert_close(next(contact.friction[:3] for contact in data.contact if 2 in contact.geom), expected)


@pytest.mark.parametrize("rule", ["max", "min", "geometric"])
def test_zero_factor_removes_friction(rule):
    nominal_model = compile_feet(option=f'fricmix="{rule}"')
    expected = get_sliding_coefficients(nominal_model) | {"a-floor": 1e-5}
    assert get_sliding_coefficients(perturb_model(nominal_model, ("friction:a", "scale", 0))) == pytest.approx(expected)


@pytest.mark.parametrize(("operation", "expected"), [("scale", 0.2), ("add", 0.9), ("set", 0.5)])
def test_override_changes_for_whole_model(operation, expected):
    model = compile_feet(option='o_friction=".4 .4"', flag='override="enable"')
    coefficients = get_sliding_coefficients(perturb_model(model, ("friction", operation, 0.5)))
    assert coefficients == pytest.approx({"a-floor": expected, "b-floor": expected})


def test_whole_model_factor_scales_flex_contacts():
    data = run_forward(perturb_model(compile_feet(scene=FLEX), ("friction", "scale", 0.5)))
    assert {contact.friction[0] for contact in data.contact if max(contact.flex) >= 0} == {0.5}


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({"flag": 'override="enable"'}, ("friction:a", "scale", 0.5), "flag 'override'"),
        ({"scene": FLEX}, ("friction:a", "scale", 0.5), "has a flex"),
        ({}, ("friction:a", "add", -2), "coefficient < 0"),
    ],
)
def test_invalid_change_raises_value_error(settings, change, message):
    with pytest.raises(ValueError, match=message):
        perturb_model(compile_feet(**settings), change)


def test_change_that_needs_other_contact_softness_raises_value_error():
    model = compile_feet(floor='priority="1" solref=".05 1"')
    with pytest.raises(ValueError, match=r"friction:a \(scale 0.5\): no geom coefficients"):
        perturb_model(model, ("friction:a", "scale", 0.5))


def test_set_applies_to_grounds_of_different_friction():
    box = '<body pos="0 2.3 .099"><freejoint/><geom name="box" size=".1" friction=".05"/></body>'
    model = compile_feet(scene=PATCH + box)
    expected = get_sliding_coefficients(model) | {"a-floor": 0.5}
    assert get_sliding_coefficients(perturb_model(model, ("friction:a", "set", 0.5))) == pytest.approx(expected)


def test_excluded_contacts_do_not_constrain_solution():
    model = compile_feet(
        foot='friction=".6" priority="1" solref=".05 1"',
        scene=f'<body name="patch">{PATCH}</body>',
        contact='<contact><exclude body1="a" body2="patch"/><exclude body1="patch" body2="b"/>'
        '<exclude body1="a" body2="b"/></contact>',
    )
    coefficients = get_sliding_coefficients(perturb_model(model, ("friction:floor", "scale", 0.5)))
    assert coefficients == pytest.approx({"a-floor": 0.3, "b-floor": 0.3})


def test_explicit_pair_does_not_hide_contact_with_equal_geom():
    model = compile_feet(scene='<geom name="twin" type="plane" size="9 9 .1"/>', contact=PAIR)
    coefficients = get_sliding_coefficients(perturb_model(model, ("friction:b", "scale", 0.5)))
    assert coefficients == pytest.approx({"a-floor": 1, "a-twin": 1, "b-floor": 0.4, "b-twin": 0.5})


def test_change_with_only_approximate_contacts_raises_value_error():
    model = compile_feet()
    model.geom("a").contype = model.geom("a").conaffinity = 2
    model.geom("b").conaffinity, model.geom("b").priority, model.geom("b").solref = 3, 1, (0.05, 1)
    with pytest.raises(ValueError, match="no geom coefficients"):
        perturb_model(model, ("friction:a", "scale", 0.5))


def test_body_factor_applies_to_ground_that_moves():
    env = DynamicsNoise(gym.make("sb3_robust/HalfCheetahTiles-v0"), {"friction:bfoot": (0.5, 0.5)})
    env.reset(seed=0)
    for _ in range(20):
        env.step(0 * env.action_space.low)
    model, data = env.unwrapped.model, env.unwrapped.data
    coefficients = {model.geom(min(contact.geom)).name: contact.friction[0] for contact in data.contact}
    assert coefficients == pytest.approx({"bfoot": 0.2, "ffoot": 0.4})
