"""Evaluation with a perturbation config."""

import gymnasium as gym
import pandas as pd
import pytest
import torch as th
from stable_baselines3 import A2C

from sb3_robust import RobustnessCallback, apply_perturbations, evaluate, worst_cases
from sb3_robust.agents import Agent
from sb3_robust.evaluation import AgentSpec, EvaluationConfig, EvaluationEntry, read_episodes, render_report, run_suites
from sb3_robust.perturbations import load_perturbations
from tests.evaluation.helpers import ALL_SUITES, run_single_episode, save_zoo_run
from tests.evaluation.slider_env import N_STEPS, SLIDER, compute_passive_return

CONFIG = {
    "parameters": {
        "mass:*_pod": {"range": [0.25, 4], "distribution": "log_uniform"},
        "mass:trunk": {"range": [-1, 4], "operation": "add"},
        "armature": {"range": [1, 2], "operation": "set"},
    },
    "sensors": {
        "position": {"indices": 0, "noise": 0.01, "bias": 0.02},
        "velocity": {"indices": 1, "noise": 0.5, "scale": 0.1},
    },
    "latency": {"action": {"seconds": [0, 0.01]}, "sensor": {"steps": [0, 1]}},
    "pushes": {"body": "trunk", "force": 30, "duration": 0.02, "interval": 0.02},
    "info": ["step_count", "is_success", "=<b>"],
}


@pytest.fixture(scope="module")
def passive_model():
    """Return a model whose action is always zero."""
    model = A2C("MlpPolicy", SLIDER, seed=0)
    th.nn.init.zeros_(model.policy.action_net.weight)
    return model


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("report")


@pytest.fixture(scope="module")
def table(passive_model, output_directory):
    return evaluate(passive_model, output_directory, env_id=SLIDER, perturbations=CONFIG, suites=ALL_SUITES, episodes=1)


def test_single_parameters_have_their_bounds_and_operations(table):
    returns = table.query("kind == 'one parameter'").set_index("condition")["return"].to_dict()
    masses = {
        "mass:*_pod ×0.25": 2.5,
        "mass:*_pod ×4": 10,
        "mass:trunk -1 kg": 3,
        "mass:trunk +4 kg": 8,
        "armature =1": 5,
        "armature =2": 6,
    }
    assert returns == pytest.approx({name: compute_passive_return(mass) for name, mass in masses.items()})


def test_map_spans_config_ranges(table):
    grid = table.query("kind == 'map'")
    assert grid[["parameter_x", "operation_x", "unit_x", "parameter_y", "operation_y"]].iloc[0].tolist() == [
        *["mass:trunk", "add", "kg"],
        *["mass:*_pod", "scale"],
    ]
    assert grid["factor_y"].unique()[::5].tolist() == [0.25, 1, 4]
    expected = compute_passive_return(2 + grid["factor_x"] + 2 * grid["factor_y"])
    assert grid["return"].tolist() == pytest.approx(expected.tolist())


def test_search_finds_and_reruns_heaviest_robot(table):
    rerun = table.query("suite == 'dynamics' and kind == 'worst case'").iloc[0]
    assert rerun["detail"] == "mass:left_pod ×4, mass:right_pod ×4, mass:trunk +4 kg, armature =2"
    assert rerun["return"] == pytest.approx(compute_passive_return(16))


def test_budgets_have_config_values_and_units(table):
    at_budget = table.query(
        "budget_source == 'config' and strength == 1 and suite not in ('observation', 'dynamics', 'tolerance')"
    )
    assert at_budget.dropna(subset="magnitude")[["kind", "magnitude", "unit"]].values.tolist() == [
        ["noise of all sensor groups", 1, "times the config"],
        ["bias of position", 0.02, "physical units"],
        ["latency", 1, "steps"],
        ["push on trunk", 30, "N"],
        ["latency", 0.01, "seconds"],
    ]


def test_push_has_force_in_newtons(table):
    push_return = table.query("suite == 'force' and strength == 1")["return"].item()
    # Each step has a push of 30 N in a random direction, and the reward weights the steps 4, 3, 2 and 1.
    weighted_sum = (push_return - compute_passive_return()) / compute_passive_return(force=30) * 10
    assert round(weighted_sum, 6) in range(-10, 11, 2)
    assert weighted_sum != 0


def test_info_columns_hold_mean_or_last_value(table):
    info_values = table[["info:step_count", "info:is_success", "info:=<b>"]].drop_duplicates()
    assert info_values.values.tolist() == [[(N_STEPS + 1) / 2, 1, 0.5]]


