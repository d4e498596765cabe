"""The temporary replacement of a model's critic with one that also receives the perturbations."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_robust.baselines import InputPolicy
from sb3_robust.baselines.context_buffer import PrivilegedRolloutBuffer
from sb3_robust.baselines.policy import INPUT_POLICY_KEYS, create_model_policy
from sb3_robust.common.spaces import is_flat_box
from sb3_robust.finetuning.weights import copy_overlapping_weights
from sb3_robust.policies import MlpPolicy

logger = logging.getLogger(__name__)

_BASELINE = "present"


@contextmanager
def use_privileged_critic(model: OnPolicyAlgorithm, n_inputs: int) -> Iterator[PrivilegedRolloutBuffer | None]:
    """
    Give the critic of ``model`` ``n_inputs`` further inputs, whose weights start at zero. The values are unchanged.

    On exit, the model has its own policy again, with the trained weights and the values of an unperturbed step.

    :return: The rollout buffer of ``model``, or ``None`` if its policy does not support further inputs.
    """
    plain_policy: ActorCriticPolicy
    if isinstance(model.policy, InputPolicy) and model.policy.baseline == _BASELINE:
        # The model was loaded from a checkpoint that was written inside this context.
        plain_kwargs = {name: value for name, value in model.policy_kwargs.items() if name not in INPUT_POLICY_KEYS}
        policy, plain_policy = model.policy, create_model_policy(model, MlpPolicy, plain_kwargs)
    elif _supports_privileged_critic(model):
        plain_kwargs, plain_policy = model.policy_kwargs, model.policy
        policy = create_model_policy(model, InputPolicy, plain_kwargs | {"n_inputs": n_inputs, "baseline": _BASELINE})
        copy_overlapping_weights(plain_policy, policy)
    else:
        logger.warning("The critic does not receive the perturbations, which requires an MlpPolicy and a flat Box.")
        yield None
        return
    plain_buffer, spaces = model.rollout_buffer, (model.observation_space, model.action_space)
    buffer = PrivilegedRolloutBuffer(model.n_steps, *spaces, model.device, model.gae_lambda, model.gamma, model.n_envs)
    buffer.critic, policy.is_buffer_attached = policy.value_net, True
    model.policy, model.policy_class, model.rollout_buffer = policy, InputPolicy, buffer
    model.policy_kwargs = plain_kwargs | {"n_inputs": n_inputs, "baseline": _BASELINE}
    try:
        yield buffer
    finally:
        copy_overlapping_weights(policy, plain_policy)
        model.policy, model.policy_class, model.policy_kwargs = plain_policy, type(plain_policy), plain_kwargs
        model.rollout_buffer = plain_buffer


def _supports_privileged_critic(model: OnPolicyAlgorithm) -> bool:
    return (
        type(model.policy) in (ActorCriticPolicy, MlpPolicy)
        and model.policy.features_extractor_class is FlattenExtractor
        and is_flat_box(model.observation_space)
        and type(model.rollout_buffer) is RolloutBuffer
    )
