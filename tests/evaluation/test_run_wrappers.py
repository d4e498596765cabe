from dataclasses import replace
from functools import partial

import pytest
from gymnasium.wrappers import TransformReward
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecMonitor, VecNormalize

from sb3_robust import ActionNoise, DynamicsNoise, ObservationNoise, Suite, evaluate
from tests.evaluation.helpers import SHORT_PENDULUM, compute_sb3_returns, save_zoo_run

MAD_SUITE = Suite("custom", {"mad": partial(ObservationNoise, epsilon=0.3, attack="mad", units="normalized")})


def double_reward(env):
    return TransformReward(env, lambda reward: 2 * reward)


def add_training_noise(env, observe_parameters=False):
    env = DynamicsNoise(env, {"mass": (0.5, 0.6)}, observe_parameters=observe_parameters)
    return ObservationNoise(ActionNoise(env, 0.5), 0.5, attack="arpl", units="normalized")


def compute_min_changed_fraction(table):
    """Return the minimum over the perturbed suites of the fraction of returns that differ from the clean return."""
    return (table["return"] != table["clean_return"]).groupby(table["suite"]).mean().drop("nominal").min()


@pytest.fixture(scope="module")
def wrapped_model():
    env = make_vec_env(SHORT_PENDULUM, wrapper_class=lambda env: double_reward(TimeFeatureWrapper(env, max_steps=20)))
    return A2C("MlpPolicy", VecNormalize(env), seed=0).learn(40)


@pytest.fixture(scope="module")
def wrapped_run(wrapped_model, tmp_path_factory):
    wrapper_configs = [
        {"sb3_contrib.common.wrappers.TimeFeatureWrapper": {"max_steps": 20}},
        f"{__name__}.double_reward",
    ]
    return save_zoo_run(tmp_path_factory.mktemp("run"), wrapped_model, SHORT_PENDULUM, env_wrapper=wrapper_configs)


@pytest.fixture(scope="module")
def wrapped_table(wrapped_run):
    return evaluate(wrapped_run, episodes=1, trust=True)


def test_return_ignores_reward_wrapper(wrapped_table, wrapped_model):
    assert wrapped_table["return"][0] == pytest.approx(compute_sb3_returns(wrapped_model, [0])[0], rel=1e-5)


def test_perturbations_apply_through_run_wrappers(wrapped_table):
    assert compute_min_changed_fraction(wrapped_table) > 0.5


def test_observation_wrapper_excludes_gradient_attacks_on_state(wrapped_table):
    attacks = wrapped_table.dropna(subset="attack").groupby("suite")["attack"].agg(set)
    assert attacks.to_dict() == {"process": {"random"}, "observation": {"random", "arpl", "critic", "mad"}}
    assert "a wrapper changes the observation" in str(wrapped_table.attrs["notes"])


def test_custom_attack_inside_observation_wrapper_raises_value_error(wrapped_run):
    with pytest.raises(ValueError, match="condition 'mad' of the suite 'custom' cannot run"):
        evaluate(wrapped_run, suites=[MAD_SUITE], trust=True)


def test_on_sensors_applies_condition_outside_run_wrappers(wrapped_run, wrapped_table):
    actual = evaluate(wrapped_run, suites=[replace(MAD_SUITE, on_sensors=True)], episodes=1, trust=True)[
        "return"
    ].item()
    expected = wrapped_table.set_index("condition")["return"]["mad epsilon=0.3 probability=1"]
    assert actual == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("observe_parameters", [False, True])
def test_training_noise_from_custom_function_is_disabled(observe_parameters, tmp_path):
    wrapper_class = partial(DynamicsNoise, parameters={"mass": (1.0, 1.0)}, observe_parameters=observe_parameters)
    model = A2C("MlpPolicy", VecNormalize(make_vec_env(SHORT_PENDULUM, wrapper_class=wrapper_class)), seed=0).learn(40)
    wrapper_configs = [{f"{__name__}.add_training_noise": {"observe_parameters": observe_parameters}}]
    table = evaluate(save_zoo_run(tmp_path, model, SHORT_PENDULUM, env_wrapper=wrapper_configs), episodes=1, trust=True)
    assert table["return"][0] == pytest.approx(compute_sb3_returns(model, [0])[0], rel=1e-5)
    assert compute_min_changed_fraction(table) > 0.5
    assert ("observes mass" in str(table.attrs["notes"])) == observe_parameters


@pytest.mark.parametrize("use_class", [False, True])
def test_only_transparent_vec_env_wrappers_are_accepted(use_class, tmp_path):
    model = A2C("MlpPolicy", SHORT_PENDULUM)

    def evaluate_with_wrapper(wrapper_class):
        class_or_path = wrapper_class if use_class else f"{wrapper_class.__module__}.{wrapper_class.__name__}"
        run_directory = save_zoo_run(
            tmp_path / wrapper_class.__name__, model, SHORT_PENDULUM, vec_env_wrapper=class_or_path
        )
        return evaluate(run_directory, suites=["nominal"], episodes=1)

    assert len(evaluate_with_wrapper(VecMonitor)) == 1
    with pytest.raises(ValueError, match=r"cannot apply the run's vec_env_wrapper.*VecFrameStack"):
        evaluate_with_wrapper(VecFrameStack)
