"""Inspection of the user's installed modules by their source, without importing them."""

import ast
import os
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path


def defines_subclass(module_name: str, class_name: str, bases: tuple[type, ...]) -> bool:
    """Return whether an installed module defines ``class_name`` with a base named like a subclass of ``bases``."""
    if (path := _find_source(module_name)) is None:
        return False
    base_names = {cls.__name__ for base in bases for cls in _iter_subclasses(base)}
    for node in ast.parse(path.read_bytes()).body:
        # The set also collects the module's own subclasses, from which `class_name` may inherit.
        if isinstance(node, ast.ClassDef) and base_names & {ast.unparse(base).split(".")[-1] for base in node.bases}:
            if node.name == class_name:
                return True
            base_names.add(node.name)
    return False


def registers_env(module_name: str, env_id: str) -> bool:
    """Return whether a source file of an installed module or package contains both ``register`` and the env's name."""
    if (path := _find_source(module_name)) is None:
        return False
    env_name = env_id.rpartition("/")[2].rsplit("-v", 1)[0].encode()
    paths = path.parent.rglob("*.py") if path.name == "__init__.py" else [path]
    return any(b"register" in source and env_name in source for source in map(Path.read_bytes, paths))


def _find_source(module_name: str) -> Path | None:
    """
    Return the source file of a module that is installed or on ``PYTHONPATH``.

    Python may also search the working directory, but that can contain files that were downloaded with the agent.
    """
    package_name, *submodule_names = module_name.split(".")
    if not all(map(str.isidentifier, [package_name, *submodule_names])) or package_name in sys.stdlib_module_names:
        return None
    if package_name.startswith("_") or (spec := find_spec(package_name)) is None:
        return None
    listed_directories = {Path(entry).resolve() for entry in os.getenv("PYTHONPATH", "").split(os.pathsep) if entry}
    if Path.cwd() not in listed_directories and PathFinder.find_spec(package_name, [str(Path.cwd())]) is not None:
        return None
    for name in submodule_names:
        if name.startswith("__") or (spec := PathFinder.find_spec(name, spec.submodule_search_locations or [])) is None:
            return None
    return Path(spec.origin) if spec.origin is not None and spec.origin.endswith(".py") else None


def _iter_subclasses(cls: type) -> Iterator[type]:
    yield cls
    subclasses: list[type] = cls.__subclasses__()
    for subclass in subclasses:
        yield from _iter_subclasses(subclass)
