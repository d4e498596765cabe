"""
The only module that modifies rl-zoo3.

``python -m rl_zoo3.train`` imports ``ExperimentManager`` and ``ALGOS`` before it imports the plug-in, so both objects
are modified in place. tests/zoo/test_patches.py checks the signatures and name lookups that the patches assume.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import rl_zoo3.exp_manager
import rl_zoo3.utils
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import ALGOS

from sb3_robust.zoo.algorithms import create_plugin_algorithm
from sb3_robust.zoo.atomic_callbacks import AtomicEvalCallback, AtomicStatisticsCallback
from sb3_robust.zoo.envs import create_replay_env
from sb3_robust.zoo.experiment_manager import PluginExperimentManager
from sb3_robust.zoo.pdvf import PDVF
from sb3_robust.zoo.staging import stage_replay_run


def apply_patches() -> None:
    """Install the plug-in's algorithms, experiment manager, callbacks and replay env in rl-zoo3."""
    ALGOS.update({algo: create_plugin_algorithm(algo, algorithm) for algo, algorithm in ALGOS.items()})
    ALGOS["pdvf"] = PDVF
    ExperimentManager.__new__ = staticmethod(_allocate_manager)  # type: ignore[assignment]
    vars(rl_zoo3.exp_manager).update(EvalCallback=AtomicEvalCallback, SaveVecNormalizeCallback=AtomicStatisticsCallback)
    # In `rl_zoo3.utils`, only `create_test_env` calls `make_vec_env`.
    rl_zoo3.utils.make_vec_env = create_replay_env


@contextmanager
def redirect_enjoy_to_copy(statistics: Path | None, trust: bool) -> Iterator[None]:
    """Make ``rl_zoo3.enjoy`` load a staged copy of the run that its flags select."""
    enjoy_module: Any = import_module("rl_zoo3.enjoy")

    def get_staged_path(run_id: int, log_directory: str, algo: str, env_name: Any, *args: Any) -> tuple[str, str, str]:
        name, archive_path, _ = rl_zoo3.utils.get_model_path(run_id, log_directory, algo, env_name, *args)
        print(f"Checking {archive_path}")
        stage_replay_run(Path(archive_path), Path(staging_directory, env_name), statistics, trust)
        return name, str(Path(staging_directory, Path(archive_path).name)), staging_directory

    with TemporaryDirectory(prefix="sb3-robust-") as staging_directory:
        enjoy_module.get_model_path = get_staged_path
        try:
            yield
        finally:
            enjoy_module.get_model_path = rl_zoo3.utils.get_model_path


def _allocate_manager(manager_class: type, *args: object, **kwargs: object) -> ExperimentManager:
    return object.__new__(_get_plugin_manager_class(manager_class))


@cache
def _get_plugin_manager_class(manager_class: type[ExperimentManager]) -> type[ExperimentManager]:
    """Return a subclass of ``manager_class`` that inherits from ``PluginExperimentManager``."""
    if manager_class is ExperimentManager:
        return PluginExperimentManager
    if issubclass(manager_class, PluginExperimentManager):
        return manager_class
    return type(manager_class.__name__, (manager_class, PluginExperimentManager), {})
