import json
import re

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_robust import DynamicsNoise, ProcessNoise, connect, evaluate, load_agent
from sb3_robust.cli import main
from sb3_robust.evaluation import format_csv
from sb3_robust.evaluation.jobs import EvaluationJob
from tests.evaluation.helpers import ALL_SUITES, HOPPER_OPTIONS, SHORT_PENDULUM, make_short_hopper, run_single_episode


@pytest.fixture
def second_agent_returns(hopper_table):
    episodes = hopper_table.query("seed == 41 and agent.str.endswith('second.zip')")
    return episodes.set_index(["suite", "condition"])["return"].to_dict()


def test_csv_file_matches_returned_table(hopper_table, hopper_output_directory):
    saved_table = pd.read_csv(hopper_output_directory / "episodes.csv")
    np.testing.assert_allclose(saved_table["return"], hopper_table["return"], rtol=1e-12)
    assert {"agent", "role", "env", "suite", "condition", "seed", "return", "length"} <= set(saved_table)


def test_default_suites_run_their_conditions_at_budget(hopper_table, hopper_archives):
    table = evaluate(hopper_archives[0], env_id=make_short_hopper, episodes=2, seed=40)
    assert list(table["suite"].unique()) == ALL_SUITES
    episodes = table.query("suite not in ('nominal', 'tolerance') and kind != 'worst case'")
    assert set(episodes["strength"]) == {1}
    assert set(episodes["attack"].dropna()) == {"random", "arpl", "critic", "mad"}
    assert set(episodes.query("suite == 'dynamics'")["kind"]) == {"sampled ranges", "search"}
    keys = ["suite", "condition", "seed"]
    expected = hopper_table.query("agent.str.endswith('first.zip')").merge(episodes[keys], on=keys)
    assert episodes["return"].tolist() == pytest.approx(expected["return"].tolist(), rel=1e-4)


def test_action_statistics_match_single_env(hopper_table, hopper_archives):
    env, agent, actions, is_done = make_short_hopper(), load_agent(hopper_archives[0]), [], False
    observation, _ = env.reset(seed=40)
    while not is_done:
        actions.append(agent.predict(observation, deterministic=True)[0])
        observation, _, terminated, truncated, _ = env.step(actions[-1])
        is_done = terminated or truncated
    expected = [np.mean(np.linalg.norm(values, axis=1) ** 2) for values in (actions, np.diff(actions, axis=0))]
    assert hopper_table[["effort", "action_rate"]].iloc[0].tolist() == pytest.approx(expected, rel=1e-4)


def test_agents_and_conditions_use_same_seeds(hopper_table):
    is_worst_case = hopper_table["kind"] == "worst case"
    seeds = hopper_table.groupby([is_worst_case, "agent", "suite", "condition"])["seed"].agg(tuple)
    assert set(seeds[False]) == {(40, 41)}
    assert set(seeds[True]) == {(42, 43)}


def test_perturbations_change_returns(hopper_table, hopper_archives):
    # The action suite runs without the 30-step limit, since its worst case can have a probability that is too low to
    # perturb any of 30 steps.
    action_episodes = evaluate(hopper_archives, env_id="Hopper-v5", suites=["action"], episodes=2, seed=40)
    episodes = pd.concat([hopper_table.query("suite not in ('nominal', 'action')"), action_episodes], ignore_index=True)
    is_changed = (episodes["return"] - episodes["clean_return"]).abs() > 1e-6
    is_changed = is_changed[episodes["suite"] != "tolerance"]
    assert is_changed.groupby([episodes["kind"], episodes["suite"]]).mean().min() > 0.7


def test_clean_return_matches_evaluate_policy(second_agent_returns, hopper_archives):
    statistics_path = hopper_archives[1].with_name("second_vecnormalize.pkl")
    env = VecNormalize.load(statistics_path, make_vec_env(make_short_hopper, seed=41))
    env.training = False
    expected, _ = evaluate_policy(A2C.load(hopper_archives[1]), env, n_eval_episodes=1)
    assert second_agent_returns["nominal", "clean"] == pytest.approx(expected, rel=1e-5)
    assert second_agent_returns["dynamics", "mass:torso=1 friction=1"] == pytest.approx(expected, rel=1e-5)


def test_grid_return_matches_single_env(second_agent_returns, hopper_archives):
    env = DynamicsNoise(make_short_hopper(), {"mass:torso": (1.5, 1.5), "friction": (0.6, 0.6)})
    expected = run_single_episode(load_agent(hopper_archives[1]), env, 41)
    assert second_agent_returns["dynamics", "mass:torso=1.5 friction=0.6"] == pytest.approx(expected, rel=1e-5)


