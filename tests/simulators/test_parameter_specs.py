import gymnasium as gym
import mujoco
import numpy as np
import pytest

from sb3_robust import DynamicsNoise, every_noise
from sb3_robust.simulators import ParameterSpec, register_parameter
from sb3_robust.simulators.mujoco.parameter_specs import PARAMETER_SPECS

ARMATURE_SPEC = ParameterSpec("dof", ("dof_armature",), allows_zero=False, needs_set_const=True)


@pytest.fixture(autouse=True)
def restore_parameter_specs():
    builtin_specs = dict(PARAMETER_SPECS)
    yield
    PARAMETER_SPECS.clear()
    PARAMETER_SPECS.update(builtin_specs)


def test_registered_kind_matches_recompiled_model():
    register_parameter("rotor", ARMATURE_SPEC)
    env = DynamicsNoise(gym.make("Hopper-v5"), {"rotor:leg": (3.0, 3.0)})
    env.reset(seed=0)
    spec = mujoco.MjSpec.from_file(env.unwrapped.fullpath)
    spec.joint("leg_joint").armature *= 3.0
    expected, actual = spec.compile(), env.unwrapped.model
    for field in ("dof_armature", "dof_invweight0", "body_invweight0"):
        np.testing.assert_allclose(getattr(actual, field), getattr(expected, field), rtol=1e-12)


def test_factors_of_kinds_with_same_field_are_multiplied():
    register_parameter("inertia", ParameterSpec("body", ("body_inertia",)))
    env = DynamicsNoise(gym.make("Hopper-v5"), {"inertia:leg": (3.0, 3.0), "mass": (2.0, 2.0)})
    body = env.unwrapped.model.body("leg")
    nominal_inertia, nominal_mass = body.inertia.copy(), body.mass.copy()
    env.reset(seed=0)
    np.testing.assert_allclose(body.inertia, 6.0 * nominal_inertia)
    np.testing.assert_allclose(body.mass, 2.0 * nominal_mass)


def test_registered_kind_does_not_change_parameters_of_every_noise():
    expected = every_noise(gym.make("Hopper-v5")).get_wrapper_attr("parameters")
    register_parameter("rotor", ARMATURE_SPEC)
    assert every_noise(gym.make("Hopper-v5")).get_wrapper_attr("parameters") == expected


def test_zero_factor_raises_value_error_if_allows_zero_is_false():
    register_parameter("rotor", ARMATURE_SPEC)
    with pytest.raises(ValueError, match="factor for 'rotor' must be > 0"):
        DynamicsNoise(gym.make("Hopper-v5"), {"rotor": (0.0, 1.0)})


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        ("mass", ("body_mass",), "other than mass, .* got 'mass'"),
        ("com", ("body_ipos",), "other than .* got 'com'"),
        ("rotor:leg", ("dof_armature",), "without a colon"),
        ("rotor", "dof_armature", "tuple of array names"),
        ("rotor", ("dof_armatur",), "arrays of MjModel, got 'dof_armatur'"),
        ("rotor", ("opt.timestep",), "arrays of MjModel, got 'opt.timestep'"),
    ],
)
def test_invalid_registration_raises_value_error(kind, fields, message):
    with pytest.raises(ValueError, match=message):
        register_parameter(kind, ParameterSpec("dof", fields))


def test_wrong_row_type_raises_value_error():
    register_parameter("rotor", ParameterSpec("body", ("dof_armature",)))
    with pytest.raises(ValueError, match="dof_armature has 6 rows, but row_type gives 5 rows"):
        DynamicsNoise(gym.make("Hopper-v5"), {"rotor:leg": (0.5, 1.0)})
