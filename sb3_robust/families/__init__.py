"""Env families: variants of one env, called members, divided into a training split and a test split."""

from sb3_robust.families.actuator_family import ActuatorFaultFamily
from sb3_robust.families.base import EnvFamily, EnvFamilyMixin, get_family
from sb3_robust.families.kwargs_family import KwargsFamily
from sb3_robust.families.parameter_family import ParameterFamily

__all__ = ["ActuatorFaultFamily", "EnvFamily", "EnvFamilyMixin", "KwargsFamily", "ParameterFamily", "get_family"]
