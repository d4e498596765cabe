"""The NumPy view of an SB3 ``ActorCriticPolicy``."""

import math

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import (
    BernoulliDistribution,
    CategoricalDistribution,
    DiagGaussianDistribution,
    MultiCategoricalDistribution,
)
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.torch_layers import MlpExtractor
from torch import nn

from sb3_robust.networks.compatibility import UnsupportedError, check_methods
from sb3_robust.networks.distributions import ActionDistribution, Bernoulli, Categorical, Gaussian
from sb3_robust.networks.features import create_preprocessor
from sb3_robust.networks.mlp import Mlp, Network

NAN_CAUSES_HINT = "Either the env returned NaN or infinity, which VecCheckNan detects, or training diverged."
_DISTRIBUTION_CLASSES = (
    DiagGaussianDistribution,
    CategoricalDistribution,
    MultiCategoricalDistribution,
    BernoulliDistribution,
)
#: The methods of a policy that ``ActorCritic`` replaces.
_FORWARD_METHODS = (
    "forward",
    "evaluate_actions",
    "predict_values",
    "get_distribution",
    "extract_features",
    "obs_to_tensor",
    "_get_action_dist_from_latent",
    "_compute_latent_and_values",
)


class ActorCritic:
    """
    The actor, the critic and the action distribution of ``policy``. They share memory with its parameters.

    Each network reads the leading ``input_size`` columns of the inputs, so trailing columns can be inputs of the critic
    only. A policy class that overrides the forward pass opts in by defining ``create_networks()``, which returns the
    actor as an :class:`Mlp` and the critic as a :class:`Network`.

    :raises UnsupportedError: If ``policy`` computes anything else, or has hooks that NumPy would bypass.
    """

    actor: Mlp
    critic: Network

    def __init__(self, policy: ActorCriticPolicy) -> None:
        declaring_classes = (cls for cls in type(policy).__mro__ if "create_networks" in vars(cls))
        check_methods(policy, next(declaring_classes, ActorCriticPolicy), _FORWARD_METHODS)
        if type(policy.action_dist) not in _DISTRIBUTION_CLASSES:
            raise UnsupportedError(f"the policy uses {type(policy.action_dist).__name__}")
        #: Maps a batch of observations to the inputs of the networks.
        self.preprocess_observations = create_preprocessor(policy)
        _check_hooks(policy)
        self.actor, self.critic = getattr(type(policy), "create_networks", create_mlps)(policy)
        self.distribution, self._policy = create_distribution(policy), policy

    @property
    def parameters(self) -> list[th.Tensor]:
        """The parameters on which the outputs depend."""
        return [*self.distribution.parameters, *self.actor.parameters, *self.critic.parameters]

    # Like torch, ignore underflows and overflows, whatever the user has passed to `np.seterr`.
    @np.errstate(all="ignore")
    def sample_actions(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return an action for each row of ``inputs``, with the shape of the action space, and its log probability."""
        outputs = self.actor.run_training_pass(inputs)[0]
        if math.isnan(np.vdot(outputs, outputs)):
            raise ValueError(f"The policy's output is NaN. {NAN_CAUSES_HINT}")
        actions, log_probs = self.distribution.sample_actions(outputs)
        return actions.reshape(-1, *(self._policy.action_space.shape or ())), log_probs

    @np.errstate(all="ignore")
    def compute_values(self, inputs: np.ndarray) -> np.ndarray:
        """
        Return the values for ``inputs``, with shape ``(batch_size, 1)``.

        If the critic has further inputs, return zeros. The rollout buffer then appends those inputs at the end of the
        rollout, and computes the values.
        """
        if inputs.shape[1] < self.critic.input_size:
            return np.zeros((len(inputs), 1), np.float32)
        return self.critic.run_training_pass(inputs)[0]


def create_mlps(policy: ActorCriticPolicy, extractor_class: type[MlpExtractor] = MlpExtractor) -> tuple[Mlp, Mlp]:
    """Return the actor and the critic of ``policy``, whose ``mlp_extractor`` must have the type ``extractor_class``."""
    return create_actor(policy, extractor_class), Mlp([*_get_layers(policy.mlp_extractor.value_net), policy.value_net])


def create_actor(policy: ActorCriticPolicy, extractor_class: type[MlpExtractor] = MlpExtractor) -> Mlp:
    """Return the actor of ``policy``, whose ``mlp_extractor`` must have the type ``extractor_class``."""
    if type(extractor := policy.mlp_extractor) is not extractor_class:
        raise UnsupportedError(f"the policy's mlp_extractor is a {type(extractor).__name__}")
    return Mlp([*_get_layers(extractor.policy_net), policy.action_net])


def create_distribution(policy: BasePolicy) -> ActionDistribution:
    """
    Return the action distribution of ``policy``.

    For continuous actions without a state-independent standard deviation, return a Gaussian with a variance of 1.
    """
    match policy.action_space:
        case spaces.Discrete(n=category_count):
            return Categorical([int(category_count)])
        case spaces.MultiDiscrete(nvec=category_counts):
            return Categorical(category_counts.tolist())
        case spaces.MultiBinary():
            return Bernoulli()
    if isinstance(policy, ActorCriticPolicy) and isinstance(policy.action_dist, DiagGaussianDistribution):
        return Gaussian(policy.log_std)
    return Gaussian(th.zeros(spaces.flatdim(policy.action_space)))


def _get_layers(network: nn.Module) -> list[nn.Module]:
    return list(network) if type(network) is nn.Sequential else [network]


def _check_hooks(module: nn.Module) -> None:
    has_hooks = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
    if has_hooks or module._backward_pre_hooks or "forward" in vars(module):
        raise UnsupportedError(f"the policy's {type(module).__name__} module has a hook")
    for child in module._modules.values():
        if child is not None:
            _check_hooks(child)
