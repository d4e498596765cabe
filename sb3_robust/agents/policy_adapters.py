"""Differentiable actions and values for each family of policies in SB3 and sb3-contrib."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Final, NamedTuple, cast

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.ars.policies import ARSPolicy
from sb3_contrib.common.maskable.distributions import MaskableMultiCategoricalDistribution
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.crossq.policies import CrossQPolicy
from sb3_contrib.qrdqn.policies import QRDQNPolicy
from sb3_contrib.tqc.policies import TQCPolicy
from stable_baselines3.common.distributions import DiagGaussianDistribution, StateDependentNoiseDistribution
from stable_baselines3.common.policies import (
    ActorCriticCnnPolicy,
    ActorCriticPolicy,
    BasePolicy,
    MultiInputActorCriticPolicy,
)
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch.distributions import Bernoulli, Categorical

from sb3_robust.agents.saturation import SATURATED_SLOPE
from sb3_robust.common.protocols import DeclaresSb3Actor
from sb3_robust.common.spaces import is_flat_box
from sb3_robust.networks import ActorCritic, Mlp, UnsupportedError, create_distribution

_SB3_ON_POLICY_CLASSES = (ActorCriticPolicy, ActorCriticCnnPolicy, MultiInputActorCriticPolicy)


class NumpyNetworks(NamedTuple):
    """The NumPy implementations of a policy's networks. A network that is not a supported MLP is ``None``."""

    actor: Mlp | None = None
    critic: Mlp | None = None


