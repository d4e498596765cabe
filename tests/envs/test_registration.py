"""Properties of every registered `sb3_robust/*` env."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.mujoco import MujocoEnv

from sb3_robust import ProcessNoise
from tests.support.envs import collect_trajectory

ENV_IDS = [env_id for env_id in gym.registry if env_id.startswith("sb3_robust/")]


def test_import_registers_all_tasks():
    assert len(ENV_IDS) == 14


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_process_noise_perturbs_mujoco_tasks_and_rejects_other_tasks(env_id):
    env = gym.make(env_id)
    if isinstance(env.unwrapped, MujocoEnv):
        clean_trajectory = collect_trajectory(env, n_steps=3)
        assert not np.allclose(collect_trajectory(ProcessNoise(env, 0.01), n_steps=3), clean_trajectory)
    else:
        with pytest.raises(ValueError, match="process noise requires access to the simulator"):
            ProcessNoise(env, 0.01)
