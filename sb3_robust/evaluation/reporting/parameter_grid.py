"""Heat maps of return against the values of two physical parameters."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.colors import Normalize, to_hex

from sb3_robust.evaluation.episode_table import format_parameter_value, get_first_value
from sb3_robust.evaluation.reporting.table_cells import format_return
from sb3_robust.simulators.parameters import NEUTRAL_VALUES

_OPERATION_DESCRIPTIONS = {"scale": "factor on", "add": "amount added to", "set": "value of"}


class GridCell(NamedTuple):
    text: str
    color: str
    #: Whether ``color`` is so dark that ``text`` must be white.
    is_dark: bool


class GridAxis(NamedTuple):
    parameter: str
    operation: str
    unit: str | None

    @property
    def description(self) -> str:
        return _OPERATION_DESCRIPTIONS[self.operation]

    def is_nominal(self, value: float) -> bool:
        return value == NEUTRAL_VALUES[self.operation]

    def format_tick(self, value: float) -> str:
        return format_parameter_value(float(f"{value:.4g}"), self.operation)

    def format_ticks(self, values: Iterable[float]) -> list[str]:
        return [self.format_tick(value) for value in sorted(values)]


class ParameterGrid(NamedTuple):
    x_axis: GridAxis
    y_axis: GridAxis
    #: For each method, the cells by ``factor_y`` and then by ``factor_x``.
    cells_by_method: dict[str, dict[float, dict[float, GridCell]]]


def build_parameter_grid(grid_episodes: pd.DataFrame) -> ParameterGrid:
    """
    Return a heat map per method in ``grid_episodes``, with one color scale for all methods.

    The cell for each ``factor_x`` and ``factor_y`` shows the mean return.
    """
    mean_returns = grid_episodes.groupby(["method", "factor_y", "factor_x"], sort=False)["return"].mean()
    cells_by_method: dict[str, dict[float, dict[float, GridCell]]] = {}
    for (method, factor_y, factor_x), cell in zip(mean_returns.index, create_grid_cells(mean_returns), strict=True):
        cells_by_method.setdefault(method, {}).setdefault(factor_y, {})[factor_x] = cell
    return ParameterGrid(_build_axis(grid_episodes, "x"), _build_axis(grid_episodes, "y"), cells_by_method)


def create_grid_cells(mean_returns: pd.Series) -> Iterator[GridCell]:
    """Yield a cell for each of ``mean_returns``, on one color scale."""
    normalize = Normalize(min(0.0, mean_returns.min()), max(0.0, mean_returns.max()))
    for mean_return in mean_returns:
        fraction = float(normalize(mean_return)) if np.isfinite(mean_return) else 0.0
        yield GridCell(format_return(mean_return), to_hex(matplotlib.colormaps["viridis"](fraction)), fraction < 0.6)


def _build_axis(grid_episodes: pd.DataFrame, suffix: str) -> GridAxis:
    operation, unit = (get_first_value(grid_episodes, f"{name}_{suffix}") for name in ("operation", "unit"))
    return GridAxis(grid_episodes[f"parameter_{suffix}"].iloc[0], operation or "scale", unit)
