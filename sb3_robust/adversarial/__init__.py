"""Callbacks that train unmodified SB3 algorithms against an adversary."""

from sb3_robust.adversarial.adversary_callback import AdversaryCallback, get_appended_parameter_count, iter_callbacks
from sb3_robust.adversarial.attack_training import DEFAULT_ADVERSARY_STEPS, check_learned_attack_space, train_adversary
from sb3_robust.adversarial.curriculum import CurriculumCallback
from sb3_robust.adversarial.learned_attack import LearnedAttack
from sb3_robust.adversarial.smoothness import SmoothnessCallback
from sb3_robust.adversarial.two_player import AtlaCallback, RarlCallback, TwoPlayerCallback

__all__ = [
    "DEFAULT_ADVERSARY_STEPS",
    "AdversaryCallback",
    "AtlaCallback",
    "CurriculumCallback",
    "LearnedAttack",
    "RarlCallback",
    "SmoothnessCallback",
    "TwoPlayerCallback",
    "check_learned_attack_space",
    "get_appended_parameter_count",
    "iter_callbacks",
    "train_adversary",
]
