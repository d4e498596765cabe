from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv
from stable_baselines3 import PPO

from sb3_robust import DynamicsNoise, connect
from tests.support.agents import compute_action_norm, compute_finite_differences, make_agent
from tests.support.envs import collect_trajectory, get_state, sample_actions

MASS_RANGE = {"mass": (0.5, 1.5)}


def test_factors_are_uniform_and_do_not_compound():
    env = DynamicsNoise(gym.make("Hopper-v5"), {"mass": (0.75, 1.25), "friction:foot": (0.5, 1.5)})
    nominal_masses, factors = env.unwrapped.model.body_mass.copy(), []
    env.reset(seed=0)
    for _ in range(1000):
        env.reset()
        factors.append(env.factors["mass"])
        assert np.array_equal(env.unwrapped.model.body_mass, nominal_masses * factors[-1])
    np.testing.assert_allclose(np.quantile(factors, [0, 0.5, 1]), [0.75, 1, 1.25], atol=0.02)


def test_disabling_noise_restores_nominal_model():
    env = DynamicsNoise(gym.make("Hopper-v5"), {"mass": (0.75, 1.25), "friction:foot": (0.5, 1.5)})
    clean_env = gym.make("Hopper-v5")
    for seed in range(3):
        env.reset(seed=seed)
    env.enabled = False
    for field in ("body_mass", "body_inertia", "geom_friction", "dof_invweight0"):
        np.testing.assert_array_equal(getattr(env.unwrapped.model, field), getattr(clean_env.unwrapped.model, field))
    np.testing.assert_array_equal(collect_trajectory(env), collect_trajectory(clean_env))


def test_factors_apply_to_first_observation():
    env = DynamicsNoise(gym.make("Humanoid-v5"), {"mass:torso": (0.5, 1.5)})
    nominal_mass = env.unwrapped.model.body_mass[1]
    observation, _ = env.reset(seed=0)
    assert observation[54] == env.unwrapped.model.body_mass[1] != nominal_mass


def test_factors_are_constant_within_episode_by_default():
    env = DynamicsNoise(gym.make("Hopper-v5"), MASS_RANGE)
    env.reset(seed=0)
    initial_factors = env.factors
    for action in sample_actions(env, 5):
        env.step(action)
    assert env.factors == initial_factors


def test_observed_factors_are_products_over_stacked_wrappers():
    inner_env = DynamicsNoise(gym.make("Hopper-v5"), {"mass:torso": (0.5, 1.5)}, probability=0.5)
    ranges = {"gravity": (0.5, 1.5), "mass:torso": (2, 2)}
    env = DynamicsNoise(inner_env, ranges, probability=0.5, observe_parameters=True)
    assert (inner_env.observation_space.shape, env.observation_space.shape) == ((11,), (13,))
    model, mass_factors = env.unwrapped.model, set()
    nominal_mass = model.body_mass[1]
    env.reset(seed=0)
    for action in sample_actions(env, 20):
        gravity_factor, mass_factor = env.step(action)[0][-2:]
        assert 1 <= mass_factor <= 3
        assert model.opt.gravity[2] == pytest.approx(-9.81 * gravity_factor)
        assert model.body_mass[1] == pytest.approx(nominal_mass * mass_factor)
        mass_factors.add(mass_factor)
    assert 5 < len(mass_factors) < 16


def test_noise_preserves_dict_observations():
    space = gym.spaces.Dict(state=PendulumEnv().observation_space)
    dict_env = gym.wrappers.TransformObservation(PendulumEnv(), lambda observation: {"state": observation}, space)
    env = DynamicsNoise(dict_env, MASS_RANGE, probability=1.0)
    assert env.reset(seed=0)[0] in space
    observation, *_, info = env.step(np.zeros(1))
    assert observation in space
    assert info["dynamics_noise"]


