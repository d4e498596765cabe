import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_robust import ActionDelay, BatchVecEnv, DynamicsNoise, EpisodeSampler, ObservationNoise, Push
from sb3_robust.perturbations import PRIVILEGED_INPUTS_KEY, SAMPLED_EPISODE_KEY, EpisodeDistribution
from tests.support.envs import collect_trajectory, sample_actions


def wrap_hopper(env):
    env = Push(DynamicsNoise(env, {"mass:torso": (0.5, 2.0)}), "torso", 40.0, probability=0.3, duration=2)
    return EpisodeSampler(ObservationNoise(ActionDelay(env, (0, 4)), 0.1))


def make_pendulum(distribution, max_episode_steps=1):
    env = EpisodeSampler(DynamicsNoise(gym.make("Pendulum-v1", max_episode_steps), {"mass": (0.5, 1.5)}))
    env.set_episode_distribution(distribution)
    env.reset(seed=0)
    return env


def test_privileged_inputs_describe_what_the_simulator_received():
    env = wrap_hopper(gym.make("Hopper-v5"))
    assert env.set_episode_distribution(EpisodeDistribution()) == 7
    hopper, n_pushes = env.unwrapped, 0
    nominal_mass = hopper.model.body_mass[1]
    for seed in range(12):
        env.reset(seed=seed)
        reference = gym.make("Hopper-v5")
        inputs = env.step(np.zeros(3))[4][PRIVILEGED_INPUTS_KEY]
        _, _, delay, noise, mass_offset, *force = inputs
        assert hopper.model.body_mass[1] == pytest.approx(nominal_mass * (1 + mass_offset))
        assert (4 * delay, noise) == pytest.approx((env.env.env.current_delay, env.env.magnitude_scale))
        # An unwrapped Hopper with the reported mass and force must move in the same way.
        reference = DynamicsNoise(reference, {"mass:torso": (1 + float(mass_offset),) * 2})
        reference.reset(seed=seed)
        reference.unwrapped.data.xfrc_applied[1, [0, 2]] = 40.0 * np.array(force)
        reference.step(np.zeros(3))
        np.testing.assert_allclose(hopper.data.qvel, reference.unwrapped.data.qvel, atol=1e-6)
        n_pushes += any(force)
    assert n_pushes >= 2


def test_unperturbed_episode_is_bit_identical_and_has_zero_inputs():
    env = wrap_hopper(gym.make("Hopper-v5"))
    env.set_episode_distribution(EpisodeDistribution(clean_probability=1.0))
    np.testing.assert_equal(collect_trajectory(env), collect_trajectory(gym.make("Hopper-v5")))
    env.reset()
    assert not env.step(np.zeros(3))[4][PRIVILEGED_INPUTS_KEY].any()


def test_settings_are_restored_and_disabled_wrappers_stay_disabled():
    env, reference = wrap_hopper(gym.make("Hopper-v5")), wrap_hopper(gym.make("Hopper-v5")).env
    for each in (env.env, reference):
        each.configure_noise("push", enabled=False)
        each.configure_noise("observation", magnitude_scale=0.5)
    env.set_episode_distribution(EpisodeDistribution())
    collect_trajectory(env)
    env.set_episode_distribution(None)
    np.testing.assert_equal(collect_trajectory(env), collect_trajectory(reference))


def test_batch_equals_dummy_vec_env():
    trajectories = []
    for vec_env_class in (DummyVecEnv, BatchVecEnv):
        kwargs = {"env_kwargs": {"max_episode_steps": 30}, "wrapper_class": wrap_hopper, "vec_env_cls": vec_env_class}
        env = make_vec_env("Hopper-v5", 3, seed=0, **kwargs)
        env.env_method("set_episode_distribution", EpisodeDistribution(0.8, 0.2, truncates_episodes=True))
        env.reset()
        steps = map(env.step, np.reshape(sample_actions(env, 180), (60, 3, -1)))
        trajectories.append([(*arrays, [info[PRIVILEGED_INPUTS_KEY] for info in infos]) for *arrays, infos in steps])
    for expected, actual in zip(*trajectories, strict=True):
        for expected_array, array in zip(expected, actual, strict=True):
            np.testing.assert_allclose(array, expected_array, atol=1e-6)


def test_truncated_episodes_have_the_expected_mean_length():
    env, lengths = make_pendulum(EpisodeDistribution(truncates_episodes=True), 40), []
    for _ in range(150):
        env.reset()
        lengths.append(next(length for length in range(1, 99) if env.step(np.zeros(1))[3]))
    # A fifth of the episodes has the magnitude 0. The others have the length 4 + min(Exp(12), 36), rounded up.
    assert np.mean(lengths) == pytest.approx(0.2 * 40 + 0.8 * (4.5 + 12 * (1 - np.exp(-3))), rel=0.1)
    assert min(lengths) >= 4


def test_unperturbed_episodes_are_complete():
    env = make_pendulum(EpisodeDistribution(clean_probability=1.0, truncates_episodes=True), 40)
    for _ in range(5):
        env.reset()
        assert [env.step(np.zeros(1))[3] for _ in range(40)] == [False] * 39 + [True]


def test_uncertain_outcomes_are_sampled_more_often_than_certain_ones():
    def get_masses(coefficients):
        env = make_pendulum(EpisodeDistribution(failure_coefficients=coefficients))
        masses = []
        for _ in range(500):
            env.reset()
            masses.append(env.step(np.zeros(1))[4][SAMPLED_EPISODE_KEY].values.get("mass", 1.0))
        return np.array(masses)

    # The failure probability rises from 0 at a mass of 1.1 to 1 at 1.3.
    uniform_masses, masses = get_masses(None), get_masses(np.array([-0.5, 0.0, 2.5, 0.0]))
    is_uncertain, was_uncertain = (np.abs(each - 1.2) < 0.07 for each in (masses, uniform_masses))
    assert is_uncertain.mean() > 2 * was_uncertain.mean()
    assert (masses > 1.3).any()
