"""Planted weaknesses, from the search to ``summary.json`` and the ``harden`` command."""

import json
import re
import shlex

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch as th
from sb3_contrib import RecurrentPPO
from stable_baselines3 import A2C

from sb3_robust import apply_perturbations, evaluate, worst_cases
from sb3_robust.cli import main
from sb3_robust.cli.arguments import parse_arguments
from sb3_robust.evaluation import AgentSpec, print_summary, read_episodes, render_report
from sb3_robust.evaluation.intervals import Estimate
from sb3_robust.evaluation.reporting import format_summary_json
from sb3_robust.evaluation.reporting.wording import describe_change
from sb3_robust.evaluation.weaknesses import Change, rank_weaknesses
from sb3_robust.perturbations import load_perturbations
from sb3_robust.zoo.launcher import parse_key_value_flags
from tests.evaluation.hoist_env import ELBOW_INDEX, HOIST, MASS, create_linear_model

CONFIG = {
    "parameters": {"mass:trunk": {"range": [-3, 2], "operation": "add"}},
    "sensors": {
        "altimeter": {"indices": 0, "noise": 0.01},
        "<b>encoders": {"indices": "1:3", "noise": 0.001, "bias": 0.1},
    },
    "latency": {"action": {"seconds": [0, 0.01]}},
}


def search_tolerances(runs, output_directory=None, perturbations=CONFIG, episodes=4, **env_kwargs):
    options = {"env_kwargs": env_kwargs, "perturbations": perturbations, "episodes": episodes}
    return evaluate(runs, output_directory, env_id=HOIST, suites=["nominal", "tolerance"], **options)


def summarize_task(table):
    return json.loads(format_summary_json(table))["tasks"][0]


def get_weaknesses(table):
    return summarize_task(table)["methods"][0]["weaknesses"]


def compute_gain(bias):
    """Return the gain at which ``bias`` costs 20% of a reward of 1."""
    return 0.2**0.5 / bias


@pytest.mark.parametrize("max_payload", [0.07, 0.55, 1.93, 2.4, 7.0])
def test_planted_mass_ranks_first_with_its_tolerance(max_payload):
    first, second, *_ = get_weaknesses(search_tolerances(create_linear_model(), capacity=MASS + max_payload))
    assert (first["name"], first["direction"], first["unit"]) == ("trunk mass", "above", "kg")
    assert 0.9 * max_payload <= first["tolerance"] <= max_payload <= first["failing_value"]
    assert first["is_within_range"] == (max_payload < 2)
    assert first["loss"]["mean"] == (1 if max_payload < 2 else 0)
    assert second["failing_value"] is None


@pytest.mark.parametrize("max_bias", [0.013, 0.05, 0.09, 0.14, 0.33])
def test_planted_sensor_ranks_first_with_its_tolerance(max_bias):
    first, *_ = get_weaknesses(search_tolerances(create_linear_model(compute_gain(max_bias))))
    assert (first["config_entry"], first["unit"]) == ("sensors.<b>encoders.bias", "rad")
    assert first["tolerance"] == pytest.approx(max_bias, rel=0.1)
    assert first["loss"]["mean"] == pytest.approx(0.2 * (0.1 / max_bias) ** 2, rel=1e-4)
    assert first["element"] == (f"elbow [{ELBOW_INDEX}]" if max_bias < 0.15 else None)


class ClockEnv(gym.Env):
    """The observation is the time, and the episode ends if the action is more than three steps older."""

    observation_space, action_space, dt = gym.spaces.Box(0, 99, (3,)), gym.spaces.Box(-99, 99, (1,)), 0.007

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return np.zeros(3, np.float32), {}

    def step(self, action):
        is_late = bool(self.step_count - action[0] > 3.5)
        self.step_count += 1
        return np.full(3, self.step_count, np.float32), 1.0, is_late, self.step_count == 20, {}


