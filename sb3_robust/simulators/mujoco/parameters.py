"""The physical parameters of a MuJoCo model."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import mujoco

from sb3_robust.simulators.mujoco.access import MujocoHost
from sb3_robust.simulators.mujoco.model_fields import ModelFields
from sb3_robust.simulators.mujoco.parameter_catalog import ParameterCatalog
from sb3_robust.simulators.mujoco.parameter_effects import RandomRollout, get_random_rollout
from sb3_robust.simulators.mujoco.sandbox import cache_by_fingerprint
from sb3_robust.simulators.mujoco.task_metadata import get_named_bodies
from sb3_robust.simulators.operations import ParameterChange
from sb3_robust.simulators.parameter_source import FieldValues, ParameterSource

#: The value with which ``has_effect`` tests each operation. The factor is small enough to saturate a force limit.
_TEST_VALUES = {"scale": 0.01, "add": 0.1, "set": 0.1}


@runtime_checkable
class HasInputDrivenFields(Protocol):
    """An env whose input process sets some rows of the model. Dynamics noise does not change those rows."""

    input_driven_rows: Mapping[str, slice]


@cache_by_fingerprint
def _get_shared_catalogs(env: MujocoHost) -> list[ParameterCatalog]:
    """Return the list whose only element is the catalog of all envs that equal ``env``. It is empty at first."""
    return []


class MujocoParameters(ParameterSource[MujocoHost, mujoco.MjModel]):
    """The names of a ``ParameterCatalog``. If the env replaces its model, the changes apply to the new model."""

    def __init__(self, env: MujocoHost) -> None:
        super().__init__(env, env.model)
        self._input_driven_rows = env.input_driven_rows if isinstance(env, HasInputDrivenFields) else {}

    @property
    def names(self) -> Collection[str]:
        return self._catalog.names

    @property
    def default_names(self) -> list[str]:
        return self._catalog.default_names

    def expand_name(self, name: str) -> list[str]:
        return self._catalog.expand(name)

    def get_default_operation(self, name: str) -> str:
        return self._catalog.get_default_operation(name)

    def has_effect(self, name: str, operation: str, values: Sequence[float]) -> bool:
        errors = []
        # A factor has an effect only if the test factor has one, whereas the units of other values are unknown.
        test_values = dict.fromkeys([_TEST_VALUES[operation], *(values if operation != "scale" else ())])
        for value in test_values:
            try:
                if self._changes_dynamics(ParameterChange(name, operation, value)):
                    return True
            except ValueError as error:
                errors.append(error)
        if len(errors) == len(test_values):
            raise errors[-1]
        return False

    def find_step_edits(self) -> Collection[str]:
        return self._rollout.step_edits

    def compute_fields(self, changes: Sequence[ParameterChange]) -> FieldValues:
        return self._compute_fields(self._catalog, self.target, changes)

    def set_changes(self, changes: Sequence[ParameterChange]) -> None:
        super().set_changes(changes)
        self._precomputed_fields: dict[str, Any] | None = None

    @staticmethod
    def precompute_fields(sources: Sequence[MujocoParameters]) -> None:
        """
        Compute the values of the new changes of ``sources`` as arrays, with one row per source.

        The models must hold their nominal values, which must not change until the next :meth:`apply`.
        """
        groups: dict[Hashable, list[MujocoParameters]] = defaultdict(list)
        for source in sources if len(sources) > 1 else ():
            if source.changes and source._result is None:
                requests = tuple([change[:2] for change in source.changes])
                contents = source._fields.read_bytes(source._catalog.get_shared_fields(name for name, _ in requests))
                groups[source._catalog, requests, contents].append(source)
        for group in groups.values():
            models, samples = [source.target for source in group], [source.changes for source in group]
            # `apply` then raises the error for the source whose changes are invalid.
            with suppress(ValueError):
                for source, fields in zip(group, group[0]._catalog.compute_batch_fields(models, samples), strict=True):
                    source._precomputed_fields = source._restore_input_driven_rows(source.target, fields)

    def apply(self) -> None:
        self._follow_model()
        super().apply()

    def revert(self) -> list[str]:
        overwritten_fields = super().revert()
        if "dof_invweight0" in overwritten_fields:
            # Another writer ran `mj_setConst` on the perturbed model, so its results include the perturbation.
            mujoco.mj_setConst(self.target, self._fields.scratch_data)
        self._follow_model()
        return overwritten_fields

    def get_checksum(self) -> object:
        return self.env.model is self.target, super().get_checksum()

    @cached_property
    def _catalog(self) -> ParameterCatalog:
        catalogs = _get_shared_catalogs(self.env)
        if not catalogs or catalogs[0].is_outdated:
            catalogs[:] = [ParameterCatalog(self.env.model, get_named_bodies(self.env))]
        return catalogs[0]

    @cached_property
    def _fields(self) -> ModelFields:
        return ModelFields(self.target)

    @cached_property
    def _rollout(self) -> RandomRollout:
        return get_random_rollout(self.env)

    def _changes_dynamics(self, change: ParameterChange) -> bool:
        rollout = self._rollout
        catalog = rollout.catalog
        if change not in rollout.effects:
            fields = self._compute_fields(catalog, rollout.model, [change])
            if catalog.needs_set_const([change.name]):
                fields |= rollout.fields.compute_derived_fields(fields)
            rollout.effects[change] = rollout.changes_dynamics(fields)
        return rollout.effects[change]

    def _follow_model(self) -> None:
        if self.env.model is not self.target:
            self._bind_target(self.env.model)
            for name in ("_catalog", "_fields"):
                self.__dict__.pop(name, None)
            self.revert()

    def _compute_fields(
        self, catalog: ParameterCatalog, model: mujoco.MjModel, changes: Sequence[ParameterChange]
    ) -> dict[str, Any]:
        return self._restore_input_driven_rows(model, catalog.compute_fields(model, changes))

    def _restore_input_driven_rows(self, model: mujoco.MjModel, fields: dict[str, Any]) -> dict[str, Any]:
        for field, rows in self._input_driven_rows.items():
            if field in fields:
                fields[field][rows] = getattr(model, field)[rows]
        return fields

    def _compute_all_fields(self) -> FieldValues:
        fields, self._precomputed_fields = dict(self._precomputed_fields or self.compute_fields(self.changes)), None
        if self._catalog.needs_set_const(change.name for change in self.changes):
            fields |= self._fields.compute_derived_fields(fields)
        return fields

    def _read_fields(self, fields: Collection[str]) -> FieldValues:
        return self._fields.read(fields)

    def _read_bytes(self, fields: Collection[str]) -> bytes:
        return self._fields.read_bytes(tuple(fields))

    def _write_fields(self, values: FieldValues) -> None:
        self._fields.write(values)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_rollout"}
