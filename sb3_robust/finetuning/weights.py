"""Copying weights between policies, and to and from the bytes of a checkpoint."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import torch as th
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

#: TRPO identifies the parameters of the critic in the same way.
CRITIC_MARKER = "value"


def copy_overlapping_weights(source: nn.Module, target: nn.Module) -> None:
    """Copy the actor and the critic of ``source`` to ``target``, whose first layers may have more or fewer inputs."""
    for is_critic in (False, True):
        pairs = zip(get_parameters(source, is_critic), get_parameters(target, is_critic), strict=True)
        for source_tensor, target_tensor in pairs:
            copy_overlap(source_tensor, target_tensor)


@th.no_grad()
def copy_overlap(source: th.Tensor, target: th.Tensor) -> None:
    """Copy the elements whose indices exist in both tensors, and set the other elements of ``target`` to zero."""
    overlap = tuple(slice(min(sizes)) for sizes in zip(source.shape, target.shape, strict=True))
    target.zero_()[overlap] = source[overlap]


def get_parameters(policy: nn.Module, is_critic: bool) -> list[nn.Parameter]:
    """Return the parameters of the critic of ``policy``, or all its other parameters, from the first layer on."""
    return [parameter for name, parameter in policy.named_parameters() if (CRITIC_MARKER in name) == is_critic]


def save_weights(model: OnPolicyAlgorithm) -> bytes:
    """Return the weights of the policy of ``model``, together with its observation statistics."""
    statistics = [
        (th.tensor(each.mean), th.tensor(each.var), float(each.count))
        for each in get_moments(model.get_vec_normalize_env())
    ]
    th.save((model.policy.state_dict(), statistics), file := io.BytesIO())
    return file.getvalue()


def load_weights(model: OnPolicyAlgorithm, content: bytes, fraction: float = 1.0, includes_critic: bool = True) -> None:
    """Move the weights and the statistics of ``model`` by ``fraction`` of the way to those of :func:`save_weights`."""
    state, statistics = th.load(io.BytesIO(content), map_location=model.device, weights_only=True)
    for name, tensor in model.policy.state_dict().items():
        if includes_critic or CRITIC_MARKER not in name:
            tensor.copy_((1.0 - fraction) * tensor + fraction * state[name])
    for moments, (mean, variance, count) in zip(get_moments(model.get_vec_normalize_env()), statistics, strict=True):
        moments.mean = (1.0 - fraction) * moments.mean + fraction * mean.numpy(force=True)
        moments.var = (1.0 - fraction) * moments.var + fraction * variance.numpy(force=True)
        moments.count = count


@contextmanager
def use_saved_critic(model: OnPolicyAlgorithm, content: bytes) -> Iterator[None]:
    """Temporarily give ``model`` the critic of a result of :func:`save_weights`."""
    own_state = {name: tensor.clone() for name, tensor in model.policy.state_dict().items()}
    state, _ = th.load(io.BytesIO(content), map_location=model.device, weights_only=True)
    model.policy.load_state_dict(own_state | {name: state[name] for name in state if CRITIC_MARKER in name})
    try:
        yield
    finally:
        model.policy.load_state_dict(own_state)


def get_moments(vec_normalize: VecNormalize | None) -> list[RunningMeanStd]:
    """Return the observation statistics of ``vec_normalize``: one element, or one per key of a ``Dict``."""
    if vec_normalize is None or not vec_normalize.norm_obs:
        return []
    moments = vec_normalize.obs_rms
    return list(moments.values()) if isinstance(moments, dict) else [moments]