@pytest.mark.parametrize("max_latency", [0.007, 0.028, 0.07])
def test_latency_tolerance_is_last_tolerated_step(max_latency):
    model = A2C("MlpPolicy", ClockEnv(), policy_kwargs={"net_arch": []})
    model.policy.action_net.weight.data = th.tensor([[1.0, 0.0, 0.0]])
    config = {"latency": {"action": {"seconds": [0, max_latency]}}}
    (weakness,) = get_weaknesses(
        evaluate(model, env_id=ClockEnv, perturbations=config, suites=["tolerance"], episodes=3)
    )
    assert weakness["description"] == "action latency above 21 ms"


def test_default_evaluation_finds_planted_mass(tmp_path, capsys):
    table = evaluate(create_linear_model(), tmp_path, env_id=HOIST, env_kwargs={"capacity": MASS + 1.25}, episodes=2)
    first = json.loads((tmp_path / "summary.json").read_text(encoding="utf-8"))["tasks"][0]["methods"][0]["weaknesses"][
        0
    ]
    assert first["description"] == "trunk mass above +1.2 kg"
    print_summary(table)
    output = capsys.readouterr().out
    assert f"1. {first['description']}" in output
    assert "100% success" in output
    assert output.endswith(table.attrs["next_step"]["command"] + "\n")


def test_pairing_removes_variance_of_commands():
    table = search_tolerances(create_linear_model(compute_gain(0.1)), command_range=(0, 4))
    method = summarize_task(table)["methods"][0]
    clean_return, loss = method["clean_return"], method["weaknesses"][0]["loss"]
    assert clean_return["high"] - clean_return["low"] > clean_return["mean"]
    assert list(loss.values()) == pytest.approx([3 * 0.2 / clean_return["mean"]] * 3, rel=1e-4)


def test_episodes_are_spent_on_weaknesses():
    table = search_tolerances(create_linear_model(), episodes=10, capacity=MASS + 0.55)
    counts = table[table["magnitude"] > 0].groupby("detail").size()
    assert counts.pop("trunk mass") > 20
    assert set(counts) == {4}


def test_agent_without_weakness_has_worst_case_on_all_seeds():
    table = search_tolerances(create_linear_model(compute_gain(0.5)), episodes=5)
    assert all(weakness["failing_value"] is None for weakness in get_weaknesses(table))
    counts = table.query("strength == 1").groupby("config_entry").size()
    assert counts["sensors.<b>encoders.bias"] == 5
    assert worst_cases(table)["tolerance"].item() == pytest.approx(3 * (1 - 0.2 / 25))


def test_nan_return_is_failure():
    table = search_tolerances(create_linear_model(), episodes=1)
    table.loc[(table["detail"] == "action latency") & (table["strength"] == 1), "return"] = np.nan
    first = get_weaknesses(table)[0]
    assert (first["description"], first["loss"]["mean"]) == ("action latency above 0 ms", None)
    assert "action latency above 0 ms" in render_report(table)


def test_search_excludes_invalid_values():
    assert -8 < search_tolerances(create_linear_model())["magnitude"].min() < -3


def test_two_agents_report_regression_and_improvement():
    models = {"before": create_linear_model(compute_gain(0.05)), "after": create_linear_model()}
    table = search_tolerances(models)
    task, reversed_task = summarize_task(table), summarize_task(table[::-1].sort_values("method", kind="stable"))
    assert task["regressions"] == reversed_task["improvements"] == []
    for (change,), expected in ((task["improvements"], 0.8), (reversed_task["regressions"], -0.8)):
        assert change["config_entry"] == "sensors.<b>encoders.bias"
        assert list(change["change"].values()) == pytest.approx([expected] * 3, rel=1e-4)
    # The second agent loses nothing, so it runs all seeds only for the comparison.
    limit_episodes = table.query("config_entry == 'sensors.<b>encoders.bias' and strength == 1")
    assert limit_episodes.groupby("method").size().tolist() == [4, 4]


