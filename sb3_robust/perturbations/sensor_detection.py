"""Detection of the observation dimensions of a wrapped env that are sensors."""

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit
from stable_baselines3.common.monitor import Monitor

from sb3_robust.common.spaces import get_flat_size
from sb3_robust.common.wrapper_utils import InjectedWrapper, iter_wrappers
from sb3_robust.perturbations.base import NoiseWrapper
from sb3_robust.perturbations.wrapper_probe import measure_wrapper
from sb3_robust.simulators import ObservationSource, get_observation_sources
from sb3_robust.simulators.mujoco.task_metadata import GYMNASIUM_TASKS

#: These wrappers keep each dimension at its index, so they need no measurement.
_LAYOUT_PRESERVING_WRAPPERS = (NoiseWrapper, InjectedWrapper, Monitor, OrderEnforcing, PassiveEnvChecker, TimeLimit)


def trace_observation_sources(env: gym.Env) -> list[ObservationSource | None]:
    """Return ``get_observation_sources`` for each flat dimension of ``env``, following it through the wrappers."""
    sources = list(get_observation_sources(env.unwrapped))
    for wrapper in reversed(list(iter_wrappers(env))):
        n_dimensions = get_flat_size(wrapper.observation_space)
        if isinstance(wrapper, _LAYOUT_PRESERVING_WRAPPERS):
            sources += [None] * (n_dimensions - len(sources))
        elif (effect := measure_wrapper(wrapper)) and effect.path is not None:
            sources = [sources[index] for index in effect.path.indices]
        elif n_dimensions == len(sources):
            sources = [source and ObservationSource() for source in sources]
        else:
            sources = [ObservationSource()] * n_dimensions
    return sources


def detect_sensor_mask(env: gym.Env) -> np.ndarray:
    """Return, for each flat observation dimension of ``env``, whether it depends on the simulation."""
    # Published results on Gymnasium's tasks perturb every dimension.
    if type(env.unwrapped) in GYMNASIUM_TASKS:
        return np.ones(get_flat_size(env.observation_space), dtype=bool)
    return np.array([source is not None for source in trace_observation_sources(env)])
