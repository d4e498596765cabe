"""
Files that version 0.1 wrote. Every later version must load them, so they are never regenerated.

The ``*-arm`` runs were trained at commit 1d3a252 (Python 3.15.1, SB3 2.9.2, torch 2.16.0) with::

    sb3-robust train --conf-file sb3_robust.zoo.METHOD.ALGO --algo ALGO --env sb3_robust/ArmTracking-v0 \\
        --env-kwargs max_episode_steps:50 -n 3200 --seed 0 --eval-freq -1 \\
        -params n_envs:8 n_steps:50 "policy_kwargs:dict(net_arch=[4],ortho_init=False)" batch_size:200

A2C takes no ``batch_size``. ``varied-actions.json`` records the deterministic actions of these runs at that commit, for
every fourth observation of 48 steps with seeded random actions.
"""

import json
import re
import zipfile

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import TRPO
from stable_baselines3 import A2C, PPO

from sb3_robust import PDVF, evaluate, export_agent, load_agent, read_episodes, worst_cases
from sb3_robust.evaluation import format_csv, render_report
from tests.support.paths import STORED_DIRECTORY
from tests.support.pendulum import predict_actions
from tests.support.processes import run_python

VARIED_RECORDINGS = json.loads((STORED_DIRECTORY / "varied-actions.json").read_bytes())
RECORDINGS = json.loads((STORED_DIRECTORY / "actions.json").read_bytes()) | VARIED_RECORDINGS
#: The methods whose stored runs are not PPO.
ALGORITHMS = {"rarl": TRPO, "input-lookahead": TRPO, "input-meta": A2C, "pdvf": PDVF}
ACTION_TOLERANCE = 1e-4
EPISODES_PATH = STORED_DIRECTORY / "episodes.csv"
#: In this archive, ``learning_rate`` and ``clip_range_vf`` are lambdas that Python 3.11 pickled.
LAMBDA_ARCHIVE_PATH = STORED_DIRECTORY / "lambda-schedules.zip"


def assert_recorded_actions(run_name, predictor, preprocess_observations=np.asarray):
    state, recording = None, RECORDINGS[run_name]
    for observations, expected in zip(recording["observations"], recording["actions"], strict=True):
        actions, state = predictor.predict(preprocess_observations(np.array(observations)), state, deterministic=True)
        np.testing.assert_allclose(actions, expected, atol=ACTION_TOLERANCE)


@pytest.mark.parametrize("run_name", RECORDINGS)
def test_load_agent_reproduces_recorded_actions(run_name):
    assert_recorded_actions(run_name, load_agent(STORED_DIRECTORY / run_name))


@pytest.mark.parametrize("run_name", RECORDINGS)
def test_algorithm_load_reproduces_recorded_actions(run_name):
    (archive,) = (
        [STORED_DIRECTORY / "pdvf.zip"] if run_name == "pdvf" else (STORED_DIRECTORY / run_name).glob("*-v?.zip")
    )
    model = ALGORITHMS.get(run_name.removesuffix("-arm"), PPO).load(archive)
    statistics = load_agent(STORED_DIRECTORY / run_name).statistics
    assert_recorded_actions(run_name, model, statistics.normalize_observations if statistics else np.asarray)


def test_varied_recordings_cover_all_arm_runs():
    assert VARIED_RECORDINGS.keys() == {path.name for path in STORED_DIRECTORY.glob("*-arm")}
    assert len(VARIED_RECORDINGS) == 6


@pytest.mark.parametrize("run_name", VARIED_RECORDINGS)
def test_recorded_actions_vary_in_each_dimension(run_name):
    actions = np.concatenate(VARIED_RECORDINGS[run_name]["actions"])
    assert actions.std(axis=0).min() > 100 * ACTION_TOLERANCE


def test_stored_table_round_trips():
    table = read_episodes(EPISODES_PATH)
    assert format_csv(table) == EPISODES_PATH.read_text()
    assert set(table["method"]) == {"=robust"}


def test_stored_table_renders_report():
    table = read_episodes(EPISODES_PATH)
    assert list(worst_cases(table)) == ["nominal", "action"]
    assert "=robust" in render_report(table, {})


def test_stored_run_reproduces_stored_returns():
    table = evaluate(STORED_DIRECTORY / "robust", suites=["nominal", "action"], episodes=1)
    assert table["return"].tolist() == read_episodes(EPISODES_PATH)["return"].tolist()


@pytest.mark.parametrize(
    "corrupt_text",
    [lambda text: text[:-150], lambda text: text.replace(",", ";"), lambda text: ""],
    ids=["truncated", "semicolons", "empty"],
)
def test_corrupt_table_raises_value_error_with_file_name(corrupt_text, tmp_path):
    (tmp_path / "corrupt.csv").write_text(corrupt_text(EPISODES_PATH.read_text()))
    with pytest.raises(ValueError, match=r"corrupt\.csv is not a table of episodes"):
        read_episodes(tmp_path / "corrupt.csv")


def test_export_omits_schedules_with_incompatible_bytecode(tmp_path):
    with pytest.warns(UserWarning, match="omits clip_range_vf, learning_rate"):
        (archive,) = export_agent(LAMBDA_ARCHIVE_PATH, tmp_path / "agent")
    model, observations = PPO.load(archive, gym.make("InvertedPendulum-v5"), n_steps=64, n_epochs=1), np.eye(4)
    expected = predict_actions(load_agent(LAMBDA_ARCHIVE_PATH), observations)
    np.testing.assert_allclose(predict_actions(model, observations), expected, atol=1e-6)
    assert model.learn(1).learning_rate == 3e-4


@pytest.mark.slow
def test_resumed_training_requires_replacing_incompatible_schedules(tmp_path):
    command = ["-m", "sb3_robust", "train", "--method", "nominal", "--env", "InvertedPendulum-v5", "-n", 1]
    command += [
        "-i",
        LAMBDA_ARCHIVE_PATH,
        "-f",
        tmp_path,
        "-params",
        "n_envs:1",
        "normalize:False",
        "learning_rate:1e-3",
    ]
    result = run_python(*command, check=False)
    assert result.returncode != 0
    assert re.search(r"clip_range_vf.* another .*Python", result.stderr)
    run_python(*command, "clip_range_vf:0.5")


def test_policy_class_with_incompatible_bytecode_is_rejected(tmp_path):
    with zipfile.ZipFile(LAMBDA_ARCHIVE_PATH) as source, zipfile.ZipFile(tmp_path / "agent.zip", "w") as destination:
        archive_data = json.loads(source.read("data"))
        modified_data = json.dumps(archive_data | {"policy_class": archive_data["learning_rate"]})
        for entry_name in source.namelist():
            destination.writestr(entry_name, modified_data if entry_name == "data" else source.read(entry_name))
    with pytest.raises(ValueError, match="policy_class contains bytecode of another Python version"):
        load_agent(tmp_path / "agent.zip")
