"""Resampling of trace files at a fixed interval, without interpolation across gaps."""

import math
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sb3_robust.common.validation import check_number
from sb3_robust.inputs.processes import MAX_SEQUENCE_SIZE
from sb3_robust.inputs.trace_options import TraceOptions
from sb3_robust.inputs.trace_units import SECOND, Unit, parse_duration

# The import is lazy, because `trace_files` imports pandas, which only `Traces` needs.
lazy from sb3_robust.inputs.trace_files import Trace, read_trace

#: Without ``max_gap``, a time step above this multiple of the median is an error. In logs of mobile bandwidth, the
#: regular time steps reach 14 times the median.
_MAX_STEP_RATIO = 20
#: The relative tolerance for rounding errors in times.
_TOLERANCE = 1e-6


class Duration(NamedTuple):
    value: float
    #: Whether ``value`` is in seconds. Otherwise, it is in the time unit of each file.
    is_seconds: bool

    @classmethod
    def parse(cls, name: str, value: float | str) -> Duration:
        """Parse the argument ``name``: a positive number, ``math.inf``, or a string such as ``"15min"``."""
        if isinstance(value, str) and value[-1:].isalpha():
            return cls(parse_duration(name, value), is_seconds=True)
        return cls(math.inf if value == math.inf else check_number(name, value, low=1e-12), is_seconds=False)

    def convert(self, path: Path, time_unit: Unit | None) -> float:
        """Return the duration in ``time_unit``, the time unit of the file at ``path``."""
        if not self.is_seconds or time_unit is None:
            return self.value
        if time_unit.quantity != "time":
            raise ValueError(f"{path} must have a known time unit, got {time_unit.quantity}. Pass time_unit.")
        return self.value / time_unit.scale


class Recording(NamedTuple):
    #: The mean of the trace over each interval, of shape ``(n_intervals, n_inputs)``. Gaps are omitted.
    values: np.ndarray
    #: The ranges of rows of ``values`` that contain no gap.
    segments: list[range]
    time_unit: Unit | None
    names: list[str | int]
    value_units: list[Unit | None]


def load_recordings(
    paths: list[Path], options: TraceOptions, interval: Duration, max_gap: Duration | None
) -> dict[Path, Recording]:
    """Resample each file in ``paths``, and check that all files have the same inputs in the same units."""
    recordings = {path: _load_recording(path, path.stat().st_mtime_ns, options, interval, max_gap) for path in paths}
    _check_columns(recordings)
    if not (interval.is_seconds and (max_gap is None or max_gap.is_seconds or max_gap.value == math.inf)):
        time_units = {path: recording.time_unit for path, recording in recordings.items()}
        _check_same_unit(time_units, "the time", "Pass interval and max_gap with a unit, such as '1s'.")
    for index, name in enumerate(recordings[paths[0]].names):
        value_units = {path: recording.value_units[index] for path, recording in recordings.items()}
        _check_same_unit(value_units, f"column {name!r}", "Pass value_unit for data rates, or convert the files.")
    return recordings


@lru_cache(maxsize=4096)
def _load_recording(
    path: Path, modification_time: int, options: TraceOptions, interval: Duration, max_gap: Duration | None
) -> Recording:
    """Read and resample the file at ``path``. ``modification_time`` is only a cache key."""
    trace = read_trace(path, options, skip_missing=max_gap is not None)
    interval_size, time_steps = interval.convert(path, trace.time_unit), np.diff(trace.times)
    if max_gap is None:
        _check_no_gap(path, trace, interval_size)
    max_step = math.inf if max_gap is None else max_gap.convert(path, trace.time_unit)
    is_gap = time_steps > max_step * (1 + _TOLERANCE)
    if is_gap.all():
        raise ValueError(f"max_gap must be at least the time step of {path}, {time_steps.min():g}, got {max_step:g}")

    # Zero-order hold: each value is constant until the next time. The last value of a segment lasts for `median_step`.
    median_step = np.median(time_steps[~is_gap])
    segment_starts = np.flatnonzero(is_gap) + 1
    edge_arrays = [
        np.append(times, times[-1] + median_step) - times[0] for times in np.split(trace.times, segment_starts)
    ]
    lengths = [int(edges[-1] / interval_size + _TOLERANCE) for edges in edge_arrays]
    max_length = MAX_SEQUENCE_SIZE // len(trace.names)
    if not 0 < sum(lengths) <= max_length:
        raise ValueError(
            f"{path} must span 1 to {max_length:,} intervals, got {sum(lengths):,} intervals of {interval_size:g} in a "
            f"duration of {np.ptp(trace.times):g}. Pass interval in the time unit of the file, or with a unit, as '1h'."
        )
    segment_values = [
        _compute_interval_means(edges, values, interval_size, length)
        for edges, values, length in zip(edge_arrays, np.split(trace.values, segment_starts), lengths, strict=True)
    ]
    segments = [range(start, stop) for start, stop in pairwise([0, *np.cumsum(lengths).tolist()])]
    return Recording(np.concatenate(segment_values), segments, trace.time_unit, trace.names, trace.value_units)


def _compute_interval_means(edges: np.ndarray, values: np.ndarray, interval: float, n_intervals: int) -> np.ndarray:
    """Return the means of the step function that equals ``values[i]`` from ``edges[i]`` to ``edges[i + 1]``."""
    integrals = np.vstack([np.zeros(values.shape[1]), np.cumsum(values * np.diff(edges)[:, None], axis=0)])
    interval_edges = interval * np.arange(n_intervals + 1)
    return np.diff([np.interp(interval_edges, edges, column) for column in integrals.T]).T / interval


def _check_no_gap(path: Path, trace: Trace, interval: float) -> None:
    """Raise a ``ValueError`` for a long time step, which can be missing data or a value that did not change."""
    time_steps = np.diff(trace.times)
    median_step, row = np.median(time_steps), time_steps.argmax()
    if time_steps[row] > (max_step := max(_MAX_STEP_RATIO * median_step, interval)):
        unit = " s" if trace.time_unit == SECOND else ""
        raise ValueError(
            f"{path} has a gap of {time_steps[row]:g}{unit} after data row {row + 1}, and a median time step of "
            f"{median_step:g}{unit}. To exclude gaps from the sequences, pass the longest valid time step, such as "
            f"max_gap={max_step:g}. If each value applies until the next row, pass max_gap=float('inf')."
        )


def _check_columns(recordings: Mapping[Path, Recording]) -> None:
    (first_path, first), *other_recordings = recordings.items()
    for path, recording in other_recordings:
        is_reordered = any(
            name in first.names and name != first_name and isinstance(name, str)
            for name, first_name in zip(recording.names, first.names, strict=False)
        )
        if len(recording.names) != len(first.names) or is_reordered:
            raise ValueError(
                f"All traces must have the same input columns, got {recording.names} in {path} and {first.names} in "
                f"{first_path}. Select the inputs with columns."
            )


def _check_same_unit(units: Mapping[Path, Unit | None], description: str, hint: str) -> None:
    if len(paths := list({unit: path for path, unit in units.items() if unit}.values())) > 1:
        raise ValueError(f"{paths[0]} and {paths[1]} have different units for {description}. {hint}")
