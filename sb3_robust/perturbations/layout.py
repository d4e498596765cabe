"""Conversion between the observations of an env and the arrays that a noise wrapper perturbs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_robust.agents.dict_observations import flatten_dict, get_float_mask, get_shape, unflatten_dict
from sb3_robust.common.validation import check_choice
from sb3_robust.simulators.batching import BatchValues


class ObservationLayout:
    """The layout of a space whose observations need no conversion."""

    #: For each coordinate, whether noise may change it. ``None`` allows all coordinates.
    mask: np.ndarray | None = None

    def __init__(self, space: spaces.Space) -> None:
        #: The space of one row of :meth:`pack_observations`.
        self.space = space

    def pack_observations(self, observations: BatchValues) -> np.ndarray:
        """Return a new array with one row per element of ``observations``."""
        return np.array(observations)

    def unpack_observations(self, values: np.ndarray, originals: BatchValues) -> BatchValues:
        """Convert ``values``, the perturbed result of ``pack_observations(originals)``, to observations."""
        return values

    def pack_setting(self, name: str, values_by_key: Mapping[str, Any], default: object = None) -> np.ndarray:
        """
        Convert the setting ``name`` from one value per key to one value per coordinate.

        ``default`` is the value of an omitted key. If it is ``None``, every floating-point key is required.
        """
        raise ValueError(f"{name} can be given per key only for a Dict observation space, got {self.space}")


class DictLayout(ObservationLayout):
    """The layout of :func:`flatten_dict`. Only the floating-point entries can change."""

    def __init__(self, space: spaces.Dict) -> None:
        self._dict_space, self.mask = space, get_float_mask(space)
        self._float_spaces = {
            key: subspace
            for key, subspace in space.spaces.items()
            if isinstance(subspace, spaces.Box) and subspace.dtype.kind == "f"
        }
        low = self._pack_float_entries({key: box.low for key, box in self._float_spaces.items()}, -np.inf)
        high = self._pack_float_entries({key: box.high for key, box in self._float_spaces.items()}, np.inf)
        super().__init__(spaces.Box(low, high, dtype=np.float64))

    def pack_observations(self, observations: BatchValues) -> np.ndarray:
        space = self._dict_space
        return flatten_dict(space, {key: [observation[key] for observation in observations] for key in space})

    def unpack_observations(self, values: np.ndarray, originals: BatchValues) -> BatchValues:
        entries = unflatten_dict(self._dict_space, values)
        return [
            original
            | {key: np.array(entries[key][index], np.asarray(original[key]).dtype) for key in self._float_spaces}
            for index, original in enumerate(originals)
        ]

    def pack_setting(self, name: str, values_by_key: Mapping[str, Any], default: object = None) -> np.ndarray:
        entries = dict.fromkeys(self._float_spaces, default)
        for key, value in values_by_key.items():
            subspace = self._dict_space[check_choice(f"{name} key", key, list(self._dict_space))]
            if key not in self._float_spaces and np.any(value):
                raise ValueError(f"{name}[{key!r}] must be zero or False, because noise does not change {subspace}")
            try:
                entries[key] = np.broadcast_to(np.asarray(value, dtype=float), get_shape(subspace))
            except TypeError, ValueError:
                raise ValueError(
                    f"{name}[{key!r}] must be a number or an array of shape {subspace.shape}, got {value!r}"
                ) from None
        if missing_keys := [key for key, value in entries.items() if value is None]:
            raise ValueError(f"{name} must contain every floating-point key, but lacks {', '.join(missing_keys)}")
        return self._pack_float_entries(entries, 0.0)

    def _pack_float_entries(self, entries: Mapping[str, Any], fill_value: float) -> np.ndarray:
        """Flatten ``entries``, with ``fill_value`` for the other keys."""
        space = self._dict_space
        return flatten_dict(space, {key: np.full(get_shape(space[key]), entries.get(key, fill_value)) for key in space})


def create_observation_layout(space: spaces.Space) -> ObservationLayout:
    """Return a ``DictLayout`` for a ``Dict`` of arrays, and otherwise the layout that converts nothing."""
    if isinstance(space, spaces.Dict) and all(subspace.shape is not None for subspace in space.values()):
        return DictLayout(space)
    return ObservationLayout(space)
