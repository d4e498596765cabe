from functools import partial

import pytest
from stable_baselines3 import A2C

from sb3_robust import ActionDelay, Suite, evaluate
from sb3_robust.evaluation import (
    AgentSpec,
    EvaluationConfig,
    EvaluationEntry,
    get_suite_names,
    register_suite,
    run_suites,
)
from sb3_robust.evaluation.suites import registry, resolve_suites
from tests.evaluation.helpers import SHORT_PENDULUM

CONDITIONS = {"delay": partial(ActionDelay, delay=2)}


@pytest.fixture(autouse=True)
def _isolate_registry(monkeypatch):
    monkeypatch.setattr(registry, "_suites_by_name", dict(registry._suites_by_name))


@pytest.fixture(scope="module")
def model():
    return A2C("MlpPolicy", SHORT_PENDULUM, seed=0)


def test_registered_suite_is_selected_by_name(model, tmp_path):
    register_suite(Suite("latency", CONDITIONS, description="The actions are delayed."))
    table = evaluate(model, tmp_path, env_id=SHORT_PENDULUM, suites=["latency", "nominal"], episodes=1)
    assert table[["suite", "condition"]].values.tolist() == [["nominal", "clean"], ["latency", "delay"]]
    assert "The actions are delayed." in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_registered_suite_runs_by_default_only_with_is_default():
    default_names = get_suite_names(is_default=True)
    register_suite(Suite("optional", CONDITIONS))
    register_suite(Suite("default", CONDITIONS, is_default=True))
    assert [suite.name for suite in resolve_suites(None)] == [*default_names, "default"]
    assert get_suite_names(is_default=False) == ["transfer", "learned", "adapted", "optional"]
    assert get_suite_names() == [*default_names, "transfer", "learned", "adapted", "optional", "default"]


def test_registered_suite_is_not_cached_by_default(model, tmp_path):
    register_suite(Suite("latency", CONDITIONS))
    model.save(tmp_path / "model")
    agent_spec = AgentSpec.from_source(tmp_path / "model", SHORT_PENDULUM)
    entry = EvaluationEntry("agent", "method", agent_spec, tmp_path / "cache")
    run_suites([entry], EvaluationConfig(["nominal", "latency"], episodes=1), None, 1)
    assert [path.name.partition("-")[0] for path in entry.cache_directory.iterdir()] == ["nominal"]


def test_duplicate_suite_name_raises_value_error():
    with pytest.raises(ValueError, match=r"must differ from nominal, .*, got 'force'"):
        register_suite(Suite("force", CONDITIONS))
    with pytest.raises(ValueError, match="got 'force'"):
        EvaluationConfig([Suite("force", CONDITIONS)])
    with pytest.raises(ValueError, match="got 'custom'"):
        EvaluationConfig([Suite("custom", CONDITIONS), Suite("custom", CONDITIONS)])


@pytest.mark.parametrize("suites", ["nominal", [], Suite("custom", CONDITIONS)])
def test_suites_other_than_nonempty_list_raise_value_error(suites):
    with pytest.raises(ValueError, match="suites must be a list"):
        EvaluationConfig(suites)
