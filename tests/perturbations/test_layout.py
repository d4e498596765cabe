"""``Dict`` observations, and noise with a size per coordinate."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_robust import ObservationNoise, SensorBias, SensorDropout, SensorStuck
from sb3_robust.perturbations import NoiseWrapper, Stage
from tests.support.dict_env import DictEnv


class NegateObservation(NoiseWrapper):
    noise_kind = "negation"
    noise_stage = Stage.OBSERVATION

    def apply_noise(self, batch):
        return -batch.values

    def perturb_initial_observation(self, observation):
        return -observation


class ConstantEnv(gym.Env):
    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.array([0.0, -0.0, 0.0]), {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}


def collect_observations(env, n_steps=8):
    return [env.reset(seed=0)[0], *(env.step(np.zeros(2))[0] for _ in range(n_steps))]


def find_changed_keys(env):
    pairs = list(zip(collect_observations(env), collect_observations(DictEnv()), strict=True))
    return {key for actual, clean in pairs for key in clean if not np.array_equal(actual[key], clean[key])}


SENSOR_WRAPPERS = [
    partial(ObservationNoise, epsilon=3.0),
    partial(ObservationNoise, epsilon=3.0, attack="gaussian"),
    partial(SensorBias, epsilon=3.0),
    partial(SensorDropout, probability=0.5),
    partial(SensorStuck, probability=0.5),
]


@pytest.mark.parametrize("wrapper", [*SENSOR_WRAPPERS, NegateObservation])
def test_dict_observation_keeps_space_and_non_float_entries(wrapper):
    env = wrapper(DictEnv())
    for observation in collect_observations(env):
        assert observation in env.observation_space
        assert (observation["position"].dtype, observation["velocity"].dtype) == (np.float32, np.float64)
    assert find_changed_keys(env) == {"position", "velocity"}


@pytest.mark.parametrize("wrapper", SENSOR_WRAPPERS)
def test_mask_selects_keys(wrapper):
    assert find_changed_keys(wrapper(DictEnv(), mask={"velocity": True})) == {"velocity"}


def test_scale_per_key_sets_size_of_each_element():
    env = ObservationNoise(DictEnv(), 0.1, scale={"position": 0, "velocity": [1, 0, 5]})
    pairs = zip(collect_observations(env, 200), collect_observations(DictEnv(), 200), strict=True)
    offsets = [actual["velocity"] - clean["velocity"] for actual, clean in pairs]
    np.testing.assert_allclose(np.abs(offsets).max(axis=0), [0.1, 0, 0.5], rtol=0.03)
    assert find_changed_keys(env) == {"velocity"}


@pytest.mark.parametrize("wrapper", [ObservationNoise, SensorBias])
@pytest.mark.parametrize(("attack", "expected_std"), [("random", 3**-0.5), ("gaussian", 1.0)])
def test_scale_multiplies_standard_deviation(wrapper, attack, expected_std):
    env = wrapper(ConstantEnv(), 0.5, attack=attack, scale=[1, 0, 4])
    env.reset(seed=0)
    observations = np.array([env.reset()[0] for _ in range(2000)])
    np.testing.assert_allclose(observations.std(axis=0), expected_std * np.array([0.5, 0, 2]), rtol=0.05)
    assert np.signbit(observations[:, 1]).all()
    assert np.mean(np.abs(observations[:, 0]) > 0.5) == pytest.approx(0.317 * (attack == "gaussian"), abs=0.03)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mask": {"velocty": True}}, "Did you mean 'velocity'"),
        ({"mask": {"mode": True}}, r"mask\['mode'\] must be zero or False"),
        ({"mask": {"velocity": 0.5}}, "one bool per coordinate"),
        ({"scale": {"velocity": 1}}, "lacks position"),
        ({"scale": {"position": 1, "velocity": [1, 2]}}, r"shape \(3,\)"),
        ({"scale": {"position": -1, "velocity": 1}}, ">= 0"),
        ({"scale": [1, 2]}, "one per coordinate, got 2"),
        ({"attack": "gaussian", "norm": "l2"}, "requires norm='linf'"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(ValueError, match=message):
        ObservationNoise(DictEnv(), 0.1, **settings)


def test_box_observation_rejects_setting_per_key():
    with pytest.raises(ValueError, match="per key only for a Dict"):
        ObservationNoise(ConstantEnv(), 0.1, scale={"position": 1})
