"""Reading agents from rl-zoo3 run directories and SB3 archives."""

import os
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium import spaces

from sb3_robust.agents.agent import Agent, are_action_spaces_equal
from sb3_robust.agents.frame_stack import count_frames
from sb3_robust.agents.normalization import ObservationNormalizer
from sb3_robust.common.model_attributes import WAS_INTERRUPTED
from sb3_robust.common.sb3_internals import LAST_OBSERVATIONS_KEY, LAST_RAW_OBSERVATIONS_KEY, TOTAL_TIMESTEPS_KEY
from sb3_robust.common.validation import check_bool
from sb3_robust.serialization.allow_list import (
    create_refusal,
    import_allowed_wrapper,
    import_wrapper,
    is_import_allowed,
)
from sb3_robust.serialization.archives import Archive
from sb3_robust.serialization.installed_modules import registers_env
from sb3_robust.serialization.legacy_gym import create_observation_projection, resolve_env_id
from sb3_robust.serialization.run_configs import ConfigEntry, iter_config_entries, read_run_yaml
from sb3_robust.serialization.statistics import SelectedStatistics, select_statistics


@dataclass(frozen=True)
class SavedRun:
    """The files of a saved agent, and the recorded settings of its env."""

    archive: Path
    #: The env ID that the user specified, or else the env ID that the run records.
    env_id: str | None
    #: The candidate paths of the ``VecNormalize`` pickle, in order of preference.
    statistics_files: tuple[Path, ...]
    #: The content of ``config.yml``, or ``None`` for an archive outside a run directory.
    config: dict[str, Any] | None = None
    #: The content of ``args.yml``.
    arguments: dict[str, Any] = field(default_factory=dict)
    #: The ID of the training env, if Gymnasium no longer provides that env. ``env_id`` is then its replacement.
    replaced_env_id: str | None = None
    #: The number of stacked frames, if ``config`` does not set ``frame_stack``.
    n_frames: int = 1
    #: Whether the files may name objects outside the allow-list.
    trust: bool = False
    #: The ``VecNormalize`` pickle that the user specified.
    named_statistics_file: Path | None = None

    @property
    def env_kwargs(self) -> dict[str, Any]:
        return self.arguments.get("env_kwargs") or (self.config or {}).get("env_kwargs") or {}

    def iter_wrappers(self, key: str) -> Iterator[ConfigEntry]:
        """Yield the wrappers that the config lists under ``key``, such as ``"env_wrapper"``."""
        return iter_config_entries((self.config or {}).get(key))

    @cached_property
    def env_wrappers(self) -> list[tuple[Callable[..., Any], dict[str, Any]]]:
        """The imported ``env_wrapper`` entries. They are cached, since a worker may not have imported their modules."""
        return self.import_wrappers("env_wrapper")

    def import_wrappers(self, key: str) -> list[tuple[Callable[..., Any], dict[str, Any]]]:
        """Return each wrapper that the config lists under ``key``, with its keyword arguments."""
        source = f"The {key} in the config.yml of {self.archive}"
        return [
            (import_wrapper(reference) if self.trust else import_allowed_wrapper(str(reference), source), kwargs)
            for reference, kwargs in self.iter_wrappers(key)
        ]

    @cached_property
    def gym_packages(self) -> list[str]:
        """The run's ``--gym-packages`` that may be imported. The others are an error if ``env_id`` needs them."""
        packages = self.arguments.get("gym_packages") or []
        allowed_packages = [package for package in packages if self.trust or is_import_allowed(package)]
        if self.env_id in gym.registry:
            return allowed_packages
        env_packages = [package for package in packages if registers_env(package, self.env_id or "")]
        if (refused_packages := set(packages) - set(allowed_packages)) and not env_packages:
            raise create_refusal(f"the module {min(refused_packages)}", f"The args.yml of {self.archive}")
        return allowed_packages + env_packages

    def open_archive(self) -> Archive:
        return Archive(self.archive, self.trust)

    def load_statistics(self, archive: Archive) -> SelectedStatistics:
        """Return the statistics of ``archive``, the result of :meth:`open_archive`. Warn if they are unverified."""
        statistics = select_statistics(archive, self.statistics_files, self.named_statistics_file, self.config)
        if statistics.note:
            warnings.warn(statistics.note, stacklevel=4)
        return statistics

    def load_agent(self) -> Agent:
        """Load the agent without ``BaseAlgorithm.load``, which would reseed the global random number generators."""
        archive = self.open_archive()
        return self.create_agent(archive, self.load_statistics(archive))

    def create_agent(self, archive: Archive, selected_statistics: SelectedStatistics) -> Agent:
        """Return the agent with the policy of ``archive`` and with ``selected_statistics``."""
        policy, statistics = archive.policy, ObservationNormalizer.from_vec_normalize(selected_statistics.vec_normalize)
        notes = [selected_statistics.note] if selected_statistics.note else []
        if archive.read_attribute(WAS_INTERRUPTED.name):
            n_steps, total_steps = map(archive.read_attribute, ("num_timesteps", TOTAL_TIMESTEPS_KEY))
            notes.append(f"{self.archive} was stopped after {n_steps:,} of its {total_steps:,} steps.")
            warnings.warn(notes[-1], stacklevel=4)
        n_frames = (self.config or {}).get("frame_stack") or self.n_frames
        if self.config is None and statistics is not None and n_frames == 1:
            n_frames = count_frames(policy.observation_space, statistics.mean.shape)
        projection = None
        if self.replaced_env_id is not None and self.env_id == resolve_env_id(self.replaced_env_id):
            if (last_observations := archive.read_attribute(LAST_RAW_OBSERVATIONS_KEY)) is None:
                last_observations = archive.read_attribute(LAST_OBSERVATIONS_KEY)
            n_dimensions = spaces.flatdim(policy.observation_space) // n_frames
            projection = create_observation_projection(self.replaced_env_id, n_dimensions, last_observations)
        try:
            return Agent(policy, statistics, n_frames, projection, notes)
        except ValueError as error:
            raise ValueError(f"Cannot use {self.archive}: {error}") from error

    def infer_frame_stack(self, agent: Agent, env: gym.Env) -> Agent:
        """
        Return ``agent``, or a reloaded agent with a frame stack.

        The agent is reloaded if ``config`` is ``None`` and the policy's input stacks more than ``agent.n_frames``
        observations of ``env``.
        """
        n_frames = count_frames(agent.policy.observation_space, env.observation_space.shape)
        needs_reload = self.config is None and agent.n_frames < n_frames
        return replace(self, n_frames=n_frames).load_agent() if needs_reload else agent


