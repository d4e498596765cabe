"""Checkpoints, and the choice between resuming a run and starting a new one."""

import json
import shutil
import signal
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch as th
from filelock import FileLock
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.save_util import load_from_pkl

from sb3_robust import load_agent
from tests.support.commands import run_cli, run_failing_cli
from tests.support.processes import run_python

pytestmark = pytest.mark.slow

#: The env sends the signal in ``SIGNAL_NAME`` to its process at its step ``SIGNAL_STEP``.
ENV_FLAGS = ["--env", "Signalling-v0", "--gym-packages", "tests.support.signalling_env"]
PPO_FLAGS = ["-n", 1024, "-params", "n_envs:8", "n_steps:16", "batch_size:128", "n_epochs:1"]
PPO_FLAGS += ["learning_rate:'lin_0.001'"]
RUN_NAME = "ppo/Signalling-v0_1"
EXIT_STATUS_BY_SIGNAL = {"SIGTERM": 143, "SIGKILL": -signal.SIGKILL}
#: Prints the step of each checkpoint. On its clock, a step takes 1 second and a write takes 100 seconds.
SLOW_WRITE_SCRIPT = """
import pathlib, sys, types
from stable_baselines3 import A2C
from sb3_robust.zoo import checkpoints
model, steps = A2C("MlpPolicy", "CartPole-v1", n_steps=8), []
checkpoints.time = types.SimpleNamespace(monotonic=lambda: model.num_timesteps + 100 * len(steps))
on_saved = lambda: steps.append(model.num_timesteps)
model.learn(64, checkpoints.ResumeCheckpointCallback(pathlib.Path(sys.argv[1]), [], 16, on_saved))
print(*steps)
"""


def run_until_signal(signal_name, step, *command):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("SIGNAL_NAME", signal_name)
        monkeypatch.setenv("SIGNAL_STEP", str(step))
        result = run_cli(*command, check=False)
    assert result.returncode == EXIT_STATUS_BY_SIGNAL[signal_name], result.stderr


def create_train_command(method, log_directory):
    return ["train", "--method", method, *ENV_FLAGS, "-f", log_directory, "--eval-freq", -1, *PPO_FLAGS]


def get_adam_step_count(model):
    return int(next(iter(model.policy.optimizer.state.values()))["step"])


@pytest.fixture(scope="module")
def terminated_logs(tmp_path_factory):
    log_directory = tmp_path_factory.mktemp("logs")
    run_until_signal("SIGTERM", 70, *create_train_command("arpl", log_directory))
    return log_directory


@pytest.fixture
def log_directory(terminated_logs, tmp_path):
    return shutil.copytree(terminated_logs, tmp_path / "logs")


def test_sigterm_saves_and_rerun_finishes_at_original_total(log_directory):
    run_directory = log_directory / RUN_NAME
    with pytest.warns(UserWarning, match="was stopped after 552 of its 1,024 steps"):
        load_agent(run_directory)
    stdout = run_cli(*create_train_command("arpl", log_directory)).stdout
    assert "Resuming from the checkpoint at step 512 of 1,024" in stdout
    model = PPO.load(run_directory / "Signalling-v0.zip")
    assert (model.num_timesteps, get_adam_step_count(model)) == (1024, 8)
    assert model.noise_curriculum == {"steps": 1024, "ramp_steps": 614}
    # The first update after step 512 uses the schedule's value at step 640.
    assert "0.000375" in stdout
    # The statistics also contain the interrupted rollout and two resets.
    assert round(load_from_pkl(run_directory / "Signalling-v0/vecnormalize.pkl").obs_rms.count) in range(1072, 1089)
    assert load_results(run_directory)["l"].sum() > 700
    assert [path.name for path in log_directory.glob("ppo/*")] == [run_directory.name]
    assert not {"resume.ckpt", "unfinished.json", ".lock"} & {path.name for path in run_directory.iterdir()}


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["gamma:0.5"], "gamma changed"), (["--seed", 1], "--seed changed"), (["--no-resume"], "Signalling-v0_2")],
)
def test_other_command_starts_new_run(flags, message, log_directory):
    assert message in run_cli(*create_train_command("arpl", log_directory), *flags).stdout
    assert (log_directory / RUN_NAME / "resume.ckpt").exists()


def test_changed_lambda_starts_new_run(tmp_path):
    command = create_train_command("nominal", tmp_path)
    wrapper_flag = "env_wrapper:{'gymnasium.wrappers.TransformReward': {'func': lambda reward: %d * reward}}"
    run_until_signal("SIGTERM", 40, *command, wrapper_flag % 2)
    assert "env_wrapper changed" in run_cli(*command, wrapper_flag % 3).stdout
    assert "at step 256" in run_cli(*command, wrapper_flag % 2).stdout


def test_other_statistics_start_new_run(log_directory, tmp_path):
    run_directory = log_directory / RUN_NAME
    command = [*create_train_command("nominal", tmp_path / "continued"), "-i", run_directory / "Signalling-v0.zip"]
    run_until_signal("SIGTERM", 40, *command)
    stdout = run_cli(*command, "--statistics", run_directory / "Signalling-v0/vecnormalize.pkl").stdout
    assert "the file of --statistics is new" in stdout


def test_checkpoint_interval_excludes_write_time(tmp_path):
    assert run_python("-c", SLOW_WRITE_SCRIPT, tmp_path).stdout.split()[-3:] == ["16", "32", "48"]


def test_run_of_live_process_is_not_resumed(log_directory):
    with FileLock(log_directory / RUN_NAME / ".lock"):
        assert "another process is training it" in run_cli(*create_train_command("arpl", log_directory)).stdout
    assert (log_directory / "ppo/Signalling-v0_2/Signalling-v0.zip").exists()


