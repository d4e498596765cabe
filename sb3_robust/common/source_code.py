"""Digests of source code, and versions of installed libraries."""

import ast
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec, resolve_name
from pathlib import Path

from sb3_robust.common.file_io import compute_digest

#: The libraries that affect every result.
_CORE_LIBRARIES = ("gymnasium", "numpy", "stable_baselines3", "torch")
_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def compute_source_digests(module_names: Iterable[str]) -> dict[str, str]:
    """
    Return a digest of sb3-robust's source, and of each module in ``module_names`` and the modules that it imports.

    An installed library is represented by its version, and its imports are not followed.
    """
    digests = {"the source of sb3-robust": _hash_own_source()}
    pending_names, visited_names = [*module_names, *_CORE_LIBRARIES], set()
    while pending_names:
        name = pending_names.pop()
        package = name.partition(".")[0]
        if name in visited_names or package == "sb3_robust" or package in sys.stdlib_module_names:
            continue
        visited_names.add(name)
        if (path := _find_source_file(name)) is None:
            continue
        if is_installed(path):
            digests[f"the version of {package}"] = _get_library_version(package)
        else:
            digests[f"the module {name}"] = compute_digest(path)
            pending_names += _iter_imported_names(name, path)
    return digests


def is_installed(path: Path) -> bool:
    """Return whether ``path`` belongs to the standard library or to a non-editable installation of a package."""
    return any(map(path.resolve().is_relative_to, _get_library_directories()))


@cache
def _get_library_directories() -> list[Path]:
    directories = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    return [Path(directory).resolve() for directory in directories]


@cache
def _hash_own_source() -> str:
    contents = (path.read_bytes() for path in sorted(_PACKAGE_DIRECTORY.rglob("*.py")))
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]


@cache
def _get_library_version(package: str) -> str:
    with suppress(ModuleNotFoundError):
        return version(package)
    return ", ".join(map(version, sorted(packages_distributions().get(package, ()))))


def _find_source_file(module_name: str) -> Path | None:
    """Return the file of ``module_name`` without importing it, or ``None`` if it has no file."""
    package, *parts = module_name.split(".")
    if not parts and (file := getattr(sys.modules.get(package), "__file__", None)):
        candidates = [Path(file)]
    elif (package in sys.modules and not hasattr(sys.modules[package], "__path__")) or not (spec := find_spec(package)):
        candidates = []
    else:
        paths = [Path(directory, *parts) for directory in spec.submodule_search_locations or ()]
        candidates = [file for path in paths for file in (path / "__init__.py", path.with_suffix(".py"))]
        candidates += [Path(spec.origin)] if spec.origin and not parts else []
    return next(filter(Path.is_file, candidates), None)


def _iter_imported_names(module_name: str, path: Path) -> Iterator[str]:
    """Yield each name in an import statement of the file ``path`` that may be a module, and the parent package."""
    if parent_name := module_name.rpartition(".")[0]:
        yield parent_name
    if path.suffix != ".py":
        return
    package = module_name if path.name == "__init__.py" else parent_name
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base_name = resolve_name("." * node.level + (node.module or ""), package)
                yield from (base_name, *(f"{base_name}.{alias.name}" for alias in node.names))
