"""The input process of the battery task: the hour of the day, a building's load, its solar power and the price."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from sb3_robust.common.validation import check_choice, check_number
from sb3_robust.inputs import Traces

#: The inputs in the order of their columns, each with the name that it has in CityLearn's files.
_CITYLEARN_COLUMNS = {
    "hour": "hour",
    "load": "non_shiftable_load",
    "solar": "solar_generation",
    "price": "electricity_pricing",
}
#: CityLearn's solar column is in W per kW of installed power. This factor converts it to kW for an array of 4 kW.
_CITYLEARN_SOLAR_SCALE = 0.004


def load_building_traces(
    path: str | os.PathLike,
    price_path: str | os.PathLike | None,
    n_hours: int,
    test_share: float,
    columns: Mapping[str, str | int],
    solar_scale: float | None,
    trace_options: Mapping[str, Any],
) -> Traces:
    """Return the hourly inputs in the file at ``path``. If ``price_path`` is given, its rows provide the price."""
    if not isinstance(columns, Mapping):
        raise ValueError(f"columns must be a dict such as {{'load': 'demand_kw'}}, got {columns!r}")
    overrides = {check_choice("key of columns", key, _CITYLEARN_COLUMNS): name for key, name in columns.items()}
    names = list((_CITYLEARN_COLUMNS | overrides).values())
    if solar_scale is None:
        solar_scale = _CITYLEARN_SOLAR_SCALE if names[2] == _CITYLEARN_COLUMNS["solar"] else 1.0
    if "columns" in trace_options:
        raise ValueError("trace_options must not contain 'columns'. Pass the env's own argument columns instead.")
    options = {"time_column": None, "split_by": "time", **trace_options}
    if options["time_column"] is None:
        options.setdefault("time_unit", "1h")
    elif price_path is not None:
        raise ValueError(
            f"prices is joined by row index, so time_column must be None, got {options['time_column']!r}. "
            "Add the price column to the file of traces instead."
        )

    traces = Traces(path, n_hours, "1h", test_share, columns=names if price_path is None else names[:-1], **options)
    if price_path is not None:
        traces.append_columns(Traces(price_path, n_hours, "1h", test_share, columns=names[-1], **options))
    scales = [1.0, 1.0, check_number("solar_scale", solar_scale), 1.0]
    for file_path, values in traces.recordings.items():
        # The median tolerates gaps and the changes of daylight saving time.
        if not np.isclose(hour_step := np.median(np.diff(values[:, 0])), 1.0):
            raise ValueError(
                f"Column {names[0]!r} of {file_path} must increase by 1 per hour, got a median of {hour_step:g}. "
                "If a row is not one hour, pass its duration, as in trace_options={'time_unit': '15min'}."
            )
        traces.recordings[file_path] = values * scales
    return traces


def sample_building_inputs(n_hours: int, rng: np.random.Generator) -> np.ndarray:
    """Sample a household with an evening peak of the load and the price, and with cloud cover that varies by day."""
    day_indices, hours = np.divmod(rng.integers(24) + np.arange(n_hours), 24)
    load_profile = 0.8 + np.exp(-0.5 * ((hours - 19) / 2.0) ** 2)
    log_load_factors = scipy.signal.lfilter([0.4], [1.0, -0.7], rng.standard_normal(n_hours)) + rng.normal(0.0, 0.2)
    clear_sky_power = 3.5 * np.maximum(np.cos((hours - 12) * np.pi / 13), 0.0)
    clear_fractions = rng.beta(3.0, 1.5, day_indices[-1] + 1)[day_indices]
    prices = np.where((hours >= 16) & (hours <= 20), 0.5, 0.21)
    return np.column_stack([hours, load_profile * np.exp(log_load_factors), clear_sky_power * clear_fractions, prices])
