"""Context managers that restore the global random number generators."""

import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
lazy import torch as th


def get_global_rng_state() -> tuple:
    """Return the states of the global generators of Python and NumPy, in a form that supports ``==``."""
    name, key, *numpy_values = np.random.get_state()
    return random.getstate(), name, key.tobytes(), *numpy_values


def set_global_rng_state(state: tuple) -> None:
    """Restore ``state``, a result of :func:`get_global_rng_state`."""
    python_state, name, key, position, has_gauss, cached_gaussian = state
    random.setstate(python_state)
    np.random.set_state((name, np.frombuffer(key, np.uint32), position, has_gauss, cached_gaussian))


@contextmanager
def preserve_rng_state() -> Iterator[None]:
    """Restore the global generators of Python, NumPy and torch on exit. An SB3 model seeds and uses all three."""
    state = get_global_rng_state()
    try:
        with _fork_torch_generators():
            yield
    finally:
        set_global_rng_state(state)


@contextmanager
def seed_torch_temporarily(seed: int) -> Iterator[None]:
    """Seed torch's global generators on entry, and restore their previous states on exit."""
    with _fork_torch_generators():
        th.manual_seed(seed)
        yield


def _fork_torch_generators() -> AbstractContextManager:
    # `th.manual_seed` also seeds the generator of each GPU. Reading their states would initialize CUDA.
    return th.random.fork_rng(devices=range(th.cuda.device_count() if th.cuda.is_initialized() else 0))
