"""The ``force`` suite: pushes and wind on the main body."""

from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.suites.base import ConfigVariant, Suite, SuiteContext
from sb3_robust.evaluation.suites.curves import add_unit, create_curve
from sb3_robust.perturbations import Constant, PerturbationConfig, Push, Wind
from sb3_robust.simulators import get_main_body, get_shared_bodies

_PUSH_STRENGTHS = (0.25, 1, 2, 4, 8)
_WIND_SIGNS = {"wind forwards": 1.0, "wind backwards": -1.0}


def _create_conditions(context: SuiteContext) -> Iterator[Condition]:
    bodies = get_shared_bodies(context.task_env)
    body = get_main_body(bodies)
    settings = {"bodies": body, "units": "weight", "norm": "l2"}
    push_settings = {"attack": Constant(), "probability": 0.02, "duration": 5, **settings}
    yield from create_curve(f"push on {body}", Push, "epsilon", 0.2, _PUSH_STRENGTHS, **push_settings)
    if n_horizontal_axes := bodies.get_free_axes(body)[:2].sum():
        for kind, sign in _WIND_SIGNS.items():
            attack = Constant(sign if n_horizontal_axes == 1 else np.array([sign, 0.0]))
            yield from create_curve(kind, Wind, "epsilon", 0.02, (0.25, 1, 4, 16), attack=attack, **settings)


def _create_config_conditions(context: SuiteContext, config: PerturbationConfig) -> Iterator[Condition]:
    if (pushes := config.pushes) and pushes.force > 0:
        settings = pushes.compute_push_settings(context.task_env)
        kind, budget = f"push on {pushes.body}", settings.pop("epsilon")
        yield from add_unit(
            create_curve(kind, Push, "epsilon", budget, _PUSH_STRENGTHS, attack=Constant(), **settings), "N"
        )


FORCE_SUITE = Suite(
    "force",
    create_conditions=_create_conditions,
    description="External forces act on the main body. Epsilon is a multiple of the robot's weight. A push starts on "
    "2% of steps and lasts five steps.",
    config_variant=ConfigVariant(
        _create_config_conditions,
        "Pushes of epsilon newtons act in random directions. The body, the budget, the duration and the mean interval "
        "are those of the config.",
    ),
    is_default=True,
    is_default_condition=attrgetter("is_at_budget"),
    is_cacheable=True,
)
