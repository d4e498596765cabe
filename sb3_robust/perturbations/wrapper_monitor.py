"""A check on the env's own resets and steps that a wrapper leaves the observation unchanged."""

from functools import partial
from typing import Any
from weakref import WeakSet

import numpy as np
from stable_baselines3.common.vec_env import VecEnvWrapper

from sb3_robust.common.wrapper_utils import extract_observation, record_observations
from sb3_robust.perturbations.wrapper_probe import AnyWrapper, get_wrapped_env

#: The number of calls of each method that are checked.
_N_CHECKED_CALLS = 100
_monitored_wrappers: WeakSet[AnyWrapper] = WeakSet()


def create_wrapper_error(wrapper: AnyWrapper) -> ValueError:
    """Return the error for a ``wrapper`` that changes the observation between a noise wrapper and the agent."""
    return ValueError(
        f"{type(wrapper).__name__} changes the observation between the noise and the agent, so the noise would use "
        "observations that the agent does not receive. Apply the noise after it, or normalize with VecNormalize."
    )


def monitor_wrapper(wrapper: AnyWrapper) -> None:
    """Make the next resets and steps of ``wrapper`` raise ``ValueError`` if they change the observation."""
    if wrapper not in _monitored_wrappers:
        _monitored_wrappers.add(wrapper)
        names = ("reset", "step", "step_wait") if isinstance(wrapper, VecEnvWrapper) else ("reset", "step")
        for name in names:
            setattr(wrapper, name, _CheckedMethod(wrapper, name, names))


class _CheckedMethod:
    """Replaces the method ``name`` of ``wrapper`` for ``_N_CHECKED_CALLS`` calls."""

    def __init__(self, wrapper: AnyWrapper, name: str, inner_names: tuple[str, ...]) -> None:
        self._wrapper, self._name, self._inner_names = wrapper, name, inner_names
        self._instance_method, self._call_count = vars(wrapper).get(name), 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        wrapper, env = self._wrapper, get_wrapped_env(self._wrapper)
        self._call_count += 1
        # While an outer check records this method, the attribute is not this object, so the removal is postponed.
        if self._call_count >= _N_CHECKED_CALLS and vars(wrapper).get(self._name) is self:
            del vars(wrapper)[self._name]
            if self._instance_method is not None:
                setattr(wrapper, self._name, self._instance_method)
        with record_observations(env, self._inner_names) as inner_observations:
            result = (self._instance_method or partial(getattr(type(wrapper), self._name), wrapper))(*args, **kwargs)
        if inner_observations:
            expected, actual = inner_observations[-1].astype(np.float32), extract_observation(result).astype(np.float32)
            if not np.array_equal(expected, actual, equal_nan=True):
                raise create_wrapper_error(wrapper)
        return result
