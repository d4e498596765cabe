"""Latency in physics steps gives the same results in a vectorized task as in ``DummyVecEnv``."""

import numpy as np
import pytest

from sb3_robust import ActionDelay, DynamicsNoise, ProcessNoise, Push, SensorDelay
from sb3_robust.vec_env.tasks.generic import GenericTask
from tests.support.envs import VECTORIZED_ENV_IDS
from tests.support.parity import assert_same_steps, assert_same_trajectories, make_vec_env_pair


def add_latency(env, action_class=ActionDelay, sensor_class=SensorDelay):
    delay = (0.0, 1.6 * env.unwrapped.dt)
    return sensor_class(action_class(env, delay, "seconds"), delay, "seconds")


def add_perturbations(env):
    env = DynamicsNoise(env, {"mass": (0.8, 1.2)}, probability=0.05, observe_parameters=True)
    env = Push(env, env.unwrapped.model.body(1).name, 20.0, probability=0.1)
    env = ActionDelay(ProcessNoise(env, 0.01, 0.2), (0.0, env.unwrapped.dt), "seconds")
    return add_latency(env)


def is_vectorized(venv):
    return venv.is_batched and not isinstance(venv._stepper.task, GenericTask)


@pytest.mark.parametrize("env_id", [*VECTORIZED_ENV_IDS, "sb3_robust/AntWind-v0"])
def test_latency_matches_dummy_vec_env(env_id):
    reference_env, batched_env = make_vec_env_pair(env_id, add_perturbations)
    assert_same_trajectories(reference_env, batched_env, n_steps=40)
    for settings in ({"enabled": False}, {"enabled": True, "magnitude_scale": 0.3}, {"magnitude_scale": 1.0}):
        for venv in (reference_env, batched_env):
            venv.env_method("configure_noise", indices=[1], **settings)
        assert_same_steps(reference_env, batched_env, n_steps=4)
    assert is_vectorized(batched_env)


@pytest.mark.parametrize("env_id", ["Hopper-v5", "Ant-v5"])
def test_latency_matches_for_subset_of_envs(env_id):
    reference_env, batched_env = make_vec_env_pair(env_id, add_latency)
    assert_same_trajectories(reference_env, batched_env, n_steps=1)
    rng = np.random.default_rng(0)
    for indices in ([0, 2], [1], [1, 2], [0, 1, 2]):
        actions = rng.uniform(-1, 1, (len(indices), *batched_env.action_space.shape))
        expected = [reference_env.envs[index].step(action)[0] for index, action in zip(indices, actions, strict=True)]
        np.testing.assert_array_equal(batched_env.step_envs(np.array(indices), actions).observations, expected)


@pytest.mark.parametrize("env_id", ["HalfCheetah-v5", "Humanoid-v5"])
def test_latency_matches_when_simulation_becomes_unstable(env_id):
    reference_env, batched_env = make_vec_env_pair(env_id, add_latency)
    assert_same_trajectories(reference_env, batched_env, n_steps=2)
    for venv in (reference_env, batched_env):
        for env in venv.envs[1:]:
            env.unwrapped.data.qvel[:] = 1e11
    assert_same_steps(reference_env, batched_env, n_steps=3)
    assert batched_env.get_attr("blow_ups") == [0, 1, 1]


@pytest.mark.parametrize(
    ("env_id", "classes"),
    [
        ("Reacher-v5", {}),
        ("sb3_robust/Walker2dWind-v0", {}),
        ("Hopper-v5", {"action_class": type("CustomActionDelay", (ActionDelay,), {})}),
        ("Hopper-v5", {"sensor_class": type("CustomSensorDelay", (SensorDelay,), {})}),
    ],
)
def test_latency_that_task_does_not_support_runs_in_each_env(env_id, classes):
    reference_env, batched_env = make_vec_env_pair(env_id, lambda env: add_latency(env, **classes))
    assert_same_trajectories(reference_env, batched_env, n_steps=10)
    assert not is_vectorized(batched_env)
