"""
The test conditions of docs/results/robust.md, and the measures that it reports. They were fixed before any tuning.

Pass this module to `--gym-packages`. Each suite here consists of conditions of a built-in suite, at its default budget.
"""

from dataclasses import replace

import pandas as pd

from sb3_robust.evaluation import Suite, register_suite
from sb3_robust.evaluation.suites.registry import get_registered_suites

SUITES = {suite.name: suite for suite in get_registered_suites()}
GRADIENT_ATTACKS = ("arpl", "critic", "mad")
#: Neither `robust` nor `domain-randomization` trains with these kinds. The default config has no sensor bias.
UNTRAINED_KINDS = {
    "sensor": ("bias", "dropout", "stuck"),
    "action": ("noise", "takeover"),
    "force": ("wind forwards", "wind backwards"),
}
GROUPS = ["randomized", "adversarial", "untrained"]


def register_subset(prefix: str, suite: Suite, kinds: tuple[str, ...]) -> str:
    """Register the conditions of `suite` that are of `kinds` and at the budget, and return the name of the subset."""

    def create_conditions(context):
        return [each for each in suite.create_conditions(context) if each.is_at_budget and each.kind in kinds]

    name = f"{prefix}-{suite.name}"
    register_suite(
        replace(suite, name=name, create_conditions=create_conditions, config_variant=None, is_default=False)
    )
    return name


ATTACK_SUITES = [register_subset("attack", SUITES[name], GRADIENT_ATTACKS) for name in ("observation", "process")]
UNTRAINED_SUITES = [register_subset("untrained", SUITES[name], kinds) for name, kinds in UNTRAINED_KINDS.items()]
TEST_SUITES = ["nominal", "randomized", *ATTACK_SUITES, "learned", *UNTRAINED_SUITES]


def compute_returns(episodes: pd.DataFrame) -> pd.DataFrame:
    """
    Return one row per agent, with its clean return, its return in each of `GROUPS`, and their mean as `perturbed`.

    `adversarial` is the mean, over the observation, process and learned suites, of the return under the suite's
    strongest attack. `untrained` is the mean over its conditions.
    """
    # A rerun of a worst case has a `detail`, and would give its condition more weight.
    episodes = episodes[episodes["detail"].isna()]
    means = episodes.groupby(["method", "agent", "suite", "condition"], sort=False)["return"].mean()
    minima = means.groupby(["method", "agent", "suite"], sort=False).min().unstack()
    attack_suites = minima.columns.intersection([*ATTACK_SUITES, "learned"])
    is_untrained = means.index.get_level_values("suite").isin(UNTRAINED_SUITES)
    returns = minima[["nominal", "randomized", *attack_suites]].rename(columns={"nominal": "clean"})
    returns["adversarial"] = minima[attack_suites].mean(axis=1)
    returns["untrained"] = means[is_untrained].groupby(["method", "agent"]).mean()
    return returns.assign(perturbed=returns[GROUPS].mean(axis=1))