def find_run(
    path: str | os.PathLike,
    env_id: str | None = None,
    *,
    statistics: str | os.PathLike | None = None,
    trust: bool = False,
) -> SavedRun:
    """Locate the files of a saved agent. The arguments are those of :func:`load_agent`."""
    path, trust = Path(path), check_bool("trust", trust)
    if not path.exists() and Path(f"{path}.zip").is_file():
        path = Path(f"{path}.zip")
    if not path.exists():
        raise FileNotFoundError(f"There is no run directory or archive at {path}")
    run_directory = path if path.is_dir() else path.parent
    config_paths = [
        config_path for config_path in run_directory.glob("*/config.yml") if config_path.with_name("args.yml").is_file()
    ]
    if len(config_paths) == 1:
        run = _read_zoo_run(path, config_paths[0].parent, env_id, trust)
    elif not path.is_dir():
        run = _create_standalone_run(path, env_id)
    elif len(nested_config_paths := list(path.glob("*/*/*/config.yml"))) == 1:
        # `sb3-robust compare` creates a log directory with a single run for each seed.
        run = find_run(nested_config_paths[0].parents[1], env_id, trust=trust)
    else:
        raise ValueError(f"{path} is not an rl-zoo3 run directory, such as logs/ppo/Hopper-v5_1, or an SB3 archive")
    if statistics is None:
        return replace(run, trust=trust)
    return replace(run, trust=trust, statistics_files=(Path(statistics),), named_statistics_file=Path(statistics))


