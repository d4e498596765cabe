"""``BatchVecEnv`` batches as much of each env as it can, and otherwise steps the envs serially."""

from functools import partial

import gymnasium as gym
import pytest

from sb3_robust import ProcessNoise, Push, Wind
from tests.support.noise_wrappers import add_combined_noise, add_process_noise
from tests.support.parity import assert_same_steps, assert_same_trajectories, make_vec_env_pair


class NegatingNoise(ProcessNoise):
    def step(self, action):
        return super().step(-action)


class CustomPush(Push):
    pass


def remove_control_cost(env):
    env.unwrapped.control_cost = lambda action: 0.0
    return env


@pytest.mark.parametrize(
    "wrapper",
    [
        remove_control_cost,
        partial(gym.wrappers.ClipReward, max_reward=0.5),
        partial(NegatingNoise, epsilon=0.01),
        lambda env: Wind(gym.wrappers.ClipAction(Push(add_combined_noise(env), "torso", 30, 0.3)), "torso", 5),
        partial(CustomPush, bodies="torso", epsilon=30, probability=0.3),
    ],
)
def test_physics_are_batched_under_any_wrapper(wrapper, caplog):
    reference_env, batched_env = make_vec_env_pair("Hopper-v5", wrapper)
    assert_same_trajectories(reference_env, batched_env)
    assert batched_env.is_batched
    assert not caplog.messages


@pytest.mark.parametrize(
    ("env_id", "wrapper", "reason"),
    [
        ("sb3_robust/Spaceship-v0", partial(gym.wrappers.ClipReward, max_reward=0.5), "ClipReward"),
        ("Pendulum-v1", add_process_noise, "Pendulum-v1"),
        ("Pendulum-v1", add_combined_noise, "Pendulum"),
    ],
)
def test_unsupported_envs_are_stepped_serially_with_one_warning(env_id, wrapper, reason, caplog):
    reference_env, batched_env = make_vec_env_pair(env_id, wrapper)
    assert_same_trajectories(reference_env, batched_env)
    assert not batched_env.is_batched
    (message,) = caplog.messages
    assert reason in message


def test_results_stay_equal_after_settings_diverge():
    reference_env, batched_env = make_vec_env_pair("Hopper-v5")
    assert_same_trajectories(reference_env, batched_env, n_steps=5)
    for venv in (reference_env, batched_env):
        venv.env_method("set_wrapper_attr", "_healthy_reward", 9.0, indices=1)
    assert_same_steps(reference_env, batched_env)
    assert batched_env.is_batched