def test_files_contain_table_config_and_units(table, output_directory):
    stored_table = read_episodes(output_directory / "episodes.csv")
    pd.testing.assert_frame_equal(stored_table, table)
    assert load_perturbations(output_directory / "evaluated-perturbations.yml") == load_perturbations(CONFIG)
    report = render_report(stored_table)
    for expected in (
        "amount added to <b>mass:trunk</b> (kg,",
        ">+4</th>",
        "Epsilon (N)",
        '<th scope="col">step_count</th>',
        "100% success",
        "=&lt;b&gt;",
    ):
        assert expected in report
    assert "multiple of the robot" not in report


def test_randomized_episodes_match_apply_perturbations():
    model = A2C("MlpPolicy", SLIDER, seed=0)
    table = evaluate(model, env_id=SLIDER, perturbations=CONFIG, suites=["randomized"], episodes=3, seed=7)
    env, agent = apply_perturbations(gym.make(SLIDER), CONFIG), Agent.from_model(model)
    assert table["return"].tolist() == pytest.approx([run_single_episode(agent, env, seed) for seed in (7, 8, 9)])
    assert table["return"].nunique() == 3
    assert worst_cases(table)["randomized"].item() == table["return"].mean()


def test_randomized_suite_names_omitted_kinds():
    table = evaluate(A2C("MlpPolicy", "CartPole-v1"), env_id="CartPole-v1", suites=["randomized"], episodes=1)
    assert "Omitted pushes" in str(table.attrs["notes"])


def test_suite_without_config_entry_uses_default_budgets(passive_model):
    table = evaluate(passive_model, env_id=SLIDER, perturbations={"version": 1}, suites=["action"], episodes=1)
    assert "takeover" in set(table["kind"])
    assert "action suite uses its default budgets" in str(table.attrs["notes"])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"info": ["step_cuont"]}, "Did you mean 'step_count'"),
        ({"info": ["text"]}, "must be a number"),
        ({"parameters": {"mass:trnuk": [1, 2]}}, "Did you mean '(mass:)?trunk'"),
        ({"sensors": {"position": {"indices": 3}}}, "must be less than 3"),
    ],
)
def test_invalid_config_is_rejected_before_any_output(passive_model, config, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        evaluate(passive_model, tmp_path / "report", env_id=SLIDER, perturbations=config, suites=["nominal"])
    assert not (tmp_path / "report").exists()
    with pytest.raises(ValueError, match=message):
        A2C("MlpPolicy", SLIDER).learn(1, RobustnessCallback(SLIDER, perturbations=config))


def test_recorded_config_applies_only_if_all_runs_agree(passive_model, tmp_path):
    wrappers = [{"sb3_robust.apply_perturbations": {"config": CONFIG}}]
    trained_run = save_zoo_run(tmp_path / "trained", passive_model, SLIDER, N_STEPS, env_wrapper=wrappers)
    plain_run = save_zoo_run(tmp_path / "plain", passive_model, SLIDER, N_STEPS)
    table = evaluate(trained_run, tmp_path, suites=["nominal", "force"], episodes=1)
    assert table["return"][0] == pytest.approx(compute_passive_return())
    assert set(table["unit"].dropna()) == {"N"}
    assert "used in training" in str(table.attrs["notes"])
    table = evaluate([trained_run, plain_run], tmp_path, suites=["nominal", "force"], episodes=1)
    assert "unit" not in table
    assert "do not all record" in str(table.attrs["notes"])
    assert [path.parent for path in tmp_path.rglob("evaluated-*.yml")] == [tmp_path / "earlier/1"]


def test_cached_episodes_depend_on_config(passive_model, tmp_path):
    passive_model.save(tmp_path / "model")
    entry = EvaluationEntry("agent", "method", AgentSpec.from_source(tmp_path / "model", SLIDER), tmp_path)
    for factor in (2, 4):
        perturbations = load_perturbations({"parameters": {"mass": [factor, factor]}})
        table = run_suites([entry], EvaluationConfig(["randomized"], 1, perturbations=perturbations), None, 1)
        assert table["return"].item() == pytest.approx(compute_passive_return(4 * factor))


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_env_kwargs_merge_over_those_of_run(passive_model, workers, tmp_path):
    run = save_zoo_run(tmp_path, passive_model, SLIDER, N_STEPS)
    (run / SLIDER / "args.yml").write_text(f"{{env: {SLIDER}, env_kwargs: {{thrust: 10, reward_scale: 3}}}}")
    options = {"env_kwargs": {"thrust": 20}, "gym_packages": ["tests.evaluation.slider_env"], "workers": workers}
    table = evaluate(run, suites=["nominal", "force"], episodes=1, **options)
    assert table["return"][0] == pytest.approx(3 * compute_passive_return(force=20))
    assert table["env_kwargs"][0] == "reward_scale=3 thrust=20"
