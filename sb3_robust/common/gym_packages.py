"""The modules that ``--gym-packages`` names."""

from collections.abc import Iterable
from importlib import import_module


def import_packages(package_names: Iterable[str]) -> None:
    """Import the modules in ``package_names``, which register envs or suites."""
    for package_name in package_names:
        # The envs of sb3_robust are already registered, and importing sb3_robust.zoo would import rl-zoo3.
        if package_name.partition(".")[0] != "sb3_robust":
            import_module(package_name)
