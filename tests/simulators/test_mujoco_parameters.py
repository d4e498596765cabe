from unittest.mock import Mock

import gymnasium as gym
import mujoco
import numpy as np
import pytest

from sb3_robust import DynamicsNoise
from sb3_robust.simulators.mujoco.parameter_catalog import ParameterCatalog
from sb3_robust.simulators.mujoco.parameter_effects import RandomRollout
from tests.support.envs import get_state, sample_actions
from tests.support.noise_wrappers import make_scaled_env


def compile_cheetah_model(torso_mass_factor):
    task = gym.make("HalfCheetah-v5").unwrapped
    spec = mujoco.MjSpec.from_file(task.fullpath)
    spec.compiler.settotalmass, spec.compiler.inertiafromgeom = -1, mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
    for body in spec.bodies[1:]:
        nominal_body, factor = task.model.body(body.name), torso_mass_factor if body.name == "torso" else 1
        body.mass, body.inertia = factor * nominal_body.mass[0], factor * nominal_body.inertia
        body.ipos, body.iquat, body.explicitinertial = nominal_body.ipos, nominal_body.iquat, True
    return spec.compile()


def test_mass_change_during_episode_matches_compiled_model():
    env = make_scaled_env("HalfCheetah-v5", {"mass:torso": 1})
    env.reset(seed=0)
    actions = sample_actions(env, 80)
    for action in actions[:50]:
        env.step(action)
    state = get_state(env)
    env.set_factors({"mass:torso": 2})
    np.testing.assert_array_equal(get_state(env), state)

    model = compile_cheetah_model(torso_mass_factor=2)
    data = mujoco.MjData(model)
    data.qpos, data.qvel = np.split(state, 2)
    for action in actions[50:]:
        env.step(action)
        data.ctrl = action
        mujoco.mj_step(model, data, env.unwrapped.frame_skip)
    np.testing.assert_allclose(get_state(env), np.concatenate([data.qpos, data.qvel]), atol=1e-6)


@pytest.mark.parametrize(
    ("env_id", "factors", "expected_coefficients"),
    [
        ("Hopper-v5", {"friction": 0.5}, {"foot": 1.0}),
        # The expected 0.5 is below the floor's friction coefficient of 1.0. MuJoCo would use 1.0 if only the foot's
        # coefficient were scaled.
        ("Hopper-v5", {"friction:foot": 0.25}, {"foot": 0.5}),
        ("HalfCheetah-v5", {"friction:bfoot": 0.5}, {"bfoot": 0.2, "ffoot": 0.4}),
    ],
)
def test_friction_factor_scales_sliding_coefficient_of_floor_contacts(env_id, factors, expected_coefficients):
    env, coefficients = make_scaled_env(env_id, factors), {}
    model, data = env.unwrapped.model, env.unwrapped.data
    env.reset(seed=0)
    for action in sample_actions(env, 100):
        env.step(action)
        for contact in data.contact:
            if model.geom_bodyid[contact.geom[0]] == 0:
                coefficients[model.body(model.geom_bodyid[contact.geom[1]]).name] = contact.friction[0]
    assert {body: coefficients[body] for body in expected_coefficients} == pytest.approx(expected_coefficients)


@pytest.mark.parametrize("factor", [0.5, 1.5])
def test_body_gravity_factor_scales_weight_of_that_body_only(factor):
    env = make_scaled_env("Hopper-v5", {"gravity:thigh": factor})
    env.reset(seed=0)
    model, data = env.unwrapped.model, env.unwrapped.data
    data.qvel = 0
    mujoco.mj_forward(model, data)
    weight = (data.qfrc_bias - data.qfrc_passive)[model.joint("rootz").dofadr[0]]
    assert weight == pytest.approx(9.81 * (model.body_mass.sum() + (factor - 1) * model.body("thigh").mass[0]))


def test_equal_envs_share_catalog_and_effect_measurements(monkeypatch):
    expected_names = list(DynamicsNoise(gym.make("Hopper-v5"), {"mass:*": (0.5, 1.5)}).parameters)
    for owner, name in ((ParameterCatalog, "_add_targets"), (RandomRollout, "changes_dynamics")):
        monkeypatch.setattr(owner, name, Mock(side_effect=AssertionError(name)))
    assert list(DynamicsNoise(gym.make("Hopper-v5"), {"mass:*": (0.9, 1.1)}).parameters) == expected_names


def test_edited_model_does_not_share_catalog():
    envs = [gym.make("Hopper-v5") for _ in range(2)]
    envs[1].unwrapped.model.actuator_biastype[:] = mujoco.mjtBias.mjBIAS_AFFINE
    envs[1].unwrapped.model.actuator_biasprm[:, 1] = -1
    with pytest.raises(ValueError, match="no element of the model has the parameter 'kp'"):
        DynamicsNoise(envs[0], {"kp": (0.5, 1.5)})
    assert list(DynamicsNoise(envs[1], {"kp": (0.5, 1.5)}).parameters) == ["kp"]
