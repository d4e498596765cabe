"""The statistics that an archive receives are those with which it was trained."""

import shutil

import numpy as np
import pytest
from gymnasium.wrappers import FilterObservation
from stable_baselines3 import A2C, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_robust import PPO, MetaA2C, evaluate, export_agent, load_agent
from sb3_robust.agents import Agent
from sb3_robust.common.model_attributes import record_statistics
from tests.evaluation.helpers import save_zoo_run
from tests.support.dict_env import DictEnv
from tests.support.paths import SHARED_DIRECTORY, requires_shared_data
from tests.support.pendulum import ALGORITHM_KWARGS, train_on_pendulum

SHORT_EVALUATION = {"env_id": "Pendulum-v1", "suites": ["nominal"], "episodes": 1}


def train_model(algorithm=A2C, seed=0, n_frames=1):
    env = VecNormalize(make_vec_env("Pendulum-v1", 2, seed=seed))
    kwargs = {"buffer_size": 500, "learning_starts": 500} if algorithm is SAC else ALGORITHM_KWARGS[algorithm]
    env = VecFrameStack(env, n_frames) if n_frames > 1 else env
    return algorithm("MlpPolicy", env, seed=seed, policy_kwargs={"net_arch": [4]}, **kwargs).learn(120)


def get_mean(model):
    return model.get_vec_normalize_env().obs_rms.mean.copy()


@pytest.mark.parametrize(("algorithm", "n_frames"), [(A2C, 1), (A2C, 3), (SAC, 1)])
def test_matching_file_is_verified_and_preferred(algorithm, n_frames, tmp_path):
    model = train_model(algorithm, n_frames=n_frames)
    model.save(tmp_path / "model")
    model.get_vec_normalize_env().save(tmp_path / "vec_normalize.pkl")
    train_model(algorithm, seed=5).env.save(tmp_path / "vecnormalize.pkl")
    agent = load_agent(tmp_path / "model")
    assert np.array_equal(agent.statistics.mean, get_mean(model))
    assert not agent.notes


def test_statistics_of_another_seed_are_rejected(tmp_path):
    train_model().save(tmp_path / "model")
    train_model(seed=5).env.save(tmp_path / "vecnormalize.pkl")
    with pytest.raises(ValueError, match="last observations differ"):
        load_agent(tmp_path / "model")


def test_final_statistics_for_earlier_on_policy_archive_are_reported(tmp_path):
    model = train_model()
    model.save(tmp_path / "best_model")
    model.learn(120, reset_num_timesteps=False).env.save(tmp_path / "vecnormalize.pkl")
    with pytest.warns(UserWarning, match="could not be verified"):
        table = evaluate(tmp_path / "best_model", **SHORT_EVALUATION)
    assert "after 240 steps, and the archive after 120" in str(table.attrs["notes"])


def test_final_statistics_for_earlier_off_policy_archive_are_rejected(tmp_path):
    model = train_model(SAC)
    run_directory = save_zoo_run(tmp_path, model, "Pendulum-v1")
    model.env.obs_rms.update(np.ones((120, 3)))
    model.env.save(run_directory / "Pendulum-v1/vecnormalize.pkl")
    with pytest.raises(ValueError, match="reproduce its last observation with an error"):
        load_agent(run_directory)


def test_earlier_statistics_are_rejected_unless_named(tmp_path):
    model, archive_path, statistics_path = train_model(), tmp_path / "model.zip", tmp_path / "vecnormalize.pkl"
    model.env.save(statistics_path)
    expected_mean = get_mean(model)
    model.learn(120, reset_num_timesteps=False).save(archive_path)
    with pytest.raises(ValueError, match=r"after 120 steps, and the archive after 240.*--statistics"):
        evaluate(archive_path, **SHORT_EVALUATION)
    with pytest.warns(UserWarning, match="uses the specified statistics"):
        table = evaluate(archive_path, **SHORT_EVALUATION, statistics=statistics_path)
    with pytest.warns(UserWarning, match="uses the specified statistics"):
        exported_agent = load_agent(export_agent(archive_path, tmp_path / "exported", statistics=statistics_path)[0])
    assert "after 120 steps" in str(table.attrs["notes"])
    assert np.array_equal(exported_agent.statistics.mean, expected_mean)
    assert exported_agent.notes


@requires_shared_data
@pytest.mark.parametrize("is_swapped", [False, True])
def test_statistics_of_another_published_agent_are_rejected(is_swapped, tmp_path):
    paths = ["trpo/Walker2d-v3_1/Walker2d-v3", "a2c/HalfCheetah-v3_1/HalfCheetah-v3"]
    archive_stem, config_directory = (SHARED_DIRECTORY / "agents" / path for path in paths[:: -1 if is_swapped else 1])
    archive_path = shutil.copy(f"{archive_stem}.zip", tmp_path)
    shutil.copy(config_directory / "vecnormalize.pkl", tmp_path)
    with pytest.raises(ValueError, match="does not contain the VecNormalize statistics"):
        load_agent(archive_path)


def test_unverified_assumption_is_in_report(tmp_path):
    train_on_pendulum(SAC).save(tmp_path / "model")
    with pytest.warns(UserWarning, match="does not record whether"):
        evaluate(tmp_path / "model", tmp_path, **SHORT_EVALUATION)
    assert "trained under VecNormalize" in (tmp_path / "report.html").read_text()


def test_stored_copy_is_used_until_stock_sb3_trains_further(tmp_path):
    model = train_model()
    record_statistics(model)
    model.save(tmp_path / "model")
    expected = get_mean(model)
    model.learn(120).save(tmp_path / "continued")
    with pytest.raises(ValueError, match="statistics are not at"):
        load_agent(tmp_path / "continued")
    model.env.save(tmp_path / "vecnormalize.pkl")
    assert np.array_equal(load_agent(tmp_path / "model").statistics.mean, expected)
    assert np.array_equal(load_agent(tmp_path / "continued").statistics.mean, get_mean(model))


@pytest.mark.parametrize("algorithm", [PPO, MetaA2C])
def test_own_algorithm_stores_its_statistics(algorithm, tmp_path):
    kwargs = {"batch_size": 4} if algorithm is PPO else {"adaptation_steps": 0}
    model = algorithm("MlpPolicy", VecNormalize(make_vec_env("Pendulum-v1")), n_steps=4, **kwargs).learn(4)
    model.save(tmp_path / "model")
    assert np.array_equal(load_agent(tmp_path / "model").statistics.mean, get_mean(model))


def test_copy_of_version_0_1_is_read_for_stacked_dict(tmp_path):
    env = make_vec_env(lambda: FilterObservation(DictEnv(), ["count", "position", "velocity"]))
    model = A2C("MultiInputPolicy", VecFrameStack(VecNormalize(env, norm_obs_keys=["position"]), 2)).learn(10)
    expected = Agent.from_model(model).statistics.to_tuple()
    model.statistics_at_save = [values.tolist() for values in expected]
    run_directory = save_zoo_run(tmp_path, model, "Dict-v0", frame_stack=2)
    (run_directory / "Dict-v0/vecnormalize.pkl").unlink()
    np.testing.assert_allclose(load_agent(run_directory).statistics.to_tuple(), expected)
