"""Deduplication of MuJoCo's warnings."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import mujoco


@contextmanager
def redirect_mujoco_warnings(handler: Callable[[str], None] = warnings.warn) -> Iterator[None]:
    """
    Redirect MuJoCo's warnings to ``handler``. The default handler shows each warning only once.

    MuJoCo emits a warning every time that it compiles the model of HalfCheetah.
    """
    previous_handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(handler)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(previous_handler)
