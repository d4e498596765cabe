import numpy as np
import pytest
from scipy import stats

from sb3_robust import summarize_tasks, worst_cases
from sb3_robust.cli import main
from sb3_robust.evaluation import format_csv, merge_tables
from sb3_robust.evaluation.across_tasks import estimate_improvement, estimate_iqm
from sb3_robust.evaluation.episode_table import create_table
from tests.evaluation.helpers import create_episode_rows


def create_study(env, **returns_by_method):
    return create_table(
        [
            row
            for method, returns in returns_by_method.items()
            for index, value in enumerate(returns)
            for row in create_episode_rows([value] * 2, method, f"{method}/seed-{index}", value, env=env)
        ]
    )


STUDIES = [
    create_study("Positive-v0", nominal=[90, 110], robust=[100, 150], other=[0, 0]),
    create_study("Negative-v0", nominal=[-8, -12], robust=[-6, -7]),
]


def test_iqm_matches_trimmed_mean():
    scores = np.random.default_rng(0).exponential(size=(4, 5))
    assert estimate_iqm(scores).value == pytest.approx(stats.trim_mean(scores, 0.25, axis=None))


def test_improvement_matches_mann_whitney_statistic():
    scores, baseline_scores = np.random.default_rng(0).integers(4, size=(2, 3, 5))
    expected = stats.mannwhitneyu(scores, baseline_scores, axis=1).statistic.mean() / 25
    assert estimate_improvement(scores, baseline_scores).value == pytest.approx(expected)


@pytest.mark.parametrize("seed_count", [3, 5, 10])
def test_intervals_have_stated_coverage(seed_count):
    task_means = np.array([[0.7], [0.9], [1.1], [1.3]])
    trials = np.random.default_rng(0).normal(task_means, 0.25, (2000, 2, 4, seed_count))
    iqms = [estimate_iqm(scores) for scores, _ in trials[:500]]
    improvements = [estimate_improvement(*trial) for trial in trials]
    assert 0.93 <= np.mean([iqm.low <= 1 <= iqm.high for iqm in iqms]) <= 0.97
    assert 0.93 <= np.mean([estimate.low <= 0.5 <= estimate.high for estimate in improvements]) <= 0.97


def test_scores_are_relative_to_clean_return_of_first_method():
    summary = summarize_tasks(STUDIES).loc["nominal"]
    # The scores of `robust` are 1.0 and 1.5 in the first task, and 1.4 and 1.3 in the second.
    assert summary["iqm"].to_dict() == pytest.approx({"nominal": 1.0, "robust": 1.35})
    assert summary["improvement"]["robust"] == (0.75 + 1) / 2


def test_one_training_seed_has_no_interval():
    summary = summarize_tasks([STUDIES[0], create_study("Other-v0", nominal=[1], robust=[2])])
    assert summary.filter(regex="low|high").isna().all(axis=None)


def test_merged_table_keeps_agents_of_different_tasks_apart():
    returns = worst_cases(merge_tables(STUDIES))["nominal"]
    assert returns[["Positive-v0: robust/seed-1", "Negative-v0: robust/seed-1"]].tolist() == [150, -7]


def test_task_in_two_tables_raises_value_error():
    with pytest.raises(ValueError, match="got Positive-v0 in several"):
        summarize_tasks([STUDIES[0], STUDIES[0]])


def test_report_command_combines_studies(tmp_path, capsys):
    paths = [tmp_path / "episodes.csv", tmp_path / "second.csv"]
    for path, study in zip(paths, STUDIES, strict=True):
        path.write_text(format_csv(study))
    assert main(["report", str(tmp_path), str(paths[1]), "--out", str(tmp_path / "report")]) == 0
    for text in (capsys.readouterr().out, (tmp_path / "report/report.html").read_text()):
        assert all(part in text for part in ("IQM across 2 tasks", "1.35", "Probability of improvement", "0.88"))
