"""Statistics of an episode table."""

import numpy as np
import pandas as pd

from sb3_robust.evaluation.episode_table import TOLERANCE_KIND, WORST_CASE_KIND, select_agent_episodes

_CVAR_FRACTION = 0.1
_MAX_FAILURE_RATE = 0.1
#: The suites whose budget admits every observation perturbation with the same or a smaller ``epsilon``.
_OBSERVATION_SUITES = ("observation", "learned")


def select_summary_episodes(table: pd.DataFrame) -> pd.DataFrame:
    """
    Return the rows of ``table`` from which the summary of each agent and suite is computed.

    These are the rows of the condition with the lowest mean return within the suite's budget. If that condition belongs
    to another suite, its rows are returned with ``suite`` replaced. A suite without a budget keeps all of its rows.
    """
    selections = [table[:0]]
    for _, agent_episodes in table.groupby("agent", sort=False):
        for suite, episodes in agent_episodes.groupby("suite", sort=False):
            candidates = _select_candidates(agent_episodes, str(suite))
            conditions = [rows for _, rows in candidates.groupby(["suite", "condition"], sort=False)]
            selections.append(min(conditions, key=_get_severity_key, default=episodes).assign(suite=suite))
    return pd.concat(selections, ignore_index=True)


def worst_cases(table: pd.DataFrame) -> pd.DataFrame:
    """
    Compute the mean return of each agent in the worst case of each suite.

    The worst case is the lowest mean return of any condition in ``table`` that is within the suite's budget.

    :param table: The result of ``evaluate`` or of ``read_episodes``.
    :return: One row per agent and one column per suite. For a suite that perturbs nothing, the value is the mean over
        all its episodes.
    """
    episodes = select_summary_episodes(select_agent_episodes(table))
    return episodes.groupby(["agent", "suite"], sort=False)["return"].mean(skipna=False).unstack(sort=False)


def scale_return(clean_return: float, fraction: float) -> float:
    """
    Return ``clean_return`` reduced by ``(1 - fraction) * abs(clean_return)``.

    For example, ``fraction=0.7`` maps 100 to 70, and -100 to -130.
    """
    return clean_return - (1.0 - fraction) * abs(clean_return)


def find_halving_magnitude(returns_by_magnitude: pd.Series, clean_return: float) -> float:
    """Return the interpolated magnitude at which the return first falls to half of ``clean_return``, or infinity."""
    threshold, curve = scale_return(clean_return, 0.5), returns_by_magnitude.sort_index()
    previous_magnitude, previous_return = 0.0, clean_return
    for magnitude, mean_return in zip(curve.index, curve, strict=True):
        if mean_return < threshold:
            return float(np.interp(threshold, [mean_return, previous_return], [magnitude, previous_magnitude]))
        previous_magnitude, previous_return = magnitude, mean_return
    return np.inf


def compute_cvar(returns: pd.Series) -> float:
    """Return the mean of the lowest 10% of ``returns``."""
    return float(returns.nsmallest(max(1, round(_CVAR_FRACTION * len(returns)))).mean())


def find_failures(episodes: pd.DataFrame) -> pd.Series:
    """Return whether each episode loses more than half of the absolute value of its agent's mean ``clean_return``."""
    # `return` is compared with the `clean_return` of the same seed, since the initial state affects both.
    max_loss = 0.5 * episodes.groupby("agent")["clean_return"].transform("mean").abs()
    return ~(episodes["return"] >= episodes["clean_return"] - max_loss)


def find_tolerance(episodes: pd.DataFrame) -> float:
    """Return the largest ``magnitude`` up to which at most 10% of ``episodes`` fail at each magnitude, or 0."""
    is_tolerated = (find_failures(episodes).groupby(episodes["magnitude"]).mean() <= _MAX_FAILURE_RATE).cummin()
    return float(max(is_tolerated.index[is_tolerated], default=0.0))


def find_threshold_failures(table: pd.DataFrame, threshold: float, is_fraction: bool) -> list[str]:
    """
    Return a message for each agent and suite whose worst-case return is below ``threshold``.

    ``threshold`` is a fraction of ``clean_return`` if ``is_fraction`` is true, and otherwise in units of return.
    """
    messages = []
    summary_episodes = select_summary_episodes(select_agent_episodes(table))
    for (agent, suite), episodes in summary_episodes.groupby(["agent", "suite"], sort=False):
        if is_fraction and episodes["clean_return"].isna().any():
            raise ValueError(
                f"A percentage threshold requires clean_return, which the {suite} suite does not measure. "
                "Add the nominal suite."
            )
        mean_return = episodes["return"].mean(skipna=False)
        min_return = scale_return(episodes["clean_return"].mean(), threshold) if is_fraction else threshold
        # The comparison is negated, so that a NaN `mean_return` is a failure.
        if not mean_return >= min_return:
            messages.append(f"{agent}: the {suite} suite has return {mean_return:.6g}, which is below {min_return:.6g}")
    return messages


def _select_candidates(episodes: pd.DataFrame, suite: str) -> pd.DataFrame:
    """Return the ``episodes`` of one agent that are within the budget of ``suite``."""
    suites, is_rerun = episodes["suite"], episodes["kind"] == WORST_CASE_KIND
    is_candidate = (suites == suite) & (episodes["strength"] <= 1)
    if (is_searched := is_candidate & (episodes["kind"] == TOLERANCE_KIND)).any():
        # Only the range limits have the same episodes for all agents. Those with few episodes lose little.
        is_limit = is_searched & (episodes["strength"] == 1)
        episode_counts = is_limit.groupby(episodes["condition"]).transform("sum")
        return episodes[is_limit & (episode_counts == episode_counts.max())]
    if suite in _OBSERVATION_SUITES and is_candidate.any():
        units = episodes["unit"].fillna("") if "unit" in episodes else pd.Series("", episodes.index)
        is_candidate |= (
            (suites.isin(_OBSERVATION_SUITES) | (suites == "sensor") & (episodes["kind"] == "bias"))
            & (units == units[is_candidate].iloc[0])
            & (episodes["epsilon"] <= episodes["epsilon"][is_candidate].max())
        )
    is_rerun &= (suites == suite) | episodes["detail"].isin(episodes["condition"][is_candidate])
    return episodes[is_candidate | is_rerun]


def _get_severity_key(episodes: pd.DataFrame) -> tuple[float, bool]:
    """Return a key that is lowest for the lowest mean return. NaN is lowest, and the rerun wins a tie."""
    mean_return = episodes["return"].mean(skipna=False)
    return -np.inf if np.isnan(mean_return) else mean_return, episodes["kind"].iloc[0] != WORST_CASE_KIND