def test_attack_shifts_observed_factors_along_gradient_within_range():
    ranges = {"mass:torso": (0.5, 1.5), "friction": (0.8, 1.2)}
    attacked_env = DynamicsNoise(gym.make("Hopper-v5"), ranges, attack="arpl", epsilon=0.1, observe_parameters=True)
    random_env = DynamicsNoise(gym.make("Hopper-v5"), ranges, observe_parameters=True)
    agent, friction_factors = make_agent(random_env), set()
    connect(attacked_env, agent)
    for seed in range(10):
        attacked_observation, random_observation = attacked_env.reset(seed=seed)[0], random_env.reset(seed=seed)[0]
        gradient = compute_finite_differences(
            lambda offset, observation=random_observation: compute_action_norm(agent, observation + offset), 13
        )
        expected_factors = (random_observation[11:] + 0.1 * np.sign(gradient[11:])).clip([0.5, 0.8], [1.5, 1.2])
        np.testing.assert_allclose(attacked_observation, np.concatenate([random_observation[:11], expected_factors]))
        assert attacked_env.unwrapped.model.geom_friction[0, 0] == attacked_observation[12]
        friction_factors.add(attacked_observation[12])
    assert friction_factors & {0.8, 1.2}


@pytest.mark.parametrize("appending_wrapper", [None, "inner", "outer"])
def test_lookahead_attack_matches_finite_differences(appending_wrapper):
    def make_env(**settings):
        append_mass = partial(DynamicsNoise, parameters={"mass": (1, 1)}, observe_parameters=True)
        env = gym.make("Pendulum-v1")
        env = DynamicsNoise(append_mass(env) if appending_wrapper == "inner" else env, MASS_RANGE, **settings)
        return append_mass(env) if appending_wrapper == "outer" else env

    def compute_lookahead_norm(seed, action, mass_factor):
        env = gym.make("Pendulum-v1")
        env.reset(seed=seed)
        env.unwrapped.m = mass_factor
        observation = [env.step(action)[0] for _ in range(3)][-1]
        return compute_action_norm(agent, np.append(observation, [mass_factor] if appending_wrapper else []))

    attacked_env, random_env = make_env(attack="arpl", epsilon=1e-3), make_env()
    agent = make_agent(random_env)
    connect(attacked_env, agent)
    for seed in range(10):
        attacked_env.reset(seed=seed)
        action, _ = agent.predict(random_env.reset(seed=seed)[0], deterministic=True)
        mass_factor = random_env.unwrapped.m
        norm_difference = compute_lookahead_norm(seed, action, mass_factor + 0.05) - compute_lookahead_norm(
            seed, action, mass_factor
        )
        assert attacked_env.unwrapped.m - mass_factor == pytest.approx(1e-3 * np.sign(norm_difference))


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "HalfCheetah-v5"])
def test_lookahead_attack_increases_future_action_norm(env_id):
    agent = make_agent(gym.make(env_id))

    def run_lookahead(**settings):
        env = DynamicsNoise(gym.make(env_id), {"mass": (0.5, 1.5), "gain": (0.5, 1.5)}, **settings)
        connect(env, agent)
        action, _ = agent.predict(env.reset(seed=1)[0], deterministic=True)
        initial_state, factors = get_state(env), np.array(list(env.factors.values()))
        return initial_state, factors, compute_action_norm(agent, [env.step(action)[0] for _ in range(3)][-1])

    attacked_state, attacked_factors, attacked_norm = run_lookahead(attack="arpl", epsilon=0.05)
    random_state, random_factors, random_norm = run_lookahead()
    np.testing.assert_array_equal(attacked_state, random_state)
    np.testing.assert_allclose(np.abs(attacked_factors - random_factors), 0.05)
    assert attacked_norm > random_norm


def test_lookahead_attack_is_independent_of_observation_shape():
    class MatrixPendulumEnv(PendulumEnv):
        def __init__(self):
            super().__init__()
            self.observation_space = gym.spaces.Box(-8, 8, (1, 3))

        def _get_obs(self):
            return super()._get_obs()[None]

    def collect_mass_factors(base_env):
        env, factors = DynamicsNoise(base_env, MASS_RANGE, attack="arpl", epsilon=0.1), []
        connect(env, PPO("MlpPolicy", env, seed=0))
        for seed in range(8):
            env.reset(seed=seed)
            factors.append(env.factors["mass"])
        return factors

    assert collect_mass_factors(MatrixPendulumEnv()) == collect_mass_factors(PendulumEnv())


class ScaleObservation(gym.Wrapper):
    def step(self, action):
        observation, *results = self.env.step(action)
        return 0.1 * observation, *results