@pytest.mark.parametrize(("max_payload", "change_count"), [(0.4, 1), (1.3, 0)])
def test_tolerance_change_is_reported_when_losses_are_equal(max_payload, change_count):
    model = create_linear_model()
    tables = [
        search_tolerances({method: model}, capacity=MASS + payload).assign(agent=method, env_kwargs="")
        for method, payload in {"before": 1.5, "after": max_payload}.items()
    ]
    task, reversed_task = (summarize_task(pd.concat(each, ignore_index=True)) for each in (tables, tables[::-1]))
    assert task["improvements"] == reversed_task["regressions"] == []
    for changes in (task["regressions"], reversed_task["improvements"]):
        actual = [(change["config_entry"], change["change"]) for change in changes]
        assert actual == [("parameters.mass:trunk", None)] * change_count


@pytest.mark.parametrize(
    ("max_bias", "pattern"), [(0.05, ""), (0.09, r", tolerance 0\.0[45]\d* rad → 0\.0[89]\d* rad")]
)
def test_change_omits_unchanged_tolerance(max_bias, pattern):
    biases = {"before": 0.05, "after": max_bias}
    models = {method: create_linear_model(compute_gain(bias)) for method, bias in biases.items()}
    ranking = rank_weaknesses(search_tolerances(models))
    change = Change(next(iter(ranking)), Estimate(0.3, 0.2, 0.4))
    assert re.fullmatch(rf"<b>encoders bias: return \+30% ± 10{pattern}", describe_change(change, ranking))


@pytest.mark.slow
def test_next_step_trains_new_agent_if_harden_rejects_agent(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    RecurrentPPO("MlpLstmPolicy", "Pendulum-v1", policy_kwargs={"lstm_hidden_size": 2}, seed=0).save("agent.zip")
    options = {"env_kwargs": {"g": 9.0}, "perturbations": {"parameters": {"mass": [1, 1.1]}}, "episodes": 1}
    table = evaluate("agent.zip", "a report", env_id="Pendulum-v1", suites=["tolerance"], **options)
    print_summary(table)
    for output in (capsys.readouterr().out, (tmp_path / "a report/report.html").read_text(encoding="utf-8")):
        assert "cannot be hardened, because its actions depend on earlier observations" in output

    arguments = shlex.split(table.attrs["next_step"]["command"])[1:]
    assert main([*arguments, "-n", "32", "-params", "n_envs:2", "n_steps:8", "batch_size:16", "--eval-freq=-1"]) == 0
    spec = AgentSpec.from_source("logs/ppo/Pendulum-v1_1")
    assert (spec.env_kwargs, list(spec.load_recorded_perturbations().parameters)) == ({"g": 9.0}, ["mass"])


@pytest.mark.parametrize("max_payload", [0.55, 3.0])
def test_harden_command_names_run_and_covering_config(max_payload, tmp_path, capsys):
    archive, output_directory = tmp_path / "my agent's.zip", tmp_path / "a report"
    create_linear_model(compute_gain(0.2)).save(archive)
    env_kwargs = {"capacity": MASS + max_payload, "command_range": (1, 1)}
    options = {"env_kwargs": env_kwargs, "gym_packages": ["tests.evaluation.hoist_env"], "perturbations": CONFIG}
    table = evaluate(archive, output_directory, env_id=HOIST, suites=["tolerance"], episodes=2, trust=True, **options)

    args = parse_arguments(shlex.split(table.attrs["next_step"]["command"])[1:])
    assert (args.run, args.out, args.env, args.trust) == (str(archive), tmp_path / "hardened", HOIST, True)
    assert (args.gym_packages, parse_key_value_flags(args.env_kwargs)) == (options["gym_packages"], env_kwargs)
    apply_perturbations(gym.make(HOIST), args.perturbations)
    config = load_perturbations(args.perturbations)
    assert config.parameters["mass:trunk"].high == pytest.approx(max(max_payload, 2), rel=0.1)
    assert config.parameters["mass:trunk"].high >= max_payload
    assert 0.2 <= config.sensors["<b>encoders"].bias <= 0.22
    assert config.sensors["altimeter"] == load_perturbations(CONFIG).sensors["altimeter"]
    print_summary(table)
    assert "encoders bias to 0.2" in capsys.readouterr().out.partition("What next? The config extends")[2]

    report = render_report(read_episodes(output_directory / "episodes.csv"))
    assert "&lt;b&gt;encoders bias above" in report
    assert "<b>encoders" not in report
