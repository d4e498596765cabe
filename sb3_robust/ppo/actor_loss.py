"""The interface for additional terms in the loss of the actor."""

from abc import ABC, abstractmethod
from typing import cast

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.utils import obs_as_tensor
from torch.utils.hooks import RemovableHandle

from sb3_robust.agents.policy_adapters import OnPolicyAdapter
from sb3_robust.networks import Observations


class ActorLoss(ABC):
    """
    A loss term that is a function of the actor's outputs on observations of its own choice.

    Each gradient step calls both methods once, and adds the term's gradient before the gradient is clipped.
    """

    @abstractmethod
    def sample_observations(self) -> Observations:
        """:return: A batch of observations, as the policy receives them."""

    @abstractmethod
    def compute_gradient(self, outputs: np.ndarray) -> np.ndarray:
        """
        Differentiate the term.

        :param outputs: The mean actions or the logits, for the last result of :meth:`sample_observations`. The term
            must not change if a constant is added to all logits of a categorical distribution.
        :return: The gradient of the term with respect to ``outputs``.
        """


def compute_actor_outputs(policy: ActorCriticPolicy, observations: Observations) -> th.Tensor:
    """Return the differentiable mean actions or logits."""
    inputs = obs_as_tensor(observations, policy.device)
    return OnPolicyAdapter(policy).compute_mean_actions(inputs.float() if isinstance(inputs, th.Tensor) else inputs)


def register_gradient_hook(policy: ActorCriticPolicy, loss: ActorLoss) -> RemovableHandle:
    """Add the gradient of ``loss`` to each backward pass through ``policy``, since SB3 has no interface for it."""

    @th.enable_grad()
    def add_gradient(_: th.Tensor) -> None:
        outputs = compute_actor_outputs(policy, loss.sample_observations())
        output_gradient = th.as_tensor(loss.compute_gradient(outputs.numpy(force=True))).to(outputs)
        parameters = [parameter for parameter in policy.parameters() if parameter.requires_grad]
        gradients = th.autograd.grad(outputs, parameters, output_gradient, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            if gradient is not None:
                parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient

    return cast(th.Tensor, policy.action_net.weight).register_post_accumulate_grad_hook(add_gradient)
