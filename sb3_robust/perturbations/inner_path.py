"""Verification that the wrappers between the simulator and a noise wrapper change nothing that it relies on."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import ClipAction, OrderEnforcing, PassiveEnvChecker, RescaleAction
from stable_baselines3.common.monitor import Monitor

from sb3_robust.common.gymnasium_internals import get_time_limit_classes, replace_methods
from sb3_robust.common.spaces import are_observations_close
from sb3_robust.common.wrapper_utils import find_replaced_methods, iter_wrappers, record_observations
from sb3_robust.perturbations.base import NoiseWrapper
from sb3_robust.perturbations.instability import TerminateOnInstability

#: Instances of these exact classes change the action without side effects, so the change can be applied at any time.
_STATELESS_ACTION_WRAPPERS = (ClipAction, RescaleAction)


class InnerPath:
    """
    The wrappers inside ``wrapper`` that are not noise wrappers.

    :param wrapper: A wrapper that computes observations from the simulator.
    """

    def __init__(self, wrapper: NoiseWrapper) -> None:
        self._wrapper_name = type(wrapper).__name__
        # Instances of these exact classes return the observation object that they receive.
        known_classes = {*get_time_limit_classes(), Monitor, OrderEnforcing, PassiveEnvChecker, TerminateOnInstability}
        #: The wrappers that :meth:`check_calls` observes, outermost first.
        self.wrappers = [
            inner_wrapper
            for inner_wrapper in iter_wrappers(wrapper.env)
            if not isinstance(inner_wrapper, NoiseWrapper) and type(inner_wrapper) not in known_classes
        ]
        self._layers = [*iter_wrappers(wrapper.env), wrapper.unwrapped]
        self._is_read_only = (
            type(wrapper.unwrapped).__module__.startswith("gymnasium.envs.mujoco.")
            and not self.wrappers
            and all(
                layer.has_batched_reset() and type(layer).step is NoiseWrapper.step and not layer.edits_model_on_reset
                for layer in self._layers
                if isinstance(layer, NoiseWrapper)
            )
        )

    def may_edit_model(self, wrapper: NoiseWrapper) -> bool:
        """Return ``False`` if the code inside ``wrapper``, the constructor's argument, never writes the model."""
        if not self._is_read_only:
            return True
        # The user can insert a wrapper or replace a method at any time.
        layer: gym.Env = wrapper
        for expected_layer in self._layers:
            if (layer := cast(gym.Wrapper, layer).env) is not expected_layer or find_replaced_methods(layer):
                return True
        return False

    @contextmanager
    def check_calls(self, method_name: str) -> Iterator[None]:
        """On exit, raise ``ValueError`` if a wrapper changed the observation in its ``reset`` or ``step``."""
        layers = list(dict.fromkeys(layer for wrapper in self.wrappers for layer in (wrapper, wrapper.env)))
        with ExitStack() as stack:
            observations = {layer: stack.enter_context(record_observations(layer, [method_name])) for layer in layers}
            yield
        for layer, inner_layer in pairwise(layers):
            # A wrapper that runs as part of a batch records nothing.
            is_recorded = layer in self.wrappers and observations[layer] and observations[inner_layer]
            if is_recorded and not are_observations_close(observations[layer][-1], observations[inner_layer][-1]):
                raise ValueError(
                    f"{type(layer).__name__} changes the observation, so {self._wrapper_name} cannot compute the "
                    f"observation from the simulator. Apply {self._wrapper_name} first."
                )

    @contextmanager
    def check_step_count(self) -> Iterator[None]:
        """On exit, raise ``ValueError`` if the wrappers stepped the unwrapped env more than once."""
        with record_observations(env := self.wrappers[0].unwrapped, ["step"]) as observations:
            yield
        if len(observations) > 1:
            raise ValueError(
                f"An inner wrapper runs {len(observations)} steps of {type(env).__name__} per step, so "
                f"{self._wrapper_name} cannot convert seconds to steps. Apply {self._wrapper_name} first."
            )

    def convert_action(self, action: np.ndarray) -> np.ndarray:
        """Return the action that the simulator receives for ``action``, as far as :meth:`check_actions` verifies."""
        for wrapper in self.wrappers:
            if type(wrapper) in _STATELESS_ACTION_WRAPPERS:
                action = cast(gym.ActionWrapper, wrapper).action(action)
        return action

    @contextmanager
    def check_actions(self) -> Iterator[None]:
        """On exit, raise ``ValueError`` if a wrapper changed the action in a way that :meth:`convert_action` omits."""
        wrappers = [wrapper for wrapper in self.wrappers if type(wrapper) not in _STATELESS_ACTION_WRAPPERS]
        actions: dict[gym.Env, np.ndarray] = {}
        with ExitStack() as stack:
            for layer in {*wrappers, *(wrapper.env for wrapper in wrappers)}:
                stack.enter_context(replace_methods(layer, ["step"], partial(_record_action, actions, layer)))
            yield
        for wrapper in wrappers:
            if actions.keys() >= {wrapper, wrapper.env} and not are_observations_close(
                actions[wrapper], actions[wrapper.env]
            ):
                raise ValueError(
                    f"{type(wrapper).__name__} changes the action, so {self._wrapper_name} cannot simulate the agent's "
                    f"action. Use attack='random' or observe_parameters=True."
                )


def _record_action(actions: dict[gym.Env, np.ndarray], layer: gym.Env, step: Callable, action: Any) -> tuple:
    actions[layer] = np.ravel(action).copy()
    return step(action)
