"""The CSV tables that the benchmarks extend, one study at a time."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd


def upsert_rows(csv_path: Path, new_tables: Sequence[pd.DataFrame], index_columns: Sequence[str]) -> pd.DataFrame:
    """
    Add the rows of `new_tables` to the file `csv_path`, and return the merged table.

    A new row replaces all columns of an existing row with the same index.
    """
    existing_tables = [pd.read_csv(csv_path, index_col=index_columns)] if csv_path.exists() else []
    table = pd.concat([*existing_tables, *new_tables])
    table = table[~table.index.duplicated(keep="last")].sort_index()
    table.to_csv(csv_path, float_format="%g")
    return table
