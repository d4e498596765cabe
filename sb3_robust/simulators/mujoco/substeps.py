"""Controls that change, and values that are read, between the physics steps of one env step."""

from collections.abc import Callable
from itertools import groupby

import numpy as np

from sb3_robust.simulators.mujoco.hooks import StepPhysics

#: The controls of each physics step. Consecutive steps with the same array object are simulated in one call.
type ControlSequence = list[np.ndarray]
#: Maps the control sequence of each stepped env to the sequence that its actuators receive.
type ControlFilter = Callable[[list[ControlSequence]], list[ControlSequence]]


def run_substeps(
    step: StepPhysics, ctrl: np.ndarray, controls: ControlSequence, capture_index: int, capture: Callable[[], None]
) -> None:
    """Call :func:`run_control_sequence`, and ``capture`` after ``capture_index`` physics steps unless that is 0."""
    if capture_index:
        run_control_sequence(step, ctrl, controls[:capture_index])
        capture()
    run_control_sequence(step, ctrl, controls[capture_index:])


def run_control_sequence(step: StepPhysics, ctrl: np.ndarray, controls: ControlSequence) -> None:
    """Simulate one physics step for each of ``controls`` with ``step``, which reads the array ``ctrl``."""
    for _, group in groupby(controls, id):
        ctrl[:] = (segment := list(group))[0]
        step(len(segment))
