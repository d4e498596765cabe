"""Every family and every input process in a wrapper stack is evaluated on its test split."""

from functools import partial

import gymnasium as gym
import pandas as pd
import pytest
from stable_baselines3 import A2C

from sb3_robust import InputDriven, ParameterFamily, Suite, evaluate
from sb3_robust.evaluation import measure_variance
from tests.evaluation.helpers import SHORT_PENDULUM, run_single_episode, save_zoo_run


def add_state_offset(env, offset):
    env.state = env.state + offset


def add_input_process(env, split="train"):
    return InputDriven(env, lambda rng: rng.normal(0, 0.2, (20, 1)), add_state_offset, split=split)


def add_family(env, split="train"):
    return ParameterFamily(env, [{"gravity": 1.0}], [{"gravity": 1.5}], split)


def make_wrapped_pendulum(wrappers, split="train"):
    """Return a pendulum with ``wrappers`` applied, innermost first."""
    env = gym.make(SHORT_PENDULUM)
    for wrapper in wrappers:
        env = wrapper(env, split)
    return env


def format_wrapper_paths(wrappers):
    return [f"{__name__}.{wrapper.__name__}" for wrapper in wrappers]


@pytest.fixture(scope="module")
def model():
    return A2C("MlpPolicy", SHORT_PENDULUM, seed=0)


@pytest.fixture(
    params=[(add_input_process, add_family), (add_family, add_input_process)], ids=["inner inputs", "inner family"]
)
def wrappers(request):
    return request.param


@pytest.fixture
def expected_return(model, wrappers):
    return pytest.approx(run_single_episode(model, make_wrapped_pendulum(wrappers, "test"), seed=0), rel=1e-5)


def test_walker_wind_wrapped_in_family_uses_test_inputs():
    def make_env(input_split="train", family_split="train"):
        return add_family(gym.make("sb3_robust/Walker2dWind-v0", split=input_split, max_episode_steps=20), family_split)

    model = A2C("MlpPolicy", make_env(), seed=0)
    actual = evaluate(model, env_id=make_env, suites=["nominal"], episodes=1)["return"].item()
    assert actual == pytest.approx(run_single_episode(model, make_env("test", "test"), seed=0), rel=1e-5)
    assert actual != pytest.approx(run_single_episode(model, make_env("train", "test"), seed=0), rel=1e-3)


def test_wrappers_from_env_factory_use_test_splits(model, wrappers, expected_return):
    table = evaluate(model, env_id=partial(make_wrapped_pendulum, wrappers), suites=["nominal"], episodes=1)
    assert table["return"].item() == expected_return


def test_wrappers_from_run_config_use_test_splits(model, wrappers, expected_return, tmp_path):
    run_directory = save_zoo_run(tmp_path, model, SHORT_PENDULUM, env_wrapper=format_wrapper_paths(wrappers))
    assert evaluate(run_directory, suites=["nominal"], episodes=1, trust=True)["return"].item() == expected_return


@pytest.mark.parametrize("on_sensors", [False, True])
def test_wrappers_from_custom_suite_use_test_splits(model, wrappers, expected_return, on_sensors):
    inner_wrapper, outer_wrapper = wrappers
    suite = Suite("custom", {"stack": lambda env: outer_wrapper(inner_wrapper(env))}, on_sensors)
    assert evaluate(model, env_id=SHORT_PENDULUM, suites=[suite], episodes=1)["return"].item() == expected_return


def test_custom_suite_inside_run_wrapper_uses_test_splits(model, wrappers, expected_return, tmp_path):
    run_directory = save_zoo_run(tmp_path, model, SHORT_PENDULUM, env_wrapper=format_wrapper_paths(wrappers[1:]))
    suite = Suite("custom", {"inner wrapper": wrappers[0]})
    assert evaluate(run_directory, suites=[suite], episodes=1, trust=True)["return"].item() == expected_return


def test_measure_variance_uses_test_splits(model, wrappers, expected_return, tmp_path, monkeypatch):
    def report_negated_return_as_variance(agent, make_env, **kwargs):
        episode_return = run_single_episode(agent, make_env(), seed=0)
        return pd.DataFrame([{"baseline": "clock", "variance": -episode_return, "reduction": 1.0}])

    monkeypatch.setattr("sb3_robust.evaluation.variance.gradient_variance", report_negated_return_as_variance)
    run_directory = save_zoo_run(tmp_path / "run", model, SHORT_PENDULUM, env_wrapper=format_wrapper_paths(wrappers))
    assert -measure_variance([run_directory], tmp_path, None, 1, trust=True)["variance"].item() == expected_return
