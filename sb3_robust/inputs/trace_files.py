"""Parsing of one trace file into times and values."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sb3_robust.common.validation import check_choice, check_integer
from sb3_robust.inputs.trace_options import TraceOptions
from sb3_robust.inputs.trace_tables import TIMESTAMP_PATTERN, Table, read_table
from sb3_robust.inputs.trace_units import (
    MEGABIT_PER_SECOND,
    SECOND,
    Unit,
    find_unassigned_unit,
    find_unit,
    parse_duration,
)

_TIME_NAME_PATTERN = re.compile(r"(t|(date)?time(stamp)?|sec(ond)?s?)(\W|_|$)", re.IGNORECASE)
_TIME_HINT = "If the time is in another column, pass time_column. If each row is one step, pass time_column=None."
_MISSING_VALUES = ("", "nan", "na", "n/a", "#n/a", "null", "none")
_MAHIMAHI_SUFFIXES, _MAHIMAHI_PACKET_BITS, _MAX_MAHIMAHI_MILLISECONDS = {".up", ".down"}, 8 * 1500, 20_000_000


class Trace(NamedTuple):
    times: np.ndarray
    #: An array of shape ``(n_times, n_inputs)``.
    values: np.ndarray
    #: The unit of ``times``, or ``None`` if neither the file nor the options specify it.
    time_unit: Unit | None
    #: The name, or else the index, of each column of ``values``.
    names: list[str | int]
    value_units: list[Unit | None]


def read_trace(path: str | os.PathLike, options: TraceOptions | None = None, skip_missing: bool = False) -> Trace:
    """Read the trace file at ``path``. A row with a missing value is omitted if ``skip_missing``, else an error."""
    options = options or TraceOptions()
    table = read_table(Path(path), options)
    has_mahimahi_name = options.file_format is None and not _MAHIMAHI_SUFFIXES.isdisjoint(table.path.suffixes)
    if options.file_format == "mahimahi" or (has_mahimahi_name and table.labels == [()]):
        trace = _parse_packet_times(table)
    else:
        trace = _parse_columns(table, options, skip_missing)
    return trace if options.value_unit is None else _convert_values(table.path, trace, options.value_unit)


def _parse_packet_times(table: Table) -> Trace:
    """Return the bandwidth in each millisecond. Each row of ``table`` is the delivery time of one packet."""
    times = pd.to_numeric(table.cells[0], errors="coerce").to_numpy(dtype=float)
    is_valid = (np.diff(times, prepend=0) >= 0) & (times == times.round()) & (times <= _MAX_MAHIMAHI_MILLISECONDS)
    if len(table.labels) > 1 or not is_valid.all():
        row = int(is_valid.argmin())
        raise table.create_error(
            row,
            f"a Mahimahi trace must have one non-decreasing integer in [0, {_MAX_MAHIMAHI_MILLISECONDS}] per line, "
            f"got {table.cells.iloc[row].tolist()}",
        )
    # A packet with the time `t` is delivered in the millisecond that ends at `t`.
    packet_counts = np.bincount(np.maximum(times.astype(int) - 1, 0), minlength=2)
    bandwidths = packet_counts[:, None] * _MAHIMAHI_PACKET_BITS / 1000
    return Trace(np.arange(len(bandwidths)) / 1000, bandwidths, SECOND, [0], [MEGABIT_PER_SECOND])


def _parse_columns(table: Table, options: TraceOptions, skip_missing: bool) -> Trace:
    time_column = None if options.time_column is None else _find_column(table, "time_column", options.time_column)
    value_columns = _select_value_columns(table, options, time_column)
    if time_column is None:
        numbers = _parse_numbers(table, value_columns, options.decimal)
        times, time_unit = np.arange(len(numbers), dtype=float), None
    else:
        table = replace(table, cells=table.cells[(table.cells != "").any(axis="columns")])
        times, time_unit, numbers = _parse_timed_rows(table, options, time_column, value_columns)
    if options.time_unit is not None and (time_unit is None or time_unit.quantity != "time"):
        time_unit = Unit("time", parse_duration("time_unit", options.time_unit))
    is_complete = _check_values(table, value_columns, numbers, skip_missing)
    names = [table.get_column_name(column) for column in value_columns]
    unassigned_unit = find_unassigned_unit(table.unparsed_header, MEGABIT_PER_SECOND)
    units = [find_unit(table.labels[column]) or unassigned_unit for column in value_columns]
    return Trace(times[is_complete], numbers[is_complete], time_unit, names, units)


def _find_column(table: Table, option_name: str, column: str | int) -> int:
    if not isinstance(column, str):
        return check_integer(f"{option_name} for {table.path}", column, low=0, high=len(table.labels) - 1)
    if not (names := [label for labels in table.labels for label in labels]):
        raise ValueError(f"{table.path} has no column names, so {option_name} must use indices, got {column!r}")
    check_choice(f"column of {table.path}", column, names)
    if len(indices := [index for index, labels in enumerate(table.labels) if column in labels]) > 1:
        raise ValueError(f"{table.path} has several columns {column!r}. In {option_name}, use an index of {indices}.")
    return indices[0]


def _has_row_index(table: Table) -> bool:
    """Return whether the header of ``table`` names every column but the first, as pandas writes a row index."""
    return len(table.labels) > 1 and not table.labels[0] and all(table.labels[1:])


def _select_value_columns(table: Table, options: TraceOptions, time_column: int | None) -> list[int]:
    if options.columns is None:
        columns = [column for column in range(_has_row_index(table), len(table.labels)) if column != time_column]
    else:
        columns = [_find_column(table, "columns", column) for column in options.columns]
    if not columns or time_column in columns:
        raise table.create_error(
            0,
            f"expected at least one input column, and none that is time_column={options.time_column!r}. {_TIME_HINT} "
            "If each row is the time of a packet, pass file_format='mahimahi'.",
        )
    return columns


def _parse_timed_rows(
    table: Table, options: TraceOptions, time_column: int, value_columns: list[int]
) -> tuple[np.ndarray, Unit | None, np.ndarray]:
    """Return the times, their unit, and the numbers in ``value_columns``."""
    cells = table.cells[time_column]
    if options.time_format is None and not _has_timestamps(cells):
        if options.time_column == 0:
            _check_default_time_column(table)
        # The times and the values are parsed together, because either can determine the decimal separator.
        numbers = _parse_numbers(table, [time_column, *value_columns], options.decimal)
        times, numbers = numbers[:, 0], numbers[:, 1:]
        time_unit = find_unit(table.labels[time_column]) or find_unassigned_unit(table.unparsed_header, SECOND)
    else:
        times, time_unit = _parse_timestamps(cells, options.time_format), SECOND
        numbers = _parse_numbers(table, value_columns, options.decimal)

    if not (is_finite := np.isfinite(times)).all():
        row = int(is_finite.argmin())
        expected = repr(options.time_format) if options.time_format else "a finite number or an ISO 8601 timestamp"
        raise table.create_error(
            row,
            f"the time must match {expected}, got {str(cells.iloc[row])!r}. For other timestamps, pass a time_format "
            f"such as '%d/%m/%Y %H:%M'. If the row precedes the table, pass skip_rows. {_TIME_HINT}",
        )
    if not (is_increasing := np.diff(times) > 0).all():
        row = int(is_increasing.argmin()) + 1
        message = f"times must be strictly increasing, got {cells.iloc[row]} after {cells.iloc[row - 1]}."
        raise table.create_error(row, f"{message} {_TIME_HINT}")
    return times, time_unit, numbers


def _has_timestamps(cells: pd.Series) -> bool:
    return cells.dtype.kind in "mM" or bool(TIMESTAMP_PATTERN.match(str(cells.iloc[0])))


def _check_default_time_column(table: Table) -> None:
    """Raise a ``ValueError`` if the header indicates that the first column is not the time."""
    time_names = [label for labels in table.labels for label in labels[:1] if _TIME_NAME_PATTERN.match(label)]
    if time_names and time_names[0] not in table.labels[0]:
        message = (
            f"the first column is not {time_names[0]!r}. Select the time with time_column={time_names[0]!r}, and the "
            "inputs with columns."
        )
        raise table.create_error(0, message)
    if _has_row_index(table):
        message = "the first column has no name. If it is a row index, pass time_column=None or the name of the time."
        raise table.create_error(0, message)


def _parse_timestamps(cells: pd.Series, time_format: str | None) -> np.ndarray:
    """Return the seconds since the earliest timestamp, or NaN for an invalid timestamp."""
    if cells.dtype.kind != "m":
        cells = pd.to_datetime(cells, format=time_format or "ISO8601", utc=True, errors="coerce")
    return (cells - cells.min()).dt.total_seconds().to_numpy(dtype=float)


def _parse_numbers(table: Table, columns: list[int], decimal: str | None) -> np.ndarray:
    """Return the numbers in ``columns``, with NaN for each cell that is not a number."""

    def parse_column(cells: pd.Series) -> pd.Series:
        # `to_numeric` would convert timestamps to integers.
        return pd.to_numeric(cells.astype(str) if cells.dtype.kind in "mM" else cells, errors="coerce")

    cells = table.cells[columns].set_axis(range(len(columns)), axis="columns")
    if table.separator is not None and (decimal := decimal or _infer_decimal_separator(table, cells)):
        thousands = "." if decimal == "," else ","
        grouped_pattern = rf"[^{thousands}]*|[-+]?[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+(?:[{decimal}]\d*)?"
        cells = cells.apply(
            lambda column: (
                column.where(column.str.fullmatch(grouped_pattern)).str.replace(thousands, "").str.replace(",", ".")
            )
        )
    return cells.apply(parse_column).to_numpy(dtype=float, na_value=np.nan)


def _infer_decimal_separator(table: Table, cells: pd.DataFrame) -> str | None:
    """Return the decimal separator, or ``None`` if there is no comma to convert. Raise if ``cells`` are ambiguous."""

    def match_cells(pattern: str) -> np.ndarray:
        return cells.apply(lambda column: column.str.fullmatch(pattern)).to_numpy(dtype=bool)

    has_comma, has_point = (match_cells(rf"[-+\d.,]*[{character}][-+\d.,eE]*") for character in ",.")
    # Locales that separate fields by semicolons use the point as the thousands separator.
    if not has_comma.any() and not (table.separator == ";" and has_point.any()):
        return None
    character, has_character = (",", has_comma) if has_comma.any() else (".", has_point)
    could_be_grouped = match_cells(rf"[-+]?[1-9]\d{{0,2}}(?:[{character}]\d{{3}})+")
    if (has_comma.any() and has_point.any()) or np.array_equal(could_be_grouped, has_character):
        message = f"{character!r} could separate decimals or thousands. Pass decimal='.' or decimal=','."
        raise table.create_error(int(has_character.any(axis=1).argmax()), message)
    return character


def _check_values(table: Table, columns: list[int], numbers: np.ndarray, skip_missing: bool) -> np.ndarray:
    """Return whether each row of ``numbers`` is complete. Raise a ``ValueError`` for an invalid cell."""
    is_finite = np.isfinite(numbers)
    for index in np.flatnonzero(~is_finite.all(axis=0)).tolist():
        cells, name = table.cells[columns[index]], table.get_column_name(columns[index])
        is_missing = (cells.isna() | cells.astype(str).str.lower().isin(_MISSING_VALUES)).to_numpy()
        if is_missing.all():
            raise table.create_error(0, f"column {name!r} has no values. Select the inputs with columns.")
        if (is_invalid := ~is_finite[:, index] & ~is_missing).any():
            row = int(is_invalid.argmax())
            message = f"column {name!r} must be a finite number, got {str(cells.iloc[row])!r}."
            raise table.create_error(row, f"{message} If it is not an input, select the inputs with columns.")
        if not skip_missing:
            message = f"column {name!r} has a missing value. To omit such rows, pass max_gap."
            raise table.create_error(int(is_missing.argmax()), message)
    if (is_complete := is_finite.all(axis=1)).sum() < 2:
        raise ValueError(f"{table.path} must have at least 2 rows without a missing value, got {is_complete.sum()}")
    return is_complete


def _convert_values(path: Path, trace: Trace, value_unit: str) -> Trace:
    target_unit = find_unit([value_unit]) or Unit(value_unit)
    units = [unit or target_unit for unit in trace.value_units]
    for name, unit in zip(trace.names, units, strict=True):
        if unit.quantity != target_unit.quantity:
            raise ValueError(
                f"Column {name!r} of {path} must be convertible to {value_unit}, got {unit.quantity}. "
                "Select the inputs with columns, or correct the header."
            )
    factors = [unit.scale / target_unit.scale for unit in units]
    return trace._replace(values=trace.values * factors, value_units=[target_unit] * len(units))
