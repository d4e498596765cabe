import gymnasium as gym
import mujoco
import numpy as np
import pytest

from sb3_robust import ProcessNoise
from tests.support.envs import V4_ENV_IDS, V5_ENV_IDS, get_state, sample_actions
from tests.support.noise_wrappers import run_first_step

MUJOCO_ENV_IDS = V5_ENV_IDS + V4_ENV_IDS


@pytest.mark.parametrize("env_id", MUJOCO_ENV_IDS)
def test_large_noise_preserves_joint_limits_quaternion_norms_and_goals(env_id):
    noisy_env, clean_env = ProcessNoise(gym.make(env_id), 2.0), gym.make(env_id)
    model, noisy_data, clean_data = noisy_env.unwrapped.model, noisy_env.unwrapped.data, clean_env.unwrapped.data
    for seed in range(5):
        for env in (noisy_env, clean_env):
            env.reset(seed=seed)
            env.step(*sample_actions(env, 1, seed))
        for joint in map(model.joint, range(model.njnt)):
            position_index, velocity_index = joint.qposadr[0], joint.dofadr[0]
            if joint.limited[0]:
                assert joint.range[0] <= noisy_data.qpos[position_index] <= joint.range[1], joint.name
            if joint.type[0] == int(mujoco.mjtJoint.mjJNT_FREE):
                quaternion_slice = slice(position_index + 3, position_index + 7)
                assert np.linalg.norm(noisy_data.qpos[quaternion_slice]) == pytest.approx(1, abs=1e-12)
                assert not np.allclose(noisy_data.qpos[quaternion_slice], clean_data.qpos[quaternion_slice], atol=0.01)
            if joint.name.startswith(("goal", "target", "obj")):
                assert noisy_data.qpos[position_index] == clean_data.qpos[position_index], joint.name
                assert noisy_data.qvel[velocity_index] == clean_data.qvel[velocity_index], joint.name


@pytest.mark.parametrize("env_id", [env_id for env_id in MUJOCO_ENV_IDS if "Pendulum" not in env_id])
def test_reward_after_process_noise_equals_reward_after_set_state(env_id):
    noisy_env, clean_env, _, _ = run_first_step(env_id, 0.1)
    # Only `set_state` removes the lag of the body positions, which is small with these tasks' RK4 integrator.
    clean_env.unwrapped.set_state(noisy_env.unwrapped.data.qpos, noisy_env.unwrapped.data.qvel)
    action = np.zeros(clean_env.action_space.shape)
    assert noisy_env.step(action)[1] == pytest.approx(clean_env.step(action)[1], abs=1e-3)


@pytest.mark.parametrize(
    ("env_id", "n_reward_coordinates"), [("Hopper-v5", 1), ("Ant-v5", 2), ("HumanoidStandup-v5", 3)]
)
def test_coordinates_that_determine_reward_are_not_perturbed_even_if_observed(env_id, n_reward_coordinates):
    env_kwargs = {"exclude_current_positions_from_observation": False}
    noisy_env, clean_env, _, _ = run_first_step(env_id, 0.1, env_kwargs=env_kwargs)
    state_change = get_state(noisy_env) - get_state(clean_env)
    assert not state_change[:n_reward_coordinates].any()
    assert state_change[n_reward_coordinates]


def test_joint_beyond_soft_limit_moves_toward_limit_by_epsilon():
    noisy_env, clean_env = ProcessNoise(gym.make("Hopper-v5"), 1e-4), gym.make("Hopper-v5")
    for env in (noisy_env, clean_env):
        env.reset(seed=0)
        env.unwrapped.data.qpos[3] = 0.5
        env.step(np.zeros(3))
    assert get_state(clean_env)[3] > clean_env.unwrapped.model.jnt_range[3, 1] + 0.1
    assert get_state(noisy_env)[3] == pytest.approx(get_state(clean_env)[3] - 1e-4, abs=1e-12)
