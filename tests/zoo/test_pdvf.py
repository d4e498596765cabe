"""PD-VF as an rl-zoo3 algorithm."""

import re
import shutil

import numpy as np
import pytest

from sb3_robust import PDVF, evaluate, load_agent
from tests.support.commands import (
    SHORT_PDVF_FLAGS,
    SPACESHIP_ENV_ID,
    get_modification_times,
    parse_episode_returns,
    run_cli,
    run_failing_cli,
)
from tests.support.paths import REPOSITORY_ROOT
from tests.support.processes import run_python

pytestmark = pytest.mark.slow

TRAIN_COMMAND = ["train", "--algo", "pdvf", "--env", SPACESHIP_ENV_ID, *SHORT_PDVF_FLAGS]


@pytest.fixture(scope="module")
def log_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("logs")
    run_cli(*TRAIN_COMMAND, "-f", directory)
    return directory


@pytest.fixture(scope="module")
def specialist_runs(log_directory):
    return sorted(log_directory.glob("pdvf/work/population-*/member-*"))


@pytest.fixture(scope="module")
def episodes(log_directory):
    return evaluate(log_directory / "pdvf/sb3_robust-Spaceship-v0_1", suites=["nominal", "unseen"], episodes=1)


def test_evaluation_includes_nearest_policy_for_test_envs(episodes):
    assert episodes[episodes["agent"].str.endswith("nearest policy")]["member"].tolist() == [15, 16, 17, 18, 19]


def test_replay_matches_evaluation(log_directory, episodes):
    flags = ["--algo", "pdvf", "--env", SPACESHIP_ENV_ID, "-f", log_directory, "--no-render", "-n", 50]
    page = (REPOSITORY_ROOT / "docs/methods/pdvf.md").read_text(encoding="utf-8")
    documented_script = re.search(r"```python\n(# my_zoo.*?)```", page, re.DOTALL)[1]
    for command in (["-m", "sb3_robust", "enjoy"], ["-c", documented_script.replace("train", "enjoy")]):
        stdout = run_python(*command, *flags, "--env-kwargs", "split:'test'").stdout
        assert parse_episode_returns(stdout)[0] == pytest.approx(episodes["return"][0], abs=0.01)


def test_population_has_evaluable_run_per_training_env(specialist_runs):
    assert len(specialist_runs) == 15
    assert evaluate(specialist_runs[0], suites=["nominal"], episodes=1)["env_kwargs"][0] == "member=0"


def test_repeated_train_command_trains_only_missing_runs(log_directory):
    (deleted_run,) = log_directory.glob("pdvf/work/population-*/member-7")
    shutil.rmtree(deleted_run)
    previous_mtimes = get_modification_times(log_directory, "pdvf/work/**/*.*")
    run_cli(*TRAIN_COMMAND, "-f", log_directory)
    assert deleted_run.is_dir()
    assert previous_mtimes.items() <= get_modification_times(log_directory, "pdvf/work/**/*.*").items()
    assert len(list(log_directory.glob("pdvf/work/*.pt"))) == 2


def test_policies_flag_replaces_population_training(specialist_runs, tmp_path):
    run_cli(*TRAIN_COMMAND, "-f", tmp_path, "--policies", *specialist_runs[:3])
    assert not list(tmp_path.glob("pdvf/work/population-*"))
    (archive,) = tmp_path.glob("pdvf/*/*.zip")
    assert len(PDVF.load(archive).policy.samples) == 3 * 15


def test_policy_trained_on_test_env_is_rejected(specialist_runs, tmp_path):
    test_env_run = shutil.copytree(specialist_runs[0], tmp_path / "member-17")
    (args_path,) = test_env_run.rglob("args.yml")
    args_path.write_text(args_path.read_text().replace("member: 0", "member: 17"))
    stderr = run_failing_cli(*TRAIN_COMMAND, "-f", tmp_path, "--policies", *specialist_runs[:3], test_env_run)
    assert re.search("member-17.*trained on a test env", stderr)


@pytest.mark.parametrize(("anchor_share", "expected_parents"), [(0.5, ["anchor"]), (0, [])])
def test_specialists_start_from_aligned_anchor_or_from_scratch(anchor_share, expected_parents, tmp_path):
    flags = ["--env", "InvertedMotor-v0", "--gym-packages", "tests.support.small_family", *SHORT_PDVF_FLAGS]
    run_cli("train", "--algo", "pdvf", *flags, "generalist_share:0", f"anchor_share:{anchor_share}", "-f", tmp_path)
    runs = sorted(tmp_path.glob("pdvf/work/population-*/[!.]*"))
    assert [run.name for run in runs] == [*expected_parents, "member-0", "member-1"]
    first_weights, second_weights = (load_agent(run).policy.action_net.weight[0].numpy() for run in runs[-2:])
    # Specialists that start from scratch share their seed, and so their initial weights.
    assert (np.corrcoef(first_weights, second_weights)[0, 1] < -0.5) == bool(anchor_share)


def test_anchor_and_generalist_exclude_each_other(tmp_path):
    assert "requires generalist_share=0" in run_failing_cli(*TRAIN_COMMAND, "anchor_share:0.5", "-f", tmp_path)
