"""Gradient clipping and Adam on one flat vector of parameters."""

import math
from collections.abc import Sequence

import numpy as np
import torch as th

from sb3_robust.networks import NAN_CAUSES_HINT, UnsupportedError, check_methods

_UNSUPPORTED_OPTIONS = ("amsgrad", "maximize", "differentiable", "decoupled_weight_decay")
#: Each parameter starts at a multiple of 64 bytes, as a separate tensor does. Rounding can depend on the alignment.
_ALIGNMENT = 16


def check_optimizer(optimizer: th.optim.Optimizer, parameters: Sequence[th.Tensor]) -> None:
    """Raise ``UnsupportedError`` unless :class:`FlatAdam` updates ``parameters`` as ``optimizer`` would."""
    if type(optimizer) is not th.optim.Adam:
        raise UnsupportedError(f"the optimizer is {type(optimizer).__name__}")
    check_methods(optimizer, th.optim.Adam, ("step", "zero_grad"))
    group, *other_groups = optimizer.param_groups
    if option := next(filter(group.get, _UNSUPPORTED_OPTIONS), None):
        raise UnsupportedError(f"the optimizer has {option}=True")
    if other_groups or not {*parameters} <= {*group["params"]}:
        raise UnsupportedError("the optimizer does not have all parameters in one group")
    if len({parameter.data_ptr() for parameter in parameters}) < len(parameters):
        raise UnsupportedError("two layers share a parameter")
    if not all(parameter.requires_grad for parameter in parameters):
        raise UnsupportedError("a parameter has requires_grad=False")
    if len({_get_step_count(optimizer, parameter) for parameter in parameters}) > 1:
        raise UnsupportedError("the optimizer's step count differs between parameters")
    has_hooks = any(parameter._backward_hooks or parameter._post_accumulate_grad_hooks for parameter in parameters)
    if has_hooks or optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
        raise UnsupportedError("a parameter or the optimizer has a hook")


class FlatAdam:
    """
    Takes the steps of ``optimizer`` in NumPy, with a few operations for all ``parameters`` together.

    The constructor turns ``parameters``, their gradients and their state in ``optimizer`` into views of flat vectors,
    so torch sees the result of each step. Create a new instance for each update, and call :meth:`close` after it.
    """

    def __init__(self, optimizer: th.optim.Optimizer, parameters: Sequence[th.Tensor]) -> None:
        optimizer.zero_grad()
        self._original_tensors = {parameter: parameter.data for parameter in parameters}
        self._options, self._step_count = optimizer.param_groups[0], _get_step_count(optimizer, parameters[0])
        sizes = [math.ceil(parameter.numel() / _ALIGNMENT) * _ALIGNMENT for parameter in parameters]
        # Each vector has its own storage, because `torch.save` writes the whole storage of a view.
        vectors = [th.zeros(sum(sizes)) for _ in range(4)]
        step_counts = th.full([len(parameters)], float(self._step_count))
        for parameter, step, *chunks in zip(parameters, step_counts, *(v.split(sizes) for v in vectors), strict=True):
            weights, gradient, *moments = (chunk[: parameter.numel()].view(parameter.shape) for chunk in chunks)
            parameter.data, parameter.grad = weights.copy_(parameter.data), gradient
            state = optimizer.state[parameter]
            state["step"] = step
            for name, moment in zip(("exp_avg", "exp_avg_sq"), moments, strict=True):
                state[name] = moment.copy_(state[name]) if name in state else moment
        self._weights, self._gradient, self._first_moment, self._second_moment = (v.numpy() for v in vectors)
        self._step_counts, self._temporary = step_counts.numpy(), np.empty_like(self._weights)

    def close(self) -> None:
        """Move each parameter back to its original memory, which a ``state_dict`` or another process can share."""
        for parameter, tensor in self._original_tensors.items():
            parameter.data = tensor.copy_(parameter.data)

    @np.errstate(all="ignore")
    def apply_gradient(self, max_norm: float) -> None:
        """Clip the gradient to the norm ``max_norm``, and take one step."""
        gradient, temporary, options = self._gradient, self._temporary, self._options
        if math.isnan(norm := math.sqrt(gradient.dot(gradient))):
            raise ValueError(f"The gradient of the loss is NaN. {NAN_CAUSES_HINT}")
        if (clip_factor := max_norm / (norm + 1e-6)) < 1.0:
            gradient *= clip_factor
        if options["weight_decay"]:
            gradient = gradient + options["weight_decay"] * self._weights
        first_decay, second_decay = map(float, options["betas"])
        self._step_count += 1
        self._step_counts.fill(self._step_count)

        self._first_moment *= first_decay
        self._first_moment += np.multiply(gradient, 1.0 - first_decay, out=temporary)
        self._second_moment *= second_decay
        np.multiply(gradient, 1.0 - second_decay, out=temporary)
        self._second_moment += np.multiply(temporary, gradient, out=temporary)

        # Both bias corrections are folded into the scalars.
        root_correction = math.sqrt(1.0 - second_decay**self._step_count)
        np.sqrt(self._second_moment, out=temporary)
        temporary += float(options["eps"]) * root_correction
        np.divide(self._first_moment, temporary, out=temporary)
        temporary *= float(options["lr"]) * root_correction / (1.0 - first_decay**self._step_count)
        self._weights -= temporary


def _get_step_count(optimizer: th.optim.Optimizer, parameter: th.Tensor) -> int:
    return int(optimizer.state.get(parameter, {}).get("step", 0))
