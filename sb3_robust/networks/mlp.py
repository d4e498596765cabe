"""The forward and backward pass of an MLP, for acting, attacks and training."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, cast

import numpy as np
import torch as th
from torch import nn

from sb3_robust.networks.activations import ACTIVATIONS
from sb3_robust.networks.arrays import ViewCache, get_ones
from sb3_robust.networks.compatibility import UnsupportedError

#: The inputs and the weight of a ``Linear`` layer, and a function that returns the derivatives of the activation
#: function that computed the inputs. The first layer has no such function.
type _LayerPass = tuple[np.ndarray, np.ndarray, Callable[[], np.ndarray] | None]


class Network(Protocol):
    """A trainable function of the first ``input_size`` columns of its inputs. It ignores any further columns."""

    input_size: int
    parameters: list[th.Tensor]

    def run_training_pass(self, inputs: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], None]]:
        """Return the outputs, and a function that takes their gradient and overwrites each parameter's ``grad``."""


class Mlp:
    """
    A :class:`Network` that runs in NumPy, since the overhead of torch's calls exceeds the arithmetic of small layers.

    It shares memory with the parameters of ``layers``.

    :param layers: ``Linear`` layers, with an activation function between consecutive ones.
    :raises UnsupportedError: If ``layers`` has another structure, or its parameters are not float32 on the CPU.
    """

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        for index, layer in enumerate(layers):
            is_linear = type(layer) is nn.Linear and layer._parameters["bias"] is not None
            if not (type(layer) in ACTIVATIONS and index < len(layers) - 1 if index % 2 else is_linear):
                raise UnsupportedError(f"the policy has the layer {layer} at index {index}")
        self._activations = [*(partial(ACTIVATIONS[type(layer)], layer) for layer in layers[1::2]), None]
        self.parameters = [
            cast(th.Tensor, layer._parameters[name]) for layer in layers[::2] for name in ("weight", "bias")
        ]
        if not all(parameter.is_cpu and parameter.dtype is th.float32 for parameter in self.parameters):
            raise UnsupportedError("the policy's parameters are not float32 tensors on the CPU (device='cpu')")
        self.input_size = self.parameters[0].shape[1]
        self._parameter_views, self._gradient_views = ViewCache(), ViewCache()

    def __call__(self, inputs: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """Return the outputs, and a single-use function that maps their gradient to the gradient of ``inputs``."""
        outputs, layer_passes = self._run_layers(inputs)
        _, first_weight, _ = layer_passes[0]

        def compute_input_gradient(output_gradient: np.ndarray) -> np.ndarray:
            *_, (_, gradient) = _backpropagate(layer_passes, output_gradient)
            input_gradient = np.zeros(inputs.shape)
            input_gradient[:, : self.input_size] = gradient.dot(first_weight)
            return input_gradient

        return outputs, compute_input_gradient

    def run_training_pass(self, inputs: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], None]]:
        """Return the outputs, and a single-use function that takes their gradient and overwrites each ``grad``."""
        outputs, layer_passes = self._run_layers(inputs)

        def store_gradients(output_gradient: np.ndarray) -> None:
            gradients = [cast(th.Tensor, parameter.grad) for parameter in self.parameters]
            destinations = reversed(self._gradient_views.get_views(gradients))
            for layer_inputs, gradient in _backpropagate(layer_passes, output_gradient):
                get_ones(len(inputs)).dot(gradient, out=next(destinations))
                gradient.T.dot(layer_inputs, out=next(destinations))

        return outputs, store_gradients

    def _run_layers(self, inputs: np.ndarray) -> tuple[np.ndarray, list[_LayerPass]]:
        arrays = self._parameter_views.get_views(self.parameters)
        values, compute_derivatives = np.asarray(inputs[:, : self.input_size], np.float32), None
        layer_passes: list[_LayerPass] = []
        for weight, bias, apply_activation in zip(arrays[::2], arrays[1::2], self._activations, strict=True):
            layer_passes.append((values, weight, compute_derivatives))
            # `dot` has less overhead than `matmul`, which does not use BLAS for some shapes.
            values = values.dot(weight.T)
            values += bias
            if apply_activation:
                values, compute_derivatives = apply_activation(values)
        return values, layer_passes


def _backpropagate(layer_passes: list[_LayerPass], gradient: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Remove each of ``layer_passes``, starting with the last, and yield its inputs and its outputs' gradient."""
    if not layer_passes:
        raise RuntimeError("The backward pass overwrites the activations, so it can run only once per forward pass")
    gradient = np.asarray(gradient, np.float32)
    while layer_passes:
        inputs, weight, compute_derivatives = layer_passes.pop()
        yield inputs, gradient
        if compute_derivatives:
            gradient = gradient.dot(weight)
            gradient *= compute_derivatives()


@dataclass
class AutogradNetwork:
    """A :class:`Network` for any torch function, for a critic that is not a plain MLP."""

    function: Callable[[th.Tensor], th.Tensor]
    input_size: int
    parameters: list[th.Tensor]

    @th.enable_grad()
    def run_training_pass(self, inputs: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], None]]:
        """Return the outputs, and a function that takes their gradient and overwrites each parameter's ``grad``."""
        outputs = self.function(th.from_numpy(inputs[:, : self.input_size]))

        def store_gradients(output_gradient: np.ndarray) -> None:
            gradients = th.autograd.grad(outputs, self.parameters, th.from_numpy(output_gradient))
            for parameter, gradient in zip(self.parameters, gradients, strict=True):
                cast(th.Tensor, parameter.grad).copy_(gradient)

        return outputs.detach().numpy(), store_gradients
