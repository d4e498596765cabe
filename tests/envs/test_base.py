"""Properties that all input-driven tasks share."""

from functools import partial

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env

from sb3_robust import BatchVecEnv, DynamicsNoise, ObservationNoise, ProcessNoise, connect
from sb3_robust.inputs import INPUT_POSITION_KEY
from tests.support.agents import make_agent
from tests.support.builtin_envs import collect_rewards, make_builtin_env
from tests.support.envs import collect_trajectory, sample_actions

SHORT_EPISODE_KWARGS = {
    "GridWorld": {"n_steps": 20},
    "LoadBalance": {"n_jobs": 20},
    "LoadBalanceTwoServers": {"n_jobs": 20},
    "Bitrate": {"n_chunks": 20},
    "Battery": {"n_hours": 20},
    "Walker2dWind": {"max_episode_steps": 20},
    "HalfCheetahTiles": {"max_episode_steps": 20},
    "ArmTracking": {"max_episode_steps": 20},
}
TASKS = list(SHORT_EPISODE_KWARGS)


def collect_sequence_ids(env, steps_per_episode):
    actions, sequence_ids = sample_actions(env, steps_per_episode), []
    for seed in (1, None, None):
        env.reset(seed=seed)
        infos = [env.step(action)[4] for action in actions]
        sequence_ids.append(infos[-1][INPUT_POSITION_KEY][0])
    return sequence_ids


@pytest.mark.parametrize("observe_input", [True, False])
@pytest.mark.parametrize("task", TASKS)
def test_task_passes_env_checker(task, observe_input):
    env = make_builtin_env(task, observe_input=observe_input, **SHORT_EPISODE_KWARGS[task])
    check_env(env.unwrapped, skip_render_check=True)


@pytest.mark.parametrize("observe_input", [True, False])
@pytest.mark.parametrize("task", TASKS)
def test_batched_task_matches_dummy_vec_env(task, observe_input):
    def make_env():
        env = make_builtin_env(task, observe_input=observe_input, **SHORT_EPISODE_KWARGS[task])
        return ObservationNoise(env, 0.1, probability=0.5)

    reference_venv, batched_venv = (make_vec_env(make_env, 3, seed=0, vec_env_cls=cls) for cls in (None, BatchVecEnv))
    np.testing.assert_array_equal(batched_venv.reset(), reference_venv.reset())
    action_batches = np.reshape(sample_actions(reference_venv, 150), (50, 3, *reference_venv.action_space.shape))
    for step_index, actions in enumerate(action_batches):
        *expected_arrays, expected_infos = reference_venv.step(actions)
        *actual_arrays, actual_infos = batched_venv.step(actions)
        np.testing.assert_equal(actual_arrays, expected_arrays)
        for actual_info, expected_info in zip(actual_infos, expected_infos, strict=True):
            assert actual_info.keys() == expected_info.keys()
            assert actual_info[INPUT_POSITION_KEY] == expected_info[INPUT_POSITION_KEY]
        # After env 1 is reset, the envs are at different input indices.
        if step_index == 7:
            np.testing.assert_equal(
                *(env.env_method("reset", indices=1)[0][0] for env in (batched_venv, reference_venv))
            )
    assert batched_venv.is_batched


@pytest.mark.parametrize("task", TASKS)
def test_sequence_id_determines_rewards(task):
    env = make_builtin_env(task)
    actions = sample_actions(env, 12)
    rewards = collect_rewards(env, actions, sequence_id=3)
    np.testing.assert_array_equal(collect_rewards(env, actions, sequence_id=3), rewards)
    assert np.abs(collect_rewards(env, actions, sequence_id=4) - rewards).max() > 1e-3


@pytest.mark.parametrize("task", TASKS)
def test_sequence_ids_are_independent_of_episode_length(task):
    env = make_builtin_env(task)
    sequence_ids = collect_sequence_ids(env, steps_per_episode=1)
    assert collect_sequence_ids(env, steps_per_episode=5) == sequence_ids
    assert len(set(sequence_ids)) == 3


@pytest.mark.parametrize("task", TASKS)
def test_split_determines_sign_of_sequence_ids(task):
    assert min(collect_sequence_ids(make_builtin_env(task), steps_per_episode=1)) >= 0
    assert max(collect_sequence_ids(make_builtin_env(task, split="test"), steps_per_episode=1)) < 0


@pytest.mark.parametrize("task", TASKS)
def test_observe_input_extends_observation(task):
    assert len(make_builtin_env(task, observe_input=True).reset()[0]) > len(
        make_builtin_env(task, observe_input=False).reset()[0]
    )


@pytest.mark.parametrize("task", ["Walker2dWind", "HalfCheetahTiles"])
@pytest.mark.parametrize(
    "wrapper",
    [
        partial(ProcessNoise, epsilon=0.01, attack="critic"),
        partial(DynamicsNoise, parameters={"mass:torso": (0.5, 0.9), "damping": (1.5, 2.0)}, probability=0.2),
    ],
    ids=["process", "dynamics"],
)
def test_noise_and_inputs_both_affect_mujoco_task(task, wrapper):
    env = wrapper(make_builtin_env(task, max_episode_steps=10))
    connect(env, make_agent(env))
    assert not np.allclose(collect_trajectory(env), collect_trajectory(make_builtin_env(task, max_episode_steps=10)))
    actions = sample_actions(env, 8)
    reward_differences = collect_rewards(env, actions, sequence_id=3) - collect_rewards(env, actions, sequence_id=4)
    assert np.abs(reward_differences).max() > 1e-3
    if task == "HalfCheetahTiles":
        np.testing.assert_allclose(env.unwrapped.model.dof_damping[9:], 30 * env.unwrapped.state.inputs[0, :, 0])


@pytest.mark.parametrize(
    ("task", "kwargs"),
    [
        ("LoadBalance", {"rates": [1] * 10}),
        ("Bitrate", {"n_chunks": 9}),
    ],
)
def test_envs_with_different_settings_are_not_batched(task, kwargs):
    assert not BatchVecEnv([partial(make_builtin_env, task), partial(make_builtin_env, task, **kwargs)]).is_batched


@pytest.mark.parametrize("action", [-1, 10, 0.5])
def test_invalid_discrete_action_raises_value_error(action):
    env = BatchVecEnv([partial(make_builtin_env, "LoadBalance")] * 2)
    env.reset()
    with pytest.raises(ValueError, match=r"must be in Discrete\(10\)"):
        env.step(np.array([0, action]))
