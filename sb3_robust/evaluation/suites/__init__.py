"""The ``Suite`` type, the registry, and one module per built-in suite."""

from sb3_robust.evaluation.suites.base import ConfigVariant, ReferencePolicies, Suite, SuiteContext
from sb3_robust.evaluation.suites.curves import create_curve
from sb3_robust.evaluation.suites.registry import get_registered_suites, get_suite_names, register_suite, resolve_suites

__all__ = [
    "ConfigVariant",
    "ReferencePolicies",
    "Suite",
    "SuiteContext",
    "create_curve",
    "get_registered_suites",
    "get_suite_names",
    "register_suite",
    "resolve_suites",
]
