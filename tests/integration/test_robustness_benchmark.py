"""The measures that docs/results/robust.md reports."""

import pandas as pd
import pytest

from tests.support.paths import REPOSITORY_ROOT
from tests.support.processes import run_python

pytestmark = pytest.mark.slow


def test_summary_relates_median_seed_to_nominal(tmp_path):
    returns = {"nominal": [(900, 100), (1000, 200), (1400, 600)], "robust": [(950, 700), (900, 800), (990, 900)]}
    rows = [
        {"method": method, "agent": seed, "clean": clean, "perturbed": perturbed, "untrained": perturbed / 2}
        for method, seeds in returns.items()
        for seed, (clean, perturbed) in enumerate(seeds)
    ]
    table_path = tmp_path / "table.csv"
    pd.DataFrame(rows).assign(env="Task-v0", randomized=1, adversarial=2).to_csv(table_path, index=False)
    script_path = REPOSITORY_ROOT / "benchmarks/robustness.py"
    stdout = run_python(script_path, "--out", tmp_path, "--table", table_path, "--tasks").stdout
    method, *values = stdout.splitlines()[-1].split()
    assert method == "robust"
    # The loss ratios are 200 / 800 and 600 / 900. The interval is t(0.975, 2) = 4.3027 times 100 / sqrt(3).
    assert list(map(float, values)) == [950, 1, 2, 400, 800, 0.95, 0.25, 0.67, 800, 248.41]
