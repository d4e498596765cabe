"""The rows of a parameter kind: which model elements own them, and how changes to them combine."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cached_property, reduce, wraps
from operator import attrgetter, or_
from typing import Any, NamedTuple

import mujoco
import numpy as np
from mujoco import mjtTrn

#: Maps attribute paths of ``MjModel`` to copies of their values. A scalar is stored as an array of shape ``()``.
type Fields = dict[str, np.ndarray]

ROW_TYPES = ("body", "joint", "dof", "tendon", "joint_or_tendon", "actuator", "geom")
TRANSMISSION_FIELDS = ("actuator_trntype", "actuator_trnid", "actuator_gear")


class RowScope(IntEnum):
    """The requests that change a row. Each member includes the requests of the previous one."""

    #: No request: the element does not have the parameter.
    NONE = 0
    #: ``scale``, for the whole model or by exact name.
    SCALE = 1
    #: Every operation by exact name.
    NAME = 2
    #: Every operation by pattern.
    PATTERN = 3
    #: Every operation for the whole model.
    ALL = 4


class RowChange(NamedTuple):
    mask: np.ndarray
    operation: str
    #: A float or, for a vectorized kind, an array of shape ``(n_models, 1)``.
    value: Any
    is_whole_model: bool


class RowChanges:
    """
    The combined effect of ``changes`` on each row. Of several ``set`` operations, the last one applies.

    ``shape`` is ``(n_rows,)`` or, for a vectorized kind, ``(n_models, n_rows)``. ``is_set`` and ``is_changed`` are
    equal for all models, so they have one element per row.

    :ivar scales: The product of the ``scale`` values of each row.
    :ivar offsets: The sum of the ``add`` values of each row.
    :ivar set_values: The ``set`` value of each row for which ``is_set`` is true, and otherwise 0.
    """

    def __init__(self, changes: Sequence[RowChange], shape: tuple[int, ...]) -> None:
        self.changes = changes
        self.scales, self.offsets, self.set_values = np.ones(shape), np.zeros(shape), np.zeros(shape)
        self.is_set = np.zeros(shape[-1], bool)
        for mask, operation, value, _ in changes:
            if operation == "scale":
                np.multiply(self.scales, value, out=self.scales, where=mask)
            elif operation == "add":
                np.add(self.offsets, value, out=self.offsets, where=mask)
            else:
                self.set_values[..., mask], self.is_set[mask] = value, True

    @cached_property
    def is_changed(self) -> np.ndarray:
        """For each row, whether any change selects it."""
        return reduce(or_, [change.mask for change in self.changes], np.zeros_like(self.is_set))

    @property
    def is_absolute(self) -> np.ndarray:
        """For each row, whether ``add`` or ``set`` changes it."""
        return self.is_set | (self.offsets != 0)

    def apply(self, nominal_values: np.ndarray | float) -> np.ndarray:
        """Return the new value of each row. The last axis of ``nominal_values`` indexes the rows."""
        return np.where(self.is_set, self.set_values, nominal_values) * self.scales + self.offsets

    def select_rows(self, *row_indices: np.ndarray) -> RowChanges:
        """Return changes in which row ``i`` has each change of a row ``indices[i]`` in ``row_indices``, once."""
        changes = [
            RowChange(reduce(or_, [mask[indices] for indices in row_indices]), operation, value, is_whole_model)
            for mask, operation, value, is_whole_model in self.changes
        ]
        return RowChanges(changes, (*self.scales.shape[:-1], len(row_indices[0])))

    def select_whole_model(self) -> RowChanges:
        """Return the whole-model changes, as changes of a single row."""
        mask = np.ones(1, bool)
        changes = [change._replace(mask=mask) for change in self.changes if change.is_whole_model]
        return RowChanges(changes, (*self.scales.shape[:-1], 1))


def cache_by_fields[Result](
    *fields: str,
) -> Callable[[Callable[[mujoco.MjModel], Result]], Callable[[mujoco.MjModel], Result]]:
    """
    Return a decorator for a function that reads only ``fields`` of a model. Callers must not modify the result.

    The result is reused while the fields are equal, as they usually are in the resets of all envs of a task.
    """
    get_values = attrgetter(*fields)

    def decorate(function: Callable[[mujoco.MjModel], Result]) -> Callable[[mujoco.MjModel], Result]:
        last_call: list[tuple[list[bytes], Result]] = []

        @wraps(function)
        def get_result(model: mujoco.MjModel) -> Result:
            key = [np.asarray(value).tobytes() for value in get_values(model)]
            for last_key, result in last_call:
                if last_key == key:
                    return result
            last_call[:] = [(key, result := function(model))]
            return result

        return get_result

    return decorate


def get_columns(values: np.ndarray) -> np.ndarray:
    """Return a view of ``values``, a field with a leading axis of models, whose last two axes are models and rows."""
    return values.transpose(*range(2, values.ndim), 0, 1)


def check_rows(model: mujoco.MjModel, row_type: str, is_invalid: np.ndarray, problem: str) -> None:
    """Raise ``ValueError`` if a row ``is_invalid``. The message is the name of its element, followed by ``problem``."""
    if not np.count_nonzero(is_invalid):
        return
    row = int(is_invalid.nonzero()[-1][0])
    if row_type == "dof":
        row_type, row = "joint", int(model.dof_jntid[row])
    elif row_type == "joint_or_tendon":
        row_type, row = ("joint", row) if row < model.njnt else ("tendon", row - model.njnt)
    raise ValueError(f"{row_type} {getattr(model, row_type)(row).name or row!r} {problem}")


def get_owner_ids(model: mujoco.MjModel, row_type: str) -> dict[str, np.ndarray]:
    """Map each namespace, in lookup order, to the id of the element that owns each row, or to -1 if none does."""
    match row_type:
        case "body":
            return {"body": np.arange(model.nbody)}
        case "joint":
            return {"body": model.jnt_bodyid.copy(), "joint": np.arange(model.njnt)}
        case "dof":
            return {"body": model.dof_bodyid.copy(), "joint": model.dof_jntid.copy()}
        case "tendon":
            return {"tendon": np.arange(model.ntendon)}
        case "geom":
            return {"body": model.geom_bodyid.copy(), "geom": np.arange(model.ngeom)}
        case "joint_or_tendon":
            no_joints, no_tendons = np.full(model.njnt, -1), np.full(model.ntendon, -1)
            return {
                "body": np.concatenate([model.jnt_bodyid, no_tendons]),
                "joint": np.concatenate([np.arange(model.njnt), no_tendons]),
                "tendon": np.concatenate([no_joints, np.arange(model.ntendon)]),
            }
    joint_ids, tendon_ids = get_actuator_joint_ids(model), get_actuator_tendon_ids(model)
    body_ids = np.where(model.actuator_trntype == int(mjtTrn.mjTRN_BODY), model.actuator_trnid[:, 0], -1)
    has_site = (joint_ids < 0) & (tendon_ids < 0) & (body_ids < 0)
    body_ids[has_site] = model.site_bodyid[model.actuator_trnid[has_site, 0]]
    body_ids[joint_ids >= 0] = model.jnt_bodyid[joint_ids[joint_ids >= 0]]
    return {"body": body_ids, "actuator": np.arange(model.nactuator), "joint": joint_ids, "tendon": tendon_ids}


def get_actuator_joint_ids(model: mujoco.MjModel) -> np.ndarray:
    """Return the id of the joint that is the transmission target of each actuator, or -1."""
    types, (target_ids, reference_site_ids) = model.actuator_trntype, model.actuator_trnid.T
    is_joint = (types == int(mjtTrn.mjTRN_JOINT)) | (types == int(mjtTrn.mjTRN_JOINTINPARENT))
    return np.where(is_joint | ((types == int(mjtTrn.mjTRN_SO3)) & (reference_site_ids < 0)), target_ids, -1)


def get_actuator_tendon_ids(model: mujoco.MjModel) -> np.ndarray:
    """Return the id of the tendon that is the transmission target of each actuator, or -1."""
    return np.where(model.actuator_trntype == int(mjtTrn.mjTRN_TENDON), model.actuator_trnid[:, 0], -1)


@cache_by_fields("njnt", "actuator_trntype", "actuator_trnid")
def get_actuator_target_rows(model: mujoco.MjModel) -> np.ndarray:
    """Return the ``"joint_or_tendon"`` row of the transmission target of each actuator, or -1."""
    tendon_ids = get_actuator_tendon_ids(model)
    return np.where(tendon_ids >= 0, model.njnt + tendon_ids, get_actuator_joint_ids(model))


def get_wrap_tendon_ids(model: mujoco.MjModel) -> np.ndarray:
    """Return the id of the tendon that each row of the ``wrap_*`` arrays belongs to."""
    return np.repeat(np.arange(model.ntendon), model.tendon_num)
