"""Reading of a text, Parquet or xlsx file as a table of unparsed cells."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from csv import QUOTE_NONE
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from sb3_robust.common.validation import check_choice
from sb3_robust.inputs.trace_options import TraceOptions

MAX_FILE_BYTES = 200_000_000
TIMESTAMP_PATTERN = re.compile(r"\d+[-:/]\d|\d\d?\.\d\d?\.\d|\d{8}T")
_MAX_HEADER_ROWS = 10
_FORMATS_BY_SUFFIX = {".parquet": "parquet", ".pq": "parquet", ".xlsx": "xlsx", ".xlsm": "xlsx"}
# Spreadsheet error values, such as #N/A and #DIV/0!, are not comments.
_COMMENT_PATTERN = r"#(?!N/A|[A-Z/0]+[!?])"
_NUMBER_PATTERN = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    path: Path
    #: The data rows. The index is the one-based line or row number, and the columns are numbered from 0.
    cells: pd.DataFrame
    #: For each column, its non-empty header cells, such as a name and a unit.
    labels: list[tuple[str, ...]]
    #: The field separator, or ``None`` if the file is not text.
    separator: str | None = None
    #: The text above the data rows, if it cannot be divided into ``labels``.
    unparsed_header: str = ""

    def get_column_name(self, column: int) -> str | int:
        """Return the value that selects ``column`` in the options: its name, or else its index."""
        return self.labels[column][0] if self.labels[column] else column

    def create_error(self, row: int, message: str) -> ValueError:
        """Return an error for the data row with the zero-based index ``row``."""
        return ValueError(f"{self.path}, {'line' if self.separator else 'row'} {self.cells.index[row]}: {message}")


def read_table(path: Path, options: TraceOptions) -> Table:
    """Read the file at ``path``, and separate its header from its data rows."""
    if (n_bytes := path.stat().st_size) > MAX_FILE_BYTES:
        raise ValueError(f"{path} must be at most {MAX_FILE_BYTES:,} bytes, got {n_bytes:,}")
    match options.file_format or _FORMATS_BY_SUFFIX.get(path.suffix.lower()):
        case "parquet":
            return _read_parquet(path)
        case "xlsx":
            return _read_worksheet(path, options)
        case _:
            return _read_text(path, options)


@contextmanager
def _report_read_errors(path: Path, file_format: str) -> Iterator[None]:
    # Each decompressor and each engine of pandas has its own exception types, whose messages omit the path.
    try:
        yield
    except Exception as error:
        raise ValueError(f"{path} cannot be read with file_format={file_format!r}: {error}") from error


def _read_parquet(path: Path) -> Table:
    with _report_read_errors(path, "parquet"):
        frame = pd.read_parquet(path)
    if any(frame.index.names) or isinstance(frame.index, pd.DatetimeIndex | pd.TimedeltaIndex):
        frame = frame.reset_index()
    _check_row_count(path, len(frame))
    cells = frame.set_axis(range(1, len(frame) + 1)).set_axis(range(frame.shape[1]), axis="columns")
    return Table(path, cells, [(str(name),) for name in frame.columns])


def _read_worksheet(path: Path, options: TraceOptions) -> Table:
    with _report_read_errors(path, "xlsx"):
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    names = [name for name, cells in sheets.items() if not cells.empty] or list(sheets)
    if options.sheet is None and len(names) > 1:
        raise ValueError(f"{path} has the worksheets {names}. Pass the name of one as sheet.")
    # pandas reads every error value, such as #DIV/0!, as NaN.
    cells = sheets[check_choice(f"sheet of {path}", options.sheet or names[0], sheets)].fillna("#N/A")
    cells.index += 1
    header, cells = _split_header(path, _strip_cells(cells.iloc[options.skip_rows :]))
    # A table does not have to start in column A.
    is_used = (header != "").any() | (cells != "").any()
    header, cells = (frame.loc[:, is_used].set_axis(range(is_used.sum()), axis="columns") for frame in (header, cells))
    return Table(path, cells, _get_labels(_drop_titles(header)))


def _read_text(path: Path, options: TraceOptions) -> Table:
    lines = _read_lines(path, options)
    is_comment = lines.str.match(_COMMENT_PATTERN)
    comments, lines = lines[is_comment], lines[~is_comment & (lines != "")]
    numeric_lines = lines[lines.str.contains(r"\d")]
    _check_row_count(path, len(numeric_lines))
    # A title can contain any character, so the separator is taken from the last data row.
    unquoted_line = re.sub(r'"[^"]*"', "", numeric_lines.iloc[-1])
    separator = options.separator or next((character for character in ";\t," if character in unquoted_line), " ")
    header, cells = _split_header(path, _split_fields(path, lines, separator))
    # `numpy.savetxt` writes the header as a comment.
    comments = comments[comments.index < cells.index[0]].str.replace('"', "").str.lstrip("# ")
    is_commented = header.empty and not comments.empty
    header_lines = comments if is_commented else lines[header.index]
    if is_commented:
        header = _split_fields(path, comments.iloc[-1:], separator)

    # A comment, a title, or space-separated names that contain spaces need not have one field per column.
    is_free_text = is_commented or not any(
        line.startswith('"') if separator == " " else separator in line for line in header_lines
    )
    row_widths = _get_row_widths(cells)
    if is_free_text:
        header = header[_get_row_widths(header) == row_widths[0]]
    header = _drop_titles(header)
    n_columns = _get_row_widths(header).max(initial=0) or row_widths[0]
    unparsed_header = " ".join(header_lines) if header.empty else ""
    labels = _get_labels(header.reindex(columns=range(n_columns)))
    table = Table(path, cells.iloc[:, :n_columns], labels, separator, unparsed_header)
    if (row_widths > n_columns).any():
        row = int((row_widths > n_columns).argmax())
        raise table.create_error(
            row,
            f"expected {n_columns} columns as in the {'first row' if header.empty else 'header'}, got "
            f"{row_widths[row]}. Pass separator if it is not {separator!r}, or skip_rows if the table starts later.",
        )
    return table


def _read_lines(path: Path, options: TraceOptions) -> pd.Series:
    """Return the lines of the file at ``path``, indexed by line number. pandas decompresses it by its suffix."""
    with _report_read_errors(path, "text"):
        # The separator does not occur in text, so each line is one field.
        lines = pd.read_csv(
            path,
            sep="\x1f",
            names=["line"],
            dtype=object,
            quoting=QUOTE_NONE,
            na_filter=False,
            skip_blank_lines=False,
            encoding=options.encoding,
            encoding_errors="replace",
        )["line"]
    lines.index += 1
    return lines.iloc[options.skip_rows :].str.strip(" ")


def _split_fields(path: Path, lines: pd.Series, separator: str) -> pd.DataFrame:
    if separator == " ":
        # A unit in brackets belongs to the preceding name.
        lines = lines.str.strip().str.replace(r"\s+(?=[(\[])", "", regex=True).str.replace(r"\s+", " ", regex=True)
    try:
        cells = pd.read_csv(
            io.StringIO("\n".join(lines) + "\n"),
            sep=separator,
            names=range(int(lines.str.count(re.escape(separator)).max()) + 1),
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError:
        cells = pd.DataFrame()
    if len(cells) != len(lines):
        line_number = (lines.str.count('"') % 2).idxmax()
        raise ValueError(f"{path}, line {line_number}: a quote is not closed. A field cannot span several lines.")
    return _strip_cells(cells).set_axis(lines.index)


def _strip_cells(cells: pd.DataFrame) -> pd.DataFrame:
    return cells.apply(lambda column: column.str.strip())


def _split_header(path: Path, cells: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the header rows of ``cells`` and the data rows."""
    nonempty_rows = cells[_get_row_widths(cells) > 0]
    is_data = [_is_data_row(row, nonempty_rows.iloc[-1]) for _, row in nonempty_rows[: _MAX_HEADER_ROWS + 1].iterrows()]
    n_header_rows = is_data.index(True) if any(is_data) else len(nonempty_rows)
    _check_row_count(path, len(nonempty_rows) - n_header_rows)
    return nonempty_rows[:n_header_rows], cells.loc[nonempty_rows.index[n_header_rows] : nonempty_rows.index[-1]]


