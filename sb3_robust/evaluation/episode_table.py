"""The columns of the episode table, and its CSV format."""

import os

import pandas as pd

#: The dtype of each column. The names and their order are part of the format of ``episodes.csv``.
COLUMNS: dict[str, str] = {
    **dict.fromkeys(["agent", "method", "role", "env", "env_kwargs", "suite", "condition"], "object"),
    **{"seed": "int64", "return": "float64", "length": "int64", "blow_up": "bool"},
    **{"effort": "float64", "clean_return": "float64"},
    **{"kind": "object", "magnitude": "float64", "strength": "float64", "detail": "object"},
    **{"attack": "object", "epsilon": "float64", "probability": "float64"},
    **{"parameter_x": "object", "factor_x": "float64", "parameter_y": "object", "factor_y": "float64"},
    **{"member": "Int64", "predicted_return": "float64"},
}

#: A table has only those of these columns that contain a value.
OPTIONAL_COLUMNS: dict[str, str] = {
    **dict.fromkeys(["budget_source", "unit", "operation_x", "unit_x", "operation_y", "unit_y"], "object"),
    **{"config_entry": "object", "nominal_value": "float64", "element": "object", "action_rate": "float64"},
    "split": "object",
}
#: The column for a key of the env's ``info`` is this prefix followed by the key.
INFO_PREFIX = "info:"
SUCCESS_COLUMN = f"{INFO_PREFIX}is_success"
#: The column for the sampled value of a physical parameter is this prefix followed by the parameter's name.
SAMPLED_PREFIX = "sampled:"

# Values of the `role` column.
AGENT_ROLE = "agent"
REFERENCE_ROLE = "reference"

#: The value of the `split` column, which only the episodes of the `transfer` suite have.
TRAINING_SPLIT = "train"

# Values of the `kind` column. Any other value names a curve. The column is empty for unperturbed episodes.
GRID_KIND = "map"
SINGLE_PARAMETER_KIND = "one parameter"
SINGLE_SENSOR_KIND = "one sensor"
SEARCH_KIND = "search"
WORST_CASE_KIND = "worst case"
LEARNED_KIND = "learned"
CUSTOM_KIND = "custom"
RANDOMIZED_KIND = "randomized"
SAMPLED_KIND = "sampled ranges"
TOLERANCE_KIND = "tolerance"
ELEMENT_KIND = "tolerance element"

# Values of the `budget_source` column: the user's perturbation config, the env's default config, or neither.
CONFIG_BUDGET_SOURCE = "config"
DEFAULT_BUDGET_SOURCE = "default config"
ASSUMED_BUDGET_SOURCE = "assumed"

#: The value of the ``unit`` column if ``epsilon`` is in the units of each agent's own normalization statistics.
AGENT_STD_UNIT = "each agent's own std"
_OPERATION_FORMATS = {"scale": "×{:g}", "add": "{:+g}", "set": "={:g}"}
#: The description of each kind of physical parameter whose name is not self-explanatory.
_PARAMETER_DESCRIPTIONS = {
    "gain": "motor strength",
    "kp": "servo gain kp",
    "kd": "servo gain kd",
    "force_limit": "force limit",
    "damping": "joint damping",
    "armature": "rotor inertia",
    "frictionloss": "joint friction",
    "joint_offset": "joint offset",
    "com": "center of mass offset",
    **{f"com.{axis}": f"center of mass {axis} offset" for axis in "xyz"},
}

#: A spreadsheet application parses a cell that starts with one of these characters as a formula.
_FORMULA_PREFIX = r"[-=+@\t\r]"


def create_table(rows: list[dict[str, object]]) -> pd.DataFrame:
    """Return the episode table of ``rows``. A key that is not a column of the format is ignored."""
    table = pd.DataFrame(rows)
    dtypes = _get_dtypes(table.columns)
    return table.reindex(columns=list(dtypes)).astype(dtypes)


def format_parameter_value(value: float, operation: str, unit: str | None = None) -> str:
    """Return ``value`` with the symbol of ``operation``, such as ``"+1.5 kg"``."""
    return f"{_OPERATION_FORMATS[operation].format(value)} {unit or ''}".rstrip()


def describe_parameter(name: str) -> str:
    """Return a parameter name or pattern in words, such as ``"foot mass"`` for ``"mass:foot"``."""
    kind, _, element = name.partition(":")
    description = _PARAMETER_DESCRIPTIONS.get(kind, kind)
    return description if element in ("", "*") else f"{element} {description}"


def get_first_value(episodes: pd.DataFrame, column: str) -> str | None:
    """Return the first value of the text ``column`` that is not missing, or ``None``. The column is optional."""
    return next(iter(episodes[column].dropna()), None) if column in episodes else None


def drop_tolerance_episodes(table: pd.DataFrame) -> pd.DataFrame:
    """Return ``table`` without the rows of the search for tolerances, whose conditions differ between agents."""
    return table[~table["kind"].isin([TOLERANCE_KIND, ELEMENT_KIND])]


def select_agent_episodes(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of ``table`` whose ``role`` is ``"agent"``, which excludes the reference policies."""
    return table[table["role"] == AGENT_ROLE]


def is_transfer_episode(table: pd.DataFrame) -> pd.Series:
    """Return whether each row of ``table`` is an episode in one given training env of a family."""
    return table["split"] == TRAINING_SPLIT if "split" in table else pd.Series(False, table.index)


def get_task_names(table: pd.DataFrame) -> pd.Series:
    """Return ``env`` and ``env_kwargs`` for each row of ``table``. Returns are comparable only within one task."""
    return (table["env"] + " " + table["env_kwargs"]).str.strip()


def format_csv(table: pd.DataFrame) -> str:
    """Return ``table`` as CSV, with a leading ``'`` on each string that a spreadsheet would parse as a formula."""
    string_table = table.select_dtypes(exclude=["number", "bool"]).astype("string")
    escaped_columns = {
        str(column): string_table[column].str.replace(f"^(?={_FORMULA_PREFIX})", "'", regex=True)
        for column in string_table
    }
    return table.assign(**escaped_columns).to_csv(index=False, lineterminator="\n")


def read_episodes(path: str | os.PathLike) -> pd.DataFrame:
    """
    Load the episode table of an evaluation.

    :param path: The path of an ``episodes.csv`` file.
    :return: The table that ``evaluate`` returned, with one row per episode.
    """
    try:
        dtypes = _get_dtypes(pd.read_csv(path, nrows=0).columns)
        # Only an empty cell is a missing value, since "None" and "NA" are valid agent names.
        table = pd.read_csv(path, dtype=dtypes, usecols=list(dtypes), keep_default_na=False, na_values=[""])
    except ValueError as error:
        raise ValueError(f"{path} is not a table of episodes in the format of sb3-robust: {error}") from error
    string_columns = [column for column, dtype in dtypes.items() if dtype == "object"]
    table[string_columns] = table[string_columns].replace(f"^'(?={_FORMULA_PREFIX})", "", regex=True)
    return table.fillna({"env_kwargs": ""})


def _get_dtypes(names: pd.Index) -> dict[str, str]:
    """Return the dtypes of ``COLUMNS``, followed by those of the optional and the prefixed columns in ``names``."""
    optional_dtypes = {name: dtype for name, dtype in OPTIONAL_COLUMNS.items() if name in names}
    prefixed_names = [name for name in names if name.startswith((INFO_PREFIX, SAMPLED_PREFIX))]
    return COLUMNS | optional_dtypes | dict.fromkeys(prefixed_names, "float64")
