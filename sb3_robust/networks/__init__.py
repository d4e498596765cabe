"""The networks and action distributions of MLP policies in NumPy, with closed-form gradients."""

from sb3_robust.networks.actor_critic import (
    NAN_CAUSES_HINT,
    ActorCritic,
    create_actor,
    create_distribution,
    create_mlps,
)
from sb3_robust.networks.compatibility import UnsupportedError, check_methods
from sb3_robust.networks.distributions import LOG_SQRT_2PI, ActionDistribution, Divergence
from sb3_robust.networks.features import Observations
from sb3_robust.networks.mlp import AutogradNetwork, Mlp, Network

__all__ = [
    "LOG_SQRT_2PI",
    "NAN_CAUSES_HINT",
    "ActionDistribution",
    "ActorCritic",
    "AutogradNetwork",
    "Divergence",
    "Mlp",
    "Network",
    "Observations",
    "UnsupportedError",
    "check_methods",
    "create_actor",
    "create_distribution",
    "create_mlps",
]
