"""The wrappers that a perturbation config describes."""

from collections.abc import Callable

import gymnasium as gym

from sb3_robust.perturbations.config.parsing import load_perturbations
from sb3_robust.perturbations.config.schema import (
    SENSOR_ATTACKS,
    Latency,
    PerturbationConfig,
    PerturbationSource,
    add_file_name_to_errors,
)
from sb3_robust.perturbations.dynamics import DynamicsNoise
from sb3_robust.perturbations.forces import Push
from sb3_robust.perturbations.latency import ActionDelay, SensorDelay
from sb3_robust.perturbations.observation import ObservationNoise
from sb3_robust.perturbations.sensors import SensorBias
from sb3_robust.simulators import get_shared_bodies, get_shared_parameters


def apply_perturbations(env: gym.Env, config: PerturbationSource) -> gym.Env:
    """
    Wrap ``env`` in the noise wrappers that ``config`` describes. An entry that cannot apply raises ``ValueError``.

    From the inside out, the wrappers are ``DynamicsNoise``, ``Push``, ``ActionDelay``, ``SensorDelay``, ``SensorBias``
    and ``ObservationNoise``. A wrapper is omitted if ``config`` has no entry for it.

    :param env: The env to whose observation the sensor indices refer.
    :param config: The path of a YAML file, a dict with the content of such a file, or a ``PerturbationConfig``.
    :return: The wrapped env, or ``env`` itself if ``config`` is empty.
    """
    config = load_perturbations(config)
    return apply_sensor_perturbations(apply_physical_perturbations(env, config), config)


def check_perturbation_names(env: gym.Env, config: PerturbationConfig) -> None:
    """Raise ``ValueError`` unless ``env`` has the parameters, sensors and body of ``config``. Nothing is simulated."""
    with add_file_name_to_errors(config.file_name):
        config.get_sensor_indices(env.observation_space)
        if config.pushes:
            get_shared_bodies(env).get_free_axes(config.pushes.body)
        if config.parameters:
            parameters = get_shared_parameters(env)
            for name in config.parameters:
                parameters.expand_name(name)


def apply_physical_perturbations(env: gym.Env, config: PerturbationConfig) -> gym.Env:
    """Apply the parameters, the pushes and the action latency of ``config``."""
    check_perturbation_names(env, config)
    with add_file_name_to_errors(config.file_name):
        # `DynamicsNoise` is slow to test the effect of its parameters, so the other checks come first.
        push_settings = config.pushes and config.pushes.compute_push_settings(env)
        if config.parameters:
            env = DynamicsNoise(env, config.parameters)
        if push_settings:
            env = Push(env, **push_settings)
        if latency := config.action_latency:
            env = _add_delay(env, "latency.action", ActionDelay, latency)
    return env


def apply_sensor_perturbations(env: gym.Env, config: PerturbationConfig) -> gym.Env:
    """Apply the sensor latency, the sensor bias and the sensor noise of ``config``."""
    if not config.sensors:
        return env
    space = env.observation_space
    with add_file_name_to_errors(config.file_name):
        if latency := config.sensor_latency:
            env = _add_delay(env, "latency.sensor", SensorDelay, latency, mask=config.compute_sensor_mask(space))
        for setting, wrapper_class in (("bias", SensorBias), ("noise", ObservationNoise)):
            for distribution, attack in SENSOR_ATTACKS.items():
                if (magnitudes := config.compute_sensor_magnitudes(space, setting, distribution)).any():
                    env = wrapper_class(env, 1.0, attack=attack, scale=magnitudes)
    return env


def _add_delay(
    env: gym.Env, name: str, wrapper: Callable[..., gym.Env], latency: Latency, **settings: object
) -> gym.Env:
    try:
        latency.check_episode_length(env)
        return wrapper(env, (latency.low, latency.high), units=latency.units, **settings)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error
