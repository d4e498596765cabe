"""The insertion of a perturbation config into the ``env_wrapper`` list of a method."""

from collections.abc import Callable
from itertools import takewhile

import gymnasium as gym
import numpy as np

from sb3_robust.adversarial import SmoothnessCallback
from sb3_robust.agents.frame_stack import compute_stack_order
from sb3_robust.perturbations import (
    DynamicsNoise,
    NoiseWrapper,
    PerturbationConfig,
    Stage,
    create_default_perturbations,
    get_config_argument,
    load_perturbations,
)
from sb3_robust.serialization.runs import ConfigEntry, import_wrapper, iter_config_entries
from sb3_robust.simulators.mujoco.warnings import redirect_mujoco_warnings
from sb3_robust.zoo.configs import Hyperparams
from sb3_robust.zoo.envs import batch_envs


def resolve_perturbations(
    hyperparams: Hyperparams, config: PerturbationConfig | None, make_env: Callable[[], gym.Env]
) -> Hyperparams:
    """
    Return ``hyperparams`` with ``config`` in ``env_wrapper``, and with the content of each config instead of its path.

    Each config is checked against ``make_env()``, and restricts the observation noise that follows it and the
    smoothness penalty to its sensors. An entry that takes a config and has no arguments receives the default one.
    """
    entries = list(iter_config_entries(hyperparams.get("env_wrapper")))
    if config is not None:
        entries = _insert_config(entries, config)
    if not any(map(_get_config_argument, entries)):
        return hyperparams
    resolved_entries, sensor_mask = [], None
    with redirect_mujoco_warnings(), make_env() as env:
        for reference, kwargs in entries:
            wrapper, stage = import_wrapper(reference), _get_noise_stage(reference)
            if (argument := get_config_argument(wrapper)) and not kwargs:
                kwargs = {argument: create_default_perturbations(env)}
            elif stage is Stage.OBSERVATION and sensor_mask and "mask" in getattr(wrapper, "declared_settings", ()):
                kwargs = {"mask": sensor_mask} | kwargs
            elif stage is None:
                # `wrapper` may change the observation layout, to which `sensor_mask` refers.
                sensor_mask = None
            space, env = env.observation_space, wrapper(env, **kwargs)
            if argument and kwargs.get(argument) is not None:
                entry_config = load_perturbations(kwargs[argument])
                kwargs = kwargs | {argument: entry_config.to_dict()}
                sensor_mask = entry_config.compute_sensor_mask(space).tolist() if entry_config.sensors else None
            resolved_entries.append({reference: kwargs} if kwargs else reference)
    hyperparams = hyperparams | {"env_wrapper": resolved_entries}
    # A `vec_env_wrapper` other than `batch_envs` may change the observation layout.
    vec_wrappers = {import_wrapper(entry[0]) for entry in iter_config_entries(hyperparams.get("vec_env_wrapper"))}
    if sensor_mask and vec_wrappers <= {batch_envs} and "callback" in hyperparams:
        n_frames = hyperparams.get("frame_stack") or 1
        input_mask = np.tile(sensor_mask, n_frames)[compute_stack_order(env.observation_space, n_frames)]
        hyperparams["callback"] = _mask_smoothness_penalty(hyperparams["callback"], input_mask.ravel().tolist())
    return hyperparams


def _mask_smoothness_penalty(callbacks: object, mask: list[bool]) -> list[object]:
    entries: list[object] = []
    for reference, kwargs in iter_config_entries(callbacks):
        # A Python config may contain an instance, whose arguments are fixed.
        is_penalty = isinstance(reference, str | type) and import_wrapper(reference) is SmoothnessCallback
        entries.append({reference: {"mask": mask} | kwargs if is_penalty else kwargs})
    return entries


def _insert_config(entries: list[ConfigEntry], config: PerturbationConfig) -> list[ConfigEntry]:
    """Return ``entries`` with ``config`` instead of their own perturbation config or domain randomization."""
    entries = [entry for entry in entries if not _is_domain_randomization(entry)]
    for index, (reference, _) in enumerate(entries):
        if argument := _get_config_argument(entries[index]):
            return [*entries[:index], (reference, {argument: config}), *entries[index + 1 :]]
    # The sensor perturbations must be outside the noise that changes the simulation, and inside all other wrappers.
    inner_entries = list(takewhile(lambda entry: _get_noise_stage(entry[0]) not in (None, Stage.OBSERVATION), entries))
    return [*inner_entries, ("sb3_robust.apply_perturbations", {"config": config}), *entries[len(inner_entries) :]]


def _is_domain_randomization(entry: ConfigEntry) -> bool:
    reference, kwargs = entry
    return import_wrapper(reference) is DynamicsNoise and kwargs.keys() == {"parameters"}


def _get_config_argument(entry: ConfigEntry) -> str | None:
    return get_config_argument(import_wrapper(entry[0]))


def _get_noise_stage(reference: object) -> Stage | None:
    wrapper = import_wrapper(reference)
    return wrapper.noise_stage if isinstance(wrapper, type) and issubclass(wrapper, NoiseWrapper) else None
