"""The plug-in's algorithm subclasses under rl-zoo3's training, resumption and hyperparameter search."""

import json
import re
import zipfile

import pytest
from stable_baselines3 import PPO

from tests.support.commands import SHORT_TRAINING_FLAGS, run_cli, run_zoo
from tests.support.processes import run_python

pytestmark = pytest.mark.slow


def read_curriculum_state(run_directory):
    with zipfile.ZipFile(run_directory / "Hopper-v5.zip") as archive:
        return json.loads(archive.read("data"))["noise_curriculum"]


def test_resumed_run_continues_curriculum(arpl_run, tmp_path):
    flags = ["--env", "Hopper-v5", "-f", tmp_path, "-conf", "sb3_robust.zoo.arpl.ppo", "--log-interval", 1]
    stdout = run_zoo("train", *flags, "-i", arpl_run / "Hopper-v5.zip", *SHORT_TRAINING_FLAGS)
    assert set(re.findall(r"curriculum_level +\| (\S+)", stdout)) == {"1"}
    assert read_curriculum_state(tmp_path / "ppo/Hopper-v5_1") == read_curriculum_state(arpl_run) | {"steps": 512}


@pytest.mark.parametrize("method", ["arpl", "arpl-privileged"])
def test_hyperparameter_search_completes_trials(method, tmp_path):
    flags = ["--algo", "a2c", "--env", "InvertedPendulum-v5", "-f", tmp_path, "-conf", f"sb3_robust.zoo.{method}.a2c"]
    flags += ["-optimize", "--n-trials", 2, "--n-jobs", 2, "--n-evaluations", 1, "--no-optim-plots", "--pruner", "none"]
    run_zoo("train", *flags, *SHORT_TRAINING_FLAGS)
    (report_path,) = tmp_path.glob("a2c/report_*.csv")
    assert report_path.read_text().count("COMPLETE") == 2


def test_trial_eval_callback_evaluates_atla_training():
    script = """
import optuna, sb3_robust.zoo
from rl_zoo3 import ALGOS, callbacks
from stable_baselines3.common.env_util import make_vec_env
eval_callback = callbacks.TrialEvalCallback(make_vec_env("Pendulum-v1"), optuna.create_study().ask(), 1, eval_freq=48)
model = ALGOS["ppo"]("MlpPolicy", "Pendulum-v1", n_steps=16, batch_size=16)
model.learn(48, [sb3_robust.AtlaCallback(0.1), eval_callback])
print(eval_callback.last_mean_reward)
"""
    assert -3300 < float(run_python("-c", script).stdout.split()[-1]) < 0


def test_linear_learning_rate_is_zero_after_last_step(tmp_path):
    flags = ["--method", "nominal", "--env", "InvertedPendulum-v5", "-f", tmp_path, *SHORT_TRAINING_FLAGS]
    run_cli("train", *flags, "-n", 40)
    model = PPO.load(tmp_path / "ppo/InvertedPendulum-v5_1/InvertedPendulum-v5.zip")
    assert model.num_timesteps > 40
    assert model.policy.optimizer.param_groups[0]["lr"] == 0.0


def test_ppo_runs_faster_loops_only_for_plugin_configs_and_commands():
    script = """
import stable_baselines3 as sb3, sb3_robust.zoo
from rl_zoo3 import ALGOS
from sb3_robust.zoo.launcher import LaunchOptions, active_launch_options
sb3.PPO.train = lambda _: print("sb3", end="")
for policy, options in [("MlpPolicy", None), (sb3_robust.MlpPolicy, None), ("MlpPolicy", LaunchOptions())]:
    with active_launch_options.set(options):
        model = ALGOS["ppo"](policy, "Pendulum-v1", n_steps=16, batch_size=16, device="cpu").learn(1)
    print(len(model.policy.optimizer.state))
"""
    assert run_python("-c", script).stdout.split()[-3:] == ["sb30", "13", "13"]
