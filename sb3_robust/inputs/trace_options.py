"""The options that specify how a trace file is read."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from sb3_robust.common.validation import check_choice, check_integer

FILE_FORMATS = ("text", "parquet", "xlsx", "mahimahi")


@dataclass(frozen=True)
class TraceOptions:
    """
    The options of :class:`~sb3_robust.Traces` that specify how each file is read.

    :param columns: The names or zero-based indices of the input columns. The default is every column but the time.
    :param time_column: The name or index of the time column. With ``None``, the time of a row is its index.
    :param time_format: The ``strptime`` format of the timestamps. The default is ISO 8601.
    :param time_unit: The unit of numeric times if the header names none, such as ``"ms"`` or ``"15min"``.
    :param value_unit: The unit to which inputs are converted if the header names their unit, such as ``"Mbit/s"``.
    :param file_format: ``"text"``, ``"parquet"``, ``"xlsx"`` or ``"mahimahi"``. The default depends on the suffix.
    :param sheet: The name of the worksheet. It is required if a workbook has several.
    :param skip_rows: The number of rows to ignore at the start of a text file or a worksheet.
    :param separator: The field separator of a text file. ``" "`` matches any whitespace.
    :param decimal: The decimal separator of a text file, ``"."`` or ``","``. The other one may separate thousands.
    :param encoding: The encoding of a text file.
    """

    columns: tuple[str | int, ...] | None = None
    time_column: str | int | None = 0
    time_format: str | None = None
    time_unit: str | None = None
    value_unit: str | None = None
    file_format: str | None = None
    sheet: str | None = None
    skip_rows: int = 0
    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        check_integer("skip_rows", self.skip_rows, low=0)
        if self.file_format is not None:
            check_choice("file_format", self.file_format, FILE_FORMATS)
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', got {self.decimal!r}")
        if self.separator is not None and len(self.separator) != 1:
            raise ValueError(f"separator must be one character, got {self.separator!r}")

    @classmethod
    def from_mapping(cls, options: Mapping[str, Any]) -> Self:
        """Validate the keys of ``options``. ``columns`` may be one column or any iterable of columns."""
        names = [field.name for field in fields(cls)]
        options = {check_choice("Traces option", name, names): value for name, value in options.items()}
        if (columns := options.get("columns")) is not None:
            options["columns"] = (columns,) if isinstance(columns, str | int) else tuple(columns)
        return cls(**options)
