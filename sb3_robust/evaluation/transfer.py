"""How much return a choice of policy per env can gain in a family, according to the ``transfer`` suite."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sb3_robust.evaluation.episode_table import is_transfer_episode


class TransferSummary(NamedTuple):
    #: The mean return of each agent (row) in each training env (column).
    matrix: pd.DataFrame
    #: The mean return over the training envs, if each env uses its best agent.
    best_per_env: float
    #: The mean return over the training envs, if all envs use the same best agent.
    best_single: float
    #: Whether the agents were selected on other episodes than those that gave the two returns.
    is_cross_validated: bool

    @property
    def gap(self) -> float:
        return self.best_per_env - self.best_single


def summarize_transfer(episodes: pd.DataFrame) -> TransferSummary | None:
    """
    Summarize the ``transfer`` suite in ``episodes``, the rows of one task. Return ``None`` if it did not run.

    The maximum of noisy means would show a gap even among equal agents. The best agents are therefore selected on one
    half of the episode seeds and measured on the other half, in both directions.
    """
    if (episodes := episodes[is_transfer_episode(episodes)]).empty:
        return None

    def compute_matrix(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.groupby(["agent", "member"])["return"].mean(skipna=False).unstack().loc[episodes["agent"].unique()]

    seeds = np.unique(episodes["seed"])
    halves = (seeds[::2], seeds[1::2]) if len(seeds) > 1 else (seeds, seeds)
    matrices = np.array([compute_matrix(episodes[episodes["seed"].isin(half)]) for half in halves])
    scores, other_matrices = np.nan_to_num(matrices, nan=-np.inf, neginf=-np.inf), matrices[::-1]
    best_per_env = np.take_along_axis(other_matrices, scores.argmax(axis=1, keepdims=True), axis=1)
    best_single = other_matrices[[0, 1], scores.mean(axis=2).argmax(axis=1)]
    return TransferSummary(
        compute_matrix(episodes), float(best_per_env.mean()), float(best_single.mean()), len(seeds) > 1
    )
