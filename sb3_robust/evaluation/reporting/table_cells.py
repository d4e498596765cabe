"""The cells of the summary tables. Each ``build_`` function takes the episodes of one method."""

import textwrap
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from sb3_robust.evaluation.episode_table import (
    CUSTOM_KIND,
    GRID_KIND,
    INFO_PREFIX,
    LEARNED_KIND,
    RANDOMIZED_KIND,
    SAMPLED_KIND,
    SEARCH_KIND,
    SINGLE_PARAMETER_KIND,
    SINGLE_SENSOR_KIND,
    SUCCESS_COLUMN,
    TOLERANCE_KIND,
    WORST_CASE_KIND,
    get_first_value,
    is_transfer_episode,
)
from sb3_robust.evaluation.intervals import compute_return_matrix, estimate_mean
from sb3_robust.evaluation.statistics import (
    compute_cvar,
    find_failures,
    find_halving_magnitude,
    find_tolerance,
    scale_return,
    select_summary_episodes,
)

_RANKING_LABELS = {SINGLE_PARAMETER_KIND: "most sensitive parameters", SINGLE_SENSOR_KIND: "most sensitive sensors"}
_RANKING_LENGTH = 3
_EPISODES_ONLY_LABEL = "(episodes only)"
#: The result of a search over many parameters is abbreviated to this number of characters.
_MAX_CONDITION_LENGTH = 300


class TableCell(NamedTuple):
    value: str
    detail: str = ""


#: Pairs of a row label and a cell.
type LabeledCells = Iterator[tuple[str, TableCell]]


