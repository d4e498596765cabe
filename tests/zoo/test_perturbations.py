"""The flag --perturbations of train, evaluate and compare."""

import json
import os

import pandas as pd
import pytest
import yaml
from gymnasium.wrappers import TimeLimit

from sb3_robust import create_default_perturbations, load_perturbations
from sb3_robust.serialization import find_run
from tests.support.commands import run_cli, run_failing_cli
from tests.support.dict_env import DictEnv
from tests.support.quadruped import QUADRUPED_FLAGS

pytestmark = pytest.mark.slow

SHORT_FLAGS = ["-n", 32, "-params", "n_envs:8", "n_steps:4", "batch_size:32", "n_epochs:1"]
CONFIG = {"version": 1, "parameters": {"length": [0.5, 2.0]}, "sensors": {"cart": {"indices": "0:2", "noise": 0.1}}}


@pytest.fixture
def config_path(tmp_path):
    (tmp_path / "robot.yml").write_text(yaml.safe_dump(CONFIG))
    return tmp_path / "robot.yml"


def get_wrappers(run_directory):
    return dict(find_run(run_directory).iter_wrappers("env_wrapper"))


def test_init_train_and_evaluate_on_example_robot(tmp_path):
    path, run_directory = tmp_path / "robot.yml", tmp_path / "ppo/Quadruped-v0_1"
    assert "indices 25:35" in run_cli("init", *QUADRUPED_FLAGS, "--out", path).stdout
    flags = [*QUADRUPED_FLAGS, "-f", tmp_path, "--eval-freq", -1, *SHORT_FLAGS]
    assert "BatchVecEnv" not in run_cli("train", "--method", "robust", "--perturbations", path, *flags).stderr
    expected_content = load_perturbations(path).to_dict()
    assert get_wrappers(run_directory) == {"sb3_robust.every_noise": {"perturbations": expected_content}}

    flags = ["--suite", "randomized", "--episodes", 1, "--env-kwargs", "max_episode_steps:5", "--out", tmp_path]
    run_cli("evaluate", run_directory, *QUADRUPED_FLAGS, "--perturbations", path, *flags)
    episodes = pd.read_csv(tmp_path / "episodes.csv")
    assert "randomized" in set(episodes["suite"])
    assert set(episodes["length"]) == {5}


def test_continued_run_has_recorded_config_after_file_is_deleted(config_path, tmp_path):
    command = ["train", "--method", "arpl-observation", "--env", "CartPole-v1", "-f", tmp_path, *SHORT_FLAGS]
    run_cli(*command, "--perturbations", config_path)
    config_path.unlink()
    run_cli(*command, "-i", tmp_path / "ppo/CartPole-v1_1/CartPole-v1.zip")
    wrappers = get_wrappers(tmp_path / "ppo/CartPole-v1_2")
    assert list(wrappers) == ["sb3_robust.apply_perturbations", "sb3_robust.ObservationNoise"]
    assert wrappers["sb3_robust.apply_perturbations"] == {"config": CONFIG}
    assert wrappers["sb3_robust.ObservationNoise"]["mask"] == [True, True, False, False]


def test_compare_passes_config_only_to_randomized_methods(config_path, tmp_path):
    own_method = {"extends": "nominal/ppo", "overrides": {"default": {"gamma": 0.5}}}
    (tmp_path / "mine.yml").write_text(yaml.safe_dump(own_method))
    command = ["compare", "--env", "CartPole-v1", "--seeds", 1, "--suite", "nominal", "--episodes", 1, *SHORT_FLAGS]
    command += ["--methods", "nominal", "domain-randomization", tmp_path / "mine.yml"]
    command += ["--perturbations", config_path, "--out", tmp_path]
    run_cli(*command)
    runs = tmp_path / "runs"
    assert get_wrappers(runs / "domain-randomization/seed-0") == {"sb3_robust.apply_perturbations": {"config": CONFIG}}
    assert get_wrappers(runs / "nominal/seed-0") == get_wrappers(runs / "mine/seed-0") == {}
    assert find_run(runs / "mine/seed-0").config["gamma"] == 0.5
    assert "perturbations" not in json.loads((runs / "nominal/seed-0/settings.json").read_text())

    config_path.write_text(config_path.read_text().replace("0.5", "0.6"))
    assert "different settings" in run_failing_cli(*command)


def test_invalid_config_is_rejected_with_file_name_and_leaves_no_run(config_path, tmp_path):
    config_path.write_text(config_path.read_text().replace("length", "lenght"))
    flags = ["--env", "CartPole-v1", "-f", tmp_path, "--perturbations", config_path]
    stderr = run_failing_cli("train", "--method", "nominal", *flags)
    assert "robot.yml" in stderr
    assert "Did you mean 'length'" in stderr
    assert not list(tmp_path.glob("ppo/*"))


def test_domain_randomization_uses_default_config_on_env_with_dict_observation(tmp_path, monkeypatch):
    (tmp_path / "dict_task.py").write_text(
        "import gymnasium\ngymnasium.register('Dict-v0', 'tests.support.dict_env:DictEnv', max_episode_steps=9)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    flags = ["--env", "Dict-v0", "--gym-packages", "dict_task", "-f", tmp_path, *SHORT_FLAGS, "normalize:False"]
    run_cli("train", "--method", "domain-randomization", *flags)
    config = get_wrappers(tmp_path / "ppo/Dict-v0_1")["sb3_robust.apply_perturbations"]["config"]
    assert load_perturbations(config) == create_default_perturbations(TimeLimit(DictEnv(), 9))
