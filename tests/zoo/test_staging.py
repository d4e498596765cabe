"""``enjoy`` and ``train -i`` use the statistics of their archive, and run no code from its run."""

import pickle
import shutil

import numpy as np
import pytest
import yaml
from stable_baselines3 import A2C

from sb3_robust import export_agent, load_agent
from tests.support.commands import run_cli, run_failing_cli
from tests.support.markers import Marker, edit_archive
from tests.support.paths import STORED_DIRECTORY
from tests.support.processes import run_python

pytestmark = pytest.mark.slow

ENV_ID = "InvertedPendulum-v5"
TRAIN_COMMAND = ["train", "--method", "nominal", "--env", ENV_ID, "-n", 2, "--eval-freq", -1]
SHORT_ROLLOUT = ["-params", "n_envs:1", "n_steps:2", "batch_size:2"]
PRINT_STATISTICS_SCRIPT = """
import sys
from stable_baselines3.common.vec_env import VecNormalize
from sb3_robust.cli import main
reset = VecNormalize.reset
VecNormalize.reset = lambda self: (print("mean", *self.obs_rms.mean), reset(self))[1]
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED_DIRECTORY / "robust", tmp_path / f"ppo/{ENV_ID}_1")


def test_enjoy_uses_statistics_of_checkpoint(run, tmp_path):
    flags = ["--env", ENV_ID, "-f", tmp_path, "--no-render", "-n", 2, "--load-checkpoint", 400]
    stdout = run_python("-c", PRINT_STATISTICS_SCRIPT, "enjoy", *flags).stdout
    actual = np.array(stdout.partition("mean ")[2].splitlines()[0].split(), float)
    assert np.array_equal(actual, load_agent(run / "rl_model_400_steps.zip").statistics.mean)
    assert not np.array_equal(actual, load_agent(run).statistics.mean)


@pytest.mark.parametrize("is_exported", [False, True])
def test_training_continues_statistics_of_killed_run(is_exported, run, tmp_path):
    (run / ENV_ID / "vecnormalize.pkl").unlink()
    archive_path = run / "rl_model_400_steps.zip"
    initial_std = load_agent(archive_path).statistics.std
    if is_exported:
        archive_path, _ = export_agent(archive_path, tmp_path / "exported")
    run_cli(*TRAIN_COMMAND, "-i", archive_path, "-f", tmp_path / "resumed", *SHORT_ROLLOUT)
    (tmp_path / f"resumed/ppo/{ENV_ID}_1/{ENV_ID}/vecnormalize.pkl").unlink()
    final_std = load_agent(tmp_path / "resumed").statistics.std
    np.testing.assert_allclose(final_std, initial_std, rtol=0.05)
    assert not np.array_equal(final_std, initial_std)


def test_training_of_unnormalized_agent_continues_with_raw_observations(tmp_path):
    A2C("MlpPolicy", ENV_ID).learn(5).save(tmp_path / "model.zip")
    run_cli(
        *TRAIN_COMMAND, "--algo", "a2c", "-i", tmp_path / "model.zip", "-f", tmp_path / "resumed", *SHORT_ROLLOUT[:3]
    )
    assert load_agent(tmp_path / "resumed").statistics is None


def test_off_policy_run_resumes_with_replay_buffer_but_refuses_marker(tmp_path):
    command, marker = [*TRAIN_COMMAND, "--algo", "sac", "-f", tmp_path], Marker(tmp_path / "marker")
    hyperparams = ["-params", "n_envs:1", "buffer_size:50", "policy_kwargs:dict(net_arch=[4])"]
    run_cli(*command, "--save-replay-buffer", *hyperparams)
    command += ["-i", tmp_path / f"sac/{ENV_ID}_1/{ENV_ID}.zip", "--save-replay-buffer", *hyperparams]
    run_cli(*command)
    first_path, second_path = sorted(tmp_path.glob("sac/*/replay_buffer.pkl"))
    assert pickle.loads(second_path.read_bytes()).pos == 2 * pickle.loads(first_path.read_bytes()).pos > 0
    first_path.write_bytes(pickle.dumps(marker))
    assert "os.makedirs" in run_failing_cli(*command)
    assert not marker.path.exists()


def test_commands_run_marker_only_with_trust(run, tmp_path):
    marker, config_path = Marker(tmp_path / "marker"), run / ENV_ID / "config.yml"
    edit_archive(run / f"{ENV_ID}.zip", {"custom_attribute": marker})
    code = f"__import__('os').makedirs({str(marker.path)!r})"
    config_path.write_text(yaml.dump(yaml.unsafe_load(config_path.read_text()) | {"normalize": code, "policy": marker}))
    run_cli("enjoy", "--env", ENV_ID, "-f", tmp_path, "--no-render", "-n", 2)
    command = [*TRAIN_COMMAND, "-i", run / f"{ENV_ID}.zip", "-f", tmp_path / "resumed", *SHORT_ROLLOUT]
    assert "os.makedirs" in run_failing_cli(*command)
    assert not marker.path.exists()
    run_cli(*command, "--trust")
    assert marker.path.exists()
