"""The file formats of an exported graph."""

import io
import logging
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np
import torch as th
from torch.distributions import Distribution
lazy import onnx
lazy from onnx.reference import ReferenceEvaluator

from sb3_robust.export.controller import Controller

#: The inputs or the outputs of a graph, by name.
type Arrays = dict[str, np.ndarray]

#: The oldest version that torch's exporter implements, so that older runtimes can load the file.
_ONNX_OPSET = 18


class GraphFormat(ABC):
    @abstractmethod
    def serialize_program(self, program: th.export.ExportedProgram, metadata: Mapping[str, str]) -> bytes:
        """Return the content of the file for ``program``."""

    @abstractmethod
    def load_function(self, content: bytes) -> Callable[[Arrays], list[np.ndarray]]:
        """Return a function that runs the graph in ``content``, and returns its outputs in order."""


class _OnnxFormat(GraphFormat):
    def __init__(self) -> None:
        if not all(map(find_spec, ("onnx", "onnxscript"))):
            raise RuntimeError(
                'The ONNX export requires the packages onnx and onnxscript. Run: pip install ".[onnx]" in the '
                "repository of sb3-robust, or export to .pt2."
            )

    def serialize_program(self, program: th.export.ExportedProgram, metadata: Mapping[str, str]) -> bytes:
        input_names = program.graph_signature.user_inputs
        with _silence_exporter():
            # The exporter's translation of attention requires a head axis, which PD-VF's encoder does not have.
            if any(node.target is th.ops.aten.scaled_dot_product_attention.default for node in program.graph.nodes):
                program = program.run_decompositions()
            onnx_program = th.onnx.export(
                program,
                output_names=["action", "next_state"] if "state" in input_names else ["action"],
                opset_version=_ONNX_OPSET,
                verbose=False,
            )
        assert onnx_program is not None
        onnx_program.rename_axes({onnx_program.model.graph.inputs[0].shape[0]: "batch"})
        model = onnx_program.model_proto
        # The exporter stores Python stack traces, with the paths of this machine.
        for item in (model.graph, *model.graph.node):
            item.ClearField("metadata_props")
        onnx.helper.set_model_props(model, dict(metadata))
        onnx.checker.check_model(model, full_check=True)
        return model.SerializeToString()

    def load_function(self, content: bytes) -> Callable[[Arrays], list[np.ndarray]]:
        evaluator = ReferenceEvaluator(onnx.load_from_string(content))
        return lambda inputs: list(evaluator.run(None, inputs))


class _TorchFormat(GraphFormat):
    def serialize_program(self, program: th.export.ExportedProgram, metadata: Mapping[str, str]) -> bytes:
        th.export.save(program, buffer := io.BytesIO(), extra_files=dict(metadata))
        return buffer.getvalue()

    def load_function(self, content: bytes) -> Callable[[Arrays], list[np.ndarray]]:
        with _silence_exporter():
            module = th.export.load(io.BytesIO(content)).module()

        def run_module(inputs: Arrays) -> list[np.ndarray]:
            tensors = {name: th.tensor(values) for name, values in inputs.items()}
            outputs = module(tensors.pop("observation"), **tensors)
            return [output.detach().numpy() for output in (outputs if isinstance(outputs, tuple) else [outputs])]

        return run_module


GRAPH_FORMATS: dict[str, type[GraphFormat]] = {".onnx": _OnnxFormat, ".pt2": _TorchFormat}


def trace_controller(controller: Controller, inputs: Arrays) -> th.export.ExportedProgram:
    """Trace ``controller`` with a free batch axis. ``inputs`` must have at least two rows."""
    tensors = {name: th.tensor(values) for name, values in inputs.items()}
    batch = th.export.Dim("batch")
    shapes = {name: {0: batch} for name in tensors}
    # torch's distributions validate their arguments with operators that ONNX lacks.
    was_validating = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        with _silence_exporter():
            return th.export.export(controller, (tensors.pop("observation"),), tensors, dynamic_shapes=shapes)
    finally:
        Distribution.set_default_validate_args(was_validating)


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Hide messages about torch's internals, such as the absence of torchvision. The result is checked instead."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)
