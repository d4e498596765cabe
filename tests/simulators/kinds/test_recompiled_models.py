"""Compare each parameter with a model that is edited and recompiled through ``MjSpec``."""

import re

import mujoco
import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from sb3_robust.simulators.mujoco.parameter_catalog import ParameterCatalog
from sb3_robust.simulators.mujoco.parameter_specs import PARAMETER_SPECS
from sb3_robust.simulators.operations import ParameterChange
from tests.simulators.kinds.support import assert_close, perturb_model, run_forward
from tests.support.paths import SHARED_DIRECTORY, requires_shared_data

SEEDED = settings(max_examples=60, derandomize=True, deadline=None, database=None)
LINKS = ("thigh", "calf", "arm")


@st.composite
def draw_robot(draw):
    """Return the MJCF of a robot whose geoms touch a floor, a patch and a free plank, but not each other."""

    def choose(*options):
        return draw(st.sampled_from(options))

    def draw_surface():
        return choose("", "", 'friction=".3 .02 .003"', 'friction="1.4"') + choose(
            *[""] * 6, ' priority="1"', ' condim="1"', ' condim="6" priority="1"', ' solref=".03 1"', ' adhesion="1"',
            ' contype="0"',
        )  # fmt: skip

    def draw_link(name, position):
        passive = choose("", 'damping=".5" armature=".1"', 'damping=".5 .2 .1" stiffness="2 1 3" frictionloss=".3"')
        limits = choose("", 'range="-.01 .01" springref=".1"', 'actuatorfrcrange="-2 2"', 'actuatorgravcomp="true"')
        return f"""<body name="{name}" pos="{position}" gravcomp="{choose(0, 0, 0.5)}">
          <joint name="{name}_joint" type="{choose("hinge", "slide")}" axis="0 1 1" {passive} {limits}/>
          <inertial pos="{choose("0 0 0", ".01 .02 0")}" mass="1" diaginertia=".02 .03 .04"/>
          <geom size=".1" {draw_surface()}/>"""

    def draw_actuator(target):
        terms = choose("", 'gear="2" damping=".3 .1" armature=".02"') + choose("", ' forcerange="-.5 .7"')
        actuator = choose("motor", 'position kp="9"', 'position kp="9" kv="2"', 'velocity kv="3"', 'pid kp="4" kv="1"')
        return f"<{actuator} {target} {terms}/>"

    base = choose("<freejoint/>", '<joint type="slide"/><joint type="slide" axis="1 0 0"/><joint axis="0 1 0"/>')
    tendon = choose("", 'damping=".2 .1" stiffness="3" frictionloss=".1" armature=".01"', 'range="-.001 .001"')
    return f"""
    <mujoco><compiler angle="radian"/>
      <option fricmix="{choose("max", "min", "geometric")}" cone="{choose("pyramidal", "elliptic")}"
        solmix="{choose("average", "series")}"/>
      <worldbody><geom type="plane" size="9 9 1" {draw_surface()}/>
        {choose("", f'<geom type="box" size=".2 .2 .1" pos=".6 0 -.1" {draw_surface()}/>')}
        <body name="trunk" pos="0 0 .09">{base}<site name="imu"/><geom name="trunk" size=".1" {draw_surface()}/>
          <inertial pos="0 0 0" mass="3" diaginertia=".1 .1 .1"/>
          {draw_link("thigh", ".3 0 0")}{draw_link("calf", ".3 0 0")}</body></body>{draw_link("arm", "-.3 0 0")}</body>
        </body>
        <body name="plank" pos="0 0 .23"><freejoint/>
          <geom name="plank" type="capsule" size=".05" fromto="-.4 0 0 .7 0 0" {draw_surface()}/></body>
      </worldbody>
      <contact>{choose("", '<pair geom1="trunk" geom2="plank" friction=".8 .7 .1" condim="4"/>')}
        {choose("", '<exclude body1="calf" body2="plank"/>')}</contact>
      <tendon><fixed name="belt" {tendon}><joint joint="thigh_joint" coef="1"/><joint joint="calf_joint" coef="-2"/>
      </fixed></tendon>
      <actuator>{"".join(draw_actuator(f'joint="{link}_joint"') for link in LINKS)}</actuator>
      <sensor><accelerometer site="imu"/></sensor>
    </mujoco>"""


