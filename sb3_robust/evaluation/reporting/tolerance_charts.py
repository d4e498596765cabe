"""One chart for each quantity of the ``tolerance`` suite: the return against the quantity's value."""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sb3_robust.evaluation.episode_table import TOLERANCE_KIND
from sb3_robust.evaluation.reporting.curve_charts import LineStyle
from sb3_robust.evaluation.reporting.figures import GRAY, create_figure, render_svg
from sb3_robust.evaluation.reporting.wording import get_display_unit
from sb3_robust.evaluation.tolerance import MAX_TOLERATED_LOSS
from sb3_robust.evaluation.weaknesses import Axis, Ranking, iter_axes

_AXIS_LABELS = {"scale": "Multiple of the nominal value", "add": "Added to the nominal value"}


def render_tolerance_charts(
    episodes: pd.DataFrame, ranking: Ranking, styles: Mapping[str, LineStyle]
) -> dict[str, str]:
    """Return the SVG of each quantity, keyed by title, in the order of ``ranking``. A chart has both directions."""
    rows_by_axis = dict(iter_axes(episodes))
    axes_by_quantity: dict[tuple[str, str], list[Axis]] = {}
    for axis in ranking:
        axes_by_quantity.setdefault((axis.name, axis.config_entry), []).append(axis)
    charts: dict[str, str] = {}
    for (name, config_entry), quantity_axes in axes_by_quantity.items():
        rows = pd.concat([rows_by_axis[axis] for axis in quantity_axes])
        figure = _plot_quantity(quantity_axes, rows[rows["kind"] == TOLERANCE_KIND], styles)
        charts[f"{name} ({config_entry})" if name in charts else name] = render_svg(figure)
    return charts


def _plot_quantity(quantity_axes: Sequence[Axis], episodes: pd.DataFrame, styles: Mapping[str, LineStyle]) -> Figure:
    figure, plot = create_figure(height=2.4, fixed_margins=True)
    axis = quantity_axes[0]
    factor, unit = get_display_unit(axis)
    limits = [factor * value for value in (axis.nominal_value, *(axis.limit for axis in quantity_axes))]
    plot.axvspan(min(limits), max(limits), color="#e8edf3", linewidth=0)
    plot.axhline(100 * (1 - MAX_TOLERATED_LOSS), color=GRAY, linestyle="dashed", linewidth=1)
    for method, method_rows in episodes.groupby("method", sort=False):
        is_single_agent = method_rows["agent"].nunique() == 1
        for _, rows in method_rows.groupby("agent", sort=False):
            _plot_agent(plot, rows, axis.nominal_value, factor, styles[str(method)], is_single_agent)
    low, high = plot.get_ylim()
    plot.set_ylim(max(min(low, 0), -200), max(high, 110))
    label = _AXIS_LABELS.get(str(axis.operation), "Value" if axis.operation else "Magnitude")
    plot.set_xlabel(label if unit in ("", "×") else f"{label} ({unit})", parse_math=False)
    plot.set_ylabel("Return (% of clean)")
    plot.locator_params(nbins=5)
    return figure


def _plot_agent(
    plot: Axes, episodes: pd.DataFrame, nominal_value: float, factor: float, style: LineStyle, has_markers: bool
) -> None:
    losses = pd.Series({**episodes.groupby("magnitude")["loss"].mean().to_dict(), nominal_value: 0.0}).sort_index()
    options = {"marker": "o", "markersize": 3} if has_markers else {"linewidth": 1, "alpha": 0.6}
    plot.plot(factor * losses.index, 100 * (1 - losses), color=style.color, linestyle=style.pattern, **options)
