import numpy as np
import pandas as pd
import pytest

from sb3_robust.evaluation.episode_table import create_table
from sb3_robust.evaluation.reporting.summary import build_difference_table, build_risk_table, build_summary_table
from tests.evaluation.helpers import create_episode_rows


def test_ranking_omits_sensors_without_effect(hopper_table):
    table = hopper_table.assign(**{"return": hopper_table["clean_return"]})
    assert build_summary_table(table).rows["most sensitive sensors"][0].detail == "none reduces the return by 5%"


def test_low_return_equal_to_clean_return_is_not_counted_as_failure(hopper_table):
    returns = np.where(hopper_table["seed"] == 40, -500.0, -1.0)
    table = hopper_table.assign(**{"return": returns, "clean_return": returns, "effort": np.nan})
    assert {cells[0].detail for cells in build_risk_table(table).rows.values()} == {"", "0% failures"}


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("noise", ("0.05", "noise epsilon")), ("takeover", ("0.0063", "takeover probability")), ("delay", ("1", "delay"))],
)
def test_halving_magnitude_cell_does_not_depend_on_condition_names(hopper_table, kind, expected):
    episodes = hopper_table[(hopper_table["suite"] == "action") & (hopper_table["kind"] == kind)]
    condition_indices = pd.factorize(episodes["condition"])[0].astype(str)
    table = episodes.assign(**{"return": 0.0, "clean_return": 100.0, "condition": condition_indices})
    assert build_summary_table(table).rows["action: return halves at"][0] == expected


def test_percentage_follows_from_shown_numbers():
    rows = [
        row
        for method, agent_means in {"three seeds": (100, 100, 2800), "one seed": (1000,)}.items()
        for index, mean in enumerate(agent_means)
        for row in create_episode_rows(
            [mean - 10, mean + 10], method, f"{method}{index}", 3000, suite="process", kind="worst case"
        )
    ]
    table = create_table(rows)
    three_seeds, one_seed = build_summary_table(table).rows["process: worst case"]
    assert three_seeds.value == one_seed.value == "1000"
    assert "(100 / 100 / 2800); 33% of clean return 3000" in three_seeds.detail
    # The 97.5% quantile of Student's t with one degree of freedom is 12.7.
    assert one_seed.detail.startswith("± 127 (episodes only); 33% of clean return 3000")
    assert build_difference_table(table).rows["process: worst case"][0].detail.endswith("(episodes only)")


@pytest.mark.parametrize(("clean_return", "kept_return", "lost_return"), [(100, 50, 49), (-100, -150, -151)])
@pytest.mark.parametrize(("failure_counts", "expected"), [((0, 1, 2), "50%"), ((0, 2, 0), "25%"), ((2, 0, 0), "< 25%")])
def test_tolerance_is_widest_fraction_without_failures(
    clean_return, kept_return, lost_return, failure_counts, expected
):
    rows = []
    for fraction, failure_count in zip((0.25, 0.5, 1), failure_counts, strict=True):
        returns = [lost_return] * failure_count + [kept_return] * (10 - failure_count)
        columns = {"suite": "dynamics", "kind": "sampled ranges", "magnitude": fraction, "strength": fraction}
        rows += create_episode_rows(returns, clean_return=clean_return, condition=str(fraction), **columns)
    assert build_summary_table(create_table(rows)).rows["dynamics: tolerated fraction"][0].value == expected


def test_dynamics_summary_leads_with_mean_and_cvar(hopper_table):
    episodes = hopper_table.query("suite == 'dynamics' and agent.str.endswith('first.zip')")
    returns = np.sort(episodes.query("kind == 'sampled ranges' and magnitude == 1")["return"])
    rows = build_summary_table(episodes).rows
    names = ["mean over the ranges", "CVaR over the ranges", "tolerated fraction", "worst case"]
    assert list(rows)[:4] == [f"dynamics: {name}" for name in names]
    values = [float(cells[0].value) for cells in list(rows.values())[:2]]
    assert values == pytest.approx([returns.mean(), returns[:2].mean()], rel=0.01)


def test_table_without_sampled_ranges_is_summarized_over_grid(hopper_table):
    rows = build_summary_table(hopper_table.query("suite == 'dynamics' and kind != 'sampled ranges'")).rows
    names = ["mean over the parameter grid", "CVaR over the parameter grid", "worst case"]
    assert list(rows)[:3] == [f"dynamics: {name}" for name in names]
