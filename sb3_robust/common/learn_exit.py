"""
Cleanup for callbacks when ``learn`` raises an exception, in which case SB3 does not call ``on_training_end``.

A callback runs inside ``learn``, so it cannot enclose that call in ``try``. ``sys.monitoring`` reports when the frame
of the call exits. Unlike a patched method, it adds no attribute that ``model.save`` would store.
"""

import sys
from contextlib import ExitStack
from functools import cache
from types import FrameType

from stable_baselines3.common.base_class import BaseAlgorithm

_EXIT_EVENTS = sys.monitoring.events.PY_RETURN, sys.monitoring.events.PY_UNWIND
#: The ``sys.monitoring`` tool IDs that are not reserved for debuggers, coverage tools, profilers or optimizers.
_UNRESERVED_TOOL_IDS = 3, 4

_exit_stacks: dict[FrameType, ExitStack] = {}


def create_learn_exit_stack(model: BaseAlgorithm) -> ExitStack:
    """Return an ``ExitStack`` that is closed, at the latest, when the running ``model.learn`` returns or raises."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not (frame.f_code.co_name == "learn" and frame.f_locals.get("self") is model):
        frame = frame.f_back
    if frame is None:
        # A custom training loop calls the callback, and is responsible for `on_training_end`.
        return ExitStack()
    sys.monitoring.set_local_events(_register_monitoring_tool(), frame.f_code, sum(_EXIT_EVENTS))
    return _exit_stacks.setdefault(frame, ExitStack()).enter_context(ExitStack())


@cache
def _register_monitoring_tool() -> int:
    """Register ``_close_exit_stack`` for ``_EXIT_EVENTS``, and return the tool ID."""
    # If both IDs are in use, `use_tool_id` raises a `ValueError`.
    tool_id = min(_UNRESERVED_TOOL_IDS, key=lambda tool_id: sys.monitoring.get_tool(tool_id) is not None)
    sys.monitoring.use_tool_id(tool_id, "sb3_robust")
    for event in _EXIT_EVENTS:
        sys.monitoring.register_callback(tool_id, event, _close_exit_stack)
    return tool_id


def _close_exit_stack(*event_arguments: object) -> None:
    if (exit_stack := _exit_stacks.pop(sys._getframe(1), None)) is not None:
        exit_stack.close()
