"""
The default perturbation config of an env.

The ranges are typical of sim-to-real work on legged robots. Those with a unit are relative to the robot's mass, size
and control period.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import mujoco

from sb3_robust.perturbations.config.default_sensors import derive_sensor_groups, describe_other_dimensions
from sb3_robust.perturbations.config.parsing import load_perturbations
from sb3_robust.perturbations.config.probing import copy_env, record_rollouts, round_significant
from sb3_robust.perturbations.config.schema import PerturbationConfig
from sb3_robust.perturbations.config.wrapping import apply_perturbations
from sb3_robust.simulators import (
    PhysicalParameters,
    get_control_period,
    get_main_body,
    get_shared_bodies,
    get_shared_parameters,
)
from sb3_robust.simulators.mujoco.access import is_mujoco_env
from sb3_robust.simulators.mujoco.parameter_specs import PARAMETER_SPECS
from sb3_robust.simulators.mujoco.robot import compute_robot_mass, compute_robot_size

#: The factors for each kind of parameter.
_FACTOR_RANGES = {
    "friction": (0.5, 1.25),
    "mass": (0.9, 1.1),
    "gain": (0.9, 1.1),
    "kp": (0.8, 1.2),
    "kd": (0.8, 1.2),
    "damping": (0.7, 1.3),
    "armature": (0.8, 1.2),
    "frictionloss": (0.5, 1.5),
}
_OTHER_FACTOR_RANGE = (0.9, 1.1)
#: The kinds that are sampled separately for each link or motor.
_PER_ELEMENT_KINDS = ("mass", "gain")
#: The bounds of the payload, as fractions of the main body's mass and of the robot's mass.
_MAX_REMOVED_MASS, _MAX_ADDED_MASS = 0.1, 0.15
#: The offset of the center of mass as a fraction of the robot's size, and that of a hinge in radians.
_MAX_COM_OFFSET, _MAX_HINGE_OFFSET = 0.04, 0.02
#: The maximum latencies, unless the control period is shorter.
_MAX_LATENCY_SECONDS = {"action": 0.02, "sensor": 0.01}
#: Half of the weight for 0.1 s changes the velocity by 0.5 m/s.
_PUSH_WEIGHT_FRACTION, _PUSH_SECONDS, _PUSH_INTERVAL_SECONDS = 0.5, 0.1, 5.0
#: The control period that converts the times of pushes to steps, if the env has none.
_ASSUMED_PERIOD = 0.02


def create_default_perturbations(env: gym.Env) -> PerturbationConfig:
    """
    Derive a perturbation config from the model of ``env``. The kinds that cannot apply to ``env`` are omitted.

    :param env: Any env. A copy of it is stepped with random actions, or ``env`` itself if it cannot be copied.
    :return: The config that ``sb3-robust init`` writes.
    """
    return derive_default_perturbations(env)[0]


def derive_default_perturbations(env: gym.Env) -> tuple[PerturbationConfig, list[str]]:
    """Return the default config of ``env``, and one message for each part that is omitted."""
    env, omissions = copy_env(env), list[str]()
    content: dict[str, Any] = {"parameters": {}, "sensors": {}, "latency": {}}

    @contextmanager
    def omit_on_error(name: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            omissions.append(f"Omitted {name}: {error}")

    def check_sections(**sections: Any) -> None:
        apply_perturbations(env, sections)

    for group_label, candidates in (
        ("parameters", _iter_kind_ranges(env)),
        ("payload and com", _iter_body_ranges(env)),
    ):
        with omit_on_error(group_label):
            for label, ranges in candidates:
                with omit_on_error(label):
                    check_sections(parameters=content["parameters"] | ranges)
                    content["parameters"] |= ranges
    rollouts = record_rollouts(env)
    with omit_on_error("sensors"):
        content["sensors"] = derive_sensor_groups(env, rollouts)
    for name, max_seconds in _MAX_LATENCY_SECONDS.items():
        with omit_on_error(f"{name} latency"):
            latency = {name: {"seconds": (0.0, min(max_seconds, get_control_period(env.unwrapped) or max_seconds))}}
            try:
                check_sections(latency=latency, sensors=content["sensors"])
            except ValueError:
                # The env cannot apply a fraction of a step.
                latency = {name: {"steps": (0, 1)}}
                check_sections(latency=latency, sensors=content["sensors"])
            content["latency"] |= latency
    with omit_on_error("pushes"):
        content["pushes"] = _derive_pushes(env)
    config = load_perturbations(content | {"info": rollouts.scalar_info_keys})
    return config, omissions + describe_other_dimensions(config, env.observation_space)


def _iter_kind_ranges(env: gym.Env) -> Iterator[tuple[str, dict[str, object]]]:
    """Yield a label and the candidate entries of each kind of parameter."""
    parameters = get_shared_parameters(env)
    if is_mujoco_env(env.unwrapped):
        for kind, bounds in _FACTOR_RANGES.items():
            is_per_element = kind in _PER_ELEMENT_KINDS and parameters.has_effect(f"{kind}:*")
            yield kind, {f"{kind}:*" if is_per_element else kind: bounds}
        hinge_offsets = _create_offset_range(-_MAX_HINGE_OFFSET, _MAX_HINGE_OFFSET)
        yield "joint_offset", dict.fromkeys(_select_hinge_offsets(parameters, env.unwrapped.model), hinge_offsets)
        # The remaining names are those of the env's own `get_parameters`.
        names = [name for name in parameters.default_names if name.partition(":")[0] not in PARAMETER_SPECS]
    else:
        # Gravity is known precisely on hardware.
        names = [name for name in parameters.get_independent_names() if name != "gravity"]
    for name in names:
        yield name, {name: _FACTOR_RANGES.get(name.partition(":")[0], _OTHER_FACTOR_RANGE)}


def _select_hinge_offsets(parameters: PhysicalParameters, model: mujoco.MjModel) -> list[str]:
    """Return the names or the pattern that select the offsets of the hinges. An angle does not suit a slide joint."""
    names = {f"joint_offset:{model.joint(joint_id).name}": type_id for joint_id, type_id in enumerate(model.jnt_type)}
    names = {name: type_id for name, type_id in names.items() if name in parameters.names}
    if int(mujoco.mjtJoint.mjJNT_SLIDE) not in names.values():
        return ["joint_offset:*"]
    hinge_names = [name for name, type_id in names.items() if type_id == int(mujoco.mjtJoint.mjJNT_HINGE)]
    return [name for name in hinge_names if parameters.has_effect(name, "add")]


def _iter_body_ranges(env: gym.Env) -> Iterator[tuple[str, dict[str, object]]]:
    """Yield a label and the candidate entry of each parameter of the main body of a MuJoCo env."""
    if not is_mujoco_env(env.unwrapped):
        return
    model = env.unwrapped.model
    body = model.body(get_main_body(get_shared_bodies(env)))
    max_payload = _MAX_ADDED_MASS * compute_robot_mass(model, body.id)
    yield "payload", {f"mass:{body.name}": _create_offset_range(-_MAX_REMOVED_MASS * body.mass[0], max_payload)}
    max_offset = _MAX_COM_OFFSET * compute_robot_size(model)
    yield "com", {f"com:{body.name}": _create_offset_range(-max_offset, max_offset)}


def _create_offset_range(low: float, high: float) -> dict[str, object]:
    return {"range": (round_significant(low), round_significant(high)), "operation": "add"}


def _derive_pushes(env: gym.Env) -> dict[str, object]:
    bodies, period = get_shared_bodies(env), get_control_period(env.unwrapped)
    body, step_seconds = get_main_body(bodies), period or _ASSUMED_PERIOD
    n_steps = max(round(_PUSH_SECONDS / step_seconds), 1)
    # The impulse does not depend on the rounding of the duration to whole steps.
    force = _PUSH_WEIGHT_FRACTION * (bodies.weight or 0.0) * _PUSH_SECONDS / (n_steps * step_seconds)
    interval = max(_PUSH_INTERVAL_SECONDS, 10 * n_steps * step_seconds)
    times: dict[str, object] = {"duration": round_significant(n_steps * step_seconds, 6), "interval": interval}
    if period is None:
        times = {"duration": n_steps, "interval": round(interval / step_seconds), "units": "steps"}
    return {"body": body, "force": round_significant(force), **times}
