"""The modules, classes and functions that a file may name without ``trust``."""

import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from types import FunctionType
from typing import Any

import gymnasium as gym
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnvWrapper, VecVideoRecorder

from sb3_robust.serialization.installed_modules import defines_subclass

#: Importing these modules and their public submodules only defines classes and functions, or registers envs.
_LIBRARY_MODULES = (
    "gymnasium.wrappers",
    "rl_zoo3.utils",
    "rl_zoo3.wrappers",
    "sb3_contrib",
    "sb3_robust",
    "stable_baselines3",
    "torch.nn",
    "torch.optim",
)
#: The package and the name of each function that a config may use as a wrapper.
_WRAPPER_FUNCTIONS = (
    ("rl_zoo3", "flatten_dict_observations"),
    ("sb3_robust", "apply_perturbations"),
    ("sb3_robust", "batch_envs"),
    ("sb3_robust", "every_noise"),
)
#: These wrappers write to a path that the config specifies.
_FILE_WRITING_WRAPPERS = (gym.wrappers.RecordVideo, Monitor, VecVideoRecorder)


class UntrustedError(ValueError):
    """A file names an object that is outside the allow-list."""


def create_refusal(name: str, source: object) -> UntrustedError:
    """Return the error for the object ``name`` in ``source``, a file or an entry of a file."""
    return UntrustedError(
        f"{source} names {name}, which is outside the allow-list and could run code. "
        "If you trust the file, pass --trust (trust=True in Python). An env or a class from your own module "
        "also loads once that module is imported, such as with --gym-packages."
    )


def is_import_allowed(module_name: str) -> bool:
    """Return whether ``module_name`` is a library module, or is already imported and therefore runs no code again."""
    parts = module_name.split(".")
    is_library = any(".".join(parts[:length]) in _LIBRARY_MODULES for length in (1, 2))
    return sys.modules.get(module_name) is not None or (is_library and not any(part[:1] == "_" for part in parts))


def find_object(path: str, bases: tuple[type, ...] = ()) -> object:
    """
    Return the object with the import path ``path``, or ``None`` if it is missing or its import is not allowed.

    :param bases: An installed module is also imported if its source defines the object as a subclass of one of these.
    """
    module_name, _, name = path.rpartition(".")
    if not (is_import_allowed(module_name) or (bases and defines_subclass(module_name, name, bases))):
        return None
    with suppress(ImportError):
        module = import_module(module_name)
        # In other packages, `getattr` could run a module's `__getattr__` or a lazy import.
        is_library = module_name.partition(".")[0] in ("gymnasium", "sb3_robust")
        return getattr(module, name, None) if is_library else vars(module).get(name)
    return None


def find_class(path: str, base: type | tuple[type, ...]) -> type | None:
    """Return the class with the import path ``path`` if :func:`find_object` finds it and it inherits from ``base``."""
    candidate = find_object(path, base if isinstance(base, tuple) else (base,))
    return candidate if isinstance(candidate, type) and issubclass(candidate, base) else None


def import_wrapper(reference: object) -> Callable[..., Any]:
    """Return the wrapper for ``reference``, a callable or an import path from a trusted config."""
    if callable(reference):
        return reference
    module_name, _, attribute_name = str(reference).rpartition(".")
    with suppress(ImportError, AttributeError, ValueError):
        return getattr(import_module(module_name), attribute_name)
    raise ValueError(f"The run's env_wrapper {reference} cannot be imported")


def import_allowed_wrapper(path: str, source: object) -> Callable[..., Any]:
    """Return the wrapper class or function that ``source`` names as ``path``, if it is in the allow-list."""
    match wrapper := find_object(path, (gym.Wrapper, VecEnvWrapper)):
        case type() if issubclass(wrapper, gym.Wrapper | VecEnvWrapper):
            if not issubclass(wrapper, _FILE_WRITING_WRAPPERS):
                return wrapper
        case FunctionType() if (wrapper.__module__.partition(".")[0], wrapper.__name__) in _WRAPPER_FUNCTIONS:
            return wrapper
    raise create_refusal(path, source)
