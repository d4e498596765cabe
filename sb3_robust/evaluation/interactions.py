"""The pairs of physical parameters that lose more return together than the sum of their separate losses."""

from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from sb3_robust.evaluation.episode_table import SAMPLED_KIND, SAMPLED_PREFIX
from sb3_robust.evaluation.tolerance import MIN_REPORTED_LOSS, compute_losses

#: Only the parameters with the largest effects are paired, since each additional test weakens the others.
_MAX_PARAMETERS = 10
_MIN_QUADRANT_SIZE, _FALSE_POSITIVE_RATE = 5, 0.05


class Interaction(NamedTuple):
    """Two parameters, and the mean loss in each quadrant of their ranges, as a fraction of the clean return."""

    names: tuple[str, str]
    #: For each parameter, whether the upper half of its range is the harmful one.
    is_high: tuple[bool, bool]
    both_loss: float
    first_loss: float
    second_loss: float
    neither_loss: float

    @property
    def excess_loss(self) -> float:
        return self.both_loss - self.first_loss - self.second_loss + self.neither_loss


def select_parameter_samples(episodes: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the values of each sample of the whole ranges, and its mean loss over the agents in ``episodes``."""
    rows = episodes[(episodes["kind"] == SAMPLED_KIND) & (episodes["magnitude"] == 1)]
    values = rows.filter(regex=f"^{SAMPLED_PREFIX}").dropna(axis="columns")
    values = values.rename(columns=lambda name: name.removeprefix(SAMPLED_PREFIX))
    clean_means = rows.groupby("agent")["clean_return"].transform("mean")
    losses = pd.Series(compute_losses(rows["return"], rows["clean_return"], clean_means), rows.index)
    keys = [rows["condition"], rows["seed"]]
    return values.loc[:, values.nunique() > 1].groupby(keys).first(), losses.groupby(keys).mean().to_numpy()


def find_interactions(values: pd.DataFrame, losses: np.ndarray) -> list[Interaction]:
    """
    Test each pair of columns of ``values``, split at their medians, with Welch's test and Bonferroni's correction.

    :param values: Independent samples of the parameters, one per row.
    :param losses: The loss of each sample.
    :return: The significant interactions, by decreasing ``excess_loss``.
    """
    is_high = {str(name): (column > column.median()).to_numpy() for name, column in values.items()}
    effects = {name: abs(losses[flags].mean() - losses[~flags].mean()) for name, flags in is_high.items()}
    pairs = list(combinations(sorted(effects, key=effects.__getitem__, reverse=True)[:_MAX_PARAMETERS], 2))
    interactions = []
    for first, second in pairs:
        quadrants = {
            sides: losses[(is_high[first] == sides[0]) & (is_high[second] == sides[1])]
            for sides in product((False, True), repeat=2)
        }
        if min(map(len, quadrants.values())) < _MIN_QUADRANT_SIZE:
            continue
        side_a, side_b = max(quadrants, key=lambda sides: quadrants[sides].mean())
        means = [float(quadrants[sides].mean()) for sides in product((side_a, not side_a), (side_b, not side_b))]
        interaction = Interaction((first, second), (side_a, side_b), *means)
        if interaction.excess_loss > max(_compute_margin(list(quadrants.values()), len(pairs)), MIN_REPORTED_LOSS):
            interactions.append(interaction)
    return sorted(interactions, key=lambda interaction: -interaction.excess_loss)


def _compute_margin(quadrants: list[np.ndarray], test_count: int) -> float:
    """Return the size above which a contrast of the means of ``quadrants`` is significant."""
    counts = np.array(list(map(len, quadrants)))
    variances = np.array([losses.var(ddof=1) for losses in quadrants]) / counts + 1e-24
    degrees_of_freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    quantile = scipy.special.stdtrit(degrees_of_freedom, 1 - _FALSE_POSITIVE_RATE / 2 / test_count)
    return float(quantile * np.sqrt(variances.sum()))
