"""Applying a perturbation config."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from sb3_robust import ActionDelay, DynamicsNoise, ObservationNoise, Push, SensorBias, SensorDelay, apply_perturbations
from sb3_robust.simulators.mujoco import parameter_effects
from tests.support.dict_env import DictEnv
from tests.support.envs import collect_trajectory
from tests.support.parity import assert_same_trajectories, make_vec_env_pair
from tests.support.quadruped import QUADRUPED_CONFIG, QUADRUPED_ID

PUSHES = {"body": "trunk", "force": 20, "duration": 0.06, "interval": 0.2}


def test_empty_config_returns_same_env():
    env = gym.make("FrozenLake-v1")
    assert apply_perturbations(env, {}) is env


def test_config_equals_stack_of_wrappers():
    config = {
        "parameters": {"kp:*": [0.5, 1.5]},
        "sensors": {"gyro": {"indices": "3:6", "noise": 0.5, "bias": 0.25, "scale": 2}},
        "latency": {"action": {"seconds": [0, 0.02]}, "sensor": {"steps": [1, 2]}},
        "pushes": PUSHES,
    }
    mask = np.isin(np.arange(35), [3, 4, 5])
    env = DynamicsNoise(gym.make(QUADRUPED_ID), {"kp:*": (0.5, 1.5)})
    env = ActionDelay(Push(env, "trunk", 20, probability=0.1, duration=3, norm="l2"), (0, 0.02), units="seconds")
    env = ObservationNoise(SensorBias(SensorDelay(env, (1, 2), mask=mask), 0.5, mask=mask), 1.0, mask=mask)
    actual = collect_trajectory(apply_perturbations(gym.make(QUADRUPED_ID), config))
    np.testing.assert_allclose(actual, collect_trajectory(env), rtol=0, atol=1e-12)


def test_batched_envs_match_dummy_envs():
    dummy_env, batch_env = make_vec_env_pair(QUADRUPED_ID, partial(apply_perturbations, config=QUADRUPED_CONFIG))
    assert batch_env.is_batched
    assert_same_trajectories(dummy_env, batch_env, n_steps=30)


def test_dict_entries_get_noise_of_their_group():
    sensors = {
        "first": {"key": "velocity", "indices": 0, "noise": 0.5, "scale": 4},
        "last": {"key": "velocity", "indices": 2, "noise": 3, "distribution": "gaussian"},
    }
    envs = DictEnv(), apply_perturbations(DictEnv(), {"sensors": sensors})
    observation_pairs = [[env.reset(seed=seed)[0] for env in envs] for seed in range(300)]
    errors = np.array([noisy["velocity"] - clean["velocity"] for clean, noisy in observation_pairs])
    assert errors.std(axis=0) == pytest.approx([2 / np.sqrt(3), 0, 3], rel=0.15)
    assert 1.9 < np.abs(errors[:, 0]).max() <= 2
    assert all((clean["position"] == noisy["position"]).all() for clean, noisy in observation_pairs)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"parameters": {"friction": [0.5, 1], "mass:trnk": [1, 2]}}, "Did you mean 'mass:trunk'"),
        ({"parameters": {"MASS": [1, 2]}}, "Did you mean 'mass'"),
        ({"pushes": PUSHES | {"body": "TRUNK"}}, "Did you mean 'trunk'"),
        ({"pushes": PUSHES | {"duration": 0.005}}, r"at least one step \(0.02 s\)"),
        ({"pushes": PUSHES | {"duration": 0.011, "interval": 0.012}}, "interval must be at least one step"),
        ({"sensors": {"a": {"indices": "30:36"}}}, "sensors.a.indices must be less than 35"),
        ({"sensors": {"a": {"indices": "0:4"}, "b": {"indices": 3}}}, "sensors.a and sensors.b must not overlap"),
        ({"sensors": {"a": {"indices": "0:4", "scale": [1, 2]}}}, "or 4 numbers"),
        ({"sensors": {"a": {"key": "state"}}}, "requires a Dict"),
    ],
)
def test_invalid_entry_is_rejected_without_testing_parameters(config, message, monkeypatch):
    monkeypatch.delattr(parameter_effects, "mujoco")
    with pytest.raises(ValueError, match=message):
        apply_perturbations(gym.make(QUADRUPED_ID), {"parameters": {"friction": [0.5, 1]}} | config)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sensors: {a: {key: velocty}}", "Did you mean 'velocity'"),
        ("sensors: {a: {indices: 0}}", "sensors.a must have a key"),
        ("sensors: {a: {key: count, noise: 2}}", "floating-point"),
        ("parameters: {mass: [1, 2]}", "DictEnv is not supported"),
        ("pushes: {body: a, force: 1, duration: 1, interval: 2}", "DictEnv is not supported"),
        ("latency: {action: {seconds: 0.1}}", "seconds"),
    ],
)
def test_inapplicable_entry_is_rejected_with_file_name(text, message, tmp_path):
    (tmp_path / "robot.yml").write_text(text)
    with pytest.raises(ValueError, match=f"robot.yml: .*{message}"):
        apply_perturbations(DictEnv(), tmp_path / "robot.yml")


@pytest.mark.parametrize("name", ["action", "sensor"])
@pytest.mark.parametrize(("seconds", "message"), [(20, "length of an episode, 10 seconds"), (1e-5, "physics step")])
def test_inapplicable_latency_is_rejected_with_its_name(name, seconds, message):
    config = {"sensors": {"gyro": {"indices": "3:6"}}, "latency": {name: {"seconds": [0, seconds]}}}
    with pytest.raises(ValueError, match=f"latency.{name}: .*{message}"):
        apply_perturbations(gym.make(QUADRUPED_ID, max_episode_steps=500), config)
