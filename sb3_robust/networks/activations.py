"""
Activation functions and their derivatives.

Each function takes the torch module and an array that it may overwrite. It returns the activations, and a function that
computes the derivatives. That function may overwrite the activations.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from torch import nn

type ActivationResult = tuple[np.ndarray, Callable[[], np.ndarray]]

#: Without AVX-512, torch's exp2 is four times as fast as NumPy's tanh. From this size, that outweighs the extra calls.
_MIN_EXP2_SIZE = 8192 if th.backends.cpu.get_cpu_capability() == "AVX2" else np.inf


def _apply_tanh(_: nn.Tanh, values: np.ndarray) -> ActivationResult:
    if values.size < _MIN_EXP2_SIZE:
        np.tanh(values, out=values)
    else:
        # tanh(x) = 2 / (1 + exp(-2 * x)) - 1
        values *= -2.0 / math.log(2.0)
        th.from_numpy(values).exp2_()
        values += 1.0
        np.divide(2.0, values, out=values)
        values -= 1.0
    return values, lambda: np.subtract(1.0, np.square(values, out=values), out=values)


def _apply_relu(_: nn.ReLU, values: np.ndarray) -> ActivationResult:
    # With a scalar operand, `maximum` takes twice as long.
    np.maximum(values, np.zeros(values.shape[1], np.float32), out=values)
    return values, lambda: values > 0.0


def _apply_leaky_relu(module: nn.LeakyReLU, values: np.ndarray) -> ActivationResult:
    slopes = (values > 0.0) * np.float32(1.0 - module.negative_slope) + module.negative_slope
    return values * slopes, lambda: slopes


def _apply_elu(module: nn.ELU, values: np.ndarray) -> ActivationResult:
    exponentials = module.alpha * np.exp(np.minimum(values, 0.0))
    activations = np.maximum(values, 0.0) + (exponentials - module.alpha)
    return activations, lambda: (values > 0.0) + (values <= 0.0) * exponentials


def _apply_silu(_: nn.SiLU, values: np.ndarray) -> ActivationResult:
    sigmoids = th.from_numpy(values).sigmoid().numpy()
    activations = values * sigmoids
    return activations, lambda: sigmoids + activations * (1.0 - sigmoids)


ACTIVATIONS: dict[type[nn.Module], Callable[[Any, np.ndarray], ActivationResult]] = {
    nn.Tanh: _apply_tanh,
    nn.ReLU: _apply_relu,
    nn.LeakyReLU: _apply_leaky_relu,
    nn.ELU: _apply_elu,
    nn.SiLU: _apply_silu,
}
