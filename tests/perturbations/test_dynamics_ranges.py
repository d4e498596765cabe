"""The operations, distributions and name patterns of `DynamicsNoise`."""

import math

import gymnasium as gym
import numpy as np
import pytest

from sb3_robust import DynamicsNoise, connect
from sb3_robust.perturbations import ParameterRange
from tests.support.agents import compute_action_norm, make_agent
from tests.support.envs import collect_trajectory

PAYLOAD = {"range": (1, 3), "operation": "add"}
MASS_VALUE = {"range": (2, 4), "operation": "set"}
#: For each env, a parameter name and a function that reads the parameter.
MASSES = {
    "Hopper-v5": ("mass:torso", lambda env: env.unwrapped.model.body("torso").mass[0]),
    "CartPole-v1": ("mass:cart", lambda env: env.unwrapped.total_mass - env.unwrapped.masspole),
    "Pendulum-v1": ("mass", lambda env: env.unwrapped.m),
}


@pytest.mark.parametrize("env_id", MASSES)
@pytest.mark.parametrize("operation", ["scale", "add", "set"])
def test_operation_applies_reported_factor(env_id, operation):
    name, get_mass = MASSES[env_id]
    bounds = ParameterRange(2, 4, operation, "log_uniform")
    env = DynamicsNoise(gym.make(env_id), {name: bounds}, observe_parameters=True)
    nominal_mass = get_mass(env)
    for seed in range(3):
        observation, _ = env.reset(seed=seed)
        factor = env.factors[name]
        assert 2 <= observation[-1] == pytest.approx(factor)
        expected_masses = {"scale": nominal_mass * factor, "add": nominal_mass + factor, "set": factor}
        assert get_mass(env) == pytest.approx(expected_masses[operation])
    env.enabled = False
    assert get_mass(env) == nominal_mass
    np.testing.assert_equal(env.factors[name], {"scale": 1, "add": 0, "set": math.nan}[operation])
    assert env.reset()[0][-1] == pytest.approx({"scale": 1, "add": 0, "set": math.sqrt(8)}[operation])


def test_pair_of_bounds_keeps_its_seeded_samples():
    env = DynamicsNoise(gym.make("Pendulum-v1"), {"mass": (0.5, 1.5), "gravity": (0.8, 1.3)})
    env.reset(seed=3)
    assert env.factors == {"mass": 1.1515287574368192, "gravity": 0.8319908967143888}


def test_pattern_samples_each_effective_match_separately():
    env = DynamicsNoise(gym.make("Hopper-v5"), {"mass:*": (0.5, 1.5), "mass:torso": PAYLOAD, "friction:[tf]o*": (1, 2)})
    model = env.unwrapped.model
    nominal_masses = model.body_mass[1:].copy()
    env.reset(seed=0)
    mass_keys = ["mass:torso (mass:*)", "mass:thigh", "mass:leg", "mass:foot"]
    assert list(env.factors) == list(env.parameters) == [*mass_keys, "mass:torso", "friction:foot"]
    *factors, payload, _ = env.factors.values()
    assert len(set(factors)) == 4
    np.testing.assert_allclose(model.body_mass[1:], nominal_masses * factors + [payload, 0, 0, 0])

    env.set_factors({"mass:*": 2, "mass:torso": 1})
    np.testing.assert_allclose(model.body_mass[1:], nominal_masses * 2 + [1, 0, 0, 0])
    env.configure_noise(parameters={"mass:*": (3, 3), "mass:torso": {"range": (5, 5), "operation": "add"}})
    env.reset()
    np.testing.assert_allclose(model.body_mass[1:], nominal_masses * 3 + [5, 0, 0, 0])


@pytest.mark.parametrize(
    ("bounds", "expected_range"), [((2, 5), (1.5, 3)), (PAYLOAD, (0.5, 1.5)), (MASS_VALUE, (2.5, 3.5))]
)
def test_magnitude_scale_shrinks_range(bounds, expected_range):
    env, factors = DynamicsNoise(gym.make("Pendulum-v1"), {"mass": bounds}), []
    env.magnitude_scale = 0.5
    for seed in range(300):
        env.reset(seed=seed)
        factors.append(env.factors["mass"])
    np.testing.assert_allclose([min(factors), max(factors)], expected_range, atol=0.03)
    env.magnitude_scale = 0
    assert env.unwrapped.m == 1
    np.testing.assert_array_equal(collect_trajectory(env), collect_trajectory(gym.make("Pendulum-v1")))


@pytest.mark.parametrize("bounds", [PAYLOAD, MASS_VALUE])
def test_lookahead_attack_supports_operation(bounds):
    agent = make_agent(gym.make("Hopper-v5"))

    def run_lookahead(**settings):
        env = DynamicsNoise(gym.make("Hopper-v5"), {"mass:foot": bounds}, **settings)
        connect(env, agent)
        action, _ = agent.predict(env.reset(seed=1)[0], deterministic=True)
        return env.factors["mass:foot"], compute_action_norm(agent, [env.step(action)[0] for _ in range(3)][-1])

    (attacked_mass, attacked_norm), (mass, norm) = run_lookahead(attack="arpl", epsilon=0.05), run_lookahead()
    assert abs(attacked_mass - mass) == pytest.approx(0.05)
    assert attacked_norm > norm


@pytest.mark.parametrize(
    ("env_id", "parameters", "message"),
    [
        ("Hopper-v5", {"mass:torso": {"range": (-5, 0), "operation": "add"}}, "mass <= 0"),
        ("Hopper-v5", {"mass": (0.5, 1), "mass:torso": {"range": (-2, 0), "operation": "add"}}, "mass <= 0"),
        ("Hopper-v5", {"gain": PAYLOAD}, "must be scale"),
        ("Hopper-v5", {"friction:tors?": (1, 2)}, "has no effect"),
        ("Hopper-v5", {"mass:*_calf": (1, 2)}, "Unknown parameter"),
        ("CartPole-v1", {"mass:pole": {"range": (-0.1, 0), "operation": "add"}}, "must be > 0"),
        ("CartPole-v1", {"gravity": (-1, 1)}, ">= 0, got -1"),
    ],
)
def test_constructor_rejects_range_that_env_cannot_apply(env_id, parameters, message):
    with pytest.raises(ValueError, match=message):
        DynamicsNoise(gym.make(env_id), parameters)


def test_invalid_update_leaves_wrapper_unchanged():
    env = DynamicsNoise(gym.make("Pendulum-v1"), {"mass": PAYLOAD})
    env.reset(seed=0)
    mass = env.unwrapped.m
    with pytest.raises(ValueError, match="must be > 0"):
        env.set_factors({"mass": -1})
    with pytest.raises(ValueError, match="must be > 0"):
        env.parameters = {"mass": (0, 1)}
    with pytest.raises(ValueError, match="Did you mean 'mass'"):
        env.set_factors({"mas": 1})
    assert (env.unwrapped.m, env.parameters) == (mass, {"mass": ParameterRange(1, 3, "add")})
