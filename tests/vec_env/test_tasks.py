"""Each batched task gives the same results as in ``DummyVecEnv``."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from tests.support import noise_wrappers
from tests.support.envs import V4_ENV_IDS, V5_ENV_IDS, VECTORIZED_ENV_IDS
from tests.support.parity import assert_same_trajectories, make_vec_env_pair

WRAPPERS = {
    "none": None,
    "process": noise_wrappers.add_process_noise,
    "unobserved": noise_wrappers.add_unobserved_noise,
    "observation": noise_wrappers.add_observation_noise,
    "dynamics": noise_wrappers.add_dynamics_noise,
    "combined": noise_wrappers.add_combined_noise,
}
GENERIC_ENV_IDS = [env_id for env_id in V5_ENV_IDS + V4_ENV_IDS if env_id not in VECTORIZED_ENV_IDS]
COMMON_KWARGS = {"frame_skip": 3, "reset_noise_scale": 0.02}
LOCOMOTION_KWARGS = COMMON_KWARGS | {
    "forward_reward_weight": 2.5,
    "ctrl_cost_weight": 0.3,
    "exclude_current_positions_from_observation": False,
}
ANT_KWARGS = {"main_body": "aux_1", "contact_force_range": (-9, 5), "contact_cost_weight": 0.01}


@pytest.mark.parametrize(
    ("env_id", "wrapper_name"),
    [*product(VECTORIZED_ENV_IDS, WRAPPERS), *product(GENERIC_ENV_IDS, ["none", "combined"])],
)
def test_task_matches_dummy_vec_env(env_id, wrapper_name, tmp_path):
    reference_env, batched_env = make_vec_env_pair(env_id, WRAPPERS[wrapper_name], monitor_directory=tmp_path)
    assert_same_trajectories(reference_env, batched_env)
    assert_same_trajectories(reference_env, batched_env, n_steps=10, dtype=np.float64)
    assert batched_env.is_batched
    assert batched_env.env_method("get_total_steps") == reference_env.env_method("get_total_steps")
    expected_log, actual_log = (
        pd.read_csv(tmp_path / type(venv).__name__ / "1.monitor.csv", skiprows=1, usecols=["r", "l"])
        for venv in (reference_env, batched_env)
    )
    assert len(expected_log) >= 2
    assert actual_log.equals(expected_log)


@pytest.mark.parametrize(
    ("env_id", "env_kwargs"),
    [
        ("InvertedPendulum-v5", COMMON_KWARGS),
        ("Reacher-v5", {"frame_skip": 3, "reward_dist_weight": 0.7, "reward_control_weight": 0.3}),
        ("HalfCheetah-v5", LOCOMOTION_KWARGS),
        ("Swimmer-v5", LOCOMOTION_KWARGS),
        ("Hopper-v5", LOCOMOTION_KWARGS | {"healthy_state_range": (-4, 4), "healthy_reward": 3}),
        ("Hopper-v5", {"terminate_when_unhealthy": False, "healthy_z_range": (1.2, 2)}),
        ("Walker2d-v5", LOCOMOTION_KWARGS | {"healthy_angle_range": (-0.3, 0.3), "xml_file": "walker2d.xml"}),
        ("Ant-v5", LOCOMOTION_KWARGS | ANT_KWARGS),
        ("Ant-v5", {"include_cfrc_ext_in_observation": False, "healthy_z_range": (0.5, 0.9)}),
        ("Humanoid-v5", LOCOMOTION_KWARGS | {"contact_cost_range": (0.001, 0.01), "healthy_z_range": (1.3, 2)}),
        ("Humanoid-v5", {"include_cinert_in_observation": False, "include_qfrc_actuator_in_observation": False}),
        ("Humanoid-v5", {"include_cvel_in_observation": False, "include_cfrc_ext_in_observation": False}),
    ],
)
def test_task_with_env_kwargs_matches_dummy_vec_env(env_id, env_kwargs):
    reference_env, batched_env = make_vec_env_pair(env_id, WRAPPERS["process"], **env_kwargs)
    assert_same_trajectories(reference_env, batched_env)
    assert batched_env.is_batched
