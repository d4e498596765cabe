"""The critic class of each baseline name. The keyword-only arguments of a class are the options of the baseline."""

import inspect
from collections.abc import Mapping

from sb3_robust.baselines.critics.base import Critic
from sb3_robust.baselines.critics.clock import ClockCritic
from sb3_robust.baselines.critics.lookahead import LookaheadCritic
from sb3_robust.baselines.critics.lstm import LstmCritic
from sb3_robust.baselines.critics.meta import MetaCritic
from sb3_robust.baselines.critics.multi import MultiCritic
from sb3_robust.baselines.critics.present import PresentCritic
from sb3_robust.baselines.critics.replay import ReplayCritic
from sb3_robust.baselines.critics.state import StateCritic
from sb3_robust.common.validation import check_choice

BASELINES: dict[str, type[Critic]] = {
    "lookahead": LookaheadCritic,
    "lstm": LstmCritic,
    "multi": MultiCritic,
    "meta": MetaCritic,
    "replay": ReplayCritic,
    "clock": ClockCritic,
    "state": StateCritic,
    "present": PresentCritic,
}


def resolve_critic_options(baseline: str, options: Mapping[str, object]) -> dict[str, object]:
    """Validate ``baseline`` and the keys of ``options``, and return the options merged with their defaults."""
    parameters = inspect.signature(BASELINES[check_choice("baseline", baseline, BASELINES)]).parameters
    defaults = {
        name: parameter.default for name, parameter in parameters.items() if parameter.kind is parameter.KEYWORD_ONLY
    }
    return defaults | {check_choice(f"{baseline} option", name, defaults): value for name, value in options.items()}
