"""MuJoCo's profiling timers. Its Python bindings enable them, and they take about a fifth of a small model's step."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import mujoco
from mujoco import _callbacks

# `set_mjcb_time(None)` installs the default clock of the bindings, so only the C variable can disable the timers.
try:
    _clock = ctypes.c_void_p.in_dll(ctypes.CDLL(_callbacks.__file__), "mjcb_time")
except ValueError:
    # Windows does not resolve the symbols of a library's dependencies.
    _clock = ctypes.c_void_p()


@contextmanager
def suspend_timers() -> Iterator[None]:
    """Stop measuring ``MjData.timer`` in the whole process, unless the user has called ``set_mjcb_time``."""
    # The address is `None` inside another thread's context, which then restores it.
    if (address := _clock.value) is None or mujoco.get_mjcb_time() is not None:
        yield
        return
    _clock.value = None
    try:
        yield
    finally:
        _clock.value = address
