"""
Snapshots of the attributes of an env.

A snapshot restores the contents of the original objects. Copies cannot replace these objects, because attributes may
share an object or be views of one array, and because a helper may hold something that cannot be copied.
"""

import operator
import random
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from sb3_robust.common.gymnasium_internals import get_attribute_dict

#: An array above this size is assumed to be constant, as a dataset is.
_MAX_COPIED_BYTES = 2**20
_SCALAR_TYPES = (type(None), int, float, complex, str, bytes, np.generic, Enum, PurePath, range, slice)
_OPAQUE_TYPES = (ModuleType, gym.Env, gym.Space, EnvSpec)
_MISSING = object()


class AttributeSnapshot:
    """
    The attributes ``names`` of ``env``, by default all of them, and the contents of all objects that they refer to.

    It excludes other envs, MuJoCo's objects and views of their arrays, and resources such as files and iterators.
    """

    def __init__(self, env: gym.Env, names: Iterable[str] | None = None) -> None:
        self._env, self._has_all_names = env, names is None
        attributes = get_attribute_dict(env)
        self._values = {name: attributes.get(name, _MISSING) for name in (_list_names(env) if names is None else names)}
        self._graphs = {name: _ObjectGraph(value) for name, value in self._values.items()}

    def restore(self) -> None:
        """Bind the attributes to their recorded objects, and restore the contents of these objects."""
        attributes = get_attribute_dict(self._env)
        new_values = dict.fromkeys(_list_names(self._env) if self._has_all_names else (), _MISSING)
        for name, value in (new_values | self._values).items():
            if value is _MISSING:
                attributes.pop(name, None)
            else:
                attributes[name] = value
        for graph in self._graphs.values():
            for restore_contents in graph.restorers:
                restore_contents()

    def get_keys(self) -> dict[str, Hashable]:
        """Return, for each attribute, a key that is equal in two snapshots if the recorded contents are equal."""
        return {name: tuple(graph.tokens) for name, graph in self._graphs.items()}

    def find_differences(self, other: AttributeSnapshot) -> set[str]:
        """Return the names of the attributes whose contents differ in ``other``."""
        return {name for name, _ in self.get_keys().items() ^ other.get_keys().items()}


def _list_names(env: gym.Env) -> list[str]:
    # An attribute with the name of a method is a temporary replacement of that method.
    return [name for name in get_attribute_dict(env) if not isinstance(getattr(type(env), name, None), FunctionType)]


class _ObjectGraph:
    """The contents of all objects that are reachable from ``root``."""

    def __init__(self, root: object) -> None:
        #: A description of the contents that does not depend on the identity of mutable objects.
        self.tokens: list[object] = []
        self.restorers: list[Callable[[], object]] = []
        # The values of `visited` keep temporary objects alive, so that their ids stay unique.
        pending, visited = [root], {}
        while pending:
            if isinstance(value := pending.pop(), _SCALAR_TYPES):
                self.tokens.append(repr(value))
            elif isinstance(value, type | FunctionType):
                self.tokens.append(value)
            elif id(value) not in visited:
                visited[id(value)] = value
                children = list(self._record_contents(value))
                self.tokens.append((type(value), len(children)))
                pending += children

    def _record_contents(self, value: Any) -> Iterator[object]:
        """Record how to restore ``value``, and yield the objects that it refers to."""
        if isinstance(value, np.ndarray):
            if value.nbytes <= _MAX_COPIED_BYTES and not _is_mujoco_view(value):
                self.tokens.append((value.dtype, value.shape, value.tobytes()))
                if value.flags.writeable:
                    self.restorers.append(partial(value.__setitem__, ..., value.copy()))
            return
        state: Any
        if isinstance(value, np.random.Generator):
            self.tokens.append(repr(state := value.bit_generator.state))
            self.restorers.append(partial(setattr, value.bit_generator, "state", state))
        elif isinstance(value, np.random.RandomState):
            self.tokens.append(repr(state := value.get_state(legacy=False)))
            self.restorers.append(partial(value.set_state, state))
        elif isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
            self.tokens.append(state := value.getstate())
            self.restorers.append(partial(value.setstate, state))
        elif isinstance(value, dict | list | deque | set):
            yield from (elements := _list_elements(value))
            self.restorers.append(partial(_restore_elements, value, elements))
        elif isinstance(value, tuple | frozenset):
            yield from value
        elif isinstance(value, MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, partial):
            yield from (value.func, value.args, value.keywords)
        elif type(value).__module__ == "torch" and getattr(value, "is_cpu", False):
            # NumPy has no view of a sparse or a bfloat16 tensor.
            with suppress(TypeError):
                yield value.detach().numpy()
        if _has_env_state(value):
            yield getattr(value, "__dict__", None)
            if isinstance(state := object.__getstate__(value), tuple):
                yield from state[1].values()
                self.restorers += [partial(object.__setattr__, value, *slot) for slot in state[1].items()]


def _has_env_state(value: object) -> bool:
    """Return whether the instance attributes of ``value`` are part of the env, as those of a helper class are."""
    module_name = type(value).__module__ or ""
    if module_name.partition(".")[0] in sys.stdlib_module_names:
        return isinstance(value, SimpleNamespace) or module_name == "argparse"
    return not (isinstance(value, _OPAQUE_TYPES) or module_name.startswith(("mujoco.", "gymnasium.envs.mujoco")))


def _is_mujoco_view(array: Any) -> bool:
    while isinstance(array, np.ndarray) and array.base is not None:
        array = array.base
    # The buffer of a view into MuJoCo's memory is owned by a capsule.
    return type(array).__name__ == "PyCapsule"


def _list_elements(container: dict | list | deque | set) -> list:
    return [element for item in container.items() for element in item] if isinstance(container, dict) else [*container]


def _restore_elements(container: dict | list | deque | set, elements: list) -> None:
    current_elements = _list_elements(container)
    if len(current_elements) == len(elements) and all(map(operator.is_, current_elements, elements, strict=False)):
        return
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(elements[::2], elements[1::2], strict=True):
            container[key] = value
    elif isinstance(container, set):
        container.update(elements)
    else:
        container.extend(elements)
