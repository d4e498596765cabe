"""
Config files: the bundled ``<method>/<algo>.yml`` files, and the resolution of overlays.

A complete config maps env ids, and ``default``, to hyperparameters, as in rl-zoo3. An overlay has two keys:
``extends`` names a bundled config, and ``overrides`` maps env ids, and ``default``, to the values that differ from the
bundled config. Since no env id is at the top level of an overlay, rl-zoo3 without the plug-in rejects it.
"""

import ast
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from sb3_robust.common.validation import check_choice
from sb3_robust.common.yaml_loader import find_anchored_keys, read_yaml
from sb3_robust.zoo.config_structure import DEFAULT_KEY, check_config_structure, check_env_key

#: The settings for one env, as parsed from YAML.
type Hyperparams = dict[str, Any]
#: The hyperparameters for each env id, and for ``default``.
type Config = dict[str, Hyperparams]

DEFAULT_ALGO = "ppo"
#: The method without perturbations.
NOMINAL_METHOD = "nominal"
YAML_SUFFIXES = (".yml", ".yaml")
_EXTENDS_KEY = "extends"
_OVERRIDES_KEY = "overrides"

# The directory is inside the package in a wheel, and at the repository root in a clone.
_WHEEL_DIRECTORY = Path(__file__).with_name("hyperparams")
CONFIG_DIRECTORY = _WHEEL_DIRECTORY if _WHEEL_DIRECTORY.is_dir() else Path(__file__).parents[2] / "zoo_hyperparams"


class ConfigModule(ModuleType):
    """Exposes the config file ``path`` as a module, since rl-zoo3's ``--conf-file`` also accepts a module name."""

    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name)
        self.config_path = path

    @property
    def hyperparams(self) -> Config:
        # Not cached, because rl-zoo3 mutates the returned dict.
        return load_config(self.config_path)


def register_config_modules() -> None:
    """Make each bundled config importable as ``sb3_robust.zoo.<method>.<algo>``."""
    for path in CONFIG_DIRECTORY.glob("*/*.yml"):
        module_name = f"{__package__}.{path.parent.name}.{path.stem}"
        sys.modules[module_name] = ConfigModule(module_name, path)


def list_methods() -> list[str]:
    """Return the sorted names of the bundled methods."""
    return sorted({path.parent.name for path in CONFIG_DIRECTORY.glob("*/*.yml")})


def get_config_path(method: str, algo: str) -> Path:
    """Return the path of the bundled config ``<method>/<algo>.yml``."""
    check_choice("method", method, list_methods())
    check_choice(f"algorithm for {method}", algo, _list_algos(method))
    return CONFIG_DIRECTORY / method / f"{algo}.yml"


def select_algo(method: str, preferred_algo: str = DEFAULT_ALGO) -> str:
    """Return the algorithm of ``method`` if ``method`` has exactly one config, and otherwise ``preferred_algo``."""
    algos = _list_algos(method)
    return algos[0] if len(algos) == 1 else preferred_algo


def select_algo_for_config(config_name: str, preferred_algo: str = DEFAULT_ALGO) -> str:
    """Return the algorithm in ``extends`` if ``config_name`` is an overlay, and otherwise ``preferred_algo``."""
    path = Path(config_name)
    content = read_yaml(path) if path.suffix in YAML_SUFFIXES else None
    if isinstance(content, dict) and isinstance(content.get(_OVERRIDES_KEY), dict):
        return _parse_overlay(path, content)[0].stem
    return preferred_algo


def load_hyperparams(method: str, algo: str, env_id: str) -> Hyperparams:
    """Return the hyperparameters that rl-zoo3 selects for ``env_id`` from the bundled ``<method>/<algo>.yml``."""
    return select_hyperparams(load_config(get_config_path(method, algo)), env_id)


