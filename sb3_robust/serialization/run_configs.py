"""Reading the ``config.yml`` and ``args.yml`` of an rl-zoo3 run."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from sb3_robust.serialization.archives import report_load_errors
from sb3_robust.serialization.object_tree import Call, is_reference, parse_yaml
from sb3_robust.serialization.rebuilding import rebuild_value

#: A wrapper or a callback in a config: its import path or its class, and its keyword arguments.
type ConfigEntry = tuple[str | type, dict[str, Any]]

WRAPPER_KEYS = ("env_wrapper", "vec_env_wrapper")
#: The keys that describe the env. The value of any other key is skipped if it cannot be rebuilt.
_REQUIRED_KEYS = (*WRAPPER_KEYS, "env", "env_kwargs", "frame_stack", "gym_packages", "normalize")


def read_run_yaml(path: Path, trust: bool) -> dict[str, Any]:
    """Return the mapping in ``path``. Strings are not evaluated, and wrappers are not imported without ``trust``."""
    with report_load_errors(path):
        content = yaml.unsafe_load(path.read_bytes()) if trust else parse_yaml(path.read_bytes())
        if isinstance(content, Call):
            content = dict(*content.args) if content.path == "collections.OrderedDict" else rebuild_value(content, path)
        if not isinstance(content, dict):
            raise TypeError(f"expected a mapping, got {type(content).__name__}")
        values = {}
        for key, value in content.items():
            if key in WRAPPER_KEYS:
                value = [{_get_wrapper_path(reference): kwargs} for reference, kwargs in iter_config_entries(value)]
            try:
                values[key] = value if trust else rebuild_value(value, f"The {key} in {path}")
            except ValueError:
                if key in _REQUIRED_KEYS:
                    raise
    return values


def _get_wrapper_path(reference: Any) -> Any:
    """Return the import path of ``reference`` if it is a placeholder or an outdated path, and otherwise itself."""
    if isinstance(reference, str) and reference.startswith("utils.wrappers."):
        # This was the name of `rl_zoo3.wrappers` when the older RL Zoo agents were published.
        return reference.replace("utils", "rl_zoo3", 1)
    return reference.path if is_reference(reference) else reference


def iter_config_entries(config_value: Any) -> Iterator[ConfigEntry]:
    """
    Yield each entry of ``config_value`` with its keyword arguments.

    ``config_value`` is one entry or a list of entries. An entry is an import path, a class, or a dict that maps an
    import path or a class to keyword arguments.
    """
    if not isinstance(config_value, list):
        config_value = [config_value] if config_value else []
    for entry in config_value:
        yield next(iter(entry.items())) if isinstance(entry, dict) else (entry, {})
