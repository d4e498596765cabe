"""Policies. Archives refer to these classes by their module path, so the path cannot change."""

import math
from typing import Any, ClassVar, cast

import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import CategoricalDistribution, DiagGaussianDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor, MlpExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule

from sb3_robust.common.spaces import is_flat_box
from sb3_robust.common.validation import check_integer
from sb3_robust.networks import LOG_SQRT_2PI, NAN_CAUSES_HINT, Mlp, Network, create_mlps


class MlpPolicy(ActorCriticPolicy):
    """
    A faster replacement for the ``MlpPolicy`` of PPO, A2C and TRPO, with the same arguments, weights and outputs.

    For a small network, the overhead of ``torch.distributions`` objects and of Adam's per-tensor updates takes as much
    time as the arithmetic. This class computes Gaussian and categorical distributions directly, and uses fused Adam.

    :param args: The positional arguments of SB3's ``ActorCriticPolicy``.
    :param kwargs: The keyword arguments of SB3's ``ActorCriticPolicy``.
    """

    #: Whether SB3's ``ActorCriticPolicy`` computes the same actions from the actor's weights. If so, ``export_agent``
    #: converts the policy, and ``Agent`` evaluates its layers directly. A subclass sets this attribute with the class
    #: keyword ``has_sb3_actor``.
    has_sb3_actor: ClassVar[bool] = True

    def __init_subclass__(cls, has_sb3_actor: bool = False, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.has_sb3_actor = has_sb3_actor

    def _build(self, lr_schedule: Schedule) -> None:
        if self.optimizer_class is th.optim.Adam and "foreach" not in self.optimizer_kwargs:
            self.optimizer_kwargs = {"fused": True, **self.optimizer_kwargs}
        super()._build(lr_schedule)
        self._is_flat_mlp = (
            self.features_extractor_class is FlattenExtractor
            and is_flat_box(self.observation_space)
            and type(self.mlp_extractor) in (MlpExtractor, _PrivilegedExtractor)
        )

    def create_networks(self) -> tuple[Mlp, Network]:
        """
        Declare the networks that ``sb3_robust.PPO`` runs instead of the policy's methods.

        A subclass that overrides the forward pass is trained with SB3's loops, unless it overrides this method too.

        :return: The actor and the critic. Each reads as many leading columns of an observation as it has inputs.
        """
        return create_mlps(self)

    def forward(self, obs: th.Tensor, deterministic: bool = False) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        """
        Run the actor and the critic.

        :param obs: A batch of observations.
        :param deterministic: Whether to return the mode of the action distribution instead of a sample.
        :return: The actions, the values, and the log probabilities of the actions.
        """
        latent, values = self._compute_latent_and_values(obs)
        if type(self.action_dist) is DiagGaussianDistribution:
            means = self.action_net(latent)
            actions = means if deterministic else means + th.randn_like(means) * self.log_std.exp()
            log_prob = _compute_gaussian_log_prob((actions - means) / self.log_std.exp(), self.log_std)
        elif type(self.action_dist) is CategoricalDistribution:
            log_probs = self.action_net(latent).log_softmax(dim=1)
            actions = log_probs.argmax(dim=1, keepdim=True) if deterministic else th.multinomial(log_probs.exp(), 1)
            log_prob = log_probs.gather(1, actions)[:, 0]
        else:
            distribution = self._get_action_dist_from_latent(latent)
            actions = distribution.get_actions(deterministic)
            log_prob = distribution.log_prob(actions)
        if math.isnan(log_prob.sum().item()):
            raise ValueError(f"The policy's output is NaN. {NAN_CAUSES_HINT}")
        return actions.reshape((-1, *(self.action_space.shape or ()))), values, log_prob

    def evaluate_actions(self, obs: PyTorchObs, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor, th.Tensor | None]:
        """
        Evaluate ``actions`` under the policy's action distributions for ``obs``.

        :param obs: A batch of observations.
        :param actions: One action per observation.
        :return: The values, the log probabilities of the actions, and the entropies of the action distributions.
        """
        latent, values = self._compute_latent_and_values(obs)
        if type(self.action_dist) is DiagGaussianDistribution:
            entropy = self.log_std.sum() + len(self.log_std) * (0.5 + LOG_SQRT_2PI)
            standardized_actions = (actions - self.action_net(latent)) / self.log_std.exp()
            return values, _compute_gaussian_log_prob(standardized_actions, self.log_std), entropy.expand(len(latent))
        if type(self.action_dist) is CategoricalDistribution:
            log_probs = self.action_net(latent).log_softmax(dim=1)
            entropy = -(log_probs.exp() * log_probs).sum(dim=1)
            return values, log_probs.gather(1, actions.long().reshape(-1, 1))[:, 0], entropy
        distribution = self._get_action_dist_from_latent(latent)
        return values, distribution.log_prob(actions), distribution.entropy()

    def predict_values(self, obs: PyTorchObs) -> th.Tensor:
        """
        Run the critic.

        :param obs: A batch of observations.
        :return: The values, with shape ``(batch_size, 1)``.
        """
        if not self._is_flat_mlp:
            return super().predict_values(obs)
        return self.value_net(self.mlp_extractor.forward_critic(cast(th.Tensor, obs).float()))

    def _compute_latent_and_values(self, obs: PyTorchObs) -> tuple[th.Tensor, th.Tensor]:
        """Return the output of the actor's last hidden layer and the critic's values for ``obs``."""
        features = cast(th.Tensor, obs).float() if self._is_flat_mlp else self.extract_features(obs)
        actor_features, critic_features = (features, features) if isinstance(features, th.Tensor) else features
        critic_latent = self.mlp_extractor.forward_critic(critic_features)
        return self.mlp_extractor.forward_actor(actor_features), self.value_net(critic_latent)


def _compute_gaussian_log_prob(standardized_actions: th.Tensor, log_std: th.Tensor) -> th.Tensor:
    squared_norms = (standardized_actions * standardized_actions).sum(1)
    return -0.5 * squared_norms - (log_std.sum() + len(log_std) * LOG_SQRT_2PI)


class PrivilegedPolicy(MlpPolicy, has_sb3_actor=True):
    """
    An ``MlpPolicy`` in which only the critic receives the last ``n_privileged`` dimensions of the observation.

    :param observation_space: A one-dimensional ``Box``.
    :param args: The other positional arguments of ``MlpPolicy``.
    :param n_privileged: The number of dimensions that the actor does not receive. With
        ``DynamicsNoise(observe_parameters=True)``, this is the number of physical parameters.
    :param kwargs: The keyword arguments of ``MlpPolicy``, except for a custom features extractor.
    """

    def __init__(self, observation_space: spaces.Space, *args: Any, n_privileged: int, **kwargs: Any) -> None:
        if not is_flat_box(observation_space):
            raise ValueError(f"PrivilegedPolicy requires a flat Box observation space, got {observation_space}")
        if (extractor_class := kwargs.get("features_extractor_class", FlattenExtractor)) is not FlattenExtractor:
            raise ValueError(f"features_extractor_class must be FlattenExtractor, got {extractor_class}")
        self.n_privileged = check_integer("n_privileged", n_privileged, high=spaces.flatdim(observation_space) - 1)
        super().__init__(observation_space, *args, **kwargs)

    def create_networks(self) -> tuple[Mlp, Network]:
        return create_mlps(self, _PrivilegedExtractor)

    def _build_mlp_extractor(self) -> None:
        self.mlp_extractor = _PrivilegedExtractor(
            self.features_dim, self.n_privileged, self.net_arch, self.activation_fn, self.device
        )

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"n_privileged": self.n_privileged}


class _PrivilegedExtractor(MlpExtractor):
    """An ``MlpExtractor`` whose actor network omits the last ``n_privileged`` features."""

    def __init__(self, n_features: int, n_privileged: int, *args: Any) -> None:
        super().__init__(n_features, *args)
        self._n_actor_features = n_features - n_privileged
        actor_extractor = MlpExtractor(self._n_actor_features, *args)
        self.policy_net, self.latent_dim_pi = actor_extractor.policy_net, actor_extractor.latent_dim_pi

    def forward_actor(self, features: th.Tensor) -> th.Tensor:
        return self.policy_net(features[:, : self._n_actor_features])
