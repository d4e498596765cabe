"""Reading a perturbation config, with all checks that need no env."""

import math
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from sb3_robust.common.validation import check_choice, check_integer, check_number
from sb3_robust.common.yaml_loader import read_yaml
from sb3_robust.perturbations.config.schema import (
    SCHEMA_VERSION,
    SENSOR_ATTACKS,
    Latency,
    PerturbationConfig,
    PerturbationSource,
    Pushes,
    SensorGroup,
    add_file_name_to_errors,
)
from sb3_robust.perturbations.parameter_range import parse_parameter_range

_TIME_UNITS = ("seconds", "steps")
#: The valid keys of each kind of mapping in a config.
_VALID_KEYS = {
    "the top level": ("version", "parameters", "sensors", "latency", "pushes", "info"),
    "a sensor group": ("indices", "key", "noise", "bias", "distribution", "scale"),
    "latency": ("action", "sensor"),
    "latency.action or latency.sensor": _TIME_UNITS,
    "pushes": ("body", "force", "duration", "interval", "units"),
}
_MAX_INDEX = 2**24


def load_perturbations(source: PerturbationSource) -> PerturbationConfig:
    """
    Read a perturbation config, and check its keys and values. :func:`apply_perturbations` checks it against an env.

    :param source: The path of a YAML file, a dict with the content of such a file, or a ``PerturbationConfig``.
    :return: The parsed config.
    """
    if isinstance(source, PerturbationConfig):
        return source
    if isinstance(source, Mapping):
        return _parse_config(source)
    if not isinstance(source, str | os.PathLike):
        raise ValueError(f"A perturbation config must be a path or a dict, got {source!r}")
    content, file_name = read_yaml(Path(source)), os.fspath(source)
    with add_file_name_to_errors(file_name):
        return replace(_parse_config(content), file_name=file_name)


def _parse_config(content: object) -> PerturbationConfig:
    # The version is checked before the keys, because a newer version may have other keys.
    version = check_number("version", _check_mapping("The config", content).get("version", SCHEMA_VERSION), low=1)
    if version > SCHEMA_VERSION:
        raise ValueError(f"version must be at most {SCHEMA_VERSION}, got {version:g}. Upgrade sb3-robust.")
    sections = _check_keys("the config", content, "the top level")
    parameters = _check_entry_names("parameters", sections.get("parameters"))
    sensors = _check_entry_names("sensors", sections.get("sensors"))
    latencies = _check_keys("latency", sections.get("latency"), "latency")
    if "sensor" in latencies and not sensors:
        raise ValueError("latency.sensor requires a group in sensors, since it delays only the sensors, got no group")
    return PerturbationConfig(
        {name: parse_parameter_range(f"parameters[{name!r}]", bounds) for name, bounds in parameters.items()},
        {name: _parse_sensor_group(f"sensors.{name}", group) for name, group in sensors.items()},
        _parse_latency("latency.action", latencies["action"]) if "action" in latencies else None,
        _parse_latency("latency.sensor", latencies["sensor"]) if "sensor" in latencies else None,
        _parse_pushes(sections.get("pushes")),
        _parse_info_keys(sections.get("info")),
    )


def _parse_sensor_group(name: str, value: object) -> SensorGroup:
    entry = _check_keys(name, value, "a sensor group")
    if not entry.keys() & {"indices", "key"}:
        raise ValueError(f"{name} must have indices, or the key of a Dict observation, got {value!r}")
    if entry.get("distribution") == "normal":
        raise ValueError(f"{name}.distribution must be 'uniform' or 'gaussian', got 'normal'. Did you mean 'gaussian'?")
    scale, check_scale = entry.get("scale", 1.0), partial(_check_scale, f"{name}.scale")
    return SensorGroup(
        _parse_indices(f"{name}.indices", entry["indices"]) if "indices" in entry else None,
        check_number(f"{name}.noise", entry.get("noise", 0.0)),
        check_number(f"{name}.bias", entry.get("bias", 0.0)),
        check_choice(f"distribution of {name}", entry.get("distribution", "uniform"), SENSOR_ATTACKS),
        tuple(map(check_scale, scale)) if _is_list(scale) else check_scale(scale),
        _check_name(f"{name}.key", entry["key"]) if "key" in entry else None,
    )


def _parse_indices(name: str, value: Any) -> tuple[int, ...]:
    indices: list[int] = []
    for item in value if _is_list(value) and len(value) else [value]:
        if isinstance(item, int | np.integer):
            indices.append(check_integer(f"Each index in {name}", item, low=0, high=_MAX_INDEX))
        elif (match := re.fullmatch(r"(\d+) *: *(\d+)", str(item))) and int(match[1]) < int(match[2]) <= _MAX_INDEX:
            indices.extend(range(int(match[1]), int(match[2])))
        else:
            raise ValueError(
                f'{name} must be an index, a slice "start:stop" with start < stop, or a list of those, got {value!r}'
            )
    return _check_distinct(name, indices)


