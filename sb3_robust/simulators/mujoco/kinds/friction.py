"""
Friction as the coefficient of a contact.

MuJoCo stores a coefficient per geom, and mixes two of them for each contact. This module computes the target
coefficient of every possible contact, and searches for geom coefficients, priorities and a rule that produce it.
"""

from collections.abc import Iterator

import mujoco
import numpy as np
from mujoco import mjtEnableBit

from sb3_robust.simulators.mujoco.kinds.contacts import GEOMETRIC_RULE, MAX_RULE, MIN_RULE, GeomPairs, mix_frictions
from sb3_robust.simulators.mujoco.kinds.rows import Fields, RowChanges
from sb3_robust.simulators.mujoco.robot import get_robot_body_ids

_COEFFICIENT_FIELDS = ("geom_friction", "pair_friction", "flex_friction", "opt.o_friction")
FRICTION_FIELDS = (*_COEFFICIENT_FIELDS, "geom_priority", "opt.fricmix")

#: The smallest ``condim`` that uses sliding, torsional and rolling friction.
_MIN_CONDIMS = np.array([3, 4, 6])


def apply_friction(model: mujoco.MjModel, fields: Fields, changes: RowChanges) -> None:
    """Change the coefficients of the contacts of the changed geoms, and of no other contacts."""
    is_whole_model = all(change.is_whole_model for change in changes.changes)
    whole_model_changes = changes.select_whole_model()
    if is_whole_model and not whole_model_changes.is_absolute.any():
        # Every mixing rule is homogeneous.
        for field in _COEFFICIENT_FIELDS:
            fields[field] *= whole_model_changes.scales
    elif model.opt.enableflags & int(mjtEnableBit.mjENBL_OVERRIDE):
        if not is_whole_model:
            raise ValueError("the flag 'override' gives all contacts the same friction. Use the name 'friction'")
        fields["opt.o_friction"][:] = _change_coefficients(fields["opt.o_friction"][None], whole_model_changes)[0]
    elif (model.flex_contype | model.flex_conaffinity).any():
        raise ValueError("the model has a flex that collides, so only the operation 'scale' of 'friction' is supported")
    else:
        pair_changes = changes.select_rows(model.pair_geom1, model.pair_geom2)
        fields["pair_friction"][:] = _change_coefficients(fields["pair_friction"], pair_changes, model.pair_dim)
        _change_geom_contacts(model, fields, changes)


def _change_coefficients(coefficients: np.ndarray, changes: RowChanges, condims: np.ndarray | int = 3) -> np.ndarray:
    """Return the new coefficients. The last columns are torsional and rolling friction, which are only scaled."""
    n_sliding = 2 if coefficients.shape[1] == 5 else 1
    new_coefficients = coefficients * changes.scales[:, None]
    new_coefficients[:, :n_sliding] = changes.apply(coefficients.T[:n_sliding]).T
    if ((new_coefficients < 0).any(axis=1) & (condims > 1)).any():
        raise ValueError("a contact would have a friction coefficient < 0")
    return np.maximum(new_coefficients, 0.0)


def _change_geom_contacts(model: mujoco.MjModel, fields: Fields, changes: RowChanges) -> None:
    pairs = GeomPairs(model, labels=np.column_stack([change.mask for change in changes.changes]))
    geom_ids, nominal_rule = pairs.geom_ids, int(fields["opt.fricmix"])
    frictions, nominal_priorities = fields["geom_friction"][geom_ids], fields["geom_priority"][geom_ids]
    first, second = pairs.get_sources(nominal_priorities)
    condims = pairs.compute_condims(nominal_priorities)
    pair_changes = changes.select_rows(geom_ids[pairs.first], geom_ids[pairs.second])
    nominal_coefficients = mix_frictions(nominal_rule, frictions[first], frictions[second])
    targets = _change_coefficients(nominal_coefficients, pair_changes, condims)
    # The coefficients of a geom that no target constrains.
    defaults = _change_coefficients(frictions, changes.select_rows(geom_ids), condims=1)

    # Whole-model scaling is always exact, so it selects no geom for promotion or relaxation.
    masks = [change.mask for change in changes.changes if not change.is_whole_model or change.operation != "scale"]
    selections = np.array(masks)[:, geom_ids]
    is_robot = np.isin(model.geom_bodyid[geom_ids], get_robot_body_ids(model))
    for is_required in _iter_requirements(pairs, condims[:, None] >= _MIN_CONDIMS, selections, is_robot):
        for priorities in _iter_priorities(pairs, nominal_priorities, selections.any(axis=0)):
            for rule in dict.fromkeys((nominal_rule, MAX_RULE, MIN_RULE, GEOMETRIC_RULE)):
                solution = _solve_frictions(rule, *pairs.get_sources(priorities), targets, is_required, defaults)
                if solution is not None:
                    fields["geom_friction"][:] = solution[pairs.group_indices]
                    fields["geom_priority"][:] = priorities[pairs.group_indices]
                    fields["opt.fricmix"][...] = rule
                    return
    raise ValueError(
        "no geom coefficients give these contacts the requested friction and leave the other contacts unchanged. "
        "Give the geoms a higher priority than what they touch, or declare their contacts with <pair>"
    )