def apply_operation(operation, value, nominal_value):
    return {"scale": nominal_value * value, "add": nominal_value + value, "set": 0 * nominal_value + value}[operation]


def edit_passive_terms(spec, joint, kind, operation, value):
    """Edit the coefficient ``kind`` of ``joint``, or of a tendon, including the terms that its actuators add."""
    actuators = [actuator for actuator in spec.actuators if actuator.target == joint.name and hasattr(actuator, kind)]
    for element in (joint, *actuators):
        terms = np.atleast_1d(getattr(element, kind)) * {"scale": value, "add": 1, "set": 0}[operation]
        terms[0] += value * (element is joint and operation != "scale")
        setattr(element, kind, terms if len(terms) > 1 else terms[0])


def edit_actuator(actuator, joint, kind, operation, value):
    is_pid, is_velocity = actuator.gaintype == mujoco.mjtGain.mjGAIN_PID, actuator.biasprm[1] == 0
    if kind == "gain":
        actuator.gainprm, actuator.biasprm = value * actuator.gainprm, value * actuator.biasprm
        actuator.forcerange, joint.actfrcrange = value * actuator.forcerange, value * joint.actfrcrange
    elif kind == "force_limit":
        if actuator.forcerange.any() or operation == "set":
            actuator.forcerange = [-1, 1] * apply_operation(operation, value, abs(actuator.forcerange))
        if joint.actfrcrange.any():
            gear = actuator.gear[0]
            joint.actfrcrange = [-1, 1] * apply_operation(operation, value, abs(joint.actfrcrange) / gear) * gear
    elif actuator.biastype == mujoco.mjtBias.mjBIAS_AFFINE and not (kind == "kp" and is_velocity):
        column = 1 if kind == "kp" else 2
        actuator.biasprm[column] = -apply_operation(operation, value, -actuator.biasprm[column])
        if not is_pid and (kind == "kp" or is_velocity):
            actuator.gainprm[0] = -actuator.biasprm[column]


def edit_body(spec, model, body, kind, operation, value):
    """Apply one change to ``body`` in ``spec``, which was compiled to ``model``."""
    joint = body.joints[0]
    if kind == "mass":
        mass = apply_operation(operation, value, body.mass)
        body.inertia, body.mass = body.inertia * (1 if operation == "add" else mass / body.mass), mass
    elif kind == "gravity":
        body.gravcomp = 1 - (1 - body.gravcomp) * apply_operation(operation, value, 9.81) / 9.81
        # The compiler enables gravity compensation only if a body has a positive value.
        spec.worldbody.add_body(gravcomp=1)
    elif kind.startswith("com."):
        axis = "xyz".index(kind[-1])
        body.ipos[axis] = apply_operation(operation, value, body.ipos[axis])
    elif kind == "joint_offset":
        joint.ref, joint.springref = joint.ref + value, joint.springref + value
        joint.range += value * joint.range.any()
        for tendon in spec.tendons:
            is_joint = model.wrap_objid == model.joint(joint.name).id
            tendon.range += value * model.wrap_prm[is_joint].sum() * tendon.range.any()
    elif kind in ("gain", "kp", "kd", "force_limit"):
        actuator = next(actuator for actuator in spec.actuators if actuator.target == joint.name)
        edit_actuator(actuator, joint, kind, operation, value)
    else:
        edit_passive_terms(spec, joint, kind, operation, value)


def get_contacts(model):
    """Map each pair of geom ids that can collide to its parameters, by detecting contacts at any distance."""
    model = model.__copy__()
    model.geom_gap[:] = model.pair_gap[:] = 5.0
    mujoco.mj_setConst(model, mujoco.MjData(model))
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    contacts = data.contact
    columns = {field: getattr(contacts, field).copy() for field in ("dim", "friction", "solref", "solimp", "adhesion")}
    return {
        tuple(sorted(geom_ids)): {field: values[index] for field, values in columns.items()}
        for index, geom_ids in enumerate(contacts.geom.tolist())
    }


