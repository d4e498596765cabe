"""The ``tolerance`` suite: how far each entry of the perturbation config can change before the agent fails."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from sb3_robust.evaluation.episode_table import (
    ASSUMED_BUDGET_SOURCE,
    CONFIG_BUDGET_SOURCE,
    DEFAULT_BUDGET_SOURCE,
    TOLERANCE_KIND,
    describe_parameter,
    format_parameter_value,
)
from sb3_robust.evaluation.suites.base import Suite, SuiteContext
from sb3_robust.evaluation.suites.parameter_search import (
    ParameterRanges,
    fix_ranges,
    get_parameter_unit,
)
from sb3_robust.evaluation.suites.sensor import compute_sensor_scale
from sb3_robust.evaluation.suites.tolerance_search import SettingsFactory, ToleranceAxis, ToleranceJob
from sb3_robust.perturbations import (
    ActionDelay,
    Constant,
    DynamicsNoise,
    ObservationNoise,
    PerturbationConfig,
    Push,
    SensorBias,
    SensorDelay,
)
from sb3_robust.perturbations.config.default_sensors import measure_sensor_unit
from sb3_robust.perturbations.config.probing import round_significant
from sb3_robust.perturbations.config.schema import SENSOR_ATTACKS
from sb3_robust.perturbations.parameter_entries import resolve_operation
from sb3_robust.perturbations.sensor_detection import trace_observation_sources
from sb3_robust.simulators import get_shared_parameters
from sb3_robust.simulators.mujoco.access import is_mujoco_env
from sb3_robust.simulators.operations import ParameterChange

#: The search extends to this multiple of the range. A factor also reaches 0.5 and 2, and stays above ``_MIN_FACTOR``.
_MAX_STRENGTH, _MIN_FACTOR = 4, 0.05
#: A sensor group without a ``bias`` is evaluated with this fraction of its ``noise`` as the range of the bias.
_ASSUMED_BIAS_FRACTION = 0.5
_MAX_ELEMENTS = 24


def _create_axes(context: SuiteContext) -> list[ToleranceAxis]:
    env, config = context.task_env, context.resolve_perturbations()
    axes = [
        *_iter_parameter_axes(env, config),
        *_iter_sensor_axes(env, config, "noise"),
        *_iter_sensor_axes(env, config, "bias"),
        *_iter_latency_axes(env, config),
        *_iter_push_axes(env, config),
    ]
    if not axes:
        raise ValueError("the config contains no range that differs from the nominal value")
    source = DEFAULT_BUDGET_SOURCE if context.perturbations is None else CONFIG_BUDGET_SOURCE
    return [replace(axis, budget_source=axis.budget_source or source) for axis in axes]


def _create_axis(
    format_name: Callable[[float], str],
    wrapper: Callable[..., gym.Env],
    settings: Mapping[str, object],
    create_settings: SettingsFactory,
    limit: float,
    **fields: Any,
) -> ToleranceAxis:
    return ToleranceAxis(
        format_name(limit),
        wrapper,
        {**settings, **create_settings(limit, 0)},
        kind=TOLERANCE_KIND,
        magnitude=limit,
        strength=1.0,
        is_at_budget=False,
        format_name=format_name,
        create_settings=create_settings,
        **{"max_value": _MAX_STRENGTH * limit, **fields},
    )


def _create_setting_axis(
    label: str,
    wrapper: Callable[..., gym.Env],
    setting: str,
    limit: float,
    settings: Mapping[str, object],
    **fields: Any,
) -> ToleranceAxis:
    """Return the axis that increases ``setting`` of ``wrapper`` from zero."""
    if resolution := fields.get("resolution"):
        limit = round(max(round(limit / resolution), 1) * resolution, 12)
    return _create_axis(
        lambda value: f"{label} {value:g} {fields.get('unit') or ''}".rstrip(),
        wrapper,
        settings,
        lambda value, _: {setting: value},
        limit,
        **{"detail": label, **fields},
    )


def _iter_parameter_axes(env: gym.Env, config: PerturbationConfig) -> Iterator[ToleranceAxis]:
    """Yield the axes of both directions of each parameter. All matches of a pattern get the same value."""
    if not config.parameters:
        return
    parameters = get_shared_parameters(env)
    entries = {name: entry for entry in config.parameters for name in _split_components(env, config, entry)}
    ranges = {name: resolve_operation(parameters, name, config.parameters[entry]) for name, entry in entries.items()}
    # The other parameters get neutral values, so that the axes can share their envs. `"set"` has no such value.
    neutral_values = {name: bounds.center for name, bounds in ranges.items() if bounds.operation != "set"}
    for name, bounds in ranges.items():
        initial_ranges = {key: ranges[key] for key in neutral_values | {name: None}}
        create_settings = partial(_create_parameter_settings, ranges, neutral_values, name)
        operation, nominal_value = str(bounds.operation), bounds.center
        unit = get_parameter_unit(name, operation) or _get_joint_offset_unit(env, name)
        for limit, sign in ((bounds.low, -1), (bounds.high, 1)):
            if sign * (limit - nominal_value) > 0:
                yield _create_axis(
                    partial(_format_parameter_name, name, operation, unit),
                    DynamicsNoise,
                    {},
                    create_settings,
                    limit,
                    max_value=_find_max_value(env, name, operation, nominal_value, limit),
                    nominal_value=nominal_value,
                    initial_settings={"parameters": initial_ranges},
                    detail=describe_parameter(name),
                    config_entry=f"parameters.{entries[name]}",
                    operation_x=operation,
                    unit=unit,
                )


def _split_components(env: gym.Env, config: PerturbationConfig, entry: str) -> list[str]:
    """Return one name per component of ``entry``, such as ``"com.x:torso"`` for ``"com:torso"``, or else ``entry``."""
    bounds, (kind, separator, element) = config.parameters[entry], entry.partition(":")
    matches = get_shared_parameters(env).select_effective_names(entry, bounds.operation, (bounds.low, bounds.high))
    components = dict.fromkeys(match.partition(":")[0] for match in matches if match.startswith(f"{kind}."))
    names = [f"{component}{separator}{element}" for component in components]
    return names if names and config.parameters.keys().isdisjoint(names) else [entry]


def _create_parameter_settings(
    ranges: ParameterRanges, neutral_values: Mapping[str, float], name: str, value: float, _: int
) -> dict[str, object]:
    return {"parameters": fix_ranges(ranges, {**neutral_values, name: value})}


def _format_parameter_name(name: str, operation: str, unit: str | None, value: float) -> str:
    return f"{name} {format_parameter_value(value, operation, unit)}"


def _get_joint_offset_unit(env: gym.Env, name: str) -> str | None:
    """Return ``"rad"`` if ``name`` selects the offsets of joints, none of which is a slide joint."""
    if name.partition(":")[0] != "joint_offset" or not is_mujoco_env(host := env.unwrapped):
        return None
    slide_ids = np.flatnonzero(host.model.jnt_type == int(mujoco.mjtJoint.mjJNT_SLIDE))
    parameters = get_shared_parameters(env)
    slide_names = {f"joint_offset:{host.model.joint(joint_id).name}" for joint_id in slide_ids} & {*parameters.names}
    has_slide = (
        bool(slide_names) if name == "joint_offset" else not slide_names.isdisjoint(parameters.expand_name(name))
    )
    return None if has_slide else "rad"


def _find_max_value(env: gym.Env, name: str, operation: str, nominal_value: float, limit: float) -> float:
    """Return the end of the search beyond ``limit``. It excludes invalid values, such as a negative mass."""
    value = nominal_value + _MAX_STRENGTH * (limit - nominal_value)
    if operation == "scale":
        value = max(value, 2.0) if limit > 1 else min(max(min(value, 0.5), _MIN_FACTOR), limit)
    parameters = get_shared_parameters(env)
    for fraction in (1.0, 0.5, 0.25, 0.1):
        candidate = round(limit + fraction * (value - limit), 12)
        with suppress(ValueError):
            parameters.check_changes(
                ParameterChange(match, operation, candidate)
                for match in parameters.select_effective_names(name, operation, (limit,))
            )
            return candidate
    return limit


def _iter_sensor_axes(env: gym.Env, config: PerturbationConfig, setting: str) -> Iterator[ToleranceAxis]:
    """Yield an axis for ``setting``, ``"noise"`` or ``"bias"``, of each sensor group."""
    space = env.observation_space
    for name, indices in config.get_sensor_indices(space).items():
        group = config.sensors[name]
        size = getattr(group, setting)
        if not (limit := size or (setting == "bias") * round_significant(_ASSUMED_BIAS_FRACTION * group.noise)):
            continue
        # With a size of 1 in `scale`, `epsilon` has the physical unit of the group.
        scale = compute_sensor_scale(env, PerturbationConfig(sensors={name: replace(group, noise=1.0)}), "noise")
        # The default config gives this name to the dimensions of unknown quantities, and scales them by their std.
        is_unknown = name.partition(":")[0] == "other"
        axis = _create_setting_axis(
            f"{name.replace('other', 'observation', 1) if is_unknown else name} {setting}",
            ObservationNoise if setting == "noise" else SensorBias,
            "epsilon",
            limit,
            {"attack": SENSOR_ATTACKS[group.distribution], "scale": scale},
            resolution=1 / float(np.min(group.scale)) if space.dtype is not None and space.dtype.kind != "f" else None,
            config_entry=f"sensors.{name}.{setting}",
            budget_source=None if size else ASSUMED_BUDGET_SOURCE,
            unit="std" if is_unknown else measure_sensor_unit(env, indices, group.scale),
        )
        if setting == "bias":
            create_settings = partial(_create_bias_settings, len(scale))
            axis = replace(axis, create_settings=create_settings, elements=_create_elements(env, indices, scale))
        yield axis


def _create_bias_settings(dimension_count: int, value: float, episode_index: int) -> dict[str, object]:
    """Return a bias with random signs. They are opposite in consecutive episodes, so two episodes test both signs."""
    pair_index, is_mirrored = divmod(episode_index, 2)
    signs = np.random.default_rng(pair_index).choice([-1.0, 1.0], dimension_count)
    return {"epsilon": value, "attack": Constant(-signs if is_mirrored else signs)}


def _create_elements(env: gym.Env, indices: np.ndarray, scale: tuple[float, ...]) -> dict[str, dict[str, object]]:
    """Return the settings that perturb each of ``indices`` alone, keyed by the name of its joint or sensor."""
    if not 1 < len(indices) <= _MAX_ELEMENTS:
        return {}
    sources = trace_observation_sources(env)
    return {
        f"{getattr(sources[index], 'name', '') or 'observation'} [{index}]": {
            "scale": np.where(np.arange(len(scale)) == index, scale, 0.0)
        }
        for index in indices
    }


def _iter_latency_axes(env: gym.Env, config: PerturbationConfig) -> Iterator[ToleranceAxis]:
    for name, latency in (("action", config.action_latency), ("sensor", config.sensor_latency)):
        if latency is None or latency.high == 0:
            continue
        wrapper, settings = (ActionDelay if name == "action" else SensorDelay), dict[str, Any](units=latency.units)
        if name == "sensor":
            settings["mask"] = tuple(config.compute_sensor_mask(env.observation_space).tolist())
        yield _create_setting_axis(
            f"{name} latency",
            wrapper,
            "delay",
            latency.high,
            settings,
            resolution=wrapper(env, latency.high, **settings).resolution,
            config_entry=f"latency.{name}",
            unit=latency.units,
        )


def _iter_push_axes(env: gym.Env, config: PerturbationConfig) -> Iterator[ToleranceAxis]:
    if (pushes := config.pushes) and pushes.force > 0:
        settings = pushes.compute_push_settings(env) | {"attack": Constant()}
        yield _create_setting_axis(
            f"push on {pushes.body}", Push, "epsilon", pushes.force, settings, config_entry="pushes.force", unit="N"
        )


TOLERANCE_SUITE = Suite(
    "tolerance",
    create_conditions=_create_axes,
    is_default=True,
    is_cacheable=True,
    job_class=ToleranceJob,
)
