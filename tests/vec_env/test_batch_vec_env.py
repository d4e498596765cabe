import copy
import gc
import pickle
import warnings
import weakref

import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_robust import BatchVecEnv
from tests.support.noise_wrappers import add_combined_noise, add_process_noise
from tests.support.parity import assert_same_steps, assert_same_trajectories, make_vec_env_pair


@pytest.mark.parametrize("env_id", ["Hopper-v5", "Ant-v5"])
def test_get_attr_returns_current_simulator_data(env_id):
    reference_env, batched_env = make_vec_env_pair(env_id, add_process_noise)
    assert_same_trajectories(reference_env, batched_env, n_steps=1)
    for _ in range(6):
        assert_same_steps(reference_env, batched_env, n_steps=3)
        for expected, actual in zip(reference_env.get_attr("data"), batched_env.get_attr("data"), strict=True):
            for field in ("time", "qpos", "qvel", "xpos", "geom_xpos", "cam_xpos", "cfrc_ext", "ncon"):
                np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field), err_msg=field)


@pytest.mark.parametrize("env_id", ["Hopper-v5", "Ant-v5"])
def test_env_modifications_take_effect_in_batch(env_id):
    reference_env, batched_env = make_vec_env_pair(env_id, add_process_noise)
    assert_same_trajectories(reference_env, batched_env, n_steps=19)
    for venv in (reference_env, batched_env):
        task = venv.envs[1].unwrapped
        venv.env_method("set_state", task.init_qpos, task.init_qvel + 0.5, indices=0)
        task.model.opt.gravity[2] = -3.0
        task.data.xfrc_applied[1, 0] = 5.0
        venv.env_method("reset", seed=5, indices=2)
        venv.env_method("set_wrapper_attr", "_ctrl_cost_weight", 0.7)
    assert_same_steps(reference_env, batched_env)
    assert batched_env.is_batched


def test_env_method_accepts_iterator_of_indices():
    reference_env, batched_env = make_vec_env_pair("Hopper-v5")
    assert_same_trajectories(reference_env, batched_env, n_steps=1)
    expected, actual = (venv.env_method("state_vector", indices=iter([0, 2])) for venv in (reference_env, batched_env))
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_get_images_renders_current_state(monkeypatch):
    reference_env, batched_env = make_vec_env_pair("Hopper-v5", add_process_noise)
    # Replace OpenGL rendering with a stub that returns the geom positions.
    renderer_class = type(reference_env.envs[0].unwrapped.mujoco_renderer)
    monkeypatch.setattr(renderer_class, "render", lambda renderer, mode: renderer.data.geom_xpos.copy())
    for env in (*reference_env.envs, *batched_env.envs):
        env.set_wrapper_attr("checked_render", True)
    assert_same_trajectories(reference_env, batched_env, n_steps=7)
    np.testing.assert_array_equal(batched_env.get_images(), reference_env.get_images())


def test_step_before_reset_raises_runtime_error():
    _, batched_env = make_vec_env_pair("Hopper-v5")
    with pytest.raises(RuntimeError, match="needs reset"):
        batched_env.step(np.zeros((3, 3)))


def test_step_rejects_wrong_action_shape():
    _, batched_env = make_vec_env_pair("Hopper-v5")
    batched_env.reset()
    with pytest.raises(ValueError, match=r"shape \(3, 3\), got \(3, 1\)"):
        batched_env.step(np.zeros((3, 1)))


@pytest.mark.parametrize("copy_vec_env", [copy.deepcopy, lambda venv: pickle.loads(pickle.dumps(venv))])
def test_copied_vec_env_is_batched_with_identical_results(copy_vec_env):
    reference_env, batched_env = make_vec_env_pair("Hopper-v5", add_combined_noise)
    copied_vec_env = copy_vec_env(batched_env)
    assert_same_trajectories(reference_env, copied_vec_env)
    assert copied_vec_env.is_batched


def test_closed_batch_is_freed_without_cyclic_garbage_collection():
    _, batched_env = make_vec_env_pair("Hopper-v5")
    task_reference = weakref.ref(batched_env._stepper.task)
    gc.disable()
    try:
        batched_env.close()
        del batched_env
        assert task_reference() is None
    finally:
        gc.enable()


def test_ppo_learns_same_weights_as_with_dummy_vec_env():
    expected, actual = (
        PPO("MlpPolicy", VecNormalize(venv), n_steps=32, batch_size=48, n_epochs=2, seed=0).learn(288).policy
        for venv in make_vec_env_pair("Hopper-v5", add_combined_noise)
    )
    assert all(map(th.equal, actual.parameters(), expected.parameters(), strict=True))


def test_mujoco_warning_appears_once_for_all_envs(capfd):
    with warnings.catch_warnings(record=True, action="default") as records:
        make_vec_env("HalfCheetah-v5", 3, vec_env_cls=BatchVecEnv)
    assert sum("settotalmass" in str(record.message) for record in records) == 1
    assert "settotalmass" not in "".join(capfd.readouterr())