def declare_pairs(spec, model, changes):
    """Declare each contact of ``model`` as a ``pair`` with the coefficients that ``changes`` request."""
    for pair in spec.pairs:
        spec.delete(pair)
    for geom_id, geom in enumerate(spec.geoms):
        geom.name = f"geom{geom_id}"
    for geom_ids, contact in get_contacts(model).items():
        body_names = [model.body(model.geom_bodyid[geom_id]).name for geom_id in geom_ids]
        friction = contact["friction"]
        values = {"set": [], "scale": [], "add": []}
        for name, operation, value in sorted(changes, key=lambda change: ":" in change[0]):
            values[operation] += [value] * (name.partition(":")[2] in ("", *body_names))
        friction[:2] = values["set"][-1] if values["set"] else friction[:2]
        friction *= np.prod(values["scale"])
        friction[:2] += sum(values["add"])
        pair = spec.add_pair(geomname1=f"geom{geom_ids[0]}", geomname2=f"geom{geom_ids[1]}", friction=friction)
        pair.condim, pair.solref, pair.solimp = contact["dim"], contact["solref"], contact["solimp"]
        pair.adhesion, pair.margin = contact["adhesion"], model.geom_margin[list(geom_ids)].sum()


def assert_same_dynamics(model, expected_model, qpos):
    rng = np.random.default_rng(0)
    for _ in range(3):
        state = {"qpos": qpos + rng.uniform(-0.004, 0.004, model.nq), "qvel": rng.normal(size=model.nv)}
        state["ctrl"] = rng.normal(size=model.nu)
        actual, expected = run_forward(model, **state), run_forward(expected_model, **state)
        for field in ("qfrc_actuator", "qfrc_passive", "qfrc_bias"):
            assert_close(getattr(actual, field), getattr(expected, field), field)
        for field in ("qfrc_constraint", "qacc", "sensordata"):
            values = getattr(expected, field)
            np.testing.assert_allclose(getattr(actual, field), values, atol=1e-5 * abs(values).max(), err_msg=field)


def assert_same_contacts(model, expected_model, changes):
    """Compare all parameters of all contacts, except for the friction between a selected geom and the robot."""
    actual_contacts, expected_contacts = get_contacts(model), get_contacts(expected_model)
    assert actual_contacts.keys() == expected_contacts.keys()
    selectors = {name.partition(":")[2] for name, operation, _ in changes if ":" in name or operation != "scale"}
    for geom_ids, expected in expected_contacts.items():
        body_names = {model.body(model.geom_bodyid[geom_id]).name for geom_id in geom_ids}
        is_relaxed = selectors & {"", *body_names} and not body_names & {"world", "plank"}
        for field, values in expected.items():
            n_used = slice(0 if is_relaxed else expected["dim"] - 1) if field == "friction" else ...
            assert_close(actual_contacts[geom_ids][field][n_used], values[n_used], f"{field} of {body_names}")


OPERATIONS = {
    "gain": ["scale"],
    **{kind: ["add", "set"] for kind in ("com.x", "com.z", "joint_offset")},
    **{
        kind: ["scale", "add", "set"]
        for kind in ("mass", "gravity", "damping", "armature", "frictionloss", "stiffness", "kp", "kd", "force_limit")
    },
}
VALUES = st.sampled_from([0.3, 0.6, 1.7])


@st.composite
def draw_changes(draw):
    """Return changes of different kinds, each for one link or for all of them. ``gain`` is last, as it multiplies."""
    kinds = draw(st.lists(st.sampled_from(list(OPERATIONS)), min_size=2, max_size=6, unique=True))
    return [
        (
            kind,
            draw(st.sampled_from([*LINKS, "[cta][ahr][lim]*"])),
            draw(st.sampled_from(OPERATIONS[kind])),
            draw(VALUES),
        )
        for kind in sorted(kinds, key=lambda kind: kind == "gain")
    ]


@SEEDED
@given(draw_robot(), draw_changes())
def test_generated_robot_matches_recompiled_model(xml, changes):
    spec = mujoco.MjSpec.from_string(xml)
    model = spec.compile()
    for kind, selector, operation, value in changes:
        for link in [selector] if selector in LINKS else LINKS:
            edit_body(spec, model, spec.body(link), kind, operation, value)
    try:
        actual_model = perturb_model(model, *((f"{kind}:{selector}", *rest) for kind, selector, *rest in changes))
    except ValueError as error:
        if not re.search("the body '.*' has no 'k[pd]'|no element of the model has|would clamp", str(error)):
            raise
        reject()
    expected_model = spec.compile()
    assert_same_dynamics(actual_model, expected_model, expected_model.qpos0)


