from functools import partial

import mujoco
import numpy as np
import pytest

from sb3_robust import ProcessNoise, connect
from tests.support.agents import make_agent
from tests.support.builtin_envs import make_builtin_env
from tests.support.envs import sample_actions
from tests.support.parity import assert_same_trajectories, make_vec_env_pair

JOINT_ANGLES, HAND_POSITION, TARGET_OFFSET = slice(0, 7), slice(14, 17), slice(17, 20)


def test_reward_is_negative_squared_distance_to_observed_target():
    env = make_builtin_env("ArmTracking")
    observation, _ = env.reset(seed=0)
    for action in sample_actions(env, 30):
        target = observation[HAND_POSITION] + observation[TARGET_OFFSET]
        observation, reward, *_ = env.step(action)
        assert reward == pytest.approx(-np.sum((env.unwrapped.data.body("tips_arm").xpos - target) ** 2))


def test_observed_hand_position_matches_perturbed_joint_angles():
    env = ProcessNoise(make_builtin_env("ArmTracking"), 0.1)
    task = env.unwrapped
    reference_data = mujoco.MjData(task.model)
    env.reset(seed=0)
    for step_index, action in enumerate(sample_actions(env, 4)):
        observation, *_ = env.step(action)
        reference_data.qpos[:] = observation[JOINT_ANGLES]
        mujoco.mj_kinematics(task.model, reference_data)
        # Body positions lag the joint angles by one physics step. The noise moves the hand by about 0.05 m.
        np.testing.assert_allclose(observation[HAND_POSITION], reference_data.body("tips_arm").xpos, atol=0.02)
        target = observation[HAND_POSITION] + observation[TARGET_OFFSET]
        np.testing.assert_allclose(target, task.state.inputs[0, step_index + 1])


@pytest.mark.parametrize("attack", ["random", "critic"])
def test_batched_process_noise_matches_dummy_vec_env(attack):
    wrapper_class = partial(ProcessNoise, epsilon=0.05, probability=0.5, attack=attack)
    reference_venv, batched_venv = make_vec_env_pair("sb3_robust/ArmTracking-v0", wrapper_class)
    agent = make_agent(reference_venv)
    for env in (reference_venv, batched_venv):
        connect(env, agent)
    assert_same_trajectories(reference_venv, batched_venv, n_steps=30)
    assert batched_venv.is_batched
    np.testing.assert_array_equal(
        *([env.unwrapped.data.mocap_pos for env in venv.envs] for venv in (batched_venv, reference_venv))
    )
