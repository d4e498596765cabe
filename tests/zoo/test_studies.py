"""The runs that a study trains, reuses and rejects."""

import shutil
from pathlib import Path

import gymnasium as gym
import pandas as pd
import pytest
from filelock import FileLock

from tests.support.commands import SPACESHIP_ENV_ID, get_modification_times, run_cli, run_failing_cli
from tests.support.paths import STORED_DIRECTORY

pytestmark = pytest.mark.slow

#: The command with which version 0.1.0 created tests/stored/study.
STORED_STUDY_COMMAND = [
    *["compare", "--env", "InvertedPendulum-v5", "--methods", "nominal", "arpl", "--seeds", 2, "-n", 4096],
    *["-params", "n_envs:8", "n_steps:32", "batch_size:64", "policy_kwargs:dict(net_arch=[8])"],
    *["--suite", "nominal", "action", "--episodes", 2, "--workers", 1],
]


@pytest.fixture
def stored_study(tmp_path):
    return shutil.copytree(STORED_DIRECTORY / "study", tmp_path / "study")


def assert_stored_episodes(study_directory):
    """Compare the stored columns. A recomputed table may have further ones, and sums the effort in float64."""
    expected, actual = (pd.read_csv(each / "episodes.csv") for each in (STORED_DIRECTORY / "study", study_directory))
    pd.testing.assert_frame_equal(actual[expected.columns], expected, rtol=1e-6, atol=0)


def test_stored_study_recomputes_episodes_once_and_without_training(stored_study):
    (stored_study / "episodes.csv").unlink()
    for path in stored_study.glob("runs/*/*/episodes/*.json"):
        path.write_text("stale")
    archive_mtimes = get_modification_times(stored_study, "runs/**/*.zip")
    run_cli(*STORED_STUDY_COMMAND, "--out", stored_study)
    assert get_modification_times(stored_study, "runs/**/*.zip") == archive_mtimes
    assert_stored_episodes(stored_study)

    previous_mtimes = get_modification_times(stored_study, "runs/**/*.*")
    run_cli(*STORED_STUDY_COMMAND, "--out", stored_study)
    assert get_modification_times(stored_study, "runs/**/*.*") == previous_mtimes
    assert_stored_episodes(stored_study)


def test_study_with_different_settings_is_rejected(stored_study):
    previous_mtimes = get_modification_times(stored_study, "**/*.*")
    assert "different settings" in run_failing_cli(*STORED_STUDY_COMMAND, "-n", 7000, "--out", stored_study)
    assert get_modification_times(stored_study, "**/*.*") == previous_mtimes


def test_locked_study_is_rejected(stored_study):
    previous_mtimes = get_modification_times(stored_study, "**/*.*")
    with FileLock(stored_study / ".lock"):
        assert "locked by another compare" in run_failing_cli(*STORED_STUDY_COMMAND, "--out", stored_study)
    assert get_modification_times(stored_study, "**/*.*") == previous_mtimes


def test_study_is_rejected_after_model_file_changes(tmp_path):
    model_path = Path(shutil.copy(Path(gym.__file__).parent / "envs/mujoco/assets/inverted_pendulum.xml", tmp_path))
    command = [*STORED_STUDY_COMMAND, "--methods", "nominal", "--seeds", 1, "-n", 256, "--out", tmp_path]
    command += ["--env-kwargs", f"xml_file:'{model_path}'"]
    run_cli(*command)
    model_path.write_text(model_path.read_text().replace("-9.81", "-5"))
    assert "content of xml_file was" in run_failing_cli(*command)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--env", "InvertedPendulum-v5", "--methods", "nominal", "arlp"], "Did you mean 'arpl'"),
        (
            ["--env", "Acrobot-v1", "--methods", "nominal", "arpl-dynamics", "--suite", "nominal"],
            "AcrobotEnv is not supported",
        ),
        (["--env", "InvertedPendulum-v5", "--methods", "nominal", "-params", "n_envs"], "name:value"),
        (["--env", "InvertedPendulum-v5", "--methods", "nominal", "-params", "gama:0.9"], "Did you mean 'gamma'"),
        (["--env", "CartPole-v1", "--methods", "nominal", "input"], "no input process"),
        (["--env", "CartPole-v1", "--methods", "nominal", "pdvf"], "not a family"),
    ],
)
def test_invalid_study_is_rejected_before_training(flags, message, tmp_path):
    assert message in run_failing_cli("compare", *flags, "--out", tmp_path / "study")
    assert not (tmp_path / "study").exists()


def test_family_study_has_agent_and_reference_rows_for_all_test_envs(tmp_path):
    flags = ["--methods", "nominal", "rl2", "history", "specialist", "--seeds", 1, "--suite", "unseen", "--episodes", 2]
    flags += ["-n", 256, "-params", "n_envs:8", "n_steps:32", "batch_size:256"]
    run_cli("compare", "--env", SPACESHIP_ENV_ID, *flags, "--out", tmp_path)
    episodes = pd.read_csv(tmp_path / "episodes.csv")
    assert episodes["env_kwargs"].isna().all()
    members = episodes.groupby(["method", "role"])["member"].agg(sorted)
    for method_and_role in [
        ("nominal", "agent"),
        ("rl2", "agent"),
        ("history", "agent"),
        ("specialist", "reference"),
        ("doing nothing", "reference"),
    ]:
        assert members[method_and_role] == sorted([15, 16, 17, 18, 19] * 2)


def test_each_specialist_runs_in_the_suite_that_includes_its_env(tmp_path):
    flags = ["--env", "SmallSpaceship-v0", "--gym-packages", "tests.support.small_family", "--methods", "specialist"]
    flags += ["--seeds", 1, "--suite", "unseen", "transfer", "--episodes", 1, "-n", 1, "-params", "n_steps:4"]
    assert "the best single policy" in run_cli("compare", *flags, "--workers", 1, "--out", tmp_path).stdout
    assert pd.read_csv(tmp_path / "episodes.csv").groupby(["suite", "agent"])["member"].agg(list).to_dict() == {
        ("unseen", "specialist/seed-0"): [3, 4],
        **{("transfer", f"specialist/seed-0-member-{member}"): [0, 1, 2] for member in range(3)},
    }


def test_gym_package_can_register_suite(tmp_path, monkeypatch):
    (tmp_path / "delay_suite.py").write_text(
        "from sb3_robust import ActionDelay, Suite\n"
        "from sb3_robust.evaluation import register_suite\n"
        "register_suite(Suite('delay', {'two steps': lambda env: ActionDelay(env, 2)}))\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    flags = ["--env", "CartPole-v1", "--methods", "nominal", "--seeds", 1, "-n", 1, "-params", "n_steps:4"]
    flags += ["--gym-packages", "delay_suite", "--suite", "delay", "--episodes", 1]
    assert "delay: two steps" in run_cli("compare", *flags, "--out", tmp_path / "study").stdout
