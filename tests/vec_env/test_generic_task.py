"""``BatchVecEnv`` on users' own MuJoCo envs."""

import threading
from functools import partial

import mujoco
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_robust import ActionDelay, BatchVecEnv, DynamicsNoise, ObservationNoise, ProcessNoise, Push, SensorDelay
from tests.support.parity import assert_same_info
from tests.support.xml_envs import LEG_ENV_CLASSES, DictLegEnv, LegEnv


def add_perturbations(env):
    is_plain = type(env.unwrapped) in (LegEnv, DictLegEnv)
    delay = {"delay": (0.0, 0.03), "units": "seconds"} if is_plain else {"delay": (0, 2)}
    env = Push(DynamicsNoise(env, {"mass:*": (0.8, 1.2)}, probability=0.1), "base", 20.0, probability=0.2)
    return ObservationNoise(SensorDelay(ActionDelay(ProcessNoise(env, 0.01, 0.5), **delay), **delay), 0.01)


def compare_vec_envs(env_class, wrapper=lambda env: env):
    """Assert that both VecEnvs give the same results, and return the ``BatchVecEnv``."""
    env_fns, all_results = [lambda: wrapper(Monitor(TimeLimit(env_class(), 15)))] * 5, []
    for venv in (DummyVecEnv(env_fns), BatchVecEnv(env_fns, n_threads=2)):
        np.random.seed(0)
        venv.seed(0)
        actions = np.random.default_rng(0).uniform(-1, 1, (35, 5, 2)).astype(np.float32)
        all_results.append([(venv.reset(), []), *map(venv.step, actions)])
    for (*expected, expected_infos), (*actual, actual_infos) in zip(*all_results, strict=True):
        np.testing.assert_equal(actual, expected)
        for expected_info, actual_info in zip(expected_infos, actual_infos, strict=True):
            np.testing.assert_equal(*(info.pop("terminal_observation", 0) for info in (actual_info, expected_info)))
            assert_same_info(expected_info, actual_info)
    return venv


@pytest.mark.parametrize("env_class", LEG_ENV_CLASSES)
def test_perturbed_custom_env_matches_dummy_vec_env(env_class):
    assert compare_vec_envs(env_class, add_perturbations).is_batched


def test_env_with_global_generator_is_stepped_serially(caplog):
    class GlobalNoiseEnv(LegEnv):
        def step(self, action):
            observation, *rest = super().step(action + np.random.normal(0, 0.1, 2))
            return observation + np.random.normal(0, 0.1), *rest

    assert not compare_vec_envs(GlobalNoiseEnv).is_batched
    assert "global random number generator" in caplog.text


def test_only_physics_run_on_other_threads(monkeypatch):
    env_threads, barrier, native_step = set(), threading.Barrier(2, timeout=60), mujoco.mj_step

    class RecordingEnv(LegEnv):
        def _get_obs(self):
            env_threads.add(threading.get_ident())
            return super()._get_obs()

    venv = BatchVecEnv([RecordingEnv] * 2, n_threads=2)
    venv.reset()
    venv.step(np.zeros((2, 2)))
    # The barrier passes only if two physics calls run at the same time.
    monkeypatch.setattr(mujoco, "mj_step", lambda *args: (barrier.wait(), native_step(*args)))
    venv.step(np.zeros((2, 2)))
    assert env_threads == {threading.get_ident()}


def test_exception_in_env_propagates_and_restores_mujoco():
    class FailingEnv(LegEnv):
        def step(self, action):
            result = super().step(action)
            if action[0] > 0:
                raise ZeroDivisionError
            return result

    native_step = mujoco.mj_step
    venv = BatchVecEnv([lambda: ActionDelay(LegEnv(), 0.01, "seconds"), FailingEnv, LegEnv], n_threads=2)
    venv.reset()
    venv.step(np.zeros((3, 2)))
    with pytest.raises(ZeroDivisionError):
        venv.step(np.ones((3, 2)))
    assert mujoco.mj_step is native_step


def test_envs_that_share_a_model_are_stepped_serially():
    envs = [LegEnv(), LegEnv()]
    envs[1].model = envs[0].model
    assert not BatchVecEnv([partial(envs.__getitem__, index) for index in range(2)]).is_batched
