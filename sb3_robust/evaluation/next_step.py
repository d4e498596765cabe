"""The ``harden`` command that an evaluation suggests, and the perturbation config for it."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from sb3_robust.evaluation.agent_spec import AgentSpec
from sb3_robust.evaluation.entries import EvaluationEntry
from sb3_robust.evaluation.episode_table import get_task_names, select_agent_episodes
from sb3_robust.evaluation.reporting.wording import describe_weakness, format_value
from sb3_robust.evaluation.weaknesses import TOP_COUNT, Weakness, rank_weaknesses
from sb3_robust.perturbations import PerturbationConfig
from sb3_robust.perturbations.config.writing import format_perturbations

HARDEN_CONFIG_FILE_NAME = "harden-perturbations.yml"


class NextStep(NamedTuple):
    agent: str
    command: str
    #: One phrase for each range that was extended to cover a weakness.
    extensions: list[str]
    #: Why ``harden`` rejects the agent, in which case ``command`` trains a new one. Otherwise ``None``.
    harden_error: str | None
    #: The content of the config file that ``command`` names.
    config_text: str


def plan_next_step(
    table: pd.DataFrame,
    entries: Sequence[EvaluationEntry],
    configs: Mapping[str, PerturbationConfig],
    output_directory: Path,
) -> NextStep | None:
    """
    Return the command that hardens the second of two agents, or else the agent with the smallest total loss.

    :param table: The episode table.
    :param entries: The agents of ``table``.
    :param configs: For each agent, the config of the ``tolerance`` suite.
    :param output_directory: The directory to which the caller writes the config.
    :return: ``None`` if the ``tolerance`` suite did not run, or if ``table`` has several tasks.
    """
    episodes = select_agent_episodes(table)
    if not configs or get_task_names(episodes).nunique() != 1:
        return None
    weaknesses_by_agent = {
        str(agent): [weakness for by_method in rank_weaknesses(rows).values() for weakness in by_method.values()]
        for agent, rows in episodes[episodes["agent"].isin(configs)].groupby("agent", sort=False)
    }
    losses = {name: sum(weakness.certain_loss for weakness in found) for name, found in weaknesses_by_agent.items()}
    agent = list(losses)[-1] if len(losses) == 2 else min(losses, key=losses.__getitem__)
    config, extensions, notes = configs[agent], [], []
    for rank, weakness in enumerate(weaknesses_by_agent[agent]):
        if weakness.failing_value is not None and (rank < TOP_COUNT or weakness.is_within_range):
            notes.append(f"Found: {describe_weakness(weakness)}.")
            value = weakness.axis.limit if weakness.is_within_range else weakness.failing_value
            if (extended_config := _extend_config(config, weakness, value)) != config:
                config = extended_config
                extensions.append(f"{weakness.axis.name} to {format_value(weakness.axis, value)}")
    notes += [f"Extended: {extension}." for extension in extensions]
    agent_spec = next(entry.agent_spec for entry in entries if entry.name == agent)
    harden_error = (reason := agent_spec.get_hardening_error()) and f"{agent} cannot be hardened, because {reason}"
    words = (_iter_train_words if reason else _iter_harden_words)(agent_spec, output_directory)
    return NextStep(agent, shlex.join(words), extensions, harden_error, format_perturbations(config, notes))


def _extend_config(config: PerturbationConfig, weakness: Weakness, value: float) -> PerturbationConfig:
    """Return ``config`` with the entry of ``weakness`` extended, if necessary, so that it includes ``value``."""
    section, _, key = weakness.axis.config_entry.partition(".")
    if section == "parameters":
        bounds = config.parameters[key]
        bounds = replace(bounds, low=min(bounds.low, value), high=max(bounds.high, value))
        return replace(config, parameters=config.parameters | {key: bounds})
    if section == "sensors":
        name, _, setting = key.rpartition(".")
        group = config.sensors[name]
        return replace(config, sensors=config.sensors | {name: _raise_field(group, setting, value)})
    field_name, setting = (f"{key}_latency", "high") if section == "latency" else (section, key)
    return replace(config, **{field_name: _raise_field(getattr(config, field_name), setting, value)})


def _raise_field(entry: Any, name: str, value: float) -> Any:
    """Return the dataclass ``entry`` with its field ``name`` increased to at least ``value``."""
    return replace(entry, **{name: max(getattr(entry, name), value)})


def _iter_train_words(agent_spec: AgentSpec, output_directory: Path) -> Iterator[str]:
    """Yield the command that trains a new agent in the env of ``agent_spec``."""
    env_id = "ENV_ID" if agent_spec.env_factory else str(agent_spec.env_id)
    yield from ("sb3-robust", "train", "--method", "robust", "--env", env_id)
    yield from ("--perturbations", _format_path(output_directory / HARDEN_CONFIG_FILE_NAME))
    packages = [*agent_spec.gym_packages, *(agent_spec.run.gym_packages if agent_spec.run else ())]
    yield from _iter_env_words(list(dict.fromkeys(packages)), agent_spec.env_kwargs)


def _iter_harden_words(agent_spec: AgentSpec, output_directory: Path) -> Iterator[str]:
    """Yield the command. ``RUN`` stands for an agent in memory, and ``ENV_ID`` for a function that creates the env."""
    run, run_path = agent_spec.run, Path("RUN")
    if run is not None:
        is_final_model = run.config is not None and (run.archive.with_suffix("") / "config.yml").is_file()
        run_path = run.archive.parent if is_final_model else run.archive
    names = ("hardened" if index == 1 else f"hardened-{index}" for index in count(1))
    # The report of `harden` is inside its run directory, which must not contain another run.
    parent_directory = run_path.parent if output_directory.parent == run_path else output_directory.parent
    hardened_path = next(path for name in names if not (path := parent_directory / name).exists())
    yield from ("sb3-robust", "harden", _format_path(run_path))
    yield from ("--perturbations", _format_path(output_directory / HARDEN_CONFIG_FILE_NAME))
    yield from ("--out", _format_path(hardened_path))
    if agent_spec.env_factory is not None:
        yield from ("--env", "ENV_ID")
    elif run is None or not (run.replaced_env_id or run.arguments.get("env") == agent_spec.env_id):
        yield from ("--env", str(agent_spec.env_id))
    yield from _iter_env_words(agent_spec.gym_packages, agent_spec.env_kwarg_overrides)
    if run is not None and run.named_statistics_file is not None:
        yield from ("--statistics", _format_path(run.named_statistics_file))
    if run is not None and run.trust:
        yield "--trust"


def _iter_env_words(gym_packages: Sequence[str], env_kwargs: Mapping[str, Any]) -> Iterator[str]:
    if gym_packages:
        yield from ("--gym-packages", *gym_packages)
    if env_kwargs:
        yield from ("--env-kwargs", *(f"{name}:{value!r}" for name, value in env_kwargs.items()))


def _format_path(path: Path) -> str:
    """Return ``path`` in a form that is not parsed as a flag."""
    return os.path.join(os.curdir, path) if str(path).startswith("-") else str(path)
