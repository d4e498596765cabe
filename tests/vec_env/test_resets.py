"""The envs that finish in the same step are reset together, with the same results as in ``DummyVecEnv``."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_robust import BatchVecEnv, DynamicsNoise, ObservationNoise, Push, SensorBias
from sb3_robust.perturbations.episode_sampler import EpisodeDistribution, EpisodeSampler
from sb3_robust.simulators.mujoco.parameter_catalog import ParameterCatalog
from tests.support.noise_wrappers import apply_wrappers
from tests.support.parity import assert_same_trajectories, make_vec_env_pair

PARAMETERS = {
    **dict.fromkeys(("mass:*", "friction", "damping", "armature", "gain:*", "gravity"), (0.8, 1.2)),
    **dict.fromkeys(("com.x:torso", "joint_offset:*"), (-0.02, 0.02)),
}
add_dynamics_noise = partial(DynamicsNoise, parameters=PARAMETERS)


@pytest.fixture
def batch_sizes(monkeypatch):
    """The number of models in each computation of parameter values."""
    sizes, compute_batch_fields = [], ParameterCatalog.compute_batch_fields

    def record_batch_size(catalog, models, samples):
        sizes.append(len(models))
        return compute_batch_fields(catalog, models, samples)

    monkeypatch.setattr(ParameterCatalog, "compute_batch_fields", record_batch_size)
    return sizes


def test_parameters_of_finished_envs_are_computed_in_one_call(batch_sizes):
    wrappers = [partial(SensorBias, epsilon=0.1), add_dynamics_noise, partial(Push, bodies="torso", epsilon=1.0)]
    venv = BatchVecEnv([lambda: apply_wrappers(wrappers, gym.make("Hopper-v5", max_episode_steps=1))] * 5)
    venv.reset()
    batch_sizes.clear()
    venv.step(np.zeros((5, 3)))
    assert batch_sizes == [5]


def test_sampled_episodes_match_dummy_vec_env():
    wrappers = [add_dynamics_noise, partial(ObservationNoise, epsilon=0.1, probability=0.5), EpisodeSampler]
    venvs = make_vec_env_pair("Hopper-v5", partial(apply_wrappers, wrappers), n_envs=5, max_episode_steps=3)
    for venv in venvs:
        venv.env_method("set_episode_distribution", EpisodeDistribution(clean_probability=0.2))
        venv.reset()
    for _ in range(12):
        expected, actual = (venv.step(np.zeros((5, 3))) for venv in venvs)
        np.testing.assert_array_equal(actual[0], expected[0])
        for key in ("privileged_inputs", "sampled_episode"):
            np.testing.assert_equal([info.get(key) for info in actual[3]], [info.get(key) for info in expected[3]])


@pytest.mark.parametrize("field", ["body_mass", "jnt_limited"])
def test_env_with_another_nominal_model_matches_dummy_vec_env(field):
    venvs = make_vec_env_pair("Hopper-v5", add_dynamics_noise, max_episode_steps=2)
    for venv in venvs:
        getattr(venv.envs[1].unwrapped.model, field)[-1] = 0.5 if field == "body_mass" else False
    assert_same_trajectories(*venvs, n_steps=4)
    np.testing.assert_array_equal(*([env.unwrapped.model.jnt_range for env in venv.envs] for venv in venvs))


def test_overrides_of_reset_and_of_its_hooks_run_for_each_env():
    class ResetCounter(ObservationNoise, vectorized=True):
        n_resets = 0

        def reset(self, **kwargs):
            self.n_resets += 1
            return super().reset(**kwargs)

    class InitialOffset(ObservationNoise, vectorized=True):
        def perturb_initial_observation(self, observation):
            return super().perturb_initial_observation(observation) + 100.0

    wrappers = [add_dynamics_noise, partial(ResetCounter, epsilon=0.1), partial(InitialOffset, epsilon=0.1)]
    reference_env, batched_env = make_vec_env_pair("Hopper-v5", partial(apply_wrappers, wrappers), max_episode_steps=1)
    assert_same_trajectories(reference_env, batched_env, n_steps=2)
    assert (batched_env.step(np.zeros((3, 3)))[0] > 90.0).all()
    assert batched_env.get_attr("n_resets") == [4] * 3


@pytest.mark.parametrize("vec_env_class", [DummyVecEnv, BatchVecEnv])
@pytest.mark.parametrize("method_name", ["reset_model", "do_simulation"])
def test_factor_applies_on_top_of_edit_by_replaced_method_of_stock_task(vec_env_class, method_name):
    venv = vec_env_class([lambda: DynamicsNoise(gym.make("Hopper-v5", max_episode_steps=1), {"mass": (3, 3)})] * 2)
    task = venv.envs[0].unwrapped
    method, nominal_mass = getattr(task, method_name), task.model.body_mass[1]
    venv.reset()

    def edit_mass(*args):
        task.model.body_mass[1] = 2.0 * nominal_mass
        result = method(*args)
        masses.append(task.data.cinert[1, 9])
        return result

    masses = []
    setattr(venv.envs[0].unwrapped, method_name, edit_mass)
    venv.step(np.zeros((2, 3)))
    assert masses == [pytest.approx(6.0 * nominal_mass)]
