import gymnasium as gym
import pytest
from gymnasium.wrappers import TimeLimit
from stable_baselines3 import A2C

from sb3_robust import ProcessNoise, Suite, connect, evaluate, load_agent, worst_cases
from sb3_robust.evaluation import Condition, SuiteContext, create_curve
from tests.evaluation.helpers import SHORT_PENDULUM, run_single_episode


@pytest.mark.slow
def test_custom_suite_on_workers_receives_agent(hopper_archives):
    def add_attack(env):
        return ProcessNoise(env, 0.01, attack="critic", units="normalized")

    suite = Suite("custom", {"attack": add_attack, "time limit": lambda env: TimeLimit(env, 3)})
    table = evaluate(
        hopper_archives[0], env_id="Hopper-v5", suites=[suite], episodes=1, workers=2, epsilon_units="agent"
    )
    agent, env = load_agent(hopper_archives[0]), add_attack(gym.make("Hopper-v5"))
    connect(env, agent)
    assert table["return"][0] == pytest.approx(run_single_episode(agent, env, 0), rel=1e-5)
    # Rows 1 and 2 are the condition "time limit" and its worst-case rerun.
    assert table["length"].tolist()[1:] == [3, 3]


def test_curve_applies_settings_to_gymnasium_wrapper():
    suite = Suite(
        "custom", create_conditions=lambda _: create_curve("limit", TimeLimit, "max_episode_steps", 2, (1, 3))
    )
    table = evaluate(A2C("MlpPolicy", SHORT_PENDULUM), env_id=SHORT_PENDULUM, suites=[suite], episodes=1)
    assert table[["magnitude", "strength", "length"]].values.tolist() == [[2, 1, 2], [6, 3, 6]]
    # The worst case excludes the second condition, whose strength exceeds 1.
    assert worst_cases(table)["custom"].tolist() == [table["return"][0]]


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({}, "must map names to functions"),
        ({"conditions": {}}, "must map names to functions"),
        ({"conditions": TimeLimit}, "must map names to functions"),
        ({"conditions": {"name": 1}}, "must map names to functions"),
        ({"conditions": {"name": lambda env: None}}, "must return an env, got None"),
        ({"conditions": {"name": TimeLimit}, "create_conditions": list}, "got both"),
        ({"create_conditions": lambda _: []}, "at least one Condition"),
        ({"create_conditions": lambda _: [Condition("name")] * 2}, "must be unique, got 'name' 2 times"),
        ({"create_conditions": lambda _: [Condition("name", TimeLimit)]}, "kind must be a string"),
        ({"create_conditions": lambda _: [Condition("name", TimeLimit, kind="limit")]}, "must have strength <= 1"),
    ],
)
def test_invalid_conditions_raise_value_error(kwargs, message):
    env = gym.make(SHORT_PENDULUM)
    with pytest.raises(ValueError, match=message):
        Suite("custom", **kwargs).get_conditions(SuiteContext(env, env))
