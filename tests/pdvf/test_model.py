import json
import zipfile
from functools import partial, partialmethod

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_robust import PDVF, load_agent
from sb3_robust.pdvf.values import ValueTrainer
from tests.pdvf.helpers import (
    FAST_TRAINING_KWARGS,
    DriftEnv,
    collect_actions,
    flatten_state_dict,
    make_constant_agent,
    make_population,
)


@pytest.mark.slow
def test_step_count_approximates_total_timesteps(trained_model):
    assert trained_model.num_timesteps == pytest.approx(8000, rel=0.15)


def test_training_never_uses_test_envs():
    expected_model = PDVF(make_population(), DriftEnv, **FAST_TRAINING_KWARGS).learn(0)
    # By default, this factory creates the test member, whose observations and rewards are NaN.
    make_nan_env = partial(DriftEnv, "test", member=5, test_drift=np.nan)
    actual_model = PDVF(make_population(), make_nan_env, **FAST_TRAINING_KWARGS).learn(0)
    assert th.equal(flatten_state_dict(actual_model), flatten_state_dict(expected_model))
    assert actual_model.held_out_returns == expected_model.held_out_returns


def test_selection_rule_is_chosen_by_return_on_held_out_envs(monkeypatch):
    calls = []

    def record_call(trainer, method, member_indices, *args, **kwargs):
        calls.append((method.__name__, member_indices.tolist()))
        return method(trainer, member_indices, *args, **kwargs)

    for method in (ValueTrainer.fit_value_functions, ValueTrainer.explore_embeddings, ValueTrainer.compare_forms):
        monkeypatch.setattr(ValueTrainer, method.__name__, partialmethod(record_call, method))
    model = PDVF(make_population(), DriftEnv, **FAST_TRAINING_KWARGS).learn(0)
    earlier_calls = calls[: calls.index(("compare_forms", [4]))]
    assert {tuple(member_indices) for _, member_indices in earlier_calls} == {(0, 1, 2, 3)}
    assert model.held_out_returns[model.policy.form] == max(model.held_out_returns.values())


@pytest.mark.slow
def test_loaded_model_reproduces_actions_without_population(trained_model, tmp_path):
    trained_model.save(tmp_path / "model.zip")
    loaded_model, expected = PDVF.load(tmp_path / "model.zip"), collect_actions(trained_model, DriftEnv("test"))
    for predictor in (loaded_model, load_agent(tmp_path / "model.zip")):
        np.testing.assert_array_equal(collect_actions(predictor, DriftEnv("test")), expected)
    mean_return, _ = evaluate_policy(loaded_model, make_vec_env(partial(DriftEnv, "test"), 3))
    assert mean_return > -5.5


@pytest.mark.slow
@pytest.mark.parametrize("load_archive", [PDVF.load, load_agent])
def test_newer_format_version_raises_value_error(load_archive, trained_model, tmp_path):
    trained_model.save(tmp_path / "model.zip")
    with zipfile.ZipFile(tmp_path / "model.zip") as source, zipfile.ZipFile(tmp_path / "newer.zip", "w") as destination:
        archive_data = json.loads(source.read("data"))
        assert archive_data["policy_kwargs"]["format_version"] == 2
        archive_data["policy_kwargs"]["format_version"] = 3
        for entry_name in source.namelist():
            destination.writestr(
                entry_name, json.dumps(archive_data) if entry_name == "data" else source.read(entry_name)
            )
    with pytest.raises(ValueError, match="format_version must be at most 2, got 3"):
        load_archive(tmp_path / "newer.zip")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "Pendulum-v1"}, "not a family"),
        ({"env": VecNormalize(make_vec_env(DriftEnv))}, "env must be .* got VecNormalize"),
        ({"policies": [make_constant_agent(0)]}, "policies must contain from 2 to 1000 policies, got 1"),
        ({"probe_steps": 5}, "probe_steps must be"),
        ({"decoder": "liner"}, "Did you mean 'linear'"),
        ({"false_alarm_rate": 2}, "false_alarm_rate must be"),
        ({"form": "closed"}, "Did you mean 'closed form'"),
    ],
)
def test_invalid_argument_raises_value_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        PDVF(**{"policies": make_population(), "env": DriftEnv} | arguments)


def test_untrained_model_rejects_predict_and_save(tmp_path):
    model = PDVF(make_population(), DriftEnv)
    with pytest.raises(RuntimeError, match="not trained"):
        model.predict(np.zeros(1))
    with pytest.raises(RuntimeError, match="not trained"):
        model.save(tmp_path / "model.zip")
