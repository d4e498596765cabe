"""The PPO model with which the hardening of a saved agent starts."""

import copy
from typing import Any, cast

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize
from torch import nn

from sb3_robust.agents import Agent
from sb3_robust.common.sb3_internals import reset_training_env
from sb3_robust.common.spaces import compute_half_range, is_flat_float_box
from sb3_robust.finetuning.validation import set_episode_distribution
from sb3_robust.finetuning.weights import CRITIC_MARKER, copy_overlap, get_moments, get_parameters
from sb3_robust.hardening.distillation import collect_labels, get_vec_normalize
from sb3_robust.perturbations import EpisodeDistribution
from sb3_robust.policies import MlpPolicy
from sb3_robust.ppo import PPO

_ARCHITECTURE_KEYS = (
    "net_arch",
    "activation_fn",
    "features_extractor_class",
    "features_extractor_kwargs",
    "share_features_extractor",
    "normalize_images",
)
_STUDENT_ARCHITECTURE = {"net_arch": [128, 128], "activation_fn": nn.ReLU}
#: Exploration starts at the minimum of ``RobustCallback``, unless the agent has a standard deviation of its own.
_LOG_STD_INIT = -1.5
_N_PROBE_STEPS = 200
#: The sample count of estimated statistics. It keeps the first rollouts from changing the inputs of the policy.
_STATISTICS_COUNT = 1e6


def normalize_env(env: VecEnv, agent: Agent, statistics: VecNormalize | None, gamma: float) -> VecEnv:
    """Wrap ``env`` in a copy of ``statistics``, or in new ones, and then in the frame stack of ``agent``."""
    space = env.observation_space
    if statistics is not None and statistics.norm_obs and statistics.observation_space.shape == space.shape:
        vec_normalize = copy.deepcopy(statistics)
        vec_normalize.set_venv(env)
        vec_normalize.training, vec_normalize.norm_reward, vec_normalize.gamma = False, True, gamma
    elif isinstance(space, spaces.Dict):
        keys = [key for key, subspace in space.items() if np.dtype(subspace.dtype).kind == "f"]
        vec_normalize = VecNormalize(env, norm_obs=bool(keys), gamma=gamma, norm_obs_keys=keys)
    else:
        vec_normalize = VecNormalize(env, norm_obs=np.dtype(space.dtype).kind == "f", gamma=gamma)
    return vec_normalize if agent.n_frames == 1 else VecFrameStack(vec_normalize, agent.n_frames)


def create_initial_model(agent: Agent, env: VecEnv, copies_critic: bool, seed: int) -> tuple[PPO, bool]:
    """
    Return a model on ``env``, the result of :func:`normalize_env`, and whether it computes the actions of ``agent``.

    If it does not, it is untrained, and must be distilled from ``agent``.
    """
    vec_normalize = get_vec_normalize(env)
    set_episode_distribution(env, EpisodeDistribution(scale=0.0))
    env.seed(seed)
    if vec_normalize.training:
        collect_labels(agent, env, _N_PROBE_STEPS)
        vec_normalize.training = False
        for moments in get_moments(vec_normalize):
            moments.count = _STATISTICS_COUNT
    if isinstance(agent.policy, ActorCriticPolicy):
        model = _create_model(env, {key: getattr(agent.policy, key) for key in _ARCHITECTURE_KEYS}, seed)
        _copy_weights(agent.policy, model.policy, copies_critic)
        if agent.statistics is None and agent.n_frames == 1 and is_flat_float_box(env.observation_space):
            _undo_normalization(model.policy, vec_normalize)
        inputs, actions = collect_labels(agent, env, _N_PROBE_STEPS)
        if np.allclose(model.predict(inputs, deterministic=True)[0], actions, atol=1e-3):
            return model, True
    extractor_class = CombinedExtractor if isinstance(env.observation_space, spaces.Dict) else FlattenExtractor
    return _create_model(env, _STUDENT_ARCHITECTURE | {"features_extractor_class": extractor_class}, seed), False


def add_history_inputs(model: PPO, env: VecEnv, history_length: int) -> PPO:
    """Return ``model`` on ``env``, whose envs have an ``ObservationActionHistory``. The new weights are zero."""
    old_statistics = cast(VecNormalize, model.get_vec_normalize_env())
    statistics = VecNormalize(env, training=False, clip_obs=old_statistics.clip_obs, gamma=old_statistics.gamma)
    (old_moments,), (moments,) = map(get_moments, (old_statistics, statistics))
    half_range = compute_half_range(env.action_space)
    moments.mean = np.append(old_moments.mean, [np.append(old_moments.mean, 0.0 * half_range)] * history_length)
    moments.var = np.append(old_moments.var, [np.append(old_moments.var, (half_range / 2) ** 2)] * history_length)
    moments.count, statistics.ret_rms = old_moments.count, old_statistics.ret_rms
    new_model = _create_model(statistics, model.policy_kwargs, cast(int, model.seed))
    _copy_weights(model.policy, new_model.policy, copies_critic=True)
    return new_model


def _create_model(env: VecEnv, policy_kwargs: dict[str, Any], seed: int) -> PPO:
    model = PPO(MlpPolicy, env, policy_kwargs=policy_kwargs | {"log_std_init": _LOG_STD_INIT}, seed=seed, device="cpu")
    # The archive includes the statistics only if the model has observations.
    reset_training_env(model)
    return model


@th.no_grad()
def _copy_weights(source: nn.Module, target: nn.Module, copies_critic: bool) -> None:
    """Copy the tensors that both policies have. The ``log_std`` of gSDE has another meaning, and two dimensions."""
    source_tensors = source.state_dict()
    for name, tensor in target.state_dict().items():
        is_selected = name in source_tensors and (copies_critic or CRITIC_MARKER not in name)
        if is_selected and source_tensors[name].ndim == tensor.ndim:
            copy_overlap(source_tensors[name], tensor)


@th.no_grad()
def _undo_normalization(policy: ActorCriticPolicy, vec_normalize: VecNormalize) -> None:
    """Change the first layer of the actor, so that it maps normalized observations as it mapped raw ones."""
    (moments,) = get_moments(vec_normalize)
    weight, bias, *_ = (each for each in get_parameters(policy, False) if each is not getattr(policy, "log_std", None))
    if weight.shape[1:] == moments.mean.shape:
        bias.add_(weight @ th.tensor(moments.mean).to(weight))
        weight.mul_(th.tensor(np.sqrt(moments.var + vec_normalize.epsilon)).to(weight))
