"""Gymnasium wrappers other than the noise wrappers."""

from sb3_robust.wrappers.history import ObservationActionHistory
from sb3_robust.wrappers.input_driven import InputDriven
from sb3_robust.wrappers.last_step import ObserveLastStep

__all__ = ["InputDriven", "ObservationActionHistory", "ObserveLastStep"]