def format_return(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{round(value, 4):.3g}"


def format_interval(low: float, high: float, format_bound: Callable[[float], str] = format_return) -> str:
    return "" if np.isnan(low) else f"{format_bound(low)} to {format_bound(high)}"


def select_curve_episodes(episodes: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of ``episodes`` that belong to a curve: those with both a ``magnitude`` and a ``strength``."""
    return episodes[episodes["magnitude"].notna() & episodes["strength"].notna() & (episodes["kind"] != TOLERANCE_KIND)]


def find_varied_column(curve: pd.DataFrame) -> str | None:
    """Return the column that equals ``magnitude`` in ``curve``, or ``None`` if the varied setting has no column."""
    return next((column for column in ("epsilon", "probability") if (curve[column] == curve["magnitude"]).all()), None)


def build_return_cells(episodes: pd.DataFrame) -> LabeledCells:
    """Yield the mean return of each suite in ``episodes``. For a perturbed suite, it is the worst-case return."""
    for suite, suite_episodes in select_summary_episodes(episodes).groupby("suite", sort=False):
        all_episodes = episodes[episodes["suite"] == suite]
        yield from _build_range_cells(str(suite), all_episodes)
        cell = _build_mean_cell(suite_episodes)
        details = [cell.detail]
        if _is_perturbed(suite_episodes):
            details.append(_format_clean_share(cell.value, suite_episodes))
            has_description = (
                suite_episodes["kind"].isin([WORST_CASE_KIND, SEARCH_KIND]) & suite_episodes["detail"].notna()
            )
            condition_names = suite_episodes["detail"].where(has_description, suite_episodes["condition"]).unique()
            if len(condition_names) == 1:
                details.append(_shorten_name(condition_names[0]))
        yield _format_suite_label(suite_episodes), TableCell(cell.value, "; ".join(filter(None, details)))


def build_summary_cells(episodes: pd.DataFrame) -> LabeledCells:
    """
    Yield the cells of the main summary table.

    The cells show the worst-case returns, the magnitudes at which the return halves, the most sensitive physical
    parameters and sensors, and the number of episodes in which the simulation became unstable.
    """
    yield from build_return_cells(episodes)
    # The tolerated fraction summarizes the curve of the sampled ranges.
    curve_episodes = select_curve_episodes(episodes[episodes["kind"] != SAMPLED_KIND])
    for suite, suite_episodes in curve_episodes.groupby("suite", sort=False):
        if suite_episodes["strength"].nunique() > 1:
            yield f"{suite!s}: return halves at", _build_halving_cell(suite_episodes)
    for kind, label in _RANKING_LABELS.items():
        if len(kind_episodes := episodes[episodes["kind"] == kind]):
            yield label, _build_ranking_cell(kind_episodes)
    if n_unstable_episodes := episodes["blow_up"].sum():
        yield "simulator blow-ups", TableCell(str(n_unstable_episodes))


def build_budget_cells(episodes: pd.DataFrame) -> LabeledCells:
    """Yield the mean return of each perturbation at its budget, of each test env, and of each parameter grid."""
    is_at_budget = (episodes["strength"] == 1) & episodes["magnitude"].notna()
    is_at_budget &= ~episodes["kind"].isin([SAMPLED_KIND, TOLERANCE_KIND])
    is_listed = (
        is_at_budget
        | (episodes["member"].notna() & ~is_transfer_episode(episodes))
        | episodes["kind"].isin([CUSTOM_KIND, SEARCH_KIND, RANDOMIZED_KIND, LEARNED_KIND, WORST_CASE_KIND])
    )
    for (suite, condition), condition_episodes in episodes[is_listed].groupby(["suite", "condition"], sort=False):
        yield f"{suite}: {condition}", _build_mean_cell(condition_episodes)
    for suite, grid_episodes in episodes[episodes["kind"] == GRID_KIND].groupby("suite", sort=False):
        yield f"{suite!s}: mean over the parameter grid", _build_mean_cell(grid_episodes)


def build_risk_cells(episodes: pd.DataFrame) -> LabeledCells:
    """Yield each suite's CVaR and failure rate, over its unperturbed or in-budget episodes."""
    is_within_budget = (episodes["strength"] <= 1) & (episodes["kind"] != TOLERANCE_KIND) | episodes["kind"].isna()
    for suite, suite_episodes in episodes[is_within_budget].groupby("suite", sort=False):
        detail = f"{find_failures(suite_episodes).mean():.0%} failures" if _is_perturbed(suite_episodes) else ""
        yield str(suite), TableCell(f"CVaR {format_return(compute_cvar(suite_episodes['return']))}", detail)


def build_metric_cells(episodes: pd.DataFrame) -> LabeledCells:
    """Yield the means of the return, of each ``info`` column, of ``effort`` and of ``action_rate``."""
    yield "return", TableCell(format_return(episodes["return"].mean(skipna=False)))
    for column, mean in episodes.filter(regex=f"^({INFO_PREFIX}|effort$|action_rate$)").mean().dropna().items():
        if column == SUCCESS_COLUMN:
            yield "success", TableCell(f"{mean:.0%}")
        else:
            label = "action rate" if column == "action_rate" else str(column).removeprefix(INFO_PREFIX)
            yield str(column) if label in ("return", "success") else label, TableCell(f"{mean:.3g}")


def build_difference_cells(baseline_episodes: pd.DataFrame, episodes: pd.DataFrame) -> LabeledCells:
    """Yield the mean return of ``episodes`` minus that of ``baseline_episodes``, for each suite that both have."""
    for suite, suite_episodes in episodes.groupby("suite", sort=False):
        suite_baseline_episodes = baseline_episodes[baseline_episodes["suite"] == suite]
        if compute_return_matrix(suite_episodes).shape[1] == compute_return_matrix(suite_baseline_episodes).shape[1]:
            difference = estimate_mean(suite_episodes, suite_baseline_episodes)
            interval = format_interval(difference.low, difference.high)
            if interval and not difference.covers_training_seeds:
                interval += f" {_EPISODES_ONLY_LABEL}"
            sign = "+" if difference.value > 0 else ""
            yield _format_suite_label(suite_episodes), TableCell(f"{sign}{format_return(difference.value)}", interval)


def _build_range_cells(suite: str, episodes: pd.DataFrame) -> LabeledCells:
    """Yield the mean, the CVaR and the tolerated fraction of the ranges, or else the first two over the grid."""
    sampled_episodes = episodes[episodes["kind"] == SAMPLED_KIND]
    if len(sampled_episodes):
        region, region_episodes = "ranges", sampled_episodes[sampled_episodes["magnitude"] == 1]
    else:
        region, region_episodes = "parameter grid", episodes[episodes["kind"] == GRID_KIND]
    if len(region_episodes):
        mean, detail = _build_mean_cell(region_episodes)
        details = filter(None, [detail, _format_clean_share(mean, region_episodes)])
        yield f"{suite}: mean over the {region}", TableCell(mean, "; ".join(details))
        cvar = format_return(compute_cvar(region_episodes["return"]))
        yield f"{suite}: CVaR over the {region}", TableCell(cvar, _format_clean_share(cvar, region_episodes))
    if sampled_episodes["magnitude"].nunique() > 1:
        tolerance = find_tolerance(sampled_episodes)
        value = f"{tolerance:.0%}" if tolerance else f"< {sampled_episodes['magnitude'].min():.0%}"
        yield f"{suite}: tolerated fraction", TableCell(value, "of the ranges")


def _format_clean_share(formatted_return: str, episodes: pd.DataFrame) -> str:
    """Return the clean return of ``episodes``. The percentage is computed from the rounded numbers that are shown."""
    clean_return = format_return(_compute_clean_return(episodes))
    share = f"{float(formatted_return) / float(clean_return):.0%} of " if float(clean_return) > 0 else ""
    return f"{share}clean return {clean_return}"


def _is_perturbed(episodes: pd.DataFrame) -> bool:
    return bool(episodes["kind"].notna().any())


def _format_suite_label(suite_episodes: pd.DataFrame) -> str:
    label = "worst case" if _is_perturbed(suite_episodes) else "unperturbed"
    # The episodes of a sampled config are not a worst case.
    is_sampled = (suite_episodes["kind"] == RANDOMIZED_KIND).all()
    return f"{suite_episodes['suite'].iloc[0]}: {'sampled' if is_sampled else label}"


def _shorten_name(name: str) -> str:
    if len(name) <= _MAX_CONDITION_LENGTH:
        return name
    return textwrap.shorten(name, _MAX_CONDITION_LENGTH // 2, placeholder=" ... (see episodes.csv)")


def _build_halving_cell(suite_episodes: pd.DataFrame) -> TableCell:
    """
    Return a cell with the ``magnitude`` at which the return falls to half of ``clean_return``.

    The cell shows the curve in ``suite_episodes`` on which the return halves at the lowest ``strength``, since the
    magnitudes of different curves have different units.
    """
    min_strength, cell = np.inf, TableCell("-", "not within the evaluated magnitudes")
    for kind, curve in suite_episodes.groupby("kind", sort=False):
        magnitude = find_halving_magnitude(curve.groupby("magnitude")["return"].mean(), _compute_clean_return(curve))
        column = find_varied_column(curve)
        unit = get_first_value(curve, "unit")
        if column is None and unit != "seconds" and (curve["magnitude"] % 1 == 0).all():
            # `magnitude` is rounded up, since the varied setting is an integer, such as a delay in steps.
            magnitude = np.ceil(magnitude)
        if (strength := magnitude * (curve["strength"] / curve["magnitude"]).max()) < min_strength:
            detail = " ".join(filter(None, [str(kind), column, unit and f"({unit})"]))
            min_strength, cell = strength, TableCell(f"{float(f'{magnitude:.2g}'):g}", detail)
    return cell


def _build_ranking_cell(episodes: pd.DataFrame) -> TableCell:
    """Return a cell that lists the physical parameters or sensors whose perturbation gives the lowest returns."""
    names_by_condition = episodes.groupby("condition")["detail"].first()
    min_returns = episodes.groupby("condition")["return"].mean().groupby(names_by_condition).min()
    ranking = min_returns[min_returns < scale_return(_compute_clean_return(episodes), 0.95)].nsmallest(_RANKING_LENGTH)
    text = ", ".join(f"{name} ({format_return(min_return)})" for name, min_return in ranking.items())
    return TableCell("", text or "none reduces the return by 5%")


def _build_mean_cell(episodes: pd.DataFrame) -> TableCell:
    """Return a cell with the mean return, followed by the success rate if the env reports it."""
    cell = _build_return_cell(episodes)
    details = [f"{rate:.0%} success" for rate in episodes.filter([SUCCESS_COLUMN]).mean().dropna()]
    return TableCell(cell.value, "; ".join(filter(None, [cell.detail, *details])))


def _build_return_cell(episodes: pd.DataFrame) -> TableCell:
    """Return a cell with the mean return, its 95% interval and, if there are several agents, the mean of each."""
    mean, low, high, covers_training_seeds = estimate_mean(episodes)
    details = [] if np.isnan(low) else [f"± {format_return((high - low) / 2)}"]
    if covers_training_seeds:
        agent_means = compute_return_matrix(episodes).mean(axis=1, skipna=False)
        details.append(f"({' / '.join(map(format_return, agent_means))})")
    elif details:
        details.append(_EPISODES_ONLY_LABEL)
    return TableCell(format_return(mean), " ".join(details))


def _compute_clean_return(episodes: pd.DataFrame) -> float:
    """Return the mean over the agents of their mean ``clean_return``."""
    return float(episodes.groupby("agent")["clean_return"].mean().mean())