class PolicyAdapter[Policy: BasePolicy = BasePolicy](ABC):
    """A common interface for the policies of all algorithms. Its methods take preprocessed observations."""

    has_critic: ClassVar[bool] = True

    def __init__(self, policy: Policy) -> None:
        self.policy: Final = policy
        self.is_continuous = isinstance(policy.action_space, spaces.Box)

    @abstractmethod
    def compute_mean_actions(self, inputs: PyTorchObs) -> th.Tensor:
        """Return the unclipped mean actions or, for discrete actions, the centered logits."""

    @abstractmethod
    def compute_values(self, inputs: PyTorchObs, true_inputs: PyTorchObs) -> th.Tensor:
        """Return Q(``true_inputs``, policy(``inputs``)) for a Q-function, or V(``inputs``) for a state-value critic."""

    def create_divergence_gradient(self, reference_actions: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """
        Return a function that maps ``actions`` to the gradient of the KL divergence KL(reference || policy).

        ``reference_actions`` and ``actions`` are the results of :meth:`compute_mean_actions` for the two distributions.
        """
        distribution = create_distribution(self.policy)
        return lambda actions: distribution.compute_divergence(reference_actions, actions).gradient

    def create_numpy_networks(self) -> NumpyNetworks:
        return NumpyNetworks()


class OnPolicyAdapter(PolicyAdapter[ActorCriticPolicy | MaskableActorCriticPolicy]):
    """The adapter for PPO, A2C, TRPO and MaskablePPO."""

    def __init__(self, policy: ActorCriticPolicy | MaskableActorCriticPolicy) -> None:
        super().__init__(policy)
        # An unknown subclass may override any method, so the layers of such a `policy` cannot be called directly.
        has_sb3_actor = type(policy) in _SB3_ON_POLICY_CLASSES or (
            isinstance(policy, DeclaresSb3Actor) and policy.has_sb3_actor
        )
        self._is_gaussian_mlp = (
            has_sb3_actor
            and not policy.squash_output
            and type(policy.action_dist) is DiagGaussianDistribution
            and policy.features_extractor_class is FlattenExtractor
            and is_flat_box(policy.observation_space)
        )

    def create_numpy_networks(self) -> NumpyNetworks:
        if not self._is_gaussian_mlp:
            return NumpyNetworks()
        try:
            actor_critic = ActorCritic(cast(ActorCriticPolicy, self.policy))
        except UnsupportedError:
            return NumpyNetworks()
        critic = actor_critic.critic
        return NumpyNetworks(actor_critic.actor, critic if isinstance(critic, Mlp) else None)

    def compute_mean_actions(self, inputs: PyTorchObs) -> th.Tensor:
        policy = self.policy
        if self._is_gaussian_mlp:
            # Skip `get_distribution`, since constructing the distribution takes longer than the actor's forward pass.
            return policy.action_net(policy.mlp_extractor.forward_actor(cast(th.Tensor, inputs)))
        distribution = policy.get_distribution(inputs)
        if isinstance(distribution, StateDependentNoiseDistribution) and distribution.bijector is not None:
            return _squash_actions(distribution.distribution.mean)
        if self.is_continuous:
            return distribution.mode()
        components: object
        if isinstance(distribution, MaskableMultiCategoricalDistribution):
            components = distribution.distributions
        else:
            components = distribution.distribution
        if isinstance(components, Bernoulli):
            return components.logits
        categoricals = cast(list[Categorical], components if isinstance(components, list) else [components])
        return th.cat([_center_logits(categorical.logits) for categorical in categoricals], dim=1)

    def compute_values(self, inputs: PyTorchObs, true_inputs: PyTorchObs) -> th.Tensor:
        return self.policy.predict_values(inputs).flatten()


class OffPolicyAdapter(PolicyAdapter[SACPolicy | TD3Policy | TQCPolicy | CrossQPolicy]):
    """The adapter for SAC, TD3, DDPG, TQC and CrossQ."""

    def compute_mean_actions(self, inputs: PyTorchObs) -> th.Tensor:
        if isinstance(self.policy, TD3Policy):
            actor = self.policy.actor
            return _squash_actions(actor.mu[:-1](actor.extract_features(inputs, actor.features_extractor)))
        means, _, distribution_arguments = self.policy.actor.get_action_dist_params(inputs)
        if isinstance(layers := self.policy.actor.mu, th.nn.Sequential) and "latent_sde" in distribution_arguments:
            # With gSDE, the last of `layers` clips the means to `clip_mean`.
            return _squash_actions(means) + SATURATED_SLOPE * layers[0](distribution_arguments["latent_sde"])
        return _squash_actions(means)

    def compute_values(self, inputs: PyTorchObs, true_inputs: PyTorchObs) -> th.Tensor:
        critic = self.policy.critic
        # The critic's `forward` stops the gradient if the critic shares its features extractor with the actor.
        features = critic.extract_features(true_inputs, critic.features_extractor)
        critic_inputs = th.cat([features, self.compute_mean_actions(inputs)], dim=1)
        return th.stack([network(critic_inputs).mean(dim=1) for network in critic.q_networks]).min(dim=0).values


class QLearningAdapter(PolicyAdapter[DQNPolicy | QRDQNPolicy]):
    """The adapter for DQN and QR-DQN. It treats Q-values as logits."""

    def compute_mean_actions(self, inputs: PyTorchObs) -> th.Tensor:
        return _center_logits(self._compute_q_values(inputs))

    def compute_values(self, inputs: PyTorchObs, true_inputs: PyTorchObs) -> th.Tensor:
        q_values = self._compute_q_values(true_inputs)
        if inputs is true_inputs:
            return q_values.max(dim=1).values
        return (self._compute_q_values(inputs).softmax(1) * q_values).sum(1)

    def _compute_q_values(self, inputs: PyTorchObs) -> th.Tensor:
        if isinstance(self.policy, DQNPolicy):
            return self.policy.q_net(inputs)
        return self.policy.quantile_net(inputs).mean(dim=1)


class ArsAdapter(PolicyAdapter[ARSPolicy]):
    """The adapter for ARS."""

    has_critic = False

    def compute_mean_actions(self, inputs: PyTorchObs) -> th.Tensor:
        features, layers = self.policy.extract_features(inputs, self.policy.features_extractor), self.policy.action_net
        if self.policy.squash_output:
            return _squash_actions(layers[:-1](features))
        return layers(features) if self.is_continuous else _center_logits(layers(features))

    def compute_values(self, inputs: PyTorchObs, true_inputs: PyTorchObs) -> th.Tensor:
        raise NotImplementedError(f"{type(self.policy).__name__} has no critic")


def create_policy_adapter(policy: BasePolicy) -> PolicyAdapter | None:
    """Return the adapter for ``policy``, or ``None`` if its class is not supported."""
    match policy:
        case ActorCriticPolicy() | MaskableActorCriticPolicy():
            return OnPolicyAdapter(policy)
        case SACPolicy() | TD3Policy() | TQCPolicy() | CrossQPolicy():
            return OffPolicyAdapter(policy)
        case DQNPolicy() | QRDQNPolicy():
            return QLearningAdapter(policy)
        case ARSPolicy():
            return ArsAdapter(policy)
    return None


def _squash_actions(actions: th.Tensor) -> th.Tensor:
    """Return ``tanh(actions)`` plus a linear term, which distinguishes saturated actions and gives them a gradient."""
    return actions.tanh() + SATURATED_SLOPE * actions


def _center_logits(logits: th.Tensor) -> th.Tensor:
    return logits - logits.mean(dim=1, keepdim=True)
