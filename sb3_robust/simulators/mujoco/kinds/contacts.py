"""Which geoms of a model can collide, and how MuJoCo combines their contact parameters."""

import mujoco
import numpy as np
from mujoco import mjtDisableBit, mjtFricMix

MAX_RULE, MIN_RULE = int(mjtFricMix.mjFRICMIX_MAX), int(mjtFricMix.mjFRICMIX_MIN)
GEOMETRIC_RULE = int(mjtFricMix.mjFRICMIX_GEOMETRIC)


class GeomPairs:
    """
    The pairs of geoms that can collide without an explicit ``pair`` element.

    Geoms that are interchangeable in every contact form a group, so that a terrain of many geoms stays cheap. The
    arguments and results of the methods have one row per group or per pair of groups.

    :param labels: One row per geom. Geoms whose rows differ are in different groups.
    :ivar geom_ids: One geom of each group.
    :ivar group_indices: The group of each geom.
    :ivar first: The first group of each pair.
    :ivar second: The second group of each pair.
    """

    def __init__(self, model: mujoco.MjModel, labels: np.ndarray) -> None:
        body_ids, (excluded_first, excluded_second) = model.geom_bodyid, divmod(model.exclude_signature, 1 << 16)
        has_own_filters = model.body_treeid >= 0
        has_own_filters[excluded_first] = has_own_filters[excluded_second] = True
        explicit_geom_ids = np.full(model.ngeom, -1)
        for geom_ids in (model.pair_geom1, model.pair_geom2):
            explicit_geom_ids[geom_ids] = geom_ids
        softness = np.column_stack([model.geom_solref, model.geom_solimp])
        filters = (body_ids * has_own_filters[body_ids], explicit_geom_ids, model.geom_contype, model.geom_conaffinity)
        parameters = (model.geom_condim, model.geom_priority, model.geom_adhesion, model.geom_friction, softness)
        keys = np.ascontiguousarray(np.column_stack([*filters, *parameters, labels]))
        key_bytes = keys.view(f"V{keys.shape[1] * keys.itemsize}")[:, 0]
        _, self.geom_ids, self.group_indices = np.unique(key_bytes, return_index=True, return_inverse=True)

        can_collide = _get_collision_matrix(model, self.geom_ids)
        explicit_first, explicit_second = self.group_indices[model.pair_geom1], self.group_indices[model.pair_geom2]
        can_collide[explicit_first, explicit_second] = can_collide[explicit_second, explicit_first] = False
        self.first, self.second = np.nonzero(np.triu(can_collide))
        self._condims, self._adhesions = model.geom_condim[self.geom_ids], model.geom_adhesion[self.geom_ids]
        softness = softness[self.geom_ids]
        self._has_equal_softness = (softness[self.first] == softness[self.second]).all(axis=1)

    def get_sources(self, priorities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the two groups that determine the parameters of each pair. A higher priority appears as both."""
        difference = priorities[self.first] - priorities[self.second]
        return np.where(difference < 0, self.second, self.first), np.where(difference > 0, self.first, self.second)

    def compute_condims(self, priorities: np.ndarray) -> np.ndarray:
        """Return the contact dimensionality of each pair."""
        first, second = self.get_sources(priorities)
        return np.maximum(self._condims[first], self._condims[second])

    def are_priorities_equivalent(self, priorities: np.ndarray, other_priorities: np.ndarray) -> bool:
        """Return whether both give every pair the same parameters, apart from friction."""
        sources, other_sources = self.get_sources(priorities), self.get_sources(other_priorities)
        has_same_sources = (sources[0] == other_sources[0]) & (sources[1] == other_sources[1])
        return (
            bool((has_same_sources | self._has_equal_softness).all())
            and np.array_equal(self.compute_condims(priorities), self.compute_condims(other_priorities))
            and np.array_equal(self._sum_adhesions(*sources), self._sum_adhesions(*other_sources))
        )

    def _sum_adhesions(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return self._adhesions[first] + self._adhesions[second] * (first != second)


def _get_collision_matrix(model: mujoco.MjModel, geom_ids: np.ndarray) -> np.ndarray:
    """Return whether each two of ``geom_ids`` pass MuJoCo's collision filters, and at least one of them can move."""
    body_ids = model.geom_bodyid[geom_ids]
    weld_ids, is_movable = model.body_weldid[body_ids], model.body_treeid[body_ids] >= 0
    matches = (model.geom_contype[geom_ids, None] & model.geom_conaffinity[geom_ids]) != 0
    is_filtered = (weld_ids[:, None] == weld_ids) | ~(is_movable[:, None] | is_movable)
    if not model.opt.disableflags & int(mjtDisableBit.mjDSBL_FILTERPARENT):
        is_filtered |= (model.body_weldid[model.body_parentid[weld_ids], None] == weld_ids) & (weld_ids != 0)
    if model.nexclude:
        is_filtered |= np.isin((body_ids[:, None] << 16) + body_ids, model.exclude_signature)
    return (matches | matches.T) & ~(is_filtered | is_filtered.T)


def mix_frictions(rule: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the contact coefficients that the ``fricmix`` value ``rule`` gives geoms of equal priority."""
    if rule == GEOMETRIC_RULE:
        return np.sqrt(first * second)
    return np.maximum(first, second) if rule == MAX_RULE else np.minimum(first, second)
