"""Parsing and validation of configs, and the run directories that the experiment manager writes."""

import re
import shutil

import numpy as np
import pytest
import torch as th

from sb3_robust import evaluate, load_agent
from tests.support.commands import SHORT_TRAINING_FLAGS, run_cli, run_failing_cli
from tests.support.paths import STORED_DIRECTORY
from tests.support.processes import run_python

pytestmark = pytest.mark.slow

TRAIN_COMMAND = ["train", "--env", "InvertedPendulum-v5", "--eval-freq", -1, "--seed", 0]
MINIMAL_CONFIG = "default:\n  policy: MlpPolicy\n  n_steps: 64\n  n_timesteps: 64\n"


def have_equal_weights(first_run, second_run):
    first_weights, second_weights = (load_agent(run).policy.state_dict().values() for run in (first_run, second_run))
    return all(map(th.equal, first_weights, second_weights, strict=True))


@pytest.mark.parametrize(
    ("extra_lines", "message"),
    [
        ("  env_wrapper:\n    - sb3_robust.ProcesNoise: {epsilon: 1}", "Did you mean 'ProcessNoise'"),
        ("  env_wrapper:\n    - sb3_robust.ProcessNoise: {epsilonn: 1}", "Did you mean 'epsilon'"),
        ("  env_wrapper:\n    - sb3_robust.ProcessNoise: {epsilon: .nan}", "epsilon must be"),
        ("  env_wrapper: sb3_robust.every_noise\n  env_wrapper: []", "line 6: duplicate key 'env_wrapper'"),
        ("  gamma: 0,9", "gamma must be"),
        ("\tgamma: 0.9", "line 5"),
    ],
)
def test_invalid_config_is_rejected_without_creating_run_directory(extra_lines, message, tmp_path):
    (tmp_path / "config.yml").write_text(MINIMAL_CONFIG + extra_lines)
    assert message in run_failing_cli(*TRAIN_COMMAND, "--conf-file", tmp_path / "config.yml", "-f", tmp_path)
    assert not list(tmp_path.glob("ppo/*"))


def test_config_encoding_and_number_format_do_not_change_weights(tmp_path):
    ascii_config = MINIMAL_CONFIG + "  learning_rate: 0.01\n  ent_coef: 0.01\n"
    windows_config = "# Réglages\r\n" + ascii_config.replace("0.01", "1e-2").replace("\n", " \r\n")
    for content in [ascii_config.encode(), windows_config.encode("utf-8-sig"), windows_config.encode("utf-16")]:
        (tmp_path / "my é.yml").write_bytes(content)
        run_cli(*TRAIN_COMMAND, "--conf-file", tmp_path / "my é.yml", "-f", tmp_path)
    ascii_run, utf8_run, utf16_run = sorted(tmp_path.glob("ppo/*"))
    assert have_equal_weights(utf8_run, ascii_run)
    assert have_equal_weights(utf16_run, ascii_run)


def test_concurrent_run_directory_is_not_overwritten(tmp_path):
    concurrent_run = shutil.copytree(STORED_DIRECTORY / "robust", tmp_path / "ppo/InvertedPendulum-v5_1")
    # Simulates a run that creates its directory just after this process has looked up the latest run id.
    script = """
import rl_zoo3.exp_manager, sb3_robust.cli
rl_zoo3.exp_manager.get_latest_run_id = lambda *_: 0
raise SystemExit(sb3_robust.cli.main())
"""
    run_python("-c", script, *TRAIN_COMMAND, "--method", "nominal", "-f", tmp_path, *SHORT_TRAINING_FLAGS)
    assert have_equal_weights(concurrent_run, STORED_DIRECTORY / "robust")
    assert load_agent(tmp_path / "ppo/InvertedPendulum-v5_2").policy.state_dict()


def test_interrupted_search_exits_with_status_130(tmp_path):
    flags = ["--method", "nominal", "--env", "CartPole-v1", "-f", tmp_path, "-optimize", "--no-optim-plots"]
    script = """
import rl_zoo3.exp_manager, sb3_robust.cli
manager_class = rl_zoo3.exp_manager.ExperimentManager
def complete_only_first_trial(manager, trial):
    if trial.number:
        raise KeyboardInterrupt
    return 0.0
manager_class.objective = complete_only_first_trial
raise SystemExit(sb3_robust.cli.main())
"""
    result = run_python("-c", script, "train", *flags, check=False)
    assert result.returncode == 130, result.stderr
    assert list(tmp_path.glob("ppo/report_*.csv"))


def test_zoo_plot_train_draws_learning_curve_of_run(arpl_run):
    script = """
import matplotlib.pyplot as plt
from rl_zoo3.plots.plot_train import plot_train
plt.switch_backend("agg")
plt.show = lambda: print("points", len(plt.gca().lines[0].get_xdata()))
plot_train()
"""
    stdout = run_python("-c", script, "-a", "ppo", "-e", "Hopper-v5", "-f", arpl_run.parents[1], "-w", 2).stdout
    assert int(stdout.split()[-1]) > 2


def test_evaluation_uses_env_kwargs_of_run(arpl_run, tmp_path):
    modified_run = shutil.copytree(arpl_run, tmp_path / "run")
    (modified_run / "Hopper-v5/args.yml").write_text("env: Hopper-v5\nenv_kwargs: {healthy_reward: 101.0}\n")
    (_, original_episode), (_, modified_episode) = evaluate(
        [arpl_run, modified_run], tmp_path, suites=["nominal"], episodes=1
    ).iterrows()
    headings = re.findall("<h1>Robustness on (.*)</h1>", (tmp_path / "report.html").read_text(encoding="utf-8"))
    assert headings == ["Hopper-v5", "Hopper-v5 healthy_reward=101.0"]
    assert modified_episode["return"] == pytest.approx(
        original_episode["return"] + 100 * (original_episode["length"] - 1)
    )


def test_archive_in_run_directory_loads_statistics_of_run(arpl_run):
    assert np.array_equal(load_agent(arpl_run / "Hopper-v5.zip").statistics.std, load_agent(arpl_run).statistics.std)


def test_run_without_statistics_file_uses_statistics_of_archive(arpl_run, tmp_path):
    incomplete_run = shutil.copytree(arpl_run, tmp_path / "run")
    (incomplete_run / "Hopper-v5/vecnormalize.pkl").unlink()
    assert np.array_equal(load_agent(incomplete_run).statistics.std, load_agent(arpl_run).statistics.std)
