"""The noise wrappers of the ``robust`` method."""

import logging
from functools import cache

import gymnasium as gym
import numpy as np

from sb3_robust.perturbations.base import NoiseWrapper
from sb3_robust.perturbations.config.defaults import create_default_perturbations
from sb3_robust.perturbations.config.parsing import load_perturbations
from sb3_robust.perturbations.config.schema import PerturbationConfig, PerturbationSource
from sb3_robust.perturbations.config.wrapping import (
    apply_perturbations,
    apply_physical_perturbations,
    apply_sensor_perturbations,
)
from sb3_robust.perturbations.episode_sampler import EpisodeSampler
from sb3_robust.perturbations.observation import ObservationNoise
from sb3_robust.perturbations.process import ProcessNoise
from sb3_robust.perturbations.sensor_detection import detect_sensor_mask

logger = logging.getLogger(__name__)

#: The settings of the attacks. The magnitudes are in standard deviations of the observations, so they suit any task.
STATE_ATTACK_SETTINGS = {"epsilon": 0.005, "probability": 0.5, "attack": "varied", "units": "normalized"}
OBSERVATION_ATTACK_SETTINGS = {"epsilon": 0.2, "attack": "varied", "units": "normalized"}


def every_noise(env: gym.Env, perturbations: PerturbationSource | None = None) -> gym.Env:
    """
    Wrap ``env`` in the wrappers of a perturbation config, ARPL's attacks on the state and on the sensors, and an
    ``EpisodeSampler``, through which ``RobustCallback`` controls them.

    :param env: Any env. An attack that does not support it is omitted, and the omission is logged.
    :param perturbations: A perturbation config. By default, the one that ``sb3-robust init`` writes for ``env``.
    :return: The wrapped env.
    """
    config = create_default_perturbations(env) if perturbations is None else load_perturbations(perturbations)
    env = apply_physical_perturbations(env, config)
    try:
        env = ProcessNoise(env, **STATE_ATTACK_SETTINGS)  # type: ignore[arg-type]
    except ValueError as error:
        _log_once(f"every_noise omits the attack on the state: {error}")
    env = apply_sensor_perturbations(env, config)
    try:
        mask = compute_attack_mask(env, config)
        env = ObservationNoise(env, **OBSERVATION_ATTACK_SETTINGS, mask=None if mask.all() else mask)  # type: ignore[arg-type]
    except ValueError as error:
        _log_once(f"every_noise omits the attack on the observation: {error}")
    return EpisodeSampler(env)


def compute_attack_mask(env: gym.Env, config: PerturbationConfig) -> np.ndarray:
    """Return, for each dimension of the observation, whether it is a sensor and not a command or a previous action."""
    return config.compute_sensor_mask(env.observation_space) if config.sensors else detect_sensor_mask(env)


def get_config_argument(wrapper: object) -> str | None:
    """Return the name of the argument of ``wrapper`` that is a perturbation config, or ``None`` if it has none."""
    return "config" if wrapper is apply_perturbations else "perturbations" if wrapper is every_noise else None


def is_noise_factory(wrapper: object) -> bool:
    """Return whether ``wrapper``, a class or function from a config, is known to add only noise."""
    is_noise_class = isinstance(wrapper, type) and issubclass(wrapper, NoiseWrapper)
    return is_noise_class or wrapper in (every_noise, apply_perturbations, EpisodeSampler)


@cache
def _log_once(message: str) -> None:
    """Log ``message`` unless it was logged before, since each env of a VecEnv has the same omissions."""
    logger.warning(message)