@settings(SEEDED, max_examples=20)
@given(draw_robot(), st.sampled_from(["damping", "armature", "frictionloss", "stiffness"]), st.data())
def test_generated_tendon_matches_recompiled_model(xml, kind, data):
    spec = mujoco.MjSpec.from_string(xml)
    model = spec.compile()
    operation = data.draw(st.sampled_from(OPERATIONS[kind] if model.tendon_armature[0] else ["scale"]))
    edit_passive_terms(spec, spec.tendon("belt"), kind, operation, 1.7)
    assert_same_dynamics(perturb_model(model, (f"{kind}:belt", operation, 1.7)), spec.compile(), model.qpos0)


FRICTION_NAMES = st.sampled_from(["friction", *(f"friction:{body}" for body in (*LINKS, "trunk", "plank"))])
FRICTION_CHANGES = st.tuples(FRICTION_NAMES, st.sampled_from(["scale", "scale", "add", "set"]), VALUES)


@SEEDED
@given(draw_robot(), st.lists(FRICTION_CHANGES, min_size=1, max_size=2, unique_by=lambda change: change[0]))
def test_generated_friction_matches_explicit_pairs(xml, changes):
    spec = mujoco.MjSpec.from_string(xml)
    model = spec.compile()
    try:
        actual_model = perturb_model(model, *changes)
    except ValueError as error:
        if "no geom coefficients" not in str(error):
            raise
        reject()
    declare_pairs(spec, model, changes)
    expected_model = spec.compile()
    assert_same_contacts(actual_model, expected_model, changes)
    assert_same_dynamics(actual_model, expected_model, model.qpos0)


def load_go1():
    spec = mujoco.MjSpec.from_file(str(SHARED_DIRECTORY / "robots/unitree_go1/scene.xml"))
    return spec, spec.compile()


@requires_shared_data
@pytest.mark.parametrize("kind", OPERATIONS)
def test_go1_matches_recompiled_model(kind):
    for operation in OPERATIONS[kind]:
        if operation == "scale" and kind in ("kd", "stiffness"):
            continue
        spec, model = load_go1()
        value = 0.6 if operation == "scale" else 0.05
        for body in spec.bodies:
            if body.name.endswith("_calf"):
                edit_body(spec, model, body, kind, operation, value)
        actual_model = perturb_model(model, (f"{kind}:*_calf", operation, value))
        assert_same_dynamics(actual_model, spec.compile(), model.key("home").qpos)


@requires_shared_data
@pytest.mark.parametrize(
    "changes",
    [
        [("friction", "scale", 0.5)],
        [("friction", "add", 0.2)],
        [("friction", "set", 0.3), ("friction:FR_calf", "set", 1.2)],
        [("friction:trunk", "scale", 0.4), ("friction", "scale", 1.5)],
        [(f"friction:{leg}_calf", "scale", 0.4 * index) for index, leg in enumerate(("FR", "FL", "RR", "RL"), 1)],
    ],
)
def test_go1_friction_matches_explicit_pairs(changes):
    spec, model = load_go1()
    declare_pairs(spec, model, changes)
    actual_model, expected_model = perturb_model(model, *changes), spec.compile()
    assert_same_contacts(actual_model, expected_model, changes)
    assert_same_dynamics(actual_model, expected_model, model.key("home").qpos)


@SEEDED
@given(draw_robot(), st.data())
def test_batch_of_models_matches_separate_models(xml, data):
    model = mujoco.MjModel.from_xml_string(xml)
    catalog = ParameterCatalog(model, {model.body(index).name: index for index in range(1, model.nbody)})
    requests = [
        (name, data.draw(st.sampled_from(PARAMETER_SPECS[name.partition(":")[0]].operations)))
        for name in data.draw(st.lists(st.sampled_from(list(catalog.names)), min_size=1, max_size=6, unique=True))
    ]
    # The batch size equals the number of actuators, so that a transposed array does not raise an error.
    values = np.random.default_rng(0).uniform(0.5, 1.5, (3, len(requests))).tolist()
    samples = [
        [ParameterChange(*request, value) for request, value in zip(requests, row, strict=True)] for row in values
    ]
    try:
        expected = [catalog.compute_fields(model, changes) for changes in samples]
    except ValueError:
        with pytest.raises(ValueError, match=r"Cannot apply|does not apply"):
            catalog.compute_batch_fields([model] * 3, samples)
    else:
        np.testing.assert_equal(catalog.compute_batch_fields([model] * 3, samples), expected)
