"""The names of the physical parameters of a MuJoCo model, and the values that a set of changes gives the model."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from operator import attrgetter
from typing import Any, NamedTuple, NoReturn

import mujoco
import numpy as np

from sb3_robust.common.validation import check_choice, check_number, find_close_matches
from sb3_robust.simulators.mujoco.kinds.rows import Fields, RowChange, RowChanges, RowScope, get_owner_ids
from sb3_robust.simulators.mujoco.parameter_specs import PARAMETER_SPECS, ParameterSpec, get_kind_names
from sb3_robust.simulators.operations import ParameterChange

_MAX_LISTED_NAMES = 12
_NEUTRAL_CHANGES = (("scale", 1.0), ("add", 0.0))
#: The namespaces, from the least to the most specific. The ``set`` operation of a more specific name takes precedence.
_NAMESPACES = ("model", "body", "joint", "tendon", "actuator", "geom")

#: One change per model, with the same name and operation.
type _Column = Sequence[ParameterChange]


class _Target(NamedTuple):
    """The rows that a name selects."""

    kind: str
    namespace: str
    scale_mask: np.ndarray
    absolute_mask: np.ndarray
    matches_patterns: bool = False


class ParameterCatalog:
    """
    Every kind in ``PARAMETER_SPECS``, for the whole model (``"mass"``) and for each element (``"mass:torso"``).

    The catalog keeps no reference to ``model``, and is valid for every model with the same structure.

    :param named_bodies: The id of each body that a name may select. Other bodies with a name are goal markers.
    """

    def __init__(self, model: mujoco.MjModel, named_bodies: Mapping[str, int]) -> None:
        self._element_ids = {"body": dict(named_bodies)} | {
            namespace: _get_element_ids(model, namespace) for namespace in _NAMESPACES[2:]
        }
        goal_body_ids = [
            body_id
            for name, body_id in _get_element_ids(model, "body").items()
            if name not in named_bodies and model.body_treeid[body_id] >= 0
        ]
        self._specs = dict(PARAMETER_SPECS)
        self._targets: dict[str, _Target] = {}
        self._shared_fields: dict[frozenset[str], tuple[str, ...]] = {}
        for kind in self._specs:
            self._add_targets(model, kind, goal_body_ids)

    def _add_targets(self, model: mujoco.MjModel, kind: str, goal_body_ids: list[int]) -> None:
        spec = self._specs[kind]
        owner_ids = get_owner_ids(model, spec.row_type)
        n_rows = len(next(iter(owner_ids.values())))
        scopes = spec.get_scopes(model) if spec.get_scopes else np.full(n_rows, RowScope.ALL)
        is_goal = np.isin(owner_ids["body"], goal_body_ids) if "body" in owner_ids else np.zeros(n_rows, bool)
        has_parameter = scopes > RowScope.NONE
        if has_parameter.any():
            # Gravity and friction act on the whole scene, so their whole-model changes include a goal marker.
            is_skipped = is_goal & (spec.get_scopes is not None)
            self._targets[kind] = _Target(kind, "model", has_parameter, (scopes == RowScope.ALL) & ~is_skipped)
        scopes = np.where(is_goal, RowScope.NONE, scopes)
        for namespace, row_owner_ids in owner_ids.items():
            is_owner = np.array(list(self._element_ids[namespace].values()))[:, None] == row_owner_ids
            for element_name, row_scopes in zip(self._element_ids[namespace], is_owner * scopes, strict=True):
                if (scope := row_scopes.max(initial=0)) > RowScope.NONE:
                    masks = row_scopes >= RowScope.SCALE, row_scopes >= RowScope.NAME
                    target = _Target(kind, namespace, *masks, matches_patterns=scope >= RowScope.PATTERN)
                    self._targets.setdefault(f"{kind}:{element_name}", target)

    @property
    def is_outdated(self) -> bool:
        """Whether ``PARAMETER_SPECS`` has changed since this catalog was created."""
        return self._specs != PARAMETER_SPECS

    @property
    def names(self) -> Collection[str]:
        """All names that select at least one row, without patterns and groups."""
        return self._targets.keys()

    @property
    def default_names(self) -> list[str]:
        """The whole-model names, followed by the body names, of the kinds with ``is_default=True``."""
        return [
            name
            for namespace in ("model", "body")
            for name, target in self._targets.items()
            if target.namespace == namespace and self._specs[target.kind].is_default
        ]

    def expand(self, name: str) -> list[str]:
        """Return the entries of :attr:`names` that a name, a group or a pattern stands for, or raise ``ValueError``."""
        if name in self._targets:
            return [name]
        kinds, (_, colon, selector) = self._get_kinds(name), name.partition(":")
        selectors = [selector] if f"{kinds[0]}{colon}{selector}" in self._targets else self._match(kinds[0], selector)
        names = [f"{kind}{colon}{selector}" for selector in selectors for kind in kinds]
        return [name for name in names if name in self._targets] or self._raise_unknown_name(name, kinds[0])

    def _get_kinds(self, name: str) -> list[str]:
        group = check_choice("parameter kind", str(name).partition(":")[0], get_kind_names(self._specs))
        return [group] if group in self._specs else [kind for kind in self._specs if kind.startswith(f"{group}.")]

    def _get_selectors(self, kind: str) -> dict[str, _Target]:
        prefix = f"{kind}:"
        return {name.removeprefix(prefix): target for name, target in self._targets.items() if name.startswith(prefix)}

    def _match(self, kind: str, pattern: str) -> list[str]:
        """Return the matches in the first namespace that has one, so that no row is selected twice."""
        matches = defaultdict(list)
        for selector, target in self._get_selectors(kind).items():
            if target.matches_patterns and fnmatchcase(selector, pattern):
                matches[target.namespace].append(selector)
        return next(iter(matches.values()), [])

    def _raise_unknown_name(self, name: str, kind: str) -> NoReturn:
        group, _, selector = name.partition(":")
        if kind not in self._targets:
            raise ValueError(f"Parameter {name!r} has no effect: no element of the model has the parameter {group!r}")
        selectors = find_close_matches(selector, self._get_selectors(kind), _MAX_LISTED_NAMES, cutoff=0.0)
        nearest_names = [f"{group}:{nearest_selector}" for nearest_selector in selectors] or [group]
        for namespace, element_ids in self._element_ids.items():
            if selector in element_ids:
                raise ValueError(
                    f"Parameter {name!r} has no effect: the {namespace} {selector!r} has no {group!r}. "
                    f"The nearest valid names are: {', '.join(nearest_names)}"
                )
        hint = f" Did you mean {nearest_names[0]!r}?" if find_close_matches(selector, selectors) else ""
        raise ValueError(f"Unknown parameter {name!r}.{hint} The nearest valid names are: {', '.join(nearest_names)}")

    def get_default_operation(self, name: str) -> str:
        """Return the operation of a range that specifies none."""
        return self._specs[self._get_kinds(name)[0]].operations[0]

    def needs_set_const(self, names: Iterable[str]) -> bool:
        """Return whether ``mj_setConst`` must run after a change of one of ``names``."""
        return any(self._specs[self._get_target(name).kind].needs_set_const for name in names)

    def get_shared_fields(self, names: Iterable[str]) -> tuple[str, ...]:
        """Return the fields that must be equal in the models of :meth:`compute_batch_fields` to change ``names``."""
        if (key := frozenset(names)) not in self._shared_fields:
            specs = [self._specs[self._get_target(name).kind] for name in key]
            fields = {field for spec in specs for field in (*spec.fields, *(spec.shared_fields or ()))}
            self._shared_fields[key] = tuple(sorted(fields))
        return self._shared_fields[key]

    def compute_fields(self, model: mujoco.MjModel, changes: Sequence[ParameterChange]) -> dict[str, Any]:
        """Return the result of :meth:`compute_batch_fields` for one model."""
        return self.compute_batch_fields([model], [changes])[0]

    def compute_batch_fields(
        self, models: Sequence[mujoco.MjModel], samples: Sequence[Sequence[ParameterChange]]
    ) -> list[dict[str, Any]]:
        """
        Return, for each model, the new value of each nonempty attribute path that the changed kinds write.

        :param models: Models with the nominal values, whose :meth:`get_shared_fields` are equal. They are not modified.
        :param samples: The changes of each model. They may differ only in their values.
        :raises ValueError: If a result is invalid, or if the model cannot express it.
        """
        columns_by_kind: dict[str, list[_Column]] = defaultdict(list)
        columns = zip(*samples, strict=True)
        for column in sorted(columns, key=lambda column: _NAMESPACES.index(self._get_target(column[0].name).namespace)):
            columns_by_kind[self._targets[column[0].name].kind].append(column)
        specs = {kind: spec for kind, spec in self._specs.items() if kind in columns_by_kind}
        paths = dict.fromkeys(path for spec in specs.values() for path in spec.fields)
        fields: Fields = {path: np.array([attrgetter(path)(models[0])] * len(models)) for path in paths}

        for kind, spec in specs.items():
            row_changes = list(filter(None, map(self._select_rows, columns_by_kind[kind])))
            try:
                _apply_kind(spec, models, {path: fields[path] for path in spec.fields}, row_changes)
            except ValueError as error:
                changes = (column[0] for column in columns_by_kind[kind])
                request = ", ".join(f"{name} ({operation} {value})" for name, operation, value in changes)
                raise ValueError(f"Cannot apply {request}: {error}") from None
        rows = {path: values if values.ndim > 1 else values.tolist() for path, values in fields.items() if values.size}
        return [{path: values[index] for path, values in rows.items()} for index in range(len(models))]

    def _get_target(self, name: str) -> _Target:
        if name not in self._targets:
            raise ValueError(f"Parameter {name!r} stands for {', '.join(self.expand(name))}. Pass one of these names")
        return self._targets[name]

    def _select_rows(self, column: _Column) -> RowChange | None:
        """Validate ``column``, and return it with one value per model, or ``None`` if it changes nothing."""
        name, operation, _ = column[0]
        target = self._targets[name]
        spec = self._specs[target.kind]
        if operation not in spec.operations:
            raise ValueError(f"The operation for {name!r} must be {' or '.join(spec.operations)}, got {operation!r}")
        values = [_check_value(change, spec) for change in column]
        mask = target.scale_mask if operation == "scale" else target.absolute_mask
        if not np.count_nonzero(mask):
            raise ValueError(
                f"The operation {operation!r} does not apply to {name!r}, which selects only a floating base or "
                "elements outside the robot. Use 'scale', or name another element"
            )
        if all((operation, value) in _NEUTRAL_CHANGES for value in values):
            return None
        return RowChange(mask, operation, np.array(values)[:, None], target.namespace == "model")


def _check_value(change: ParameterChange, spec: ParameterSpec) -> float:
    name, operation, value = change
    # These values are valid for every kind, and the message of the other checks is slow to format.
    if type(value) is float and (-math.inf if operation == "add" else 0.0) < value < math.inf:
        return value
    label = f"The {'factor' if operation == 'scale' else 'value'} for {name!r}"
    value = check_number(label, value, low=0.0 if operation == "scale" else -math.inf)
    if value <= 0 and operation != "add" and not spec.allows_zero:
        raise ValueError(f"{label} must be > 0, got {value!r}")
    return value


def _apply_kind(
    spec: ParameterSpec, models: Sequence[mujoco.MjModel], fields: Fields, changes: list[RowChange]
) -> None:
    """Call ``spec.apply`` once if it is vectorized, and otherwise for each of ``models``."""
    if not changes:
        return
    n_rows = len(changes[0].mask)
    if spec.shared_fields is not None:
        spec.apply(models[0], fields, RowChanges(changes, (len(models), n_rows)))
        return
    for index, model in enumerate(models):
        model_changes = [change._replace(value=change.value.item(index)) for change in changes]
        model_fields = {path: values[index, ...] for path, values in fields.items()}
        spec.apply(model, model_fields, RowChanges(model_changes, (n_rows,)))


def _get_element_ids(model: mujoco.MjModel, namespace: str) -> dict[str, int]:
    count = getattr(model, "njnt" if namespace == "joint" else f"n{namespace}")
    object_type = mujoco.mju_str2Type(namespace)
    return {name: index for index in range(count) if (name := mujoco.mj_id2name(model, object_type, index))}
