"""What the first screen of the report, the terminal and ``summary.json`` say about one task."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from sb3_robust.evaluation.episode_table import (
    DEFAULT_BUDGET_SOURCE,
    RANDOMIZED_KIND,
    SUCCESS_COLUMN,
    drop_tolerance_episodes,
    select_agent_episodes,
)
from sb3_robust.evaluation.interactions import Interaction, find_interactions, select_parameter_samples
from sb3_robust.evaluation.intervals import Estimate, estimate_mean
from sb3_robust.evaluation.statistics import select_summary_episodes
from sb3_robust.evaluation.weaknesses import (
    TOP_COUNT,
    Comparison,
    Ranking,
    Weakness,
    compare_methods,
    rank_weaknesses,
    select_method_weaknesses,
)

#: The position on a tolerance bar, in percent, of each multiple of the range.
_BAR_POSITIONS = {0: 0, 1: 65, 2: 83, 4: 100}
_ATTACK_SUITES = ("process", "observation", "learned")


class MethodFindings(NamedTuple):
    name: str
    agents: list[str]
    clean_return: Estimate | None
    #: The return if each episode samples the whole config.
    randomized_return: Estimate | None
    #: The lowest result of the suites that attack the state or the observations.
    attacked_return: Estimate | None
    #: The success rates that belong to ``clean_return`` and ``randomized_return``, or NaN.
    clean_success: float
    randomized_success: float
    weaknesses: list[Weakness]
    interactions: list[Interaction]
    #: The number of parameter samples from which ``interactions`` were estimated.
    sample_count: int

    @property
    def failure_count(self) -> int:
        """The number of weaknesses whose tolerance is within the range of the config."""
        return sum(weakness.is_within_range for weakness in self.weaknesses)


@dataclass(frozen=True, eq=False)
class Findings:
    """The weaknesses of each method in ``episodes``, the rows of one task."""

    episodes: pd.DataFrame

    @cached_property
    def ranking(self) -> Ranking:
        return rank_weaknesses(self.episodes)

    @cached_property
    def comparison(self) -> Comparison:
        return compare_methods(self.episodes, self.ranking)

    @cached_property
    def methods(self) -> list[MethodFindings]:
        groups = select_agent_episodes(self.episodes).groupby("method", sort=False)
        return [self._summarize_method(str(name), rows) for name, rows in groups]

    @property
    def top_ranking(self) -> Ranking:
        """The leading axes on which a method fails at some value. Each method adds a line, so fewer axes fit."""
        count = max(TOP_COUNT + 1 - len(self.methods), 3)
        axes = [
            axis
            for axis, by_method in self.ranking.items()
            if any(weakness.failing_value is not None or weakness.certain_loss for weakness in by_method.values())
        ]
        return {axis: self.ranking[axis] for axis in axes[:count]}

    @property
    def has_default_ranges(self) -> bool:
        return bool(self.ranking) and bool((self.episodes["budget_source"] == DEFAULT_BUDGET_SOURCE).any())

    @property
    def episode_count(self) -> int:
        """The number of episodes per agent at the range limit of the leading weakness."""
        return max(weakness.episodes["seed"].nunique() for weakness in next(iter(self.ranking.values())).values())

    def _summarize_method(self, name: str, episodes: pd.DataFrame) -> MethodFindings:
        is_clean = episodes["kind"].isna() & (episodes["suite"] == "nominal")
        clean_rows, randomized_rows = episodes[is_clean], episodes[episodes["kind"] == RANDOMIZED_KIND]
        if clean_rows.empty and (has_control := episodes["clean_return"].notna()).any():
            controls = episodes[has_control].drop_duplicates(["agent", "seed"])
            clean_rows = controls[["agent", "seed", "clean_return"]].rename(columns={"clean_return": "return"})
        summary_rows = select_summary_episodes(drop_tolerance_episodes(episodes))
        attack_rows = summary_rows[summary_rows["suite"].isin(_ATTACK_SUITES)]
        attacked_returns = [estimate_mean(rows) for _, rows in attack_rows.groupby("suite")]
        values, losses = select_parameter_samples(episodes)
        return MethodFindings(
            name,
            list(episodes["agent"].unique()),
            estimate_mean(clean_rows) if len(clean_rows) else None,
            estimate_mean(randomized_rows) if len(randomized_rows) else None,
            min(attacked_returns, default=None),
            _compute_success_rate(clean_rows),
            _compute_success_rate(randomized_rows),
            select_method_weaknesses(self.ranking, name),
            find_interactions(values, losses),
            len(losses) if values.shape[1] > 1 else 0,
        )


def compute_bar_position(weakness: Weakness) -> float:
    """Return the length of the bar of a tolerance, in percent. The scale is linear within the range."""
    strength = weakness.axis.compute_strength(weakness.tolerance)
    return round(float(np.interp(strength, list(_BAR_POSITIONS), list(_BAR_POSITIONS.values()))), 1)


def _compute_success_rate(episodes: pd.DataFrame) -> float:
    return float(episodes[SUCCESS_COLUMN].mean()) if SUCCESS_COLUMN in episodes else np.nan
