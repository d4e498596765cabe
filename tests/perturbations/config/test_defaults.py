"""The default perturbation config, and its file."""

import gymnasium as gym
import numpy as np
import pytest

from sb3_robust import (
    apply_perturbations,
    create_default_perturbations,
    load_perturbations,
    write_default_perturbations,
)
from sb3_robust.perturbations import Latency, ParameterRange, Pushes
from tests.support.dict_env import DictEnv
from tests.support.envs import collect_trajectory
from tests.support.quadruped import QUADRUPED_ID


class ImageEnv(DictEnv):
    def __init__(self):
        super().__init__()
        self.observation_space = gym.spaces.Box(0, 255, (8, 8, 3), np.uint8)


class CommandEnv(gym.Env):
    """Observes a state with standard deviation 3, a command and the previous action."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def __deepcopy__(self, memo):
        raise TypeError("The simulator cannot be copied")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.command = self.np_random.random()
        return self.step([0.0])[0], {}

    def step(self, action):
        observation = np.array([self.np_random.normal(0, 3), self.command, action[0]])
        return observation, 0.0, observation[0] > 5, False, {"is_success": True, "name": "a", "array": observation}


def test_default_config_follows_from_model_and_observation():
    env = gym.make(QUADRUPED_ID)
    expected_trajectory = collect_trajectory(env)
    config = create_default_perturbations(env)
    np.testing.assert_array_equal(collect_trajectory(env), expected_trajectory)

    kinds = "friction mass:* gain:* kp kd damping armature frictionloss joint_offset:* mass:trunk com:trunk"
    assert list(config.parameters) == kinds.split()
    # The trunk has 2 kg of the robot's 2.9 kg, and is its longest part, at 0.3 m.
    assert config.parameters["mass:trunk"].low == -0.2
    assert config.parameters["mass:trunk"].high == pytest.approx(0.15 * 2.9, abs=0.006)
    assert config.parameters["com:trunk"] == ParameterRange(-0.012, 0.012, "add")
    assert {name: (group.indices[0], len(group.indices), group.scale) for name, group in config.sensors.items()} == {
        "linear_velocity": (0, 3, 1),
        "angular_velocity": (3, 3, 1),
        "orientation": (6, 3, 1),
        "joint_position": (9, 8, 1),
        "joint_velocity": (17, 8, 0.1),
    }
    assert config.action_latency == Latency(0, 0.02, "seconds")
    assert config.pushes == Pushes("trunk", round(0.5 * 2.9 * 9.81), 0.1, 5)
    assert config.info_keys == ("velocity_error", "yaw_rate_error")


def test_slide_joint_has_linear_quantities_and_no_offset():
    config = create_default_perturbations(gym.make("InvertedPendulum-v5"))
    assert list(config.sensors) == ["position", "joint_position", "linear_velocity", "joint_velocity"]
    assert [name for name in config.parameters if name.startswith("joint_offset")] == ["joint_offset:hinge"]


def test_env_without_simulator_access_has_sensors_from_rollouts():
    config = create_default_perturbations(CommandEnv())
    [group] = config.sensors.values()
    assert (group.indices, group.scale) == ((0,), pytest.approx(3, rel=0.15))
    assert config.info_keys == ("is_success",)


@pytest.mark.parametrize(
    ("make_env", "expected_omissions"),
    [
        (lambda: gym.make("InvertedPendulum-v5"), ["friction", "kp"]),
        (lambda: gym.wrappers.FrameStackObservation(gym.make("InvertedPendulum-v5"), 2), []),
        (lambda: gym.make("CartPole-v1"), ["pushes"]),
        (lambda: gym.make("FrozenLake-v1"), ["parameters", "sensors", "sensor latency", "pushes"]),
        (lambda: DictEnv(has_image=True), ["parameters", "indices [0] of mode from sensors"]),
        (ImageEnv, ["parameters"]),
    ],
)
def test_written_file_equals_default_config_and_applies(make_env, expected_omissions, tmp_path):
    path = tmp_path / "robot.yml"
    omissions = write_default_perturbations(make_env(), path)
    assert load_perturbations(path) == create_default_perturbations(make_env())
    for kind in expected_omissions:
        assert f"# Omitted {kind}: " in path.read_text()
        assert any(omission.startswith(f"Omitted {kind}: ") for omission in omissions)
    env = apply_perturbations(make_env(), path)
    env.reset(seed=0)
    assert env.step(env.action_space.sample())[0] in env.observation_space


def test_existing_file_is_not_overwritten(tmp_path):
    (path := tmp_path / "robot.yml").write_text("version: 1")
    with pytest.raises(FileExistsError, match="robot.yml already exists"):  # noqa: RUF043
        write_default_perturbations(gym.make("CartPole-v1"), path)
    assert path.read_text() == "version: 1"