def test_attack_return_matches_single_env(second_agent_returns, hopper_archives, hopper_output_directory):
    agent = load_agent(hopper_archives[1])
    first_scale, _ = json.loads((hopper_output_directory / "observation-scale.json").read_text()).values()
    agent.observation_std = np.array(first_scale["agent_std"])
    env = ProcessNoise(make_short_hopper(), 0.01, 0.3, attack="critic", units="normalized")
    connect(env, agent)
    expected = run_single_episode(agent, env, 41)
    assert second_agent_returns["process", "critic epsilon=0.01 probability=0.3"] == pytest.approx(expected, rel=1e-5)


def test_observation_delay_return_matches_single_env(second_agent_returns, hopper_archives):
    env = gym.wrappers.DelayObservation(make_short_hopper(), 4)
    expected = run_single_episode(load_agent(hopper_archives[1]), env, 41)
    assert second_agent_returns["sensor", "delay delay=4"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
@pytest.mark.usefixtures("hopper_table")
def test_worker_count_does_not_change_csv(hopper_archives, hopper_output_directory):
    table = evaluate(hopper_archives, env_id=make_short_hopper, workers=2, **HOPPER_OPTIONS)
    assert format_csv(table).encode() == (hopper_output_directory / "episodes.csv").read_bytes()


def test_unstable_episodes_are_reported_in_csv_and_summary(tmp_path, capsys):
    A2C("MlpPolicy", "HalfCheetah-v5").save(tmp_path / "cheetah")
    flags = ["--env", "HalfCheetah-v5", "--episodes", "1", "--suite", "process", "--epsilon", "1e15"]
    assert main(["evaluate", str(tmp_path / "cheetah.zip"), *flags, "--out", str(tmp_path)]) == 0
    table = pd.read_csv(tmp_path / "episodes.csv")
    assert table["blow_up"].all()
    assert re.search(f"simulator blow-ups +{len(table)}", capsys.readouterr().out)


def test_unsupported_default_suites_are_skipped_with_note(tmp_path):
    DQN("MlpPolicy", "MountainCar-v0", buffer_size=10).save(tmp_path / "model")
    table = evaluate(tmp_path / "model", env_id=lambda: gym.make("MountainCar-v0", max_episode_steps=5), episodes=1)
    assert set(table["suite"]) == {"nominal", "observation", "sensor", "action", "randomized", "tolerance"}
    *suite_notes, _, action_note = table.attrs["notes"]
    assert [note.partition(":")[0] for note in suite_notes] == [
        f"The {name} suite was skipped" for name in ("process", "dynamics", "force")
    ]
    assert action_note.endswith(": action noise. Reason: the action space is not a bounded Box.")


def test_unsupported_requested_suite_raises_value_error(tmp_path):
    DQN("MlpPolicy", "MountainCar-v0", buffer_size=10).save(tmp_path / "model")
    with pytest.raises(ValueError, match="process suite cannot run: MountainCarEnv is not supported"):
        evaluate(tmp_path / "model", env_id="MountainCar-v0", suites=["process"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "does not record its env ID"),
        (["--env", "Walker2d-v5"], "is incompatible with Walker2d-v5"),
        (["--env", "Hoper-v5"], "Did you mean: `Hopper`"),
        (["--env", "Hopper-v5", "--suite", "proces"], "Did you mean 'process'"),
        (["--env", "Hopper-v5", "--episodes", "0"], "episodes must be"),
        (["--env", "Hopper-v5", "--episodes", "10001"], "in [1, 10000]"),
        (["--env", "Hopper-v5", "--epsilon", "nan"], "epsilon must be"),
        (["--env", "Hopper-v5", "--epsilon", "1", "--suite", "dynamics"], "only to the suites process, observation"),
        (["--env", "Hopper-v5", "--seed", "-1"], "seed must be"),
        (["--env", "Hopper-v5", "--workers", "0"], "workers must be"),
    ],
)
def test_invalid_flags_print_error_and_write_no_files(hopper_archives, flags, message, tmp_path, capsys, monkeypatch):
    # `--video` would otherwise set MUJOCO_GL for all later tests.
    monkeypatch.setenv("MUJOCO_GL", "disable")
    assert main(["evaluate", str(hopper_archives[0]), *flags, "--out", str(tmp_path)]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_search_runs_first_but_keeps_its_position_in_table(monkeypatch):
    kinds, run_episodes = [], EvaluationJob.run_episodes

    def record_kind(job, on_progress=None):
        kinds.append(job.cases[0].condition.kind)
        return run_episodes(job, on_progress)

    monkeypatch.setattr(EvaluationJob, "run_episodes", record_kind)
    table = evaluate(A2C("MlpPolicy", SHORT_PENDULUM, seed=0), env_id=SHORT_PENDULUM, suites=["process"], episodes=1)
    assert kinds.index("search") < kinds.index("random")
    assert table["kind"].tolist()[-2:] == ["search", "worst case"]