class NegateAction(gym.Wrapper):
    def step(self, action):
        return self.env.step(-action)


@pytest.mark.parametrize(
    ("wrapper_class", "message"),
    [
        (gym.wrappers.NormalizeObservation, "NormalizeObservation changes the observation"),
        (gym.wrappers.TimeAwareObservation, "TimeAwareObservation changes the observation"),
        (ScaleObservation, "ScaleObservation changes the observation"),
        (NegateAction, "NegateAction changes the action"),
    ],
)
def test_inner_wrapper_prevents_only_lookahead_attack(wrapper_class, message):
    def collect_attacked_trajectory(**settings):
        env = DynamicsNoise(wrapper_class(gym.make("Pendulum-v1")), MASS_RANGE, epsilon=0.1, **settings)
        connect(env, PPO("MlpPolicy", env, seed=0))
        return collect_trajectory(env, 3)

    with pytest.raises(ValueError, match=message):
        collect_attacked_trajectory(attack="arpl")
    assert np.isfinite(collect_attacked_trajectory(attack="arpl", observe_parameters=True)).all()
    assert np.isfinite(collect_attacked_trajectory(attack="random")).all()


def test_lookahead_attack_applies_inner_action_rescaling():
    inner_env = gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), np.float32(-10), np.float32(1))
    env = DynamicsNoise(gym.wrappers.RecordEpisodeStatistics(inner_env), MASS_RANGE, attack="arpl", epsilon=1e-3)
    random_env = DynamicsNoise(gym.make("Pendulum-v1"), MASS_RANGE)
    agent = make_agent(env)
    connect(env, agent)
    for seed in range(10):
        action, _ = agent.predict(env.reset(seed=seed)[0], deterministic=True)
        norms = []
        for offset in (0.05, 0.0):
            random_env.reset(seed=seed)
            mass = random_env.factors["mass"]
            random_env.set_factors({"mass": mass + offset})
            norms.append(
                compute_action_norm(agent, [random_env.step(inner_env.action(action))[0] for _ in range(3)][-1])
            )
        assert env.factors["mass"] - mass == pytest.approx(1e-3 * np.sign(norms[0] - norms[1]))
        env.step(action)


def test_lookahead_attack_supports_dict_observations():
    class DictPendulumEnv(PendulumEnv):
        def __init__(self):
            super().__init__()
            self.observation_space = gym.spaces.Dict(state=self.observation_space)

        def _get_obs(self):
            return {"state": super()._get_obs()}

    def collect_mass_factors(base_env, policy):
        env, factors = DynamicsNoise(base_env, MASS_RANGE, probability=1.0, attack="arpl", epsilon=0.1), []
        connect(env, PPO(policy, env, seed=0))
        env.reset(seed=0)
        for _ in range(8):
            factors.append(env.factors["mass"])
            env.step(np.ones(1))
        return factors

    expected_factors = collect_mass_factors(PendulumEnv(), "MlpPolicy")
    assert collect_mass_factors(DictPendulumEnv(), "MultiInputPolicy") == expected_factors


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "parameters must map names to ranges"),
        ({"mass": 2}, "must be a pair of bounds"),
        ({"mass": (2, 1)}, "low <= high, got low=2, high=1"),
        ({"mass": (0, 1)}, "'mass' must be > 0"),
        ({"gravity": (-1, 1)}, "'gravity'.* >= 0, got -1"),
        ({"mass": (1, float("nan"))}, "finite number.* got nan"),
    ],
)
def test_constructor_rejects_invalid_ranges(parameters, message):
    with pytest.raises(ValueError, match=message):
        DynamicsNoise(gym.make("Hopper-v5"), parameters)


def test_constructor_rejects_attack_without_epsilon():
    with pytest.raises(ValueError, match="requires epsilon"):
        DynamicsNoise(gym.make("Hopper-v5"), MASS_RANGE, attack="arpl", observe_parameters=True)


def test_assignment_rejects_attack_without_epsilon():
    env = DynamicsNoise(gym.make("CartPole-v1"), MASS_RANGE, observe_parameters=True)
    with pytest.raises(ValueError, match="requires epsilon"):
        env.attack = "arpl"
