import numpy as np
import pandas as pd
import pytest

from sb3_robust.vec_env.episode_runner import EpisodeSpec
from tests.support.builtin_envs import collect_rewards, compute_returns, make_builtin_env
from tests.support.paths import SHARED_DIRECTORY, requires_shared_data


def write_building(path, n_rows=100, **columns):
    """Write a file whose default load is the row index."""
    rows = np.arange(n_rows)
    defaults = {"hour": rows % 24 + 1, "non_shiftable_load": rows, "solar_generation": 0, "electricity_pricing": 0.5}
    pd.DataFrame(defaults | columns).to_csv(path, index=False)
    return path


def get_sequence(sequence_id=0, **kwargs):
    return make_builtin_env("Battery", **kwargs).unwrapped.input_process.get_sequence(sequence_id)


def test_costs_match_energy_balance(tmp_path):
    path = write_building(tmp_path / "building.csv", non_shiftable_load=4.0, solar_generation=250.0)
    env = make_builtin_env("Battery", traces=path, n_hours=6, capacity=4.0, max_power=4.0, efficiency=0.64)
    rewards = collect_rewards(env, np.array([[-1.0], [2.0], [1.0], [1.0], [-0.5], [-1.0]]), sequence_id=0)
    # The net load is 3 kW. Filling the battery takes 4 / 0.8 kWh, and emptying it provides 4 * 0.8 kWh.
    np.testing.assert_allclose(rewards, -0.5 * (3.0 + np.array([0.0, 4.0, 1.0, 0.0, -2.0, -1.2])), atol=1e-9)


def test_exported_energy_earns_nothing(tmp_path):
    path = write_building(tmp_path / "building.csv", non_shiftable_load=1.0, solar_generation=1000.0)
    assert not collect_rewards(make_builtin_env("Battery", traces=path, n_hours=2), np.zeros((2, 1)), 0).any()


def test_split_is_chronological_and_price_file_is_aligned(tmp_path):
    path, price_path = write_building(tmp_path / "building.csv"), tmp_path / "prices.csv"
    pd.DataFrame({"electricity_pricing": -np.arange(100)}).to_csv(price_path, index=False)
    process = make_builtin_env("Battery", traces=path, prices=price_path, n_hours=10).unwrapped.input_process
    for sequence_ids, expected_rows in [(range(500), range(80)), (range(-100, 0), range(80, 100))]:
        hours, loads, _, prices = np.concatenate([process.get_sequence(index) for index in sequence_ids]).T
        assert set(loads) == set(expected_rows)
        np.testing.assert_array_equal([hours, prices], [loads % 24 + 1, -loads])


def test_quarter_hour_rows_require_time_unit_and_are_averaged(tmp_path):
    path = write_building(tmp_path / "meter.csv", 400, hour=np.arange(400) // 4 % 24, pv=np.resize([0, 1, 2, 5], 400))
    options = {"traces": path, "n_hours": 10, "columns": {"solar": "pv"}}
    with pytest.raises(ValueError, match="must increase by 1 per hour"):
        get_sequence(**options)
    np.testing.assert_allclose(get_sequence(**options, trace_options={"time_unit": "15min"})[:, 2], 2.0)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"columns": {"laod": "x"}}, "Did you mean 'load'"),
        ({"columns": {"load": "non_shiftable"}}, "Did you mean 'non_shiftable_load'"),
        ({"columns": ["load"]}, "columns must be a dict"),
        ({"prices": "short.csv"}, "got 100 and 99 intervals"),
        ({"prices": "building.csv", "trace_options": {"time_column": "time"}}, "joined by row index"),
        ({"traces": None, "prices": "short.csv"}, "prices requires traces"),
        ({"efficiency": 90}, "efficiency must be"),
    ],
)
def test_invalid_argument_raises_value_error(kwargs, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_building(tmp_path / "short.csv", 99)
    with pytest.raises(ValueError, match=message):
        get_sequence(**{"traces": write_building(tmp_path / "building.csv"), "n_hours": 10} | kwargs)


CITYLEARN_FILES = {
    "traces": SHARED_DIRECTORY / "traces/citylearn/Building_1.csv",
    "prices": SHARED_DIRECTORY / "traces/citylearn/pricing.csv",
}


@pytest.mark.parametrize("kwargs", [{}, pytest.param(CITYLEARN_FILES, marks=requires_shared_data)])
def test_rules_reduce_cost(kwargs):
    episodes = [EpisodeSpec(seed) for seed in range(8)]
    idle_return, self_consumption_return, time_of_use_return = (
        compute_returns([make_builtin_env("Battery", **kwargs) for _ in episodes], episodes, policy).mean()
        for policy in (lambda batch: np.zeros((len(batch.env_indices), 1)), "self-consumption", "time of use")
    )
    assert 0.85 * idle_return < self_consumption_return < time_of_use_return