def test_sigkill_keeps_hardening_and_evaluations(tmp_path):
    command = [*create_train_command("robust", tmp_path), "--checkpoint-interval", 0, "--eval-freq", 256]
    command += ["--eval-episodes", 1, "--n-eval-envs", 1]
    (config_path := tmp_path / "mass.yml").write_text("parameters: {mass: [0.5, 1.5]}")
    command += ["-n", 2048, "--perturbations", config_path]
    # Each of the 8 envs takes 160 steps before the hardening, and at most 20 in its first validation.
    run_until_signal("SIGKILL", 215, *command)
    assert "Resuming from the checkpoint at step 1," in run_cli(*command).stdout
    model = PPO.load(tmp_path / RUN_NAME / "Signalling-v0.zip")
    assert (model.hardening["start_timestep"], len(model.hardening["validations"])) == (1229, 2)
    assert type(model.policy).__name__ == "MlpPolicy"
    assert np.load(tmp_path / RUN_NAME / "evaluations.npz")["timesteps"].tolist()[:5] == [256, 512, 768, 1024, 1280]


def test_sigkill_keeps_replay_buffer(tmp_path):
    command = ["train", "--method", "nominal", "--algo", "sac", *ENV_FLAGS, "-f", tmp_path, "--eval-freq", -1, "-n", 40]
    command += ["--checkpoint-interval", 0, "--save-replay-buffer", "-params", "n_envs:1", "train_freq:10"]
    command += ["gradient_steps:1", "learning_starts:5", "buffer_size:100", "policy_kwargs:dict(net_arch=[8])"]
    run_until_signal("SIGKILL", 35, *command)
    assert "at step 30" in run_cli(*command).stdout
    buffer = load_from_pkl(tmp_path / "sac/Signalling-v0_1/replay_buffer.pkl")
    assert buffer.pos == np.count_nonzero(buffer.observations.any(axis=(1, 2))) == 40
    actor = SAC.load(tmp_path / "sac/Signalling-v0_1/Signalling-v0.zip").actor
    assert {int(state["step"]) for state in actor.optimizer.state.values()} == {4}


def test_killed_study_resumes_its_adversary(tmp_path):
    (tmp_path / "atla-small.yml").write_text("extends: atla/ppo\noverrides: {default: {n_epochs: 1}}")
    command = ["compare", "--methods", tmp_path / "atla-small.yml", *ENV_FLAGS, "--seeds", 1, "--suite", "nominal"]
    command += ["--episodes", 1, "--checkpoint-interval", 0, "--out", tmp_path, *PPO_FLAGS]
    run_until_signal("SIGKILL", 90, *command)
    run_cli(*command)
    run_directory = tmp_path / "runs/atla-small/seed-0"
    assert "at step 640" in (run_directory / "train.log").read_text()
    model = PPO.load(run_directory / RUN_NAME / "Signalling-v0.zip")
    (tmp_path / "adversary.zip").write_bytes(model.atla_adversary)
    with zipfile.ZipFile(tmp_path / "adversary.zip").open("policy.optimizer.pth") as file:
        adversary_step_count = int(th.load(file)["state"][0]["step"])
    assert (model.num_timesteps, get_adam_step_count(model), adversary_step_count) == (1024, 5, 3)
    assert not list(tmp_path.rglob("*.ckpt"))


def test_full_disk_leaves_previous_files_intact(log_directory):
    def read_files():
        return {
            path: path.read_bytes() for path in log_directory.rglob("*") if path.suffix in (".zip", ".pkl", ".ckpt")
        }

    previous_files = read_files()
    stderr = run_failing_cli(*create_train_command("arpl", log_directory), file_size_limit=40_000)
    assert f"File too large: '{log_directory / RUN_NAME}/Signalling-v0.zip'" in stderr
    assert read_files() == previous_files
    assert not list(log_directory.rglob("*.partial"))


def test_study_rejects_run_after_env_code_changes(tmp_path, monkeypatch):
    source = (
        "import gymnasium as gym\n"
        "gym.register('Scaled-v0', lambda **_: gym.wrappers.TransformReward(gym.make('CartPole-v1'), lambda r: r * {}))"
    )
    (tmp_path / "scaled_env.py").write_text(source.format(1))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    command = ["compare", "--env", "Scaled-v0", "--gym-packages", "scaled_env", "--methods", "nominal", "--seeds", 1]
    command += ["--suite", "nominal", "--episodes", 1, "--out", tmp_path / "study", "-n", 8, "-params", "n_steps:4"]
    run_cli(*command)
    (tmp_path / "scaled_env.py").write_text(source.format(100))
    assert "the module scaled_env changed" in run_failing_cli(*command, "--seeds", 2)
    assert not (tmp_path / "study/runs/nominal/seed-1").exists()
    assert "stale" in run_cli(*command, "--reuse-stale").stderr


@pytest.mark.parametrize("flags", [[], ["--eval-env-kwargs", "sutton_barto_reward:False"]])
def test_config_env_kwargs_reach_evaluation_env(flags, tmp_path):
    hyperparams = {"policy": "MlpPolicy", "n_timesteps": 8, "n_steps": 8, "env_kwargs": {"max_episode_steps": 3}}
    (tmp_path / "config.yml").write_text(json.dumps({"default": hyperparams}))
    run_cli("train", "-conf", tmp_path / "config.yml", "--env", "CartPole-v1", "-f", tmp_path, "--eval-freq", 8, *flags)
    assert set(np.load(Path(tmp_path, "ppo/CartPole-v1_1/evaluations.npz"))["ep_lengths"].flat) == {3}
