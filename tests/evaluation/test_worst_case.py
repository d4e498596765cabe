import gymnasium as gym
import pytest
from stable_baselines3 import A2C

from sb3_robust import DynamicsNoise, evaluate, load_agent, worst_cases
from sb3_robust.evaluation import find_threshold_failures
from sb3_robust.evaluation.episode_table import create_table
from tests.evaluation.helpers import create_episode_rows, make_short_hopper, run_single_episode


@pytest.fixture
def agent_table(hopper_table):
    return hopper_table.query("agent.str.endswith('second.zip')")


@pytest.fixture
def worst_case_episodes(agent_table):
    return agent_table.query("kind == 'worst case'").set_index(["suite", "seed"])


def test_worst_case_is_lowest_mean_within_budget(agent_table, worst_case_episodes):
    for suite, episodes in agent_table.query("strength <= 1 and suite not in ('randomized', 'tolerance')").groupby(
        "suite"
    ):
        worst_condition = episodes.groupby("condition")["return"].mean().idxmin()
        expected_episode = episodes[episodes["condition"] == worst_condition].iloc[0]
        name_column = "detail" if expected_episode["kind"] == "search" else "condition"
        assert worst_case_episodes["detail"][suite, 42] == expected_episode[name_column]


def test_worst_case_return_matches_single_env(worst_case_episodes, hopper_archives):
    factors = dict(pair.split("=") for pair in worst_case_episodes["detail"]["dynamics", 43].split())
    env = DynamicsNoise(make_short_hopper(), {name: (factor, factor) for name, factor in factors.items()})
    expected = run_single_episode(load_agent(hopper_archives[1]), env, 43)
    assert worst_case_episodes["return"]["dynamics", 43] == pytest.approx(expected, rel=1e-5)


def test_worst_case_has_clean_return_of_its_seed(worst_case_episodes, hopper_archives):
    expected = run_single_episode(load_agent(hopper_archives[1]), make_short_hopper(), 43)
    assert worst_case_episodes["clean_return"]["force", 43] == pytest.approx(expected, rel=1e-5)


def test_no_condition_within_budget_is_below_worst_case(hopper_table):
    episodes = hopper_table.query("(strength <= 1 or kind == 'worst case') and suite != 'tolerance'")
    min_returns = episodes.groupby(["agent", "suite", "condition"])["return"].mean().groupby(["agent", "suite"]).min()
    assert (worst_cases(hopper_table).stack()[min_returns.index] <= min_returns + 1e-9).all()


def create_attack_rows(suite, epsilon, mean_return, **columns):
    columns = {"condition": f"{suite} {epsilon}", "kind": suite, "strength": 1.0, **columns}
    return create_episode_rows([mean_return], suite=suite, epsilon=epsilon, **columns)


@pytest.mark.parametrize(
    ("observation", "gradient", "learned", "expected"),
    [
        (700, 2700, 500, {"observation": 500, "learned": 500}),
        (100, 2700, 500, {"observation": 100, "learned": 500}),
        (900, 400, 500, {"observation": 400, "learned": 400}),
        (50, 1000, -900, {"observation": -900, "learned": -900}),
    ],
)
def test_observation_and_learned_suites_share_attacks_within_budget(observation, gradient, learned, expected):
    table = create_table(
        create_attack_rows("observation", 0.3, observation)
        + create_attack_rows("observation", 0.075, gradient, strength=0.25)
        + create_attack_rows("learned", 0.075, learned)
    )
    assert worst_cases(table).iloc[0].to_dict() == expected
    assert "the observation suite" in find_threshold_failures(table, learned + 1, is_fraction=False)[0]


@pytest.mark.parametrize(("epsilon", "unit"), [(0.4, None), (0.1, "times the config")])
def test_worst_case_excludes_learned_attack_outside_budget(epsilon, unit):
    rows = create_attack_rows("observation", 0.3, 500, unit=unit) + create_attack_rows("learned", epsilon, 100)
    assert worst_cases(create_table(rows)).iloc[0]["observation"] == 500


def test_equal_returns_select_strongest_condition():
    model, suites = A2C("MlpPolicy", "CartPole-v1", seed=0), ["process", "action"]
    table = evaluate(model, env_id=lambda: gym.make("CartPole-v1", max_episode_steps=3), suites=suites, episodes=1)
    selected_conditions = table.query("kind == 'worst case'")["detail"].tolist()
    names = [name.partition(" signs=")[0] for name in selected_conditions]
    assert names == ["drift epsilon=0.01 probability=0.5", "takeover probability=0.05"]