def _is_data_row(row: pd.Series, last_row: pd.Series) -> bool:
    """Return whether ``row`` has a number, or a timestamp in a column in which ``last_row`` has one too."""
    return any(
        _NUMBER_PATTERN.fullmatch(cell) or (TIMESTAMP_PATTERN.match(cell) and TIMESTAMP_PATTERN.match(last_cell))
        for cell, last_cell in zip(row, last_row, strict=True)
    )


def _drop_titles(header: pd.DataFrame) -> pd.DataFrame:
    """Return ``header`` from the row with the most cells. That row has the column names, and units may follow it."""
    return header if header.empty else header.loc[(header != "").sum(axis="columns").idxmax() :]


def _get_row_widths(cells: pd.DataFrame) -> np.ndarray:
    """Return the number of cells in each row, without the empty ones that trailing separators produce."""
    return ((cells != "").to_numpy() * np.arange(1, cells.shape[1] + 1)).max(axis=1, initial=0)


def _get_labels(header: pd.DataFrame) -> list[tuple[str, ...]]:
    # pandas writes "Unnamed: 0" for a row index that it has read as a column.
    return [tuple(cell for cell in column if cell and not cell.startswith("Unnamed: ")) for column in header.T.values]


def _check_row_count(path: Path, n_rows: int) -> None:
    if n_rows < 2:
        raise ValueError(
            f"{path} must have at least 2 data rows, got {n_rows}. If it is not UTF-8 text, pass encoding or "
            f"file_format. If it has over {_MAX_HEADER_ROWS} header rows, pass skip_rows."
        )
