"""A model of the perturbations under which the agent fails, from the recent training episodes."""

from collections import deque
from typing import TypedDict

import numpy as np
import pandas as pd

from sb3_robust.perturbations import SampledEpisode

_WINDOW_SIZE = 2000
_MIN_EPISODES, _MIN_CLEAN_EPISODES = 200, 10
_RIDGE_PENALTY = 10.0
#: An episode fails if it loses this fraction of the reward rate of the median unperturbed episode.
_MAX_LOSS_FRACTION = 0.5
#: A range is infeasible if it has this many episodes, and this fraction of them fails.
_MIN_RANGE_EPISODES, _MIN_INFEASIBLE_RATE = 30, 0.8


class InfeasibleRange(TypedDict):
    name: str
    low: float
    high: float
    failure_rate: float
    n_episodes: int


class FailureModel:
    """Stores the last ``_WINDOW_SIZE`` episodes, so that the estimates follow the agent as it learns."""

    def __init__(self) -> None:
        self.episodes: deque[SampledEpisode] = deque(maxlen=_WINDOW_SIZE)

    def fit_coefficients(self) -> np.ndarray | None:
        """Return the ridge regression of the failures on the features, or ``None`` if there are too few episodes."""
        if (failures := self._detect_failures()) is None:
            return None
        features = np.array([episode.features for episode in self.episodes])
        # The first feature is constant, and has no penalty.
        penalties = _RIDGE_PENALTY * (np.arange(features.shape[1]) > 0)
        return np.linalg.solve(features.T @ features + np.diag(penalties), features.T @ failures)

    def find_infeasible_ranges(self) -> list[InfeasibleRange]:
        """Return the ranges at either end of a perturbation in which most episodes fail, the worst first."""
        if (failures := self._detect_failures()) is None:
            return []
        table, ranges = pd.DataFrame([episode.values for episode in self.episodes]), list[InfeasibleRange]()
        while candidates := [each for name in table for each in _find_failing_tails(table[name].dropna(), failures)]:
            worst = max(candidates, key=lambda each: each["n_episodes"] * (each["failure_rate"] - _MIN_INFEASIBLE_RATE))
            ranges.append(worst)
            # These failures are explained, and must not be attributed to another perturbation too.
            table = table[~table[worst["name"]].between(worst["low"], worst["high"])]
        return ranges

    def _detect_failures(self) -> np.ndarray | None:
        clean_rates = [episode.reward_rate for episode in self.episodes if not episode.values]
        if len(self.episodes) < _MIN_EPISODES or len(clean_rates) < _MIN_CLEAN_EPISODES:
            return None
        clean_rate, rates = np.median(clean_rates), np.array([episode.reward_rate for episode in self.episodes])
        return (rates < clean_rate - _MAX_LOSS_FRACTION * abs(clean_rate)).astype(float)


def _find_failing_tails(values: pd.Series, failures: np.ndarray) -> list[InfeasibleRange]:
    """Return the lowest and the highest range of ``values`` with the most failures above ``_MIN_INFEASIBLE_RATE``."""
    groups, tails = pd.Series(failures[values.index], values.index).groupby(values).agg(["sum", "count"]), []
    for ordered_groups in (groups, groups[::-1]) if len(groups) > 1 else ():
        totals = ordered_groups.cumsum()
        excess = totals["sum"] - _MIN_INFEASIBLE_RATE * totals["count"]
        if len(excess := excess[(excess > 0) & (totals["count"] >= _MIN_RANGE_EPISODES)]):
            tail = totals.loc[: excess.index[int(excess.argmax())]]
            (low, high), (n_failures, count) = sorted(tail.index[[0, -1]].astype(float)), tail.iloc[-1]
            rate, name = float(n_failures / count), str(values.name)
            tails.append(InfeasibleRange(name=name, low=low, high=high, failure_rate=rate, n_episodes=int(count)))
    return tails
