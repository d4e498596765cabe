"""Adapters that give perturbations access to the state, the physical parameters and the bodies of a simulator."""

from sb3_robust.simulators.base import SINGLE_ENV_INDEX, Bodies, ObservationSource, Simulator
from sb3_robust.simulators.factory import (
    create_parameters,
    create_simulator,
    get_control_period,
    get_main_body,
    get_observation_names,
    get_observation_sources,
    get_shared_bodies,
    get_shared_parameters,
    has_bodies,
)
from sb3_robust.simulators.mujoco.parameter_specs import ParameterSpec, register_parameter
from sb3_robust.simulators.parameters import PhysicalParameters

__all__ = [
    "SINGLE_ENV_INDEX",
    "Bodies",
    "ObservationSource",
    "ParameterSpec",
    "PhysicalParameters",
    "Simulator",
    "create_parameters",
    "create_simulator",
    "get_control_period",
    "get_main_body",
    "get_observation_names",
    "get_observation_sources",
    "get_shared_bodies",
    "get_shared_parameters",
    "has_bodies",
    "register_parameter",
]
