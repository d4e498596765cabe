"""
The storage of physical parameters, which the env and the perturbations both write to.

The values that the env wrote are the *nominal* values. A journal records them next to the perturbed values, so that an
element that differs from its perturbed value is recognized as a new nominal value.
"""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_robust.simulators.operations import ParameterChange

#: For each field name, a number or an array.
type FieldValues = Mapping[str, Any]


@dataclass(eq=False)
class _Journal:
    """The fields that currently hold perturbed values."""

    nominal_values: FieldValues = field(default_factory=dict)
    perturbed_values: FieldValues = field(default_factory=dict)
    #: The bytes of the values above, which are several times faster to compare than arrays.
    nominal_contents: bytes = b""
    perturbed_contents: bytes = b""


#: The journal of each ``id(source.target)``. Separate wrapper stacks around one env share it, as do envs that share a
#: model, so that none of them takes the perturbed values of another as nominal.
_journals: dict[int, _Journal] = {}


def _register_journal(target: object, journal: _Journal) -> _Journal:
    """Return the journal of ``target``, which becomes ``journal`` if there is none."""
    if id(target) not in _journals:
        weakref.finalize(target, _journals.pop, id(target))
    return _journals.setdefault(id(target), journal)


class ParameterSource[EnvType: gym.Env, Target](ABC):
    """
    The physical parameters of ``env`` that are stored in the fields of ``target``.

    The methods that compute from the fields require the nominal values, which :meth:`revert` restores.
    """

    def __init__(self, env: EnvType, target: Target) -> None:
        self.env = env
        self._bind_target(target)
        self.set_changes([])

    @property
    @abstractmethod
    def names(self) -> Collection[str]:
        """All valid parameter names."""

    @property
    def default_names(self) -> Collection[str]:
        """The names that the evaluation suite ``dynamics`` varies."""
        return self.names

    @abstractmethod
    def expand_name(self, name: str) -> list[str]:
        """Return the names that match the name or pattern ``name``, or raise ``ValueError`` if there is none."""

    def get_default_operation(self, name: str) -> str:
        """Return the operation of a range for ``name`` that specifies none."""
        return "scale"

    @abstractmethod
    def has_effect(self, name: str, operation: str, values: Sequence[float]) -> bool:
        """Return whether ``operation`` on ``name`` changes the dynamics, with a typical value or one of ``values``."""

    @abstractmethod
    def compute_fields(self, changes: Sequence[ParameterChange]) -> FieldValues:
        """Return the new value of each field that ``changes`` affect, or raise ``ValueError`` if they are invalid."""

    def find_step_edits(self) -> Collection[str]:
        """Return the fields that the env is known to edit in ``step``, around physics calls that can be intercepted."""
        return ()

    def set_changes(self, changes: Sequence[ParameterChange]) -> None:
        """Set the changes that the next :meth:`apply` writes."""
        self.changes = changes
        self._result: _Journal | None = None

    def apply(self) -> None:
        """Write ``changes`` on top of the nominal values, which the fields must hold."""
        if not self.changes:
            return
        result = self._result
        if result is not None and self._read_bytes(result.nominal_values) == result.nominal_contents:
            self._write_fields(result.perturbed_values)
        else:
            values = self._compute_all_fields()
            result = self._result = _Journal(self._read_fields(values), nominal_contents=self._read_bytes(values))
            self._write_fields(values)
            # Read the values back, because the simulator may round them.
            result.perturbed_values, result.perturbed_contents = self._read_fields(values), self._read_bytes(values)
        self._journal.__dict__.update(result.__dict__)

    def revert(self) -> list[str]:
        """Restore the nominal values, and return the fields in which another writer replaced a perturbed element."""
        journal, overwritten_fields = self._journal, []
        if not journal.nominal_values:
            return []
        nominal_values = dict(journal.nominal_values)
        is_intact = self._read_bytes(nominal_values) == journal.perturbed_contents
        for name, value in self._read_fields(() if is_intact else nominal_values).items():
            nominal_value, perturbed_value = nominal_values[name], journal.perturbed_values[name]
            if np.asarray(value).tobytes() != np.asarray(perturbed_value).tobytes():
                is_edited = np.not_equal(value, perturbed_value)
                if np.any(is_edited & np.not_equal(nominal_value, perturbed_value)):
                    overwritten_fields.append(name)
                nominal_values[name] = value if is_edited.all() else np.where(is_edited, value, nominal_value)
        journal.nominal_values = journal.perturbed_values = {}
        self._write_fields(nominal_values)
        return overwritten_fields

    @property
    def perturbed_fields(self) -> Collection[str]:
        """The fields that the last :meth:`apply` wrote, unless they were reverted."""
        return self._journal.perturbed_values.keys()

    def create_restorer(self) -> Callable[[], None]:
        """Return a function that writes the current nominal values of the perturbed fields. Call it after a revert."""
        return partial(self._write_fields, self._journal.nominal_values)

    def get_checksum(self) -> object:
        """Return a value that changes if any writer changes a perturbed field, or the set of those fields."""
        fields = self._journal.perturbed_values
        return (id(fields), self._read_bytes(fields)) if fields else None

    def _bind_target(self, target: Target) -> None:
        self.target, self._journal, self._result = target, _register_journal(target, _Journal()), None

    def _compute_all_fields(self) -> FieldValues:
        """Return the result of :meth:`compute_fields`, and the fields that the simulator derives from it."""
        return self.compute_fields(self.changes)

    @abstractmethod
    def _read_fields(self, fields: Collection[str]) -> FieldValues:
        """Return a copy of each of ``fields``."""

    @abstractmethod
    def _write_fields(self, values: FieldValues) -> None: ...

    def _read_bytes(self, fields: Collection[str]) -> bytes:
        return b"".join(np.asarray(value).tobytes() for value in self._read_fields(fields).values())

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        # A copy of `target` holds the perturbed values, so it needs the copy of the journal.
        self.__dict__.update(attributes)
        self._journal = _register_journal(self.target, self._journal)
