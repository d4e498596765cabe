import gymnasium as gym
import pytest

from sb3_robust.simulators import get_control_period, get_observation_sources
from tests.support.xml_envs import DictLegEnv, HistoryLegEnv, LegEnv, TorqueLegEnv

LEG_SOURCES = [
    *[("angular_velocity", "gyro", 0.25)] * 3,
    *[("orientation", "", 1.0)] * 3,
    None,
    *[("joint_position", name, 1.0) for name in ("hip", "knee")],
    *[("joint_velocity", name, 0.05) for name in ("hip", "knee")],
    None,
    None,
]


@pytest.mark.parametrize(("env_class", "n_frames"), [(LegEnv, 1), (DictLegEnv, 1), (HistoryLegEnv, 3)])
def test_sensors_are_identified_and_commands_are_not(env_class, n_frames):
    assert get_observation_sources(env_class()) == LEG_SOURCES * n_frames


def test_clipped_velocities_and_planar_base_are_identified():
    quantities = [source.quantity for source in get_observation_sources(gym.make("Walker2d-v5").unwrapped)]
    base_velocities = ["linear_velocity", "linear_velocity", "angular_velocity"]
    assert quantities == ["position", "orientation", *["joint_position"] * 6, *base_velocities, *["joint_velocity"] * 6]


def test_goal_is_not_a_sensor():
    sources = get_observation_sources(gym.make("Reacher-v5").unwrapped)
    assert [index for index, source in enumerate(sources) if source is None] == [4, 5]


def test_control_period():
    envs = [TorqueLegEnv(), *(gym.make(env_id).unwrapped for env_id in ("Hopper-v5", "CartPole-v1", "Taxi-v4"))]
    assert list(map(get_control_period, envs)) == [0.02, 0.008, 0.02, None]
