"""The policy with an input-dependent critic. Archives store its module path, so this module cannot move."""

from collections.abc import Mapping
from typing import Any, cast

import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.torch_layers import MlpExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule

from sb3_robust.baselines.critics import BASELINES, Critic, CriticArchitecture, resolve_critic_options
from sb3_robust.common.spaces import is_flat_box
from sb3_robust.common.validation import check_integer
from sb3_robust.networks import Mlp, Network, create_actor
from sb3_robust.policies import MlpPolicy

DEFAULT_BASELINE = "lookahead"
#: The arguments that ``InputPolicy`` adds to those of ``MlpPolicy``.
INPUT_POLICY_KEYS = ("n_inputs", "baseline", "baseline_kwargs")


class InputPolicy(MlpPolicy, has_sb3_actor=True):
    """
    An ``MlpPolicy`` whose critic also receives a context: a vector of features derived from the input sequence.

    :class:`InputRolloutBuffer` appends the context to the observations. The actor does not receive the context, and
    shares no weights with the critic. For an observation without a context, ``predict_values`` uses a context of
    zeros, which represents unknown inputs.

    :param observation_space: A one-dimensional ``Box``.
    :param args: Further positional arguments of ``MlpPolicy``.
    :param n_inputs: The number of columns of an input sequence.
    :param baseline: A key of ``BASELINES``, such as ``"lookahead"`` or ``"replay"``.
    :param baseline_kwargs: The options of the critic.
    :param kwargs: Further keyword arguments of ``MlpPolicy``.
    """

    value_net: Critic  # type: ignore[assignment]
    #: Whether an :class:`InputRolloutBuffer` computes the values of the current rollout.
    is_buffer_attached = False

    def __init__(
        self,
        observation_space: spaces.Space,
        *args: Any,
        n_inputs: int = 1,
        baseline: str = DEFAULT_BASELINE,
        baseline_kwargs: Mapping[str, object] | None = None,
        **kwargs: Any,
    ) -> None:
        if not is_flat_box(observation_space):
            raise ValueError(
                f"observation_space must be a flat Box for an input-dependent baseline, got {observation_space}. "
                "Wrap the env in gymnasium.wrappers.FlattenObservation."
            )
        self.n_inputs, self._observation_size = check_integer("n_inputs", n_inputs), observation_space.shape[0]
        self.baseline, self.baseline_kwargs = baseline, resolve_critic_options(baseline, baseline_kwargs or {})
        super().__init__(observation_space, *args, **kwargs)

    def create_networks(self) -> tuple[Mlp, Network]:
        return create_actor(self), self.value_net.create_network()

    def replace_critic(self, critic: Critic, baseline: str, options: Mapping[str, object]) -> None:
        """Use ``critic``, which was created for ``baseline`` with ``options``, and reset the optimizer's state."""
        self.baseline, self.baseline_kwargs = baseline, resolve_critic_options(baseline, options)
        self._install_critic(critic, self.optimizer.param_groups[0]["lr"])

    def get_distribution(self, obs: PyTorchObs) -> Distribution:
        return super().get_distribution(cast(th.Tensor, obs)[:, : self._observation_size])

    def predict_values(self, obs: PyTorchObs) -> th.Tensor:
        observations, context = cast(th.Tensor, obs).float().tensor_split([self._observation_size], dim=1)
        if not context.numel():
            context = context.new_zeros(len(observations), self.value_net.context_size)
        return self.value_net(observations, context)

    def _compute_latent_and_values(self, obs: PyTorchObs) -> tuple[th.Tensor, th.Tensor]:
        observations = cast(th.Tensor, obs)
        features = self.pi_features_extractor(observations[:, : self._observation_size].float())
        latent = self.mlp_extractor.forward_actor(features)
        if observations.shape[1] > self._observation_size:
            return latent, self.predict_values(observations)
        if not self.is_buffer_attached:
            raise RuntimeError(
                "InputPolicy requires the input positions for training. "
                "Pass callback=InputBaselineCallback() to learn()."
            )
        # The returned values are placeholders: `InputRolloutBuffer` computes all values at the end of the rollout.
        return latent, latent.new_zeros(len(latent), 1)

    def _get_hidden_sizes(self, network_key: str) -> list[int]:
        return self.net_arch.get(network_key, []) if isinstance(self.net_arch, dict) else self.net_arch

    def _build_mlp_extractor(self) -> None:
        actor_architecture = {"pi": self._get_hidden_sizes("pi")}
        self.mlp_extractor = MlpExtractor(self.features_dim, actor_architecture, self.activation_fn, self.device)

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)
        architecture = CriticArchitecture(
            self._observation_size, self.n_inputs, self._get_hidden_sizes("vf"), self.activation_fn
        )
        self._install_critic(BASELINES[self.baseline](architecture, **self.baseline_kwargs), lr_schedule(1))

    def _install_critic(self, critic: Critic, learning_rate: float) -> None:
        # TRPO treats each parameter without "value" in its name as an actor parameter.
        self.value_net = critic
        self.optimizer = self.optimizer_class(self.parameters(), lr=learning_rate, **self.optimizer_kwargs)  # type: ignore[call-arg]

    def _get_constructor_parameters(self) -> dict[str, object]:
        return super()._get_constructor_parameters() | {name: getattr(self, name) for name in INPUT_POLICY_KEYS}


def create_model_policy[Policy: MlpPolicy](
    model: OnPolicyAlgorithm, policy_class: type[Policy], policy_kwargs: Mapping[str, Any]
) -> Policy:
    """Return an untrained policy with the spaces, the learning rate and the device of ``model``."""
    spaces = model.observation_space, model.action_space
    return policy_class(*spaces, model.lr_schedule, use_sde=model.use_sde, **policy_kwargs).to(model.device)
