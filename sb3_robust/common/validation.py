"""
Argument validation.

Each function returns the converted ``value``, or raises a ``ValueError`` whose message contains ``name``.
"""

import difflib
import math
from collections.abc import Collection
from contextlib import suppress
from numbers import Integral
from typing import SupportsFloat

SPLITS = ("train", "test")


def check_number(name: str, value: object, low: float = 0.0, high: float = math.inf) -> float:
    """
    Return ``value`` as a finite float in ``[low, high]``.

    A string is converted, because YAML 1.1 parses ``1e-2`` as a string.
    """
    number = math.nan
    # `SupportsFloat` is last in the tuple, since `isinstance` is slow for a protocol.
    if isinstance(value, (float, int, str, SupportsFloat)) and not isinstance(value, bool):
        with suppress(TypeError, ValueError, OverflowError):
            number = float(value)
    if not (math.isfinite(number) and low <= number <= high):
        bounds = f">= {low:g}" if high == math.inf else f"in [{low:g}, {high:g}]"
        requirement = "" if (low, high) == (-math.inf, math.inf) else f" {bounds}"
        raise ValueError(f"{name} must be a finite number{requirement}, got {value!r}")
    return number


def check_fraction(name: str, value: object) -> float:
    """Return ``value``, such as a probability, as a float in ``[0, 1]``."""
    return check_number(name, value, high=1.0)


def check_integer(name: str, value: object, low: int = 1, high: int = 2**31) -> int:
    """Return ``value`` as an integer in ``[low, high]``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ValueError(f"{name} must be an integer in [{low}, {high}], got {value!r}")
    return int(value)


def check_bool(name: str, value: object) -> bool:
    """Return ``value`` as a ``bool``. Strings are rejected, because ``bool("false")`` is ``True``."""
    if value not in (True, False):
        raise ValueError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def find_close_matches(value: object, choices: Collection[str], n_matches: int = 3, cutoff: float = 0.6) -> list[str]:
    """Return the result of ``difflib.get_close_matches``, ignoring case."""
    choices_by_key = {choice.lower(): choice for choice in choices}
    keys = difflib.get_close_matches(str(value).lower(), choices_by_key, n_matches, cutoff)
    return [choices_by_key[key] for key in keys]


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return ``value`` if it is in ``choices``. The error message suggests the closest match and lists all choices."""
    if not isinstance(value, str) or value not in choices:
        # Prefer a match with the same letters. Transposed letters are the most common typo, but difflib scores a
        # transposition like a substitution.
        matches = sorted(find_close_matches(value, choices), key=lambda match: set(match) != set(str(value)))
        hint = f" Did you mean {matches[0]!r}?" if matches else ""
        raise ValueError(f"Unknown {name} {value!r}.{hint} Expected one of: {', '.join(choices)}")
    return value
