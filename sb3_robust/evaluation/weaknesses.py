"""The weaknesses of each method and the changes between two methods, computed from the episodes of one task."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple, cast

import pandas as pd

from sb3_robust.evaluation.episode_table import (
    ASSUMED_BUDGET_SOURCE,
    ELEMENT_KIND,
    TOLERANCE_KIND,
    drop_tolerance_episodes,
    get_first_value,
    select_agent_episodes,
)
from sb3_robust.evaluation.intervals import Estimate, compute_return_matrix, estimate_mean
from sb3_robust.evaluation.statistics import select_summary_episodes
from sb3_robust.evaluation.tolerance import MIN_REPORTED_LOSS, NARROW_MARGIN, compute_losses, find_bracket

#: The number of weaknesses that the terminal and the report lead with, and that the config for ``harden`` covers.
TOP_COUNT = 6


class Axis(NamedTuple):
    """One quantity, changed in one direction. ``limit`` is the end of its range in the perturbation config."""

    name: str
    config_entry: str
    nominal_value: float
    limit: float
    unit: str | None
    #: ``"scale"``, ``"add"`` or ``"set"`` for a physical parameter, and otherwise ``None``.
    operation: str | None
    #: Whether the config has no range for the quantity, so that ``limit`` is an assumption.
    is_assumed: bool

    @property
    def direction(self) -> str:
        return "above" if self.limit > self.nominal_value else "below"

    def compute_strength(self, value: float) -> float:
        """Return the distance of ``value`` from ``nominal_value``, as a multiple of the range."""
        return (value - self.nominal_value) / (self.limit - self.nominal_value)


class Weakness(NamedTuple):
    """The result of one method on one axis. The tolerance of a method is that of its median agent."""

    axis: Axis
    #: The last evaluated value up to which the loss is at most ``MAX_TOLERATED_LOSS``.
    tolerance: float
    #: The next evaluated value, or ``None`` if the agent tolerates all of them.
    failing_value: float | None
    #: The tolerance of each agent, from the lowest to the highest strength.
    agent_tolerances: list[float]
    #: The loss at ``axis.limit``, as a fraction of the clean return.
    loss: Estimate
    #: The dimension of a sensor group that causes most of the loss on its own, if there is one.
    element: str | None
    #: The episodes at ``axis.limit``.
    episodes: pd.DataFrame

    @property
    def is_within_range(self) -> bool:
        return self.failing_value is not None and self.axis.compute_strength(self.tolerance) < 1

    @property
    def margin(self) -> float:
        """The tolerance as a multiple of the range, or infinity if no value failed."""
        return math.inf if self.failing_value is None else self.axis.compute_strength(self.tolerance)

    @property
    def certain_loss(self) -> float:
        """``loss``, or 0 if it may be sampling error. A NaN return is an infinite loss."""
        value = math.inf if math.isnan(self.loss.value) else self.loss.value
        return value if self.is_within_range or (value >= MIN_REPORTED_LOSS and self.loss.low > 0) else 0.0


class Change(NamedTuple):
    """A result of the second method that differs from that of the first."""

    #: The axis, or the name of a suite.
    subject: Axis | str
    #: The paired change of the return, as a fraction of the clean return, or ``None`` if only the tolerance changed.
    size: Estimate | None


class Comparison(NamedTuple):
    regressions: list[Change]
    improvements: list[Change]


#: For each axis, the weakness of each method.
type Ranking = dict[Axis, dict[str, Weakness]]


def rank_weaknesses(episodes: pd.DataFrame) -> Ranking:
    """Return the axes in ``episodes`` by decreasing loss. Axes without a certain loss follow, by increasing margin."""
    ranking = {
        axis: {str(method): _measure_weakness(axis, rows) for method, rows in axis_rows.groupby("method", sort=False)}
        for axis, axis_rows in iter_axes(episodes)
    }
    return dict(sorted(ranking.items(), key=lambda item: _get_rank_key(list(item[1].values()))))


def select_method_weaknesses(ranking: Ranking, method: str) -> list[Weakness]:
    """Return the weaknesses of ``method``, ranked by its own losses."""
    weaknesses = [by_method[method] for by_method in ranking.values() if method in by_method]
    return sorted(weaknesses, key=lambda weakness: _get_rank_key([weakness]))


def iter_axes(episodes: pd.DataFrame) -> Iterator[tuple[Axis, pd.DataFrame]]:
    """Yield each axis of the ``tolerance`` suite with its episodes, which get the additional column ``loss``."""
    rows = select_agent_episodes(episodes[episodes["kind"].isin([TOLERANCE_KIND, ELEMENT_KIND])])
    if rows.empty:
        return
    clean_means = rows.drop_duplicates(["agent", "seed"]).groupby("agent")["clean_return"].mean()
    rows = rows.assign(loss=compute_losses(rows["return"], rows["clean_return"], rows["agent"].map(clean_means)))
    is_above = rows["magnitude"] > rows["nominal_value"]
    for _, axis_rows in rows.groupby([rows["config_entry"], rows["detail"], is_above], sort=False):
        if len(limit_rows := axis_rows[axis_rows["strength"] == 1]):
            row = limit_rows.iloc[0]
            unit, operation = (get_first_value(limit_rows, column) for column in ("unit", "operation_x"))
            values = float(row["nominal_value"]), float(row["magnitude"])
            is_assumed = row["budget_source"] == ASSUMED_BUDGET_SOURCE
            yield Axis(row["detail"], row["config_entry"], *values, unit, operation, is_assumed), axis_rows


def estimate_loss(episodes: pd.DataFrame, baseline_episodes: pd.DataFrame | None = None) -> Estimate:
    """Return the result of ``estimate_mean`` for the ``loss`` column."""
    return estimate_mean(episodes, baseline_episodes, column="loss")


def compare_methods(episodes: pd.DataFrame, ranking: Ranking) -> Comparison:
    """If ``episodes`` has two methods, return what changed from the first to the second, largest first."""
    agent_episodes = select_agent_episodes(episodes)
    if len(methods := list(agent_episodes["method"].unique())) != 2:
        return Comparison([], [])
    sizes = dict(_iter_suite_changes(drop_tolerance_episodes(agent_episodes), methods))
    narrowed_axes, widened_axes = [], []
    for axis, weaknesses in ranking.items():
        if len(weaknesses) == 2:
            before, after = (weaknesses[method] for method in methods)
            # A perturbation that raised the return of one method is no weakness of the other.
            if max(before.loss.value, after.loss.value) >= MIN_REPORTED_LOSS:
                sizes[axis] = estimate_loss(before.episodes, after.episodes)
            # If both methods fail at the range limit, their losses are equal whatever their tolerances are.
            if _is_narrower(after, before):
                narrowed_axes.append(axis)
            elif _is_narrower(before, after):
                widened_axes.append(axis)
    subjects = [subject for subject, size in sizes.items() if abs(size.value) >= MIN_REPORTED_LOSS]
    subjects.sort(key=lambda subject: -abs(sizes[subject].value))
    return Comparison(
        _list_changes({subject: sizes[subject] for subject in subjects if sizes[subject].high < 0}, narrowed_axes),
        _list_changes({subject: sizes[subject] for subject in subjects if sizes[subject].low > 0}, widened_axes),
    )


def _is_narrower(weakness: Weakness, other: Weakness) -> bool:
    """Return whether the margin of ``weakness`` is below ``NARROW_MARGIN``, and that factor below the other one."""
    return weakness.margin < min(NARROW_MARGIN, other.margin / NARROW_MARGIN)


def _list_changes(sizes: Mapping[Axis | str, Estimate], axes: Sequence[Axis]) -> list[Change]:
    """Return a change for each item of ``sizes``, and then for each other axis in ``axes``."""
    return [Change(subject, sizes.get(subject)) for subject in dict.fromkeys([*sizes, *axes])]


def _iter_suite_changes(episodes: pd.DataFrame, methods: Sequence[str]) -> Iterator[tuple[Axis | str, Estimate]]:
    """Yield the change of each suite's result, as a fraction of the clean return of the first method."""
    summary_episodes = select_summary_episodes(episodes)
    for suite, rows in summary_episodes.groupby("suite", sort=False):
        before, after = (rows[rows["method"] == method] for method in methods)
        if len(before) and len(after) and len({compute_return_matrix(side).shape[1] for side in (before, after)}) == 1:
            scale = before["clean_return" if before["clean_return"].notna().all() else "return"].mean()
            before, after = (side.assign(loss=compute_losses(side["return"], 0, scale)) for side in (before, after))
            yield str(suite), estimate_loss(before, after)


