import numpy as np
import pandas as pd
import pytest

from sb3_robust import evaluate
from sb3_robust.cli import main
from sb3_robust.evaluation.statistics import compute_cvar, find_halving_magnitude


@pytest.mark.parametrize(
    ("curve", "clean_return", "expected"),
    [({0.4: 20.0, 0.1: 90.0, 0.2: 80.0}, 100.0, 0.3), ({1.0: -300.0}, -100.0, 0.25), ({1.0: 60.0}, 100.0, np.inf)],
)
def test_halving_magnitude_is_interpolated(curve, clean_return, expected):
    assert find_halving_magnitude(pd.Series(curve), clean_return) == pytest.approx(expected)


def test_cvar_is_mean_of_lowest_ten_percent():
    assert compute_cvar(pd.Series(np.arange(30.0)[::-1])) == 1.0


@pytest.mark.parametrize("unit", ["", "%"])
def test_fail_below_threshold_determines_exit_status(hopper_archives, unit, tmp_path, capsys, monkeypatch):
    # Rendering the report would take most of the time.
    monkeypatch.setattr("sb3_robust.evaluation.results.render_report", lambda *args: "")
    table = evaluate(hopper_archives[0], env_id="Hopper-v5", suites=["action"], episodes=2)
    mean_return, clean_return = (
        table.query("strength <= 1 or kind == 'worst case'")
        .groupby("condition")[["return", "clean_return"]]
        .mean()
        .sort_values("return")
        .iloc[0]
    )
    exact_threshold = 100 * mean_return / clean_return if unit else mean_return
    command = ["evaluate", str(hopper_archives[0]), "--env", "Hopper-v5", "--episodes", "2", "--suite", "action"]
    command += ["--out", str(tmp_path)]
    assert main([*command, f"--fail-below={exact_threshold - 0.01}{unit}"]) == 0
    assert main([*command, f"--fail-below={exact_threshold + 0.01}{unit}"]) == 3
    assert "first.zip: the action suite has return" in capsys.readouterr().err
