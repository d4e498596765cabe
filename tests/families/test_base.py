"""Properties that all families share."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env

from sb3_robust import BatchVecEnv, KwargsFamily, ObserveLastStep, ParameterFamily, ProcessNoise
from sb3_robust.families import get_family
from tests.support.builtin_envs import make_builtin_env
from tests.support.envs import sample_actions


def make_hopper_family(max_episode_steps=None, **kwargs):
    train_factors, test_factors = [{"mass": 0.5}, {"mass": 1.0}, {"friction": 0.5}], [{"mass": 2.0, "friction": 0.7}]
    return ParameterFamily(
        gym.make("Hopper-v5", max_episode_steps=max_episode_steps), train_factors, test_factors, **kwargs
    )


BATCHABLE_FAMILIES = {
    **{name: partial(make_builtin_env, name) for name in ("Spaceship", "SwimmerCurrent", "AntWind", "AntLegs")},
    **{name: partial(make_builtin_env, name) for name in ("HalfCheetahRotation", "HalfCheetahInversion")},
    "Hopper": make_hopper_family,
}
FAMILIES = {
    **BATCHABLE_FAMILIES,
    "Pendulum": partial(KwargsFamily, "Pendulum-v1", train=[{"g": 5.0}, {"g": 10.0}], test=[{"g": 7.0}]),
}


def compute_final_observation(env, seed, options=None):
    env.reset(seed=seed, options=options)
    observations = [env.step(action)[0] for action in sample_actions(env, 10)]
    return tuple(observations[-1])


@pytest.mark.parametrize("family_name", FAMILIES)
def test_family_passes_env_checker(family_name):
    check_env(FAMILIES[family_name](), skip_render_check=True)


@pytest.mark.parametrize("family_name", FAMILIES)
def test_split_and_member_arguments_select_dynamics(family_name):
    make_env = FAMILIES[family_name]
    env, test_env, fixed_member_env = make_env(), make_env(split="test"), make_env(member=1)
    family = get_family(env)
    for seed in range(3):
        members_by_observation = {
            compute_final_observation(env, seed, {"member": member}): member for member in range(len(family.settings))
        }
        assert len(members_by_observation) == len(family.settings)
        assert members_by_observation[compute_final_observation(env, seed)] in family.train
        assert members_by_observation[compute_final_observation(test_env, seed)] in family.test
        assert members_by_observation[compute_final_observation(fixed_member_env, seed)] == 1


@pytest.mark.parametrize("family_name", BATCHABLE_FAMILIES)
def test_batched_family_matches_dummy_vec_env(family_name):
    def make_env():
        env = FAMILIES[family_name](max_episode_steps=12)
        return ObserveLastStep(env if family_name == "Spaceship" else ProcessNoise(env, 0.01, probability=0.3))

    reference_venv, batched_venv = (make_vec_env(make_env, 3, seed=0, vec_env_cls=cls) for cls in (None, BatchVecEnv))
    np.testing.assert_array_equal(batched_venv.reset(), reference_venv.reset())
    for actions in np.reshape(sample_actions(reference_venv, 120), (40, 3, -1)):
        observations, rewards, dones, _ = batched_venv.step(actions)
        np.testing.assert_equal((observations, rewards, dones), reference_venv.step(actions)[:3])
        appended_values = np.column_stack([actions, rewards]) * ~dones[:, None]
        np.testing.assert_allclose(observations[:, -appended_values.shape[1] :], appended_values, rtol=1e-6)
    assert batched_venv.is_batched


def test_get_family_returns_outermost_family():
    env = ParameterFamily(make_builtin_env("AntWind"), train=[{"mass": 0.5}], test=[{"mass": 2.0}])
    assert get_family(ObserveLastStep(env)) is env.family


def test_get_family_rejects_non_family_env():
    with pytest.raises(ValueError, match="Pendulum-v1 is not a family"):
        get_family(gym.make("Pendulum-v1"))