def _iter_requirements(
    pairs: GeomPairs, is_used: np.ndarray, selections: np.ndarray, is_robot: np.ndarray
) -> Iterator[np.ndarray]:
    """
    Yield which coefficients must equal their targets: all that are used, then all but the selected self-contacts.

    :param selections: For each change and group, whether the change selects the group.
    """
    yield is_used
    selects_pair = (selections[:, pairs.first] | selections[:, pairs.second]) & is_used[:, 0]
    is_relaxed = selects_pair.any(axis=0) & is_robot[pairs.first] & is_robot[pairs.second]
    # A change whose contacts are all relaxed would have an arbitrary result.
    if ((selects_pair & ~is_relaxed).any(axis=1) == selects_pair.any(axis=1)).all():
        yield is_used & ~is_relaxed[:, None]


def _iter_priorities(pairs: GeomPairs, priorities: np.ndarray, is_selected: np.ndarray) -> Iterator[np.ndarray]:
    """Yield ``priorities``, and then the alternatives that change no contact parameter other than friction."""
    yield priorities
    flattened, promoted = np.zeros_like(priorities), priorities + is_selected * (np.ptp(priorities) + 1)
    for candidate in (flattened, promoted):
        if (candidate != priorities).any() and pairs.are_priorities_equivalent(candidate, priorities):
            yield candidate


def _solve_frictions(
    rule: int, first: np.ndarray, second: np.ndarray, targets: np.ndarray, is_required: np.ndarray, defaults: np.ndarray
) -> np.ndarray | None:
    """Return geom coefficients for which ``rule`` gives the pairs their required ``targets``, or ``None``."""
    solution = defaults.copy()
    for frictions, column_targets, mask in zip(solution.T, targets.T, is_required.T, strict=True):
        sources, values = np.array([first[mask], second[mask]]), column_targets[mask]
        if rule == GEOMETRIC_RULE:
            _solve_geometric(frictions, sources, values)
        else:
            # Under `max`, no geom may exceed one of its targets, so it takes the smallest. `min` is symmetric.
            select, initial_value = (np.minimum, np.inf) if rule == MAX_RULE else (np.maximum, 0.0)
            frictions[sources] = initial_value
            select.at(frictions, sources.ravel(), np.tile(values, 2))
        if (np.abs(mix_frictions(rule, *frictions[sources]) - values) > 1e-9 * values).any():
            return None
    return solution


def _solve_geometric(frictions: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> None:
    """Fit ``log(first) + log(second) = 2 log(target)`` with the smallest change of ``log(frictions)``."""
    is_positive = targets > 0
    logs = np.log(np.maximum(frictions, mujoco.mjMINMU))
    frictions[sources[:, ~is_positive]] = 0.0
    sources, n_groups = sources[:, is_positive], len(frictions)
    residuals = 2.0 * np.log(targets[is_positive]) - logs[sources].sum(axis=0)
    normal_matrix = np.zeros((n_groups, n_groups))
    np.add.at(normal_matrix, (sources[:, None], sources[None]), 1.0)
    right_hand_side = np.bincount(sources.ravel(), np.tile(residuals, 2), n_groups)
    frictions[sources] = np.exp(logs + np.linalg.lstsq(normal_matrix, right_hand_side, rcond=1e-10)[0])[sources]
