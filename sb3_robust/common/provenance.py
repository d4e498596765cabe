"""The code, files and library versions that determine a result on an env. Every cache compares them before reuse."""

import glob
import hashlib
import json
import logging
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from copy import deepcopy
from functools import cache
from pathlib import Path

import gymnasium as gym

from sb3_robust.common.file_io import compute_digest, write_file_atomically
from sb3_robust.common.source_code import compute_source_digests, is_installed

logger = logging.getLogger(__name__)

#: A digest or a version for each component. A key, such as ``"the file wind.csv"``, can be used in a message.
type Provenance = dict[str, str]
type EnvFactory = Callable[[], AbstractContextManager[gym.Env]]

_PROBE_STEP_COUNT = 8
_IGNORED_SUFFIXES = (".py", ".pyc")
_VIRTUAL_DIRECTORIES = ("/proc", "/sys", "/dev")
#: Collects the paths that Python code opens for reading.
_read_paths: ContextVar[set[Path] | None] = ContextVar("read_paths", default=None)


def compute_provenance(make_env: EnvFactory) -> Provenance:
    """
    Return a JSON-compatible description of everything outside a config that determines results on ``make_env()``.

    It covers sb3-robust's source, the library versions, the source of the env and of its wrappers, the files that the
    env reads or that its kwargs name, the compiled MuJoCo model with its includes and assets, and a seeded trajectory.

    :param make_env: Called twice. A component that differs between the two envs is random, and is omitted. For an
        existing env, which is then reset and stepped but not closed, pass ``lambda: nullcontext(env)``.
    """
    first, second = _describe_env(make_env), _describe_env(make_env)
    return dict(sorted(first.items() & second.items()))


def describe_changes(stored: Mapping[str, object], current: Mapping[str, object]) -> list[str]:
    """Return a phrase such as ``"the file wind.csv changed"`` for each component that differs."""
    return [
        f"{name} {'is new' if name not in stored else 'changed' if name in current else 'is no longer used'}"
        for name in {**stored, **current}
        if stored.get(name) != current.get(name)
    ]


def select_cache_path(base_path: Path, provenance: Mapping[str, object]) -> Path:
    """
    Return ``base_path`` with a digest of ``provenance`` in its name, as the path of a cached result.

    At the first call with ``provenance``, log why each existing result with another provenance is not reused.
    """
    record = json.dumps(provenance, indent=2, sort_keys=True)
    path = base_path.with_stem(f"{base_path.stem}-{_hash_bytes(record.encode())}")
    if (record_path := path.with_name(f".{path.name}.json")).exists():
        return path
    if base_path.exists():
        logger.warning("Not reusing %s: it does not record its code, files and library versions", base_path)
    for other_path in base_path.parent.glob(f"{glob.escape(base_path.stem)}-{'?' * 16}{base_path.suffix}"):
        with suppress(FileNotFoundError):
            stored_provenance = json.loads(other_path.with_name(f".{other_path.name}.json").read_bytes())
            logger.warning("Not reusing %s: %s", other_path, ", ".join(describe_changes(stored_provenance, provenance)))
    write_file_atomically(record_path, record)
    return path


def record_read_path(path: Path) -> None:
    """Add ``path`` to the provenance that is being computed. A reader with a cache must call this on a cache hit."""
    if (paths := _read_paths.get()) is not None:
        paths.add(path.resolve())


def _describe_env(make_env: EnvFactory) -> Provenance:
    _install_audit_hook()
    paths: set[Path] = set()
    with _read_paths.set(paths), make_env() as env:
        # The models are hashed first, since a reset may randomize them.
        provenance = _describe_mujoco_models(env) | {"the env's seeded trajectory": _hash_trajectory(env)}
        module_names = set(_iter_module_names(env))
        spec = env.unwrapped.spec
    paths = {path for path in paths if path.is_file() and not _is_ignored(path)}
    paths.update(_iter_existing_paths(spec.kwargs if spec else {}))
    for path in sorted(paths):
        key = f"the file {path.name}"
        provenance[key] = provenance.get(key, "") + compute_digest(path)
    return provenance | compute_source_digests(module_names)


def _describe_mujoco_models(env: gym.Env) -> Provenance:
    if (mujoco := sys.modules.get("mujoco")) is None:
        return {}
    models = [value for value in vars(env.unwrapped).values() if isinstance(value, mujoco.MjModel)]
    if not models:
        return {}
    return {"the MuJoCo model": _hash_bytes(pickle.dumps(models)), "the version of mujoco": mujoco.__version__}


def _hash_trajectory(env: gym.Env) -> str:
    action_space = deepcopy(env.action_space)
    action_space.seed(0)
    values = [_convert_to_builtins(env.reset(seed=0)[0])]
    for _ in range(_PROBE_STEP_COUNT):
        observation, reward, terminated, truncated, _ = env.step(action_space.sample())
        values += [_convert_to_builtins(observation), float(reward)]
        if terminated or truncated:
            break
    return _hash_bytes(repr(values).encode())


def _convert_to_builtins(observation: object) -> object:
    if isinstance(observation, Mapping):
        return {key: _convert_to_builtins(value) for key, value in observation.items()}
    return observation.tolist() if hasattr(observation, "tolist") else observation


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _iter_module_names(env: gym.Env) -> Iterator[str]:
    """Yield the modules that define the entry point of ``env``, its layers, and the attributes of those layers."""
    if (spec := env.unwrapped.spec) is not None and spec.entry_point is not None:
        entry_point = spec.entry_point
        yield entry_point.partition(":")[0] if isinstance(entry_point, str) else entry_point.__module__
    layers = [env]
    while isinstance(layers[-1], gym.Wrapper):
        layers.append(layers[-1].env)
    for layer in layers:
        yield from (layer_class.__module__ for layer_class in type(layer).__mro__)
        yield from (name for value in vars(layer).values() if isinstance(name := getattr(value, "__module__", 0), str))


def _iter_existing_paths(value: object) -> Iterator[Path]:
    """Yield the files and directories that ``value`` names. An env may cache their content, or read them later."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _iter_existing_paths(item)
    elif isinstance(value, str | Path) and value and os.path.exists(path := os.path.expanduser(value)):
        # A parent of the working directory, such as ".", usually contains the results themselves.
        resolved_path = Path(path).resolve()
        if not Path.cwd().is_relative_to(resolved_path):
            yield resolved_path


def _is_ignored(path: Path) -> bool:
    return path.suffix in _IGNORED_SUFFIXES or is_installed(path) or any(map(path.is_relative_to, _VIRTUAL_DIRECTORIES))


@cache
def _install_audit_hook() -> None:
    def handle_event(event: str, arguments: tuple) -> None:
        if event == "open" and _read_paths.get() is not None:
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
                record_read_path(Path(os.fsdecode(path)))

    sys.addaudithook(handle_event)