def load_config(path: Path, extending_paths: Sequence[Path] = ()) -> Config:
    """
    Load ``path`` as a complete config.

    ``extending_paths`` lists the overlays that extend ``path``, directly or indirectly. It is used to detect cycles.
    """
    content = read_yaml(path)
    if not isinstance(content, dict) or not any(isinstance(value, dict) for value in content.values()):
        raise ValueError(
            f"{path} must map env ids or {DEFAULT_KEY!r} to hyperparameters, at the top level or under "
            f"{_OVERRIDES_KEY!r}, got {content!r}"
        )
    if not content.keys() & {_EXTENDS_KEY, _OVERRIDES_KEY}:
        check_config_structure(path, content, find_anchored_keys(path))
        return content
    base_path, overrides = _parse_overlay(path, content)
    check_config_structure(path, overrides)
    if base_path in extending_paths:
        raise ValueError(f"{path}: {_EXTENDS_KEY} must not form a cycle, got {content[_EXTENDS_KEY]!r}")
    base_config = load_config(base_path, [*extending_paths, path])
    default_overrides = overrides.get(DEFAULT_KEY, {})
    return {
        env_id: _apply_overrides(_get_entry(base_config, env_id), default_overrides | overrides.get(env_id, {}))
        for env_id in base_config | overrides
    }


def _list_algos(method: str) -> list[str]:
    return sorted(path.stem for path in CONFIG_DIRECTORY.glob("*/*.yml") if path.parent.name == method)


def select_hyperparams(config: Config, env_id: str) -> Hyperparams:
    """Return the entry of ``config`` for ``env_id``, or else its default entry."""
    check_env_key(config, env_id)
    return _get_entry(config, env_id)


def _get_entry(config: Config, env_id: str) -> Hyperparams:
    if env_id not in config and DEFAULT_KEY not in config:
        raise ValueError(f"The config must have the key {env_id!r} or {DEFAULT_KEY!r}, got the keys {list(config)}")
    return config[env_id if env_id in config else DEFAULT_KEY]


def _parse_overlay(path: Path, content: dict[str, Any]) -> tuple[Path, Config]:
    """Return the path of the config that ``content["extends"]`` names, and ``content["overrides"]``."""
    if content.keys() != {_EXTENDS_KEY, _OVERRIDES_KEY}:
        raise ValueError(
            f"{path}: the top-level keys of an overlay must be {_EXTENDS_KEY!r} and {_OVERRIDES_KEY!r}, "
            f"got {list(content)}"
        )
    base_name, overrides = content[_EXTENDS_KEY], content[_OVERRIDES_KEY]
    if not isinstance(base_name, str) or base_name.count("/") != 1:
        raise ValueError(f"{path}: {_EXTENDS_KEY} must be <method>/<algo>, such as nominal/ppo, got {base_name!r}")
    if not isinstance(overrides, dict):
        raise ValueError(f"{path}: {_OVERRIDES_KEY} must map env ids to hyperparameters, got {overrides!r}")
    return get_config_path(*base_name.split("/")), overrides


def _apply_overrides(hyperparams: Hyperparams, overrides: Hyperparams) -> Hyperparams:
    """Return ``hyperparams | overrides``, except that a ``policy_kwargs`` dict is merged into the existing value."""
    merged_hyperparams = hyperparams | overrides
    if "policy_kwargs" in hyperparams and isinstance(keywords := overrides.get("policy_kwargs"), dict):
        merged_hyperparams["policy_kwargs"] = _update_keywords(hyperparams["policy_kwargs"], keywords)
    return merged_hyperparams


def _update_keywords(kwargs: dict[str, object] | str, keywords: dict[str, object]) -> dict[str, object] | str:
    """Return ``kwargs`` updated with ``keywords``. As in rl-zoo3, ``kwargs`` may be the source code ``"dict(...)"``."""
    if isinstance(kwargs, dict):
        return kwargs | keywords
    match ast.parse(kwargs, mode="eval").body:
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=nodes) if all(node.arg for node in nodes):
            expressions = {node.arg: ast.unparse(node.value) for node in nodes}
            expressions.update({name: repr(value) for name, value in keywords.items()})
            return f"dict({', '.join(f'{name}={expression}' for name, expression in expressions.items())})"
    raise ValueError(f"policy_kwargs of an extended config must be a mapping or 'dict(name=...)', got {kwargs!r}")
