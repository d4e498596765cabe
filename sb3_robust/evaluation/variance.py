"""``sb3-robust variance``: the variance of the policy gradient of saved agents under each baseline."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch as th
from gymnasium import spaces

from sb3_robust.baselines import STATE_BASELINE, gradient_variance
from sb3_robust.envs.input_driven.load_balance import LoadBalanceEnv
from sb3_robust.evaluation.agent_spec import AgentSpec
from sb3_robust.evaluation.entries import create_entries
from sb3_robust.evaluation.episode_table import format_csv
from sb3_robust.evaluation.reporting import render_variance_chart
from sb3_robust.evaluation.results import save_files
from sb3_robust.jobs import Job, ProgressCallback, run_jobs

_MAX_QUEUE_LENGTH = 20


def measure_variance(
    runs: Sequence[str | os.PathLike],
    output_directory: Path,
    env_id: str | None,
    workers: int | None,
    statistics: Path | None = None,
    trust: bool = False,
    **kwargs: Any,
) -> pd.DataFrame:
    """
    Write ``variance.csv`` and ``variance.svg`` to ``output_directory``, and return the table of variances.

    ``kwargs`` is passed to ``gradient_variance``.
    """
    entries = create_entries(runs, env_id, statistics=statistics, trust=trust)
    # `_compute_policy_grid` loads each agent, so an invalid run raises an error before any job starts.
    policy_grids = {entry.name: _compute_policy_grid(entry.agent_spec) for entry in entries}
    output_directory.mkdir(parents=True, exist_ok=True)
    jobs = [Job(entry.name, partial(_measure_agent_variance, entry.agent_spec, **kwargs)) for entry in entries]
    agent_tables = run_jobs(jobs, workers)
    for entry, agent_table in zip(entries, agent_tables, strict=True):
        agent_table.insert(0, "agent", entry.name)
    table = pd.concat(agent_tables, ignore_index=True)
    chart = render_variance_chart(table.replace({"baseline": {STATE_BASELINE: "state"}}), policy_grids)
    save_files(output_directory, {"variance.csv": format_csv(table), "variance.svg": chart})
    return table


def _measure_agent_variance(agent_spec: AgentSpec, on_progress: ProgressCallback, **kwargs: Any) -> pd.DataFrame:
    kwargs.setdefault("gamma", agent_spec.gamma)
    return gradient_variance(agent_spec.agent, agent_spec.make_env, **kwargs, report=on_progress)


def _compute_policy_grid(agent_spec: AgentSpec) -> np.ndarray | None:
    """
    Return the probability of action 0 for each pair of queue lengths.

    Return ``None`` unless the env is a ``LoadBalanceEnv`` with two servers and ``observation_type="lengths"``.
    """
    with agent_spec.make_env() as env:
        has_two_servers = env.observation_space.shape == (2,) and env.action_space == spaces.Discrete(2)
    if not (
        has_two_servers and isinstance(env.unwrapped, LoadBalanceEnv) and env.unwrapped.observation_type == "lengths"
    ):
        return None
    queue_lengths = np.arange(_MAX_QUEUE_LENGTH + 1.0)
    observations = np.stack(np.meshgrid(queue_lengths, queue_lengths), axis=-1)
    logits = agent_spec.agent.mean_action(th.from_numpy(observations.reshape(-1, 2)))
    return logits.softmax(dim=1)[:, 0].reshape(observations.shape[:2]).numpy()