def _parse_latency(name: str, value: object) -> Latency:
    usage = f"{name} must have the form {{seconds: [low, high]}} or {{steps: [low, high]}}, got {value!r}"
    if not isinstance(value, Mapping) or len(_check_keys(name, value, "latency.action or latency.sensor")) != 1:
        raise ValueError(usage)
    [(units, bounds)] = value.items()
    if len(bounds := bounds if _is_list(bounds) else [bounds, bounds]) != 2:
        raise ValueError(usage)
    low, high = (_check_time(f"Each bound of {name}.{units}", bound, units) for bound in bounds)
    if low > high:
        raise ValueError(f"{name}.{units} must satisfy low <= high, got low={low:g}, high={high:g}")
    return Latency(low, high, units)


def _parse_pushes(value: object) -> Pushes | None:
    if not (entry := _check_keys("pushes", value, "pushes")):
        return None
    if missing_keys := [key for key in ("body", "force", "duration", "interval") if key not in entry]:
        raise ValueError(f"pushes must have {' and '.join(missing_keys)}, got the keys {list(entry)}")
    units = check_choice("units of pushes", entry.get("units", "seconds"), _TIME_UNITS)
    duration = _check_time("pushes.duration", entry["duration"], units)
    interval = check_number("pushes.interval", entry["interval"])
    if not 0 < duration <= interval:
        raise ValueError(f"pushes must satisfy 0 < duration <= interval, got {duration=:g}, {interval=:g}")
    body, force = _check_name("pushes.body", entry["body"]), check_number("pushes.force", entry["force"])
    return Pushes(body, force, duration, interval, units)


def _parse_info_keys(value: Any) -> tuple[str, ...]:
    keys = value if _is_list(value) else [] if value is None else [value]
    return _check_distinct("info", [_check_name("Each key in info", key) for key in keys])


def _check_mapping(name: str, value: object) -> Mapping[Any, Any]:
    """Return ``value``, or an empty mapping for ``None``, the value of a section whose lines are all comments."""
    if not isinstance(value, Mapping | None):
        raise ValueError(f"{name} must be a mapping of keys to values, got {value!r}")
    return value or {}


def _check_keys(name: str, value: object, mapping_kind: str) -> Mapping[str, Any]:
    """Return the mapping ``value`` if all its keys are in ``_VALID_KEYS[mapping_kind]``."""
    mapping, valid_keys = _check_mapping(name, value), _VALID_KEYS[mapping_kind]
    for key in mapping:
        if key not in valid_keys:
            if isinstance(key, Real) and mapping[key] is None:
                raise ValueError(f"{name} must have a point instead of a decimal comma, got a comma before {key!r}")
            _reject_misplaced_key(name, key, [kind for kind in _VALID_KEYS if kind != mapping_kind])
            check_choice(f"key in {name}", key, valid_keys)
    return mapping


def _check_entry_names(name: str, value: object) -> Mapping[str, Any]:
    """Return the mapping ``value``, whose keys the user chooses."""
    mapping = _check_mapping(name, value)
    for key in mapping:
        _reject_misplaced_key(name, _check_name(f"Each name in {name}", key), ["the top level"])
    return mapping


def _reject_misplaced_key(name: str, key: object, mapping_kinds: Sequence[str]) -> None:
    for kind in mapping_kinds:
        if key in _VALID_KEYS[kind]:
            raise ValueError(f"{key!r} is a key of {kind}, got it in {name}. Check its indentation.")


def _check_name(name: str, value: object) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError(f"{name} must be a string, got {value!r}")
    return value


def _check_scale(name: str, value: object) -> float:
    # With a scale of 0, the report would state a noise size that is not applied.
    if (scale := check_number(name, value, low=-math.inf)) <= 0:
        raise ValueError(f"{name} must be > 0, got {value!r}")
    return scale


def _check_time(name: str, value: object, units: str) -> float:
    time = check_number(name, value)
    if units == "steps" and not time.is_integer():
        raise ValueError(f"{name} must be a whole number of steps, got {value!r}")
    return int(time) if units == "steps" else time


def _check_distinct[T](name: str, values: Sequence[T]) -> tuple[T, ...]:
    if duplicates := [value for value, count in Counter(values).items() if count > 1]:
        raise ValueError(f"{name} must not contain duplicates, got {duplicates[0]!r} more than once")
    return tuple(values)


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple | range | np.ndarray)
