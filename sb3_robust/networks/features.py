"""The features extractors of SB3 that have no parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from sb3_robust.networks.compatibility import UnsupportedError

#: A batch of observations.
type Observations = np.ndarray | dict[str, np.ndarray]


def create_preprocessor(policy: ActorCriticPolicy) -> Callable[[Any], np.ndarray]:
    """Return a function that maps a batch of observations to the features of ``policy``, with one row each."""
    for extractor in (policy.pi_features_extractor, policy.vf_features_extractor):
        modules = list(extractor.extractors.values()) if type(extractor) is CombinedExtractor else [extractor]
        for module in modules:
            if type(module) not in (FlattenExtractor, nn.Flatten):
                raise UnsupportedError(f"the policy uses the features extractor {type(module).__name__}")
    if not isinstance(space := policy.observation_space, spaces.Dict):
        return _create_flattener(space, policy.normalize_images)
    flatteners = {key: _create_flattener(subspace, policy.normalize_images) for key, subspace in space.items()}
    return lambda observations: np.hstack([flatten(observations[key]) for key, flatten in flatteners.items()])


def _create_flattener(space: spaces.Space, normalize_images: bool) -> Callable[[Any], np.ndarray]:
    needs_encoding = not isinstance(space, spaces.Box) or is_image_space(space)

    def flatten_observations(observations: Any) -> np.ndarray:
        if needs_encoding:
            observations = preprocess_obs(th.as_tensor(observations), space, normalize_images)
        return np.asarray(observations, np.float32).reshape(len(observations), -1)

    return flatten_observations
