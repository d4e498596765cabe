"""95% confidence intervals of mean returns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

#: The variance that one source contributes to an estimate, and its degrees of freedom.
type VarianceComponent = tuple[float, int]


class Estimate(NamedTuple):
    """A value with the bounds of its 95% confidence interval. The bounds are NaN if there are too few samples."""

    value: float
    low: float
    high: float
    #: Whether the interval includes the variance between training seeds. Otherwise, it covers episodes only.
    covers_training_seeds: bool = True


def estimate_mean(
    episodes: pd.DataFrame, baseline_episodes: pd.DataFrame | None = None, column: str = "return"
) -> Estimate:
    """
    Estimate the mean return of a method, in which each agent has the same weight.

    :param episodes: The episodes of one method.
    :param baseline_episodes: The episodes of another method, whose mean return is subtracted.
    :param column: The column that is averaged.
    """
    matrices = [compute_return_matrix(episodes, column)]
    if baseline_episodes is not None:
        matrices.append(-compute_return_matrix(baseline_episodes, column))
    return estimate_sum_of_means([matrix.to_numpy() for matrix in matrices])


def compute_return_matrix(episodes: pd.DataFrame, column: str = "return") -> pd.DataFrame:
    """Return the means of ``column`` in ``episodes``, with one row per agent and one column per episode."""
    returns = episodes.groupby(["agent", "seed"])[column].mean(skipna=False)
    # The columns are ranks and not seeds, because the worst case of an agent may be a rerun on other seeds.
    ranks = returns.groupby("agent").cumcount()
    matrix = returns.set_axis([returns.index.get_level_values("agent"), ranks]).unstack()
    return matrix.loc[episodes["agent"].unique()]


def estimate_sum_of_means(matrices: Sequence[np.ndarray]) -> Estimate:
    """
    Estimate the sum of the means of ``matrices``, whose rows are independent agents and whose columns are paired.

    If a matrix has a single row, the result is the paired t-interval over the columns. Otherwise, it is the t-interval
    (for two matrices, Welch's) over the row means, with the variance that all agents share on one episode seed added.
    """
    episode_means = np.sum([matrix.mean(axis=0) for matrix in matrices], axis=0)
    mean, episode_count = float(episode_means.mean()), len(episode_means)
    episode_components = [_compute_mean_variance(episode_means)] if episode_count > 1 else []
    if any(len(matrix) == 1 for matrix in matrices):
        return create_t_interval(mean, episode_components)._replace(covers_training_seeds=False)
    components = [_compute_mean_variance(matrix.mean(axis=1)) for matrix in matrices]
    for variance, degrees_of_freedom in episode_components:
        # The residual variance is part of both the row means and the column means, and must be counted once.
        residual_variance = sum(map(_compute_residual_variance, matrices))
        components.append((max(variance - residual_variance, 0.0), degrees_of_freedom))
    return create_t_interval(mean, components)


def create_t_interval(value: float, components: Sequence[VarianceComponent]) -> Estimate:
    """Return the t-interval around ``value``, with the Welch-Satterthwaite degrees of freedom of ``components``."""
    margin = total_variance = sum(variance for variance, _ in components) if components else np.nan
    if total_variance > 0:
        degrees_of_freedom = 1 / sum((variance / total_variance) ** 2 / count for variance, count in components)
        margin = float(scipy.special.stdtrit(degrees_of_freedom, 0.975) * np.sqrt(total_variance))
    return Estimate(value, value - margin, value + margin)


def _compute_mean_variance(samples: np.ndarray) -> VarianceComponent:
    return float(samples.var(ddof=1) / len(samples)), len(samples) - 1


def _compute_residual_variance(matrix: np.ndarray) -> float:
    """Return the variance that the interaction of rows and columns contributes to the mean of ``matrix``."""
    residuals = matrix - matrix.mean(axis=0) - matrix.mean(axis=1, keepdims=True) + matrix.mean()
    return float(np.square(residuals).sum() / np.prod(np.subtract(matrix.shape, 1)) / matrix.size)
