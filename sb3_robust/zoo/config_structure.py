"""Checks for misplaced and misspelled keys of a config, which rl-zoo3 would ignore and then train without noise."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import gymnasium as gym

from sb3_robust.common.validation import find_close_matches

DEFAULT_KEY = "default"
#: The hyperparameters that list wrappers or callbacks.
ENTRY_LIST_KEYS = ("env_wrapper", "vec_env_wrapper", "callback")
_FALLBACK_KEYS = (DEFAULT_KEY, "atari")
_VERSION_PATTERN = re.compile(r"-v\d+$")
_MIN_SIMILARITY = 0.85


def check_config_structure(path: Path, config: Mapping[str, object], anchored_keys: Collection[str] = ()) -> None:
    """Check that ``config`` maps env ids to hyperparameters. A key in ``anchored_keys`` may have any other value."""
    for key, hyperparams in config.items():
        if key in anchored_keys and key not in ENTRY_LIST_KEYS and not _is_env_key(key):
            continue
        if not (_is_env_key(key) and isinstance(hyperparams, dict)):
            matches = find_close_matches(key, [*_FALLBACK_KEYS, *gym.registry], 1, cutoff=0.75)
            hint = f"Did you mean {matches[0]!r}?" if matches else "A hyperparameter must be indented below an env id."
            raise ValueError(
                f"{path} must map env ids or {DEFAULT_KEY!r} to hyperparameters, got {key}: {hyperparams!r}. {hint}"
            )
        for name, value in hyperparams.items():
            if _is_env_key(name):
                raise ValueError(f"{path}: {name!r} must have the same indentation as {key!r}, but is inside it")
            if misplaced_name := next((each for each in _iter_keys(value) if _is_outer_key(each)), None):
                raise ValueError(f"{path}: {misplaced_name!r} is indented too far: it is inside {name!r} of {key!r}")
            if name in ENTRY_LIST_KEYS:
                _check_entry_list(f"{path}: {name} of {key!r}", value)


def check_env_key(config_keys: Collection[str], env_id: str) -> None:
    """Raise ``ValueError`` if a key is a misspelling of ``env_id``, which would then get another entry."""
    registered_names = {_VERSION_PATTERN.sub("", registered_id) for registered_id in gym.registry}
    name = _VERSION_PATTERN.sub("", env_id)
    for key in map(str, config_keys):
        key_name = _VERSION_PATTERN.sub("", key)
        is_other_env = key_name in registered_names or key_name == name
        if not is_other_env and find_close_matches(key_name, [name, name.rpartition("/")[2]], 1, _MIN_SIMILARITY):
            raise ValueError(f"The config key {key!r} is not a registered env id. Did you mean {env_id!r}?")


def _is_env_key(key: object) -> bool:
    return key in _FALLBACK_KEYS or key in gym.registry or bool(_VERSION_PATTERN.search(str(key)))


def _is_outer_key(key: object) -> bool:
    """Return whether ``key`` is valid only at one of the two outermost levels of a config."""
    return key in ("env_wrapper", "vec_env_wrapper") or key in gym.registry


def _iter_keys(value: object) -> Iterator[object]:
    """Yield the keys of all mappings in ``value``."""
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _iter_keys(item)


def _check_entry_list(description: str, entries: object) -> None:
    for entry in entries if isinstance(entries, list) else [entries]:
        if isinstance(entry, dict) and (len(entry) != 1 or not isinstance(next(iter(entry.values())), dict)):
            raise ValueError(
                f"{description} must have one import path per list item, with its arguments indented below the path, "
                f"got {entry!r}"
            )
