"""Conversion of the attributes and weights of older SB3 and sb3-contrib versions."""

from typing import Any

import torch as th
from sb3_contrib.ars.policies import ARSPolicy
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

type StateDict = dict[str, th.Tensor]

#: Arguments that SB3 has removed. If the weights depend on one of them, ``load_state_dict`` raises an error.
_REMOVED_POLICY_KWARGS = ("device", "sde_net_arch")
_REMOVED_BUFFER_KWARGS = ("max_episode_length", "online_sampling")


def upgrade_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the model ``attributes`` with the off-policy settings in the format of the installed version."""
    attributes = dict(attributes)
    if (n_episodes := attributes.pop("n_episodes_rollout", -1)) > 0:
        attributes["train_freq"] = TrainFreq(n_episodes, TrainFrequencyUnit.EPISODE)
    buffer_kwargs = attributes.get("replay_buffer_kwargs") or {}
    if buffer_kwargs:
        attributes["replay_buffer_kwargs"] = {
            name: value for name, value in buffer_kwargs.items() if name not in _REMOVED_BUFFER_KWARGS
        }
    if attributes.get("optimize_memory_usage") and buffer_kwargs.get("handle_timeout_termination", True):
        # SB3 1.6 and later reject this combination.
        attributes["optimize_memory_usage"] = False
    return attributes


def upgrade_policy_kwargs(policy_class: type[BasePolicy], policy_kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return ``policy_kwargs`` without removed arguments, and with ``net_arch`` in the format of SB3 1.8 and later."""
    kwargs = {name: value for name, value in policy_kwargs.items() if name not in _REMOVED_POLICY_KWARGS}
    match kwargs.get("net_arch"):
        case list([*shared_sizes, dict() as separate_sizes]) if issubclass(policy_class, ActorCriticPolicy):
            kwargs["net_arch"] = {key: [*shared_sizes, *separate_sizes.get(key, [])] for key in ("pi", "vf")}
    return kwargs


def upgrade_state_dict(policy_class: type[BasePolicy], state_dict: StateDict) -> StateDict:
    """Return ``state_dict`` with the keys that the installed version of ``policy_class`` expects."""
    if issubclass(policy_class, ActorCriticPolicy):
        return _duplicate_shared_layers(state_dict)
    if issubclass(policy_class, ARSPolicy):
        # In older versions, `ARSLinearPolicy` had one layer instead of a `Sequential`, so its keys had no layer index.
        return {key.replace(".", ".0.") if key.count(".") == 1 else key: weights for key, weights in state_dict.items()}
    return state_dict


def _duplicate_shared_layers(state_dict: StateDict) -> StateDict:
    """Copy each shared layer in ``state_dict`` to both the actor and the critic. SB3 1.8 removed shared layers."""
    # A shared layer has two keys (weight and bias), and two indices in a `Sequential` (linear and activation).
    index_offset = sum(key.startswith("mlp_extractor.shared_net.") for key in state_dict)
    upgraded_state_dict: StateDict = {}
    for key, weights in state_dict.items():
        module_name, *subkeys = key.split(".")
        if module_name == "mlp_extractor" and index_offset:
            network_name, layer_index, parameter_name = subkeys
            target_names, offset = (
                (("policy_net", "value_net"), 0) if network_name == "shared_net" else ((network_name,), index_offset)
            )
            upgraded_state_dict |= {
                f"{module_name}.{name}.{int(layer_index) + offset}.{parameter_name}": weights for name in target_names
            }
        else:
            prefixes = ("pi_", "vf_") if module_name == "features_extractor" and f"pi_{key}" not in state_dict else ()
            upgraded_state_dict |= {prefix + key: weights for prefix in ("", *prefixes)}
    return upgraded_state_dict
