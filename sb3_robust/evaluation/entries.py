"""The named agents of an evaluation."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sb3_robust.evaluation.agent_spec import AgentSource, AgentSpec, EnvSource
from sb3_robust.evaluation.episode_table import AGENT_ROLE, REFERENCE_ROLE

#: One agent, a list of agents, or a mapping from each method name to one agent or a list of agents.
type AgentSources = AgentSource | Sequence[AgentSource] | Mapping[str, AgentSource | Sequence[AgentSource]]


@dataclass(frozen=True)
class EvaluationEntry:
    """
    An agent or a reference policy, with the values that identify it in the episode table.

    :param name: The value of the ``agent`` column.
    :param method: The name of the training method. The report treats agents with the same ``method`` as different
        training seeds.
    :param agent_spec: The agent and its env.
    :param cache_directory: The directory that caches episode results, or ``None`` to disable caching.
    :param role: ``"agent"`` or ``"reference"``.
    """

    name: str
    method: str
    agent_spec: AgentSpec
    cache_directory: Path | None = None
    role: str = AGENT_ROLE

    def format_env_kwargs(self, omit_member: bool = False) -> str:
        """
        Return the value of the ``env_kwargs`` column.

        With ``omit_member``, and for a reference policy, ``member`` is omitted. An agent that was trained on one env is
        then listed with the other agents of its family.
        """
        kwargs = self.agent_spec.env_kwargs
        names = sorted(kwargs.keys() - ({"member"} if omit_member or self.role == REFERENCE_ROLE else set()))
        return " ".join(f"{name}={kwargs[name]!r}" for name in names)


def create_entries(
    runs: AgentSources,
    env: EnvSource | None,
    env_kwargs: Mapping[str, Any] | None = None,
    gym_packages: Sequence[str] = (),
    statistics: str | os.PathLike | None = None,
    trust: bool = False,
) -> list[EvaluationEntry]:
    """Return one entry per agent in ``runs``, named after its path or, for an agent in memory, its 1-based index."""
    methods: list[str | None] = []
    agent_specs, paths = [], []
    for method, sources in runs.items() if isinstance(runs, Mapping) else [(None, runs)]:
        for source in sources if isinstance(sources, Sequence) and not isinstance(sources, str) else [sources]:
            methods.append(method)
            agent_specs.append(AgentSpec.from_source(source, env, env_kwargs, gym_packages, statistics, trust))
            paths.append(Path(source if isinstance(source, str | os.PathLike) else f"/agent {len(agent_specs)}"))
    if statistics is not None and len(agent_specs) > 1:
        raise ValueError(f"statistics requires a single run, got {len(agent_specs)} runs")
    return [
        EvaluationEntry(name, name if method is None else str(method), agent_spec)
        for name, method, agent_spec in zip(_compute_unique_suffixes(paths), methods, agent_specs, strict=True)
    ]


def _compute_unique_suffixes(paths: Sequence[Path]) -> list[str]:
    """Return the shortest suffixes, of at least two components, that are distinct for all ``paths``."""
    parts_per_path = [Path(os.path.abspath(path)).parts[1:] for path in paths]
    if not parts_per_path or len(set(parts_per_path)) < len(parts_per_path):
        raise ValueError(f"runs must contain at least one run and no duplicates, got {[str(path) for path in paths]}")
    n_parts = 2
    while len({parts[-n_parts:] for parts in parts_per_path}) < len(parts_per_path):
        n_parts += 1
    return [Path(*parts[-n_parts:]).as_posix() for parts in parts_per_path]
