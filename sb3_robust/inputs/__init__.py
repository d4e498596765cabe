"""Input processes: generated or recorded random sequences that affect an env. The agent cannot influence them."""

from sb3_robust.inputs.processes import GeneratedProcess, InputProcess, create_input_process
from sb3_robust.inputs.selection import (
    INPUT_POSITION_KEY,
    InputDrivenMixin,
    SequenceSelector,
    sample_training_sequence_ids,
)
from sb3_robust.inputs.trace_options import TraceOptions
from sb3_robust.inputs.traces import Traces

__all__ = [
    "INPUT_POSITION_KEY",
    "GeneratedProcess",
    "InputDrivenMixin",
    "InputProcess",
    "SequenceSelector",
    "TraceOptions",
    "Traces",
    "create_input_process",
    "sample_training_sequence_ids",
]
