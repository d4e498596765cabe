"""Units of time and of data rate, as column headers and the options of ``Traces`` spell them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_SECONDS_PER_UNIT = {
    "ns|nsecs?|nanos(econds?)?": 1e-9,
    "[uµ]s|usecs?|micros(econds?)?": 1e-6,
    "ms|msecs?|millis(econds?)?": 1e-3,
    "s|secs?|seconds?": 1.0,
    "mins?|minutes?": 60.0,
    "h|hrs?|hours?": 3600.0,
    "d|days?": 86_400.0,
}
_DATA_PATTERN = re.compile(
    r"\b(?P<prefix>(?:[kmg]i?|kilo|mega|giga)?)(?P<base>bits?|bytes?|(?<=[kmgi])b|b(?=ps|/s))"
    r"(?P<rate>ps|(?:/| per | )s(?:ec(?:ond)?)?)?\b(?!/| per )",
    re.IGNORECASE,
)
# In "seconds since midnight" or "time of day", the reference is not a unit.
_REFERENCE_PATTERN = re.compile(r" (of|since|from) .*", re.IGNORECASE)
_UNKNOWN_UNIT_PATTERN = re.compile(r"(?<=[(\[])[^)\]]*\w[^)\]]*|\w+(?:/| per )\w+")


class Unit(NamedTuple):
    #: ``"time"``, ``"data rate"``, or the text of a unit that cannot be converted.
    quantity: str
    #: The size of the unit in seconds or in bit/s.
    scale: float = 1.0


SECOND, MEGABIT_PER_SECOND = Unit("time"), Unit("data rate", 1e6)


def find_unit(labels: Iterable[str]) -> Unit | None:
    """Return the unit that the header cells ``labels`` name, as in ``time_ms``, ``rateKbps`` or ``load (kW)``."""
    text = re.sub(r"_|(?<=[a-z]{2})(?=[A-Z])", " ", " ".join(labels))
    if match := _DATA_PATTERN.search(text):
        return _create_data_unit(*match.group("prefix", "base", "rate"))
    unknown_match = _UNKNOWN_UNIT_PATTERN.search(text)
    unit_text = unknown_match[0].strip() if unknown_match else text
    if not re.search("/| per ", unit_text):
        for word in reversed(re.findall(r"\w+", _REFERENCE_PATTERN.sub("", unit_text))):
            if seconds := _get_seconds_per_unit(word):
                return Unit("time", seconds)
    return Unit(unit_text) if unknown_match else None


def find_unassigned_unit(text: str, default: Unit) -> Unit | None:
    """
    Return a unit that cannot be converted if the free-form header ``text`` names an alternative to ``default``.

    The column to which that alternative applies is unknown. A number with a unit, such as "3 days", is ignored.
    """
    for word in re.sub(r"\b\d+ ?[\w/]+", "", text).split():
        if (unit := find_unit([word])) and unit.quantity == default.quantity and unit != default:
            return Unit("a unit in a header that does not have one name per column")
    return None


def parse_duration(name: str, text: object) -> float:
    """Return the seconds in ``text``, the value of the option ``name``, such as ``"ms"`` or ``"15min"``."""
    match = re.fullmatch(r"(\d*\.?\d+)? ?(\w+)", str(text))
    if not match or not (seconds := float(match[1] or 1) * _get_seconds_per_unit(match[2])):
        raise ValueError(f"{name} must be a positive duration in ns, us, ms, s, min, h or d, got {text!r}")
    return seconds


def _get_seconds_per_unit(word: str) -> float:
    """Return 0 if ``word`` is not a unit of time."""
    return next((seconds for pattern, seconds in _SECONDS_PER_UNIT.items() if re.fullmatch(pattern, word, re.I)), 0.0)


def _create_data_unit(prefix: str, base: str, rate: str | None) -> Unit:
    # "Mbit" is a common abbreviation of Mbit/s, but "MB" and "bytes" are amounts of data.
    if not rate and not (prefix and base.lower().startswith("bit")):
        return Unit(prefix + base)
    # In the upper-case "MBPS", the "B" does not denote bytes.
    is_bytes = base.lower().startswith("byte") or (base == "B" and rate != "PS")
    exponent = " kmg".index(prefix[:1].lower())
    return Unit("data rate", (1024.0 if prefix.lower().endswith("i") else 1000.0) ** exponent * (8 if is_bytes else 1))
