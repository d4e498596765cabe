"""Each test fails if Gymnasium renames a private attribute, or stops using it."""

import inspect

import gymnasium as gym
import numpy as np
import pytest

from sb3_robust.common import gymnasium_internals as internals

#: For each attribute of ``TaskSettings``: an env, its constructor argument, and a value other than the default.
TASK_ARGUMENTS = {
    "contact_cost_range": ("Humanoid-v5", "contact_cost_range", (-2.0, 3.0)),
    "contact_cost_weight": ("Ant-v5", "contact_cost_weight", 0.3),
    "contact_force_range": ("Ant-v5", "contact_force_range", (-2.0, 3.0)),
    "ctrl_cost_weight": ("Hopper-v5", "ctrl_cost_weight", 0.3),
    "exclude_current_positions": ("Hopper-v5", "exclude_current_positions_from_observation", False),
    "forward_reward_weight": ("Hopper-v5", "forward_reward_weight", 0.3),
    "healthy_angle_range": ("Hopper-v5", "healthy_angle_range", (-2.0, 3.0)),
    "healthy_reward": ("Hopper-v5", "healthy_reward", 0.3),
    "healthy_state_range": ("Hopper-v5", "healthy_state_range", (-2.0, 3.0)),
    "healthy_z_range": ("Hopper-v5", "healthy_z_range", (-2.0, 3.0)),
    "include_actuator_forces": ("Humanoid-v5", "include_qfrc_actuator_in_observation", False),
    "include_body_velocities": ("Humanoid-v5", "include_cvel_in_observation", False),
    "include_contact_forces": ("Ant-v5", "include_cfrc_ext_in_observation", False),
    "include_inertias": ("Humanoid-v5", "include_cinert_in_observation", False),
    "main_body": ("Ant-v5", "main_body", "torso"),
    "reward_control_weight": ("Reacher-v5", "reward_control_weight", 0.3),
    "reward_dist_weight": ("Reacher-v5", "reward_dist_weight", 0.3),
    "terminate_when_unhealthy": ("Hopper-v5", "terminate_when_unhealthy", False),
}


@pytest.mark.parametrize("name", inspect.get_annotations(internals.TaskSettings))
def test_task_setting_equals_constructor_argument(name):
    env_id, argument_name, value = TASK_ARGUMENTS[name]
    env = gym.make(env_id, **{argument_name: value}).unwrapped
    assert getattr(internals.TaskSettings(env), name) == value


@pytest.mark.parametrize("env_id", ["Hopper-v5", "Reacher-v4", "Pendulum-v1"])
def test_computed_observation_equals_reset_observation(env_id):
    env = gym.make(env_id).unwrapped
    expected, _ = env.reset(seed=0)
    np.testing.assert_array_equal(internals.compute_observation(env), expected)


def test_instance_attributes_differ_only_in_settings_that_affect_step():
    envs = [gym.make("Hopper-v5", reset_noise_scale=value, healthy_reward=value).unwrapped for value in (0.1, 0.2)]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    first_attributes, second_attributes = map(internals.get_instance_attributes, envs)
    assert [
        name for name in first_attributes if name.startswith("_") and first_attributes[name] != second_attributes[name]
    ] == ["_healthy_reward"]


def test_classic_control_clone_omits_pygame_objects(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with gym.make("CartPole-v1", render_mode="rgb_array") as env:
        env.reset(seed=0)
        env.render()
        clone = internals.clone_env(env.unwrapped)
        assert not any(type(value).__module__.startswith("pygame") for value in vars(clone).values())
        np.testing.assert_array_equal(clone.step(1)[0], env.step(1)[0])


def test_advance_time_limits_truncates_at_max_episode_steps():
    env = gym.make("Pendulum-v1", max_episode_steps=3)
    assert type(env) in internals.get_time_limit_classes()
    env.reset(seed=0)
    assert [internals.advance_time_limits([env]) for _ in range(3)] == [[], [], [0]]
    assert env.step(np.zeros(1))[3]
