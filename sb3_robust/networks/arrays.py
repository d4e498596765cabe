"""Cached arrays, whose creation would take longer than the arithmetic of a small layer."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch as th


class ViewCache:
    """Calls ``Tensor.numpy`` only if a tensor has moved to other memory."""

    def __init__(self) -> None:
        self._addresses: list[int] = []

    def get_views(self, tensors: Sequence[th.Tensor]) -> list[np.ndarray]:
        """Return an array that shares memory with each of ``tensors``."""
        # An assignment to the `data` of a parameter, as in `load_from_vector`, moves the parameter to other memory.
        if (addresses := list(map(th.Tensor.data_ptr, tensors))) != self._addresses:
            self._addresses, self._views = addresses, [tensor.detach().numpy() for tensor in tensors]
        return self._views


@lru_cache
def get_ones(size: int) -> np.ndarray:
    """Return a shared vector of ones. A product with it is several times as fast as ``sum`` along an axis."""
    return np.ones(size, np.float32)
