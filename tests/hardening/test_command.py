import json

import numpy as np
import pytest
import yaml
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from sb3_robust import harden_agent, load_agent, read_episodes
from tests.support.commands import parse_episode_returns, run_cli, run_failing_cli
from tests.support.target_env import OFFSET_CONFIG, TARGET_ID

pytestmark = pytest.mark.slow

ENV_FLAGS = ["--env", TARGET_ID, "--gym-packages", "tests.support.target_env"]


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """A linear agent that is optimal without the offset, and whose hardened action must therefore be lower."""
    model = PPO("MlpPolicy", make_vec_env(TARGET_ID), gamma=0.01, policy_kwargs={"net_arch": [], "log_std_init": -2})
    model.policy.action_net.weight.data[:] = 1.0
    model.save(path := tmp_path_factory.mktemp("input") / "agent.zip")
    path.with_name("offset.yml").write_text(yaml.safe_dump(OFFSET_CONFIG))
    return path


def create_command(archive, directory, *flags):
    command = ["harden", archive, *ENV_FLAGS, "--perturbations", archive.with_name("offset.yml"), "--out", directory]
    command += ["--suite", "nominal", "randomized", "--workers", 1, "-n", 6000, *flags]
    return [*command, "-params", "n_envs:8", "n_steps:16", "batch_size:64", "learning_rate:0.003"]


@pytest.fixture(scope="module")
def hardened_run(archive, tmp_path_factory):
    directory = tmp_path_factory.mktemp("logs") / "ppo" / f"{TARGET_ID}_1"
    return directory, run_cli(*create_command(archive, directory)).stdout


def get_mean_returns(directory):
    return read_episodes(directory / "report/episodes.csv").groupby(["suite", "method"])["return"].mean()


def test_result_is_more_robust_and_keeps_clean_return(hardened_run):
    directory, stdout = hardened_run
    returns = get_mean_returns(directory)
    assert returns["randomized", "before"] == pytest.approx(10 * (2 - 0.6**2), abs=0.8)
    assert returns["randomized", "after"] > returns["randomized", "before"] + 1
    assert returns["nominal", "after"] >= 0.89 * returns["nominal", "before"] == pytest.approx(0.89 * 20)
    assert "selected" in stdout
    assert load_agent(directory).predict(np.array([0.5]), deterministic=True)[0] < 0.4


def test_result_is_a_zoo_run(hardened_run):
    directory, _ = hardened_run
    stdout = run_cli("enjoy", *ENV_FLAGS, "-f", directory.parents[1], "--no-render", "-n", 30).stdout
    assert parse_episode_returns(stdout) == pytest.approx([get_mean_returns(directory)["nominal", "after"]] * 3, abs=1)
    assert not (directory / "unfinished").exists()


def test_finished_run_is_not_trained_again_and_other_settings_are_rejected(archive, hardened_run):
    directory, _ = hardened_run
    modification_time = (directory / f"{TARGET_ID}.zip").stat().st_mtime_ns
    assert "has other settings" in run_failing_cli(*create_command(archive, directory, "--seed", 1))
    run_cli(*create_command(archive, directory))
    assert (directory / f"{TARGET_ID}.zip").stat().st_mtime_ns == modification_time


def test_no_improvement_exits_with_4_and_writes_no_agent(archive, tmp_path):
    # The input is optimal without the offset, so every other policy loses clean return.
    result = run_cli(*create_command(archive, tmp_path, "--min-clean-ratio", 1, "-n", 1000), check=False)
    assert (result.returncode, "No checkpoint beat" in result.stderr) == (4, True)
    assert not list(tmp_path.rglob("*.zip"))


def test_killed_run_with_history_resumes(archive, tmp_path, monkeypatch):
    command = create_command(archive, tmp_path, "--history", 2, "--checkpoint-interval", 0)
    with monkeypatch.context() as patch:
        patch.setenv("TARGET_KILL_STEP", "450")
        assert run_cli(*command, check=False).returncode == -9
    run_cli(*command)
    assert list(tmp_path.glob("until-*.monitor.csv"))
    assert load_agent(tmp_path).observation_shape == (5,)
    assert json.loads((tmp_path / "hardening.json").read_text())["record"]["best_index"] > 0
    returns = get_mean_returns(tmp_path)
    assert returns["randomized", "after"] > returns["randomized", "before"] + 1


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"min_clean_ratio": 90}, "min_clean_ratio"),
        ({"n_timesteps": 0}, "n_timesteps"),
        ({"perturbations": {"parameters": {"ofset": [1, 2]}}}, "ofset"),
        ({"env_id": "Pendulum-v1"}, "is incompatible with Pendulum-v1"),
        ({"suites": ["nominall"]}, "nominall"),
    ],
)
def test_invalid_argument_is_rejected_before_any_file_is_written(archive, tmp_path, kwargs, message):
    with pytest.raises(ValueError, match=message):
        harden_agent(archive, tmp_path / "out", **{"env_id": TARGET_ID, "perturbations": OFFSET_CONFIG} | kwargs)
    assert not (tmp_path / "out").exists()


def test_directory_with_other_files_is_rejected(archive):
    with pytest.raises(FileExistsError, match="is not empty"):
        harden_agent(archive, archive.parent, env_id=TARGET_ID, perturbations=OFFSET_CONFIG)


def test_recurrent_agent_is_rejected(tmp_path):
    RecurrentPPO("MlpLstmPolicy", TARGET_ID).save(tmp_path / "agent")
    with pytest.raises(ValueError, match="cannot be hardened, because its actions depend on earlier observations"):
        harden_agent(tmp_path / "agent.zip", tmp_path / "out", env_id=TARGET_ID, perturbations=OFFSET_CONFIG)