def _get_statistics_path(archive: Path) -> Path:
    """Return the path of the statistics file that is named after ``archive``."""
    # SB3's CheckpointCallback saves the statistics of <prefix>_<n>_steps as <prefix>_vecnormalize_<n>_steps.
    checkpoint_stem, is_checkpoint = re.subn(r"_(\d+_steps)$", r"_vecnormalize_\1", archive.stem)
    return archive.with_name(f"{checkpoint_stem}.pkl" if is_checkpoint else f"{archive.stem}_vecnormalize.pkl")


def _create_standalone_run(archive: Path, env_id: str | None) -> SavedRun:
    resolved_env_id = env_id and resolve_env_id(env_id)
    return SavedRun(
        archive,
        resolved_env_id,
        (_get_statistics_path(archive), *map(archive.with_name, ("vecnormalize.pkl", "vec_normalize.pkl"))),
        replaced_env_id=None if resolved_env_id == env_id else env_id,
    )


def _read_zoo_run(path: Path, config_directory: Path, env_id: str | None, trust: bool) -> SavedRun:
    archive = path / f"{config_directory.name}.zip" if path.is_dir() else path
    if not archive.is_file():
        raise FileNotFoundError(f"{path} has no {archive.name}: its training did not finish")
    config, arguments = (read_run_yaml(config_directory / name, trust) for name in ("config.yml", "args.yml"))
    training_env_id = arguments.get("env")
    # `gym.make` imports the module of an ID of the form module:name.
    module_name, separator, env_name = str(training_env_id).partition(":")
    if separator and not (env_id or trust or is_import_allowed(module_name) or registers_env(module_name, env_name)):
        raise create_refusal(f"the module {module_name}", config_directory / "args.yml")
    resolved_env_id = training_env_id and resolve_env_id(training_env_id)
    return SavedRun(
        archive,
        resolve_env_id(env_id) if env_id else resolved_env_id,
        (_get_statistics_path(archive), config_directory / "vecnormalize.pkl"),
        config,
        arguments,
        replaced_env_id=None if resolved_env_id == training_env_id else training_env_id,
    )


def load_agent(
    path: str | os.PathLike,
    env_id: str | None = None,
    *,
    statistics: str | os.PathLike | None = None,
    trust: bool = False,
) -> Agent:
    """
    Load a saved agent, without running code from its files.

    :param path: An rl-zoo3 run directory, or an SB3 archive.
    :param env_id: The ID of the env in which the agent will run. Its action space must equal that of the agent.
    :param statistics: A ``VecNormalize`` pickle to use, even if it does not match the archive. By default, the
        statistics come from the archive, or from a file beside it that is checked against the archive.
    :param trust: Whether to load objects outside the allow-list, which can run arbitrary code.
    :return: An agent whose ``predict`` takes raw observations.
    """
    run = find_run(path, env_id, statistics=statistics, trust=trust)
    agent = run.load_agent()
    if env_id is None or run.env_id is None:
        return agent
    with gym.make(register_zoo_envs(run.env_id)) as env:
        if not are_action_spaces_equal(env.action_space, agent.policy.action_space):
            raise ValueError(
                f"env_id must have the action space {agent.policy.action_space} of {path}, "
                f"got {env_id} with {env.action_space}"
            )
        agent = run.infer_frame_stack(agent, env)
    return agent


def register_zoo_envs(env_id: str) -> str:
    """Register the envs that rl-zoo3 defines if ``env_id`` is one of them, and return ``env_id``."""
    if "NoVel" in env_id and env_id not in gym.registry:
        import_module("rl_zoo3.import_envs")
    return env_id
