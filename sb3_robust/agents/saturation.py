"""Gradients through saturating functions."""

import numpy as np
import torch as th

#: The derivative of a saturated function. It preserves the sign of the gradient of the unsaturated function, and is
#: negligible compared with any gradient that is not masked.
SATURATED_SLOPE = 1e-6


def add_saturated_slope[Array: (np.ndarray, th.Tensor)](outputs: Array, inputs: Array) -> Array:
    """Return ``outputs``, with ``SATURATED_SLOPE`` added to their derivative with respect to ``inputs``."""
    if isinstance(inputs, th.Tensor) and inputs.requires_grad:
        return outputs + SATURATED_SLOPE * (inputs - inputs.detach())
    return outputs
