"""Access to the fields of an ``MjModel`` by attribute path, and the constants that MuJoCo derives from them."""

from array import array
from collections.abc import Iterable, Mapping
from functools import cached_property
from operator import attrgetter
from typing import Any

import mujoco
import numpy as np

#: The outputs of ``mj_setConst`` that depend on real-valued fields, from ``MJSETCONST_ARRAYS`` in ``mjxmacro.h``.
DERIVED_FIELDS = (
    *("body_sameframe", "body_subtreemass", "body_invweight0", "body_margin", "body_contype", "body_conaffinity"),
    *("bvh_aabb", "jnt_actuatorid", "dof_invweight0", "dof_M0", "dof_length", "tree_sleep_policy", "eq_data"),
    *("geom_sameframe", "geom_size", "geom_aabb", "geom_rbound", "geom_fluid", "site_sameframe"),
    *("cam_poscom0", "cam_pos0", "cam_mat0", "light_poscom0", "light_pos0", "light_dir0"),
    *("flexedge_length0", "flexedge_invweight0", "flexvert_weight0", "flexelem_weight0"),
    *("tendon_actuatorid", "tendon_length0", "tendon_invweight0", "wrap_prm", "actuator_length0", "actuator_acc0"),
    *("flg_gravcomp", "flg_surfacevel", "flg_adhesion"),
)


class ModelFields:
    """
    Reads and writes the fields of ``model``. A field is an attribute path, such as ``"opt.gravity"``.

    The views of the arrays are cached, because looking one up takes longer than copying it.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = model
        self._views: dict[str, np.ndarray] = {}
        #: For each argument of :meth:`read_bytes`, the views of its arrays and the getters of its numbers.
        self._groups: dict[tuple[str, ...], tuple[list[memoryview], list[attrgetter]]] = {}

    def __getitem__(self, field: str) -> np.ndarray:
        """Return the view of an array, or a zero-dimensional copy of a number."""
        if (view := self._views.get(field)) is not None:
            return view
        if not isinstance(value := attrgetter(field)(self.model), np.ndarray):
            return np.array(value)
        if field == "bvh_aabb":
            # The bounding volumes of the meshes follow those of the bodies. They are constant, and can take megabytes.
            value = value[: (self.model.body_bvhadr + self.model.body_bvhnum).max(initial=0)]
        return self._views.setdefault(field, value)

    def read(self, fields: Iterable[str]) -> dict[str, np.ndarray]:
        """Return a copy of each of ``fields``."""
        views = self._views
        return {field: (views[field] if field in views else self[field]).copy() for field in fields}

    def read_bytes(self, fields: tuple[str, ...]) -> bytes:
        """Return the concatenated contents of ``fields``."""
        if (group := self._groups.get(fields)) is None:
            views = [self[field].data for field in fields if self[field].ndim]
            group = self._groups[fields] = views, [attrgetter(field) for field in fields if not self[field].ndim]
        views, getters = group
        return b"".join([*views, array("d", [get_number(self.model) for get_number in getters])])

    def write(self, values: Mapping[str, Any]) -> None:
        """Write each of ``values`` to its field."""
        views = self._views
        for field, value in values.items():
            if field in views:
                views[field][...] = value
            elif (view := self[field]).ndim:
                view[...] = value
            else:
                owner_name, _, name = field.rpartition(".")
                setattr(getattr(self.model, owner_name) if owner_name else self.model, name, np.asarray(value).item())

    def compute_derived_fields(self, values: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """
        Return the derived fields that change if ``values`` are written to the model, which is left unchanged.

        ``mj_setConst`` would also overwrite elements that the env has set or left stale, such as the pose of a weld.
        It therefore runs with and without ``values``, and only the elements that differ between the two results are
        replaced.
        """
        originals = self._read_derived_contents()
        perturbed_contents, nominal_contents = (self._run_set_const(inputs, originals) for inputs in (values, {}))
        derived_values = {}
        for field, original in originals.items():
            perturbed, nominal = perturbed_contents[field], nominal_contents[field]
            # A muscle's force is divided by `actuator_acc0`, so updating it would let a mass change the strength.
            if perturbed != nominal and field not in values and field != "actuator_acc0":
                derived_values[field] = new_values = self._decode(field, perturbed)
                if nominal != original:
                    is_changed = new_values != self._decode(field, nominal)
                    derived_values[field] = np.where(is_changed, new_values, self[field])
        return derived_values

    def _run_set_const(self, inputs: Mapping[str, Any], originals: Mapping[str, bytes]) -> dict[str, bytes]:
        """Return the derived fields after ``mj_setConst`` with ``inputs``, and restore them to ``originals``."""
        original_inputs = self.read(inputs)
        try:
            self.write(inputs)
            mujoco.mj_setConst(self.model, self.scratch_data)
        finally:
            contents = self._read_derived_contents()
            changed_fields = [field for field, content in contents.items() if content != originals[field]]
            self.write(original_inputs | {field: self._decode(field, originals[field]) for field in changed_fields})
        return contents

    def _read_derived_contents(self) -> dict[str, bytes]:
        views = self._views
        return {field: (views[field] if field in views else self[field]).tobytes() for field in self._derived_fields}

    def _decode(self, field: str, content: bytes) -> np.ndarray:
        return np.ndarray((view := self[field]).shape, view.dtype, content)

    @cached_property
    def scratch_data(self) -> mujoco.MjData:
        """The workspace of ``mj_setConst``, which overwrites it."""
        return mujoco.MjData(self.model)

    @cached_property
    def _derived_fields(self) -> list[str]:
        return [field for field in DERIVED_FIELDS if self[field].size]

    def __reduce__(self) -> tuple:
        # A copy of a view would not refer to the copied model.
        return ModelFields, (self.model,)
