"""The wrappers of the robust method."""

import gymnasium as gym
import numpy as np
import pytest

from sb3_robust import ObservationNoise, every_noise
from sb3_robust.common.wrapper_utils import find_instances
from sb3_robust.perturbations import NoiseWrapper
from tests.support.quadruped import N_SENSORS, QUADRUPED_ID


def get_noise_kinds(env):
    return [wrapper.noise_kind for wrapper in reversed(find_instances(env, NoiseWrapper))]


def test_scaled_observation_gets_every_kind_and_commands_are_not_attacked():
    env = every_noise(gym.make(QUADRUPED_ID))
    assert get_noise_kinds(env) == ["dynamics", "push", "delay", "process", "sensor_delay", *["observation"] * 2]
    assert np.flatnonzero(env.get_wrapper_attr("mask")).tolist() == list(range(N_SENSORS))


def test_config_replaces_ranges_and_defines_sensors():
    config = {"parameters": {"kp": [0.9, 1.1]}, "sensors": {"gyro": {"indices": "3:6", "noise": 0.1}}}
    env = every_noise(gym.make(QUADRUPED_ID), config)
    assert get_noise_kinds(env) == ["dynamics", "process", "observation", "observation"]
    assert list(env.get_wrapper_attr("parameters")) == ["kp"]
    assert (env.env.units, np.flatnonzero(env.env.mask).tolist()) == ("normalized", [3, 4, 5])


def test_inapplicable_kinds_are_omitted_with_one_message(caplog):
    envs = [every_noise(gym.make("MountainCar-v0")) for _ in range(2)]
    assert find_instances(envs[0], ObservationNoise)
    assert "process" not in get_noise_kinds(envs[0])
    [message] = caplog.messages
    assert message.startswith("every_noise omits the attack on the state")


def test_inapplicable_entry_of_config_is_rejected():
    with pytest.raises(ValueError, match="not supported"):
        every_noise(gym.make("MountainCar-v0"), {"parameters": {"mass": [1, 2]}})