def _get_rank_key(weaknesses: Sequence[Weakness]) -> tuple[float, float]:
    return -fmean(weakness.certain_loss for weakness in weaknesses), min(weakness.margin for weakness in weaknesses)


def _measure_weakness(axis: Axis, episodes: pd.DataFrame) -> Weakness:
    rows = episodes[episodes["kind"] == TOLERANCE_KIND]
    losses = rows.groupby(["agent", "magnitude"])["loss"].mean(skipna=False)
    brackets = {agent: find_bracket(losses[agent].to_dict(), axis.nominal_value) for agent in rows["agent"].unique()}
    agents = sorted(brackets, key=lambda agent: axis.compute_strength(brackets[agent][0]))
    median_agent, limit_rows = agents[(len(agents) - 1) // 2], rows[rows["strength"] == 1]
    tolerance, failing_value = brackets[median_agent]
    element_rows = episodes[(episodes["agent"] == median_agent) & (episodes["magnitude"] == failing_value)]
    agent_tolerances = [brackets[agent][0] for agent in agents]
    loss, element = estimate_loss(limit_rows), _find_element(element_rows)
    return Weakness(axis, tolerance, failing_value, agent_tolerances, loss, element, limit_rows)


def _find_element(episodes: pd.DataFrame) -> str | None:
    """Return the element that alone causes over half of the group's loss, and twice that of any other element."""
    is_element = episodes["kind"] == ELEMENT_KIND
    if not is_element.any():
        return None
    losses = episodes[is_element].groupby("element")["loss"].mean().nlargest(2)
    is_dominant = losses.max() > max(episodes["loss"][~is_element].mean() / 2, 2 * losses.min())
    return cast(str, losses.index[0]) if is_dominant else None
