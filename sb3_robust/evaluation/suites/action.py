"""The ``action`` suite: noisy, replaced and delayed actions."""

from collections.abc import Iterator
from operator import attrgetter

from gymnasium import spaces

from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.suites.base import ConfigVariant, Suite, SuiteContext
from sb3_robust.evaluation.suites.curves import create_curve, create_latency_curve
from sb3_robust.perturbations import ActionDelay, ActionNoise, ActionTakeover


def _create_conditions(context: SuiteContext) -> Iterator[Condition]:
    space = context.task_env.action_space
    if isinstance(space, spaces.Box) and space.is_bounded():
        yield from create_curve("noise", ActionNoise, "epsilon", 0.2, (0.5, 1, 2, 4), units="range")
    else:
        context.skip_perturbation("action noise", "the action space is not a bounded Box")
    yield from create_curve("takeover", ActionTakeover, "probability", 0.05, (0.25, 1, 4, 16))
    yield from create_curve("delay", ActionDelay, "delay", 1, (1, 2, 4))


ACTION_SUITE = Suite(
    "action",
    create_conditions=_create_conditions,
    description="Actions are perturbed by up to epsilon times half their range, replaced by random actions, or delayed "
    "by a number of steps.",
    config_variant=ConfigVariant(
        lambda context, config: create_latency_curve(ActionDelay, config.action_latency),
        "Actions are delayed. The budget is the largest action latency in the config.",
    ),
    is_default=True,
    is_default_condition=attrgetter("is_at_budget"),
    is_cacheable=True,
)
