"""Charts of return against the magnitude or the probability of a perturbation."""

from collections.abc import Iterator, Mapping
from itertools import cycle
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from sb3_robust.evaluation.episode_table import SAMPLED_KIND, get_first_value
from sb3_robust.evaluation.intervals import estimate_mean
from sb3_robust.evaluation.reporting.figures import COLORS, GRAY, create_figure, render_svg
from sb3_robust.evaluation.reporting.table_cells import find_varied_column, select_curve_episodes


class LineStyle(NamedTuple):
    color: str
    #: A line style name, such as ``"dashed"``, that is valid in both Matplotlib and CSS.
    pattern: str


class _Curve(NamedTuple):
    title: str
    episodes: pd.DataFrame
    x_column: str
    x_label: str


def assign_line_styles(agent_episodes: pd.DataFrame) -> dict[str, LineStyle]:
    """Return the line style of each method in ``agent_episodes``."""
    styles = cycle(LineStyle(color, pattern) for pattern in ("solid", "dashed", "dotted") for color in COLORS)
    return dict(zip(agent_episodes["method"].unique(), styles, strict=False))


def render_curve_charts(suite_episodes: pd.DataFrame, styles: Mapping[str, LineStyle]) -> dict[str, str]:
    """Return the SVG of each curve in ``suite_episodes``, keyed by title. All charts have the same y-axis limits."""
    figures = {curve.title: _plot_curve(curve, styles) for curve in _iter_curves(suite_episodes)}
    y_limits = [limit for figure in figures.values() for limit in figure.axes[0].get_ylim()]
    for figure in figures.values():
        figure.axes[0].set_ylim(min(0.0, *y_limits), max(0.0, *y_limits))
    return {title: render_svg(figure) for title, figure in figures.items()}


def _iter_curves(suite_episodes: pd.DataFrame) -> Iterator[_Curve]:
    """Yield the curves of return against ``magnitude``, followed by the curves of return against ``probability``."""
    probability_curves = []
    for kind, curve_episodes in select_curve_episodes(suite_episodes).groupby("kind", sort=False):
        if curve_episodes["magnitude"].nunique() == 1:
            continue
        title = f"{kind} attack" if curve_episodes["attack"].notna().any() else str(kind)
        x_label = (
            "Fraction of the ranges"
            if kind == SAMPLED_KIND
            else (find_varied_column(curve_episodes) or str(kind)).capitalize()
        )
        unit = get_first_value(curve_episodes, "unit")
        yield _Curve(title, curve_episodes, "magnitude", f"{x_label} ({unit})" if unit else x_label)
        # A condition with `strength == 1` and no `magnitude` is a point on the probability curve.
        budget_episodes = suite_episodes[(suite_episodes["kind"] == kind) & (suite_episodes["strength"] == 1)]
        if budget_episodes["magnitude"].isna().any():
            curve = _Curve(f"{title}, at the budget", budget_episodes, "probability", "Probability per step")
            probability_curves.append(curve)
    yield from probability_curves


def _plot_curve(curve: _Curve, styles: Mapping[str, LineStyle]) -> Figure:
    figure, axes = create_figure(fixed_margins=True)
    for method, episodes in curve.episodes.groupby("method", sort=False):
        clean_episodes = episodes.copy()
        clean_episodes[curve.x_column], clean_episodes["return"] = 0.0, episodes["clean_return"]
        points = pd.concat([clean_episodes, episodes]).groupby(curve.x_column)
        x_values, estimates = zip(
            *((x, estimate_mean(point_episodes)[:3]) for x, point_episodes in points), strict=True
        )
        (means, lower_bounds, upper_bounds), (color, pattern) = np.transpose(estimates), styles[str(method)]
        axes.plot(x_values, means, color=color, linestyle=pattern, marker="o", markersize=4)
        axes.fill_between(x_values, lower_bounds, upper_bounds, color=color, alpha=0.15, linewidth=0)
    if curve.x_column == "magnitude" and (ticks := np.unique(curve.episodes["magnitude"]))[0] > 0:
        axes.set_xscale("symlog", linthresh=ticks[0], linscale=0.3)
        axes.set_xticks([0, *ticks], [f"{tick:.3g}" for tick in (0, *ticks)], rotation=35, fontsize=9)
        axes.minorticks_off()
        budget = curve.episodes.loc[curve.episodes["strength"] == 1, "magnitude"].max()
        axes.axvline(budget, color=GRAY, linestyle="dotted")
    axes.set_xlabel(curve.x_label, parse_math=False)
    axes.set_ylabel("Return")
    axes.grid(axis="y", color="#e5e5e5")
    return figure
