"""The tables of the terminal summary and of the report. Each ``build_`` function takes the episodes of one env."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from typing import NamedTuple

import pandas as pd

from sb3_robust.evaluation.across_tasks import summarize_tasks
from sb3_robust.evaluation.episode_table import (
    AGENT_STD_UNIT,
    REFERENCE_ROLE,
    SAMPLED_KIND,
    WORST_CASE_KIND,
    drop_tolerance_episodes,
    get_first_value,
    get_task_names,
    is_transfer_episode,
    select_agent_episodes,
)
from sb3_robust.evaluation.reporting.table_cells import (
    LabeledCells,
    TableCell,
    build_budget_cells,
    build_difference_cells,
    build_metric_cells,
    build_return_cells,
    build_risk_cells,
    build_summary_cells,
    format_interval,
)
from sb3_robust.evaluation.reporting.wording import describe_suite
from sb3_robust.evaluation.statistics import select_summary_episodes

_EMPTY_CELL = TableCell("-")


class SummaryTable(NamedTuple):
    title: str
    columns: list[str]
    rows: dict[str, list[TableCell]]
    caption: str = ""


def split_table_by_env(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """
    Return the rows of ``table`` for each combination of ``env`` and ``env_kwargs``.

    Returns are comparable only within one combination.
    """
    return {str(title): episodes for title, episodes in table.groupby(get_task_names(table), sort=False)}


def describe_intervals(agent_episodes: pd.DataFrame) -> str:
    """Return the sentences that state which variance the intervals of ``agent_episodes`` cover."""
    has_one_seed = agent_episodes.groupby("method")["agent"].nunique() == 1
    sentences = []
    if not has_one_seed.all():
        sentences.append("With several training seeds, an interval covers training seeds and episodes.")
    if has_one_seed.any():
        sentences.append("With one training seed, an interval covers episodes only, and cannot rank methods.")
    return " ".join(sentences)


def build_task_tables(table: pd.DataFrame) -> list[SummaryTable]:
    """Return the tables of the IQM and of the probability of improvement, if ``table`` has methods in several envs."""
    task_count = get_task_names(select_agent_episodes(table)).nunique()
    if task_count < 2 or (summary := summarize_tasks(table)).empty:
        return []
    baseline_method, *other_methods = methods = list(summary.index.unique("method"))

    def build_table(title: str, name: str, methods: list[str], caption: str) -> SummaryTable:
        estimates = summary.filter(like=name)
        rows = {
            suite: [_build_score_cell(*estimates.loc[suite, method]) for method in methods]
            for suite in summary.index.unique("suite")
        }
        caption += " The 95% intervals cover training seeds, and require at least two in each task."
        return SummaryTable(f"{title} across {task_count} tasks", methods, rows, caption)

    iqm_caption = (
        "The interquartile mean of each suite's result, over tasks and training seeds. "
        f"In each task, the clean return of {baseline_method} is 1."
    )
    improvement_caption = f"The probability that an agent has a higher result than an agent of {baseline_method}."
    tables = [
        build_table("IQM", "iqm", methods, iqm_caption),
        build_table("Probability of improvement", "improvement", other_methods, improvement_caption),
    ]
    return [summary_table for summary_table in tables if summary_table.columns]


def build_summary_table(episodes: pd.DataFrame) -> SummaryTable:
    agent_episodes = select_agent_episodes(episodes)
    n_episodes = episodes.groupby(["agent", "suite", "condition"]).size().max()
    caption = (
        f"Mean return over {n_episodes} episodes per condition, ± its 95% interval. "
        f"{describe_intervals(agent_episodes)}"
    )
    if (episodes["kind"] == WORST_CASE_KIND).any():
        caption += " A worst case is the lowest mean return of any condition within the suite's budget."
    if fraction_count := episodes.loc[episodes["kind"] == SAMPLED_KIND, "magnitude"].nunique():
        caption += " CVaR is the mean of the lowest 10% of returns."
    if fraction_count > 1:
        caption += " Within the tolerated fraction of the ranges, 90% of episodes keep half of the clean return."
    if "unit" in episodes and (episodes["unit"] == AGENT_STD_UNIT).any():
        caption += f" Epsilon is in {AGENT_STD_UNIT}, so its physical size differs between agents."
    return _build_table("Summary", agent_episodes, build_summary_cells, caption)


def build_reference_table(episodes: pd.DataFrame) -> SummaryTable:
    # The mean return of a specialist over all training envs is not a reference for anything.
    is_reference = (episodes["role"] == REFERENCE_ROLE) & ~is_transfer_episode(episodes)
    return _build_table("Reference policies", episodes[is_reference], build_return_cells)


def build_budget_table(episodes: pd.DataFrame) -> SummaryTable:
    subject = "Unless a row states it, the unit" if get_first_value(episodes, "unit") else "The unit"
    caption = (
        f"{subject} of epsilon is one standard deviation for states and observations, the robot's weight for forces, "
        "and half the range for actions."
    )
    return _build_table("Each perturbation at its budget", select_agent_episodes(episodes), build_budget_cells, caption)


def build_risk_table(episodes: pd.DataFrame) -> SummaryTable:
    caption = (
        "Computed over all episodes within the budgets. CVaR is the mean of the lowest 10% of returns. A failure is an "
        "episode that loses more than half of the clean return."
    )
    return _build_table("Risk", select_agent_episodes(episodes), build_risk_cells, caption)


def build_metric_table(episodes: pd.DataFrame, other_episodes: Mapping[str, pd.DataFrame]) -> SummaryTable:
    """
    Return the metrics of one method, with one column per metric.

    :param episodes: The episodes of the method. The result of each suite is a row.
    :param other_episodes: The episodes of each additional row, keyed by its label.
    """
    suites = select_summary_episodes(drop_tolerance_episodes(episodes)).groupby("suite", sort=False)
    episodes_by_label = {describe_suite(str(suite)): rows for suite, rows in suites}
    cells = {
        label: dict(build_metric_cells(rows)) for label, rows in (episodes_by_label | dict(other_episodes)).items()
    }
    columns = list(dict.fromkeys(chain(*cells.values())))
    rows = {label: [row.get(column, _EMPTY_CELL) for column in columns] for label, row in cells.items()}
    return SummaryTable(str(episodes["method"].iloc[0]), columns, rows)


def build_difference_table(episodes: pd.DataFrame) -> SummaryTable:
    """Compare each method in ``episodes`` with the first method. ``episodes`` must contain at least one agent."""
    summary_episodes = select_summary_episodes(select_agent_episodes(episodes))
    baseline_method = summary_episodes["method"].iloc[0]
    is_baseline = summary_episodes["method"] == baseline_method
    return _build_table(
        f"Difference from {baseline_method}",
        summary_episodes[~is_baseline],
        partial(build_difference_cells, summary_episodes[is_baseline]),
        f"Difference in mean return, with its 95% interval. {describe_intervals(summary_episodes)}",
    )


def _build_score_cell(value: float, low: float, high: float) -> TableCell:
    return TableCell(f"{value:.2f}", format_interval(low, high, "{:.2f}".format))


def _build_table(
    title: str, episodes: pd.DataFrame, build_cells: Callable[[pd.DataFrame], LabeledCells], caption: str = ""
) -> SummaryTable:
    """
    Return a table of the cells that ``build_cells`` yields for each method in ``episodes``.

    Each method is a column, or a row if there are more than two methods and more methods than cell labels.
    """
    cells_by_method = {
        str(method): dict(build_cells(method_episodes))
        for method, method_episodes in episodes.groupby("method", sort=False)
    }
    methods = list(cells_by_method)
    labels = list(dict.fromkeys(label for cells in cells_by_method.values() for label in cells))
    if labels and len(methods) > max(len(labels), 2):
        rows = {method: [cells_by_method[method].get(label, _EMPTY_CELL) for label in labels] for method in methods}
        return SummaryTable(title, labels, rows, caption)
    rows = {label: [cells_by_method[method].get(label, _EMPTY_CELL) for method in methods] for label in labels}
    return SummaryTable(title, methods, rows, caption)
