import os
import shutil

import gymnasium as gym
import numpy as np
import pytest
import yaml
from sb3_contrib import TRPO
from stable_baselines3 import A2C, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_robust import PDVF, ActionDelay
from sb3_robust.pdvf.population import load_population
from sb3_robust.vec_env.episode_runner import EpisodeRunner, EpisodeSpec
from tests.evaluation.helpers import save_zoo_run
from tests.pdvf.helpers import FAST_TRAINING_KWARGS

ENV_ID = "sb3_robust/Spaceship-v0"


@pytest.fixture(scope="module")
def saved_population(tmp_path_factory):
    """Return a directory with one run per algorithm, and a dict from each run's training member to its return."""
    directory, returns_by_member = tmp_path_factory.mktemp("population"), {}
    for index, algorithm in enumerate([A2C, PPO, SAC, TD3, TRPO]):
        member, run_directory = 3 * index, directory / algorithm.__name__
        env = VecNormalize(make_vec_env(ENV_ID, env_kwargs={"member": member}))
        algorithm_kwargs = {"buffer_size": 100} if algorithm in (SAC, TD3) else {"n_steps": 128}
        model = algorithm("MlpPolicy", env, seed=index, policy_kwargs={"net_arch": [8]}, **algorithm_kwargs).learn(64)
        run_directory.mkdir()
        model.save(run_directory / "model.zip")
        env.save(run_directory / "vecnormalize.pkl")
        env.training = env.norm_reward = False
        env.seed(0)
        returns_by_member[member] = evaluate_policy(model, env, 1, return_episode_rewards=True)[0][0]
    return directory, returns_by_member


def test_population_of_different_algorithms_preserves_statistics_and_returns(saved_population):
    directory, expected_returns = saved_population
    model = PDVF(directory, ENV_ID, **FAST_TRAINING_KWARGS)
    agents = [agent for agent, _ in model.population]
    expected_means = [agent.statistics.mean.copy() for agent in agents]
    assert len(np.unique(expected_means, axis=0)) == 5
    model.learn(0)
    np.testing.assert_array_equal([agent.statistics.mean for agent in agents], expected_means)
    for agent, (member, expected_return) in zip(agents, expected_returns.items(), strict=True):
        (result,) = EpisodeRunner([gym.make(ENV_ID, member=member)]).run_episodes(agent, [EpisodeSpec(0)])
        assert result.total_reward == pytest.approx(expected_return, abs=1e-6)


def delete_statistics(archive):
    archive.with_name("vecnormalize.pkl").unlink()


def truncate_archive(archive):
    archive.write_bytes(archive.read_bytes()[:999])


def save_incompatible_model(archive):
    PPO("MlpPolicy", "Pendulum-v1").save(archive)


@pytest.mark.parametrize(
    ("corrupt_run", "message"),
    [
        (delete_statistics, "PPO/model.zip was trained under VecNormalize"),
        (truncate_archive, "PPO/model.zip is not"),
        (save_incompatible_model, "PPO/model.zip is incompatible with"),
    ],
)
def test_invalid_policy_raises_value_error_with_archive_path(corrupt_run, message, saved_population, tmp_path):
    directory = shutil.copytree(saved_population[0], tmp_path / "population")
    corrupt_run(directory / "PPO/model.zip")
    with pytest.raises(ValueError, match=message):
        load_population(directory, gym.make(ENV_ID))


class CustomNoise(ActionDelay):
    pass


def save_runs_with_wrapper(directory, import_path):
    return [
        save_zoo_run(directory / str(seed), A2C("MlpPolicy", ENV_ID, seed=seed), ENV_ID, env_wrapper=import_path)
        for seed in range(2)
    ]


@pytest.mark.parametrize("import_path", ["sb3_robust.ActionDelay", f"{__name__}.CustomNoise"])
def test_runs_with_noise_wrapper_are_accepted(import_path, tmp_path):
    assert len(load_population(save_runs_with_wrapper(tmp_path, import_path), gym.make(ENV_ID))) == 2


def test_runs_with_unsupported_wrapper_are_rejected(tmp_path):
    with pytest.raises(ValueError, match=r"only noise wrappers.* got gymnasium.wrappers.ClipAction"):
        load_population(save_runs_with_wrapper(tmp_path, "gymnasium.wrappers.ClipAction"), gym.make(ENV_ID))


def test_policy_selected_on_test_env_is_rejected_with_its_continuations(tmp_path):
    selected_run, continued_run = save_runs_with_wrapper(tmp_path, "sb3_robust.ActionDelay")
    (archive,) = selected_run.rglob("*.zip")
    best_archive = shutil.copy(archive, archive.with_name("best_model.zip"))
    os.utime(best_archive, (0, 0))
    for run, arguments in {
        selected_run: {"eval_env_kwargs": {"split": "test"}},
        continued_run: {"trained_agent": str(best_archive)},
    }.items():
        next(run.rglob("args.yml")).write_text(yaml.dump({"env": ENV_ID, **arguments}))
    assert len(load_population([archive, archive], gym.make(ENV_ID))) == 2
    for run in (selected_run, continued_run):
        with pytest.raises(ValueError, match=r"best_model\.zip was selected by its return on a test env"):
            load_population([archive, run], gym.make(ENV_ID))
