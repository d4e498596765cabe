"""Statistics across tasks, as Agarwal et al. (2021) define them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy

from sb3_robust.evaluation.episode_table import get_task_names, select_agent_episodes
from sb3_robust.evaluation.intervals import Estimate, create_t_interval
from sb3_robust.evaluation.statistics import worst_cases

#: For each task, the score of each training seed.
type TaskScores = Sequence[np.ndarray]

_COLUMNS = [f"{name}{suffix}" for name in ("iqm", "improvement") for suffix in ("", "_low", "_high")]


def summarize_tasks(tables: pd.DataFrame | Sequence[pd.DataFrame]) -> pd.DataFrame:
    """
    Compute the interquartile mean (IQM) and the probability of improvement of each method across tasks.

    The baseline is the first method that has agents in all tasks. The score of an agent is its result in
    ``worst_cases``, scaled so that the baseline's clean return in that task is 1 and half of that return is 0.5.

    :param tables: One or more results of ``evaluate`` or of ``read_episodes``. A task is a combination of ``env`` and
        ``env_kwargs``.
    :return: One row per suite and method that all tasks have. The columns are ``iqm`` and ``improvement``, the
        probability that an agent outscores an agent of the baseline. The suffixes ``_low`` and ``_high`` give their 95%
        intervals, which are NaN if a task has a single training seed.
    """
    episodes = select_agent_episodes(tables if isinstance(tables, pd.DataFrame) else merge_tables(tables))
    tasks = [task_episodes for _, task_episodes in episodes.groupby(get_task_names(episodes), sort=False)]
    methods, suites = (
        [name for name in episodes[column].unique() if all((task[column] == name).any() for task in tasks)]
        for column in ("method", "suite")
    )
    score_tables = [_compute_scores(task, methods[0]) for task in tasks] if methods else []
    rows = {}
    for suite in suites:
        scores = {method: [table.loc[[method], suite].to_numpy() for table in score_tables] for method in methods}
        for method in methods:
            improvement = estimate_improvement(scores[method], scores[methods[0]])[:3]
            rows[suite, method] = [
                *estimate_iqm(scores[method])[:3],
                *([np.nan] * 3 if method == methods[0] else improvement),
            ]
    return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(rows, names=["suite", "method"]), _COLUMNS)


def merge_tables(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate episode tables of different tasks. If agent names collide, the task becomes their prefix."""
    task_names = pd.Index([name for table in tables for name in get_task_names(table).unique()])
    if task_names.has_duplicates:
        raise ValueError(
            f"Each task must be in one table, got {task_names[task_names.duplicated()][0]} in several. "
            "Evaluate its agents together, so that they get the same perturbations."
        )
    table = pd.concat(tables, ignore_index=True)
    if (get_task_names(table).groupby(table["agent"]).nunique() > 1).any():
        table["agent"] = get_task_names(table) + ": " + table["agent"]
    return table


def estimate_iqm(scores: TaskScores) -> Estimate:
    """Estimate the IQM. The interval is a t-interval from a jackknife over the training seeds of each task."""
    iqm = _compute_iqm(scores)
    if min(map(len, scores)) == 1:
        return Estimate(iqm, np.nan, np.nan)
    components = []
    for task_index, task_scores in enumerate(scores):
        replicates = [
            _compute_iqm([*scores[:task_index], np.delete(task_scores, index), *scores[task_index + 1 :]])
            for index in range(len(task_scores))
        ]
        components.append((float(np.var(replicates)) * (len(replicates) - 1), len(replicates) - 1))
    return create_t_interval(iqm, components)


def estimate_improvement(scores: TaskScores, baseline_scores: TaskScores) -> Estimate:
    """
    Estimate the mean over the tasks of the probability that a score exceeds a baseline score. A tie counts as 0.5.

    The interval is Wilson's, with the sample size at which it has the variance of the Mann-Whitney statistic. Unlike a
    bootstrap interval, it has a positive width if all scores exceed all baseline scores.
    """
    outcomes = [(np.sign(np.subtract.outer(*pair)) + 1) / 2 for pair in zip(scores, baseline_scores, strict=True)]
    probability = float(np.mean([matrix.mean() for matrix in outcomes]))
    if any(1 in matrix.shape for matrix in outcomes):
        return Estimate(probability, np.nan, np.nan)
    sample_size = len(outcomes) ** 2 / sum((sum(matrix.shape) + 1) / (3 * matrix.size) for matrix in outcomes)
    weight = scipy.special.ndtri(0.975) ** 2 / sample_size
    center = (probability + weight / 2) / (1 + weight)
    margin = np.sqrt(weight * probability * (1 - probability) + weight**2 / 4) / (1 + weight)
    return Estimate(probability, float(center - margin), float(center + margin))


def _compute_iqm(scores: TaskScores) -> float:
    """Return the mean of the middle half of ``scores``, in which each task has the same total weight."""
    values = np.concatenate(scores)
    weights = np.concatenate([np.full(len(task_scores), 1 / len(task_scores) / len(scores)) for task_scores in scores])
    order = values.argsort()
    quantiles = np.cumulative_sum(weights[order], include_initial=True).clip(0.25, 0.75)
    return float(2 * np.diff(quantiles) @ values[order])


def _compute_scores(episodes: pd.DataFrame, baseline_method: str) -> pd.DataFrame:
    """Return the scores of one task, with one row per agent, indexed by method, and one column per suite."""
    returns = worst_cases(episodes)
    baseline_episodes = episodes[episodes["method"] == baseline_method]
    # Without `clean_return`, as in the `unseen` suite, the episodes themselves are unperturbed.
    clean_returns = baseline_episodes["clean_return"].fillna(baseline_episodes["return"])
    clean_return = clean_returns.groupby(baseline_episodes["agent"]).mean().mean()
    scores = 1 + (returns - clean_return) / (abs(clean_return) or np.nan)
    return scores.set_axis(returns.index.map(episodes.groupby("agent")["method"].first().to_dict()))
