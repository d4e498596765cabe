"""The rl-zoo3 config with which a saved agent is hardened."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv

from sb3_robust.evaluation import AgentSpec
from sb3_robust.perturbations import PerturbationConfig, is_noise_factory
from sb3_robust.perturbations.every_noise import OBSERVATION_ATTACK_SETTINGS, compute_attack_mask
from sb3_robust.serialization import SavedRun
from sb3_robust.serialization.runs import ConfigEntry, import_wrapper
from sb3_robust.simulators.mujoco.warnings import redirect_mujoco_warnings
from sb3_robust.vec_env import BatchVecEnv

N_ENVS = 32
_PPO_HYPERPARAMS = {
    "policy": "sb3_robust.policies.MlpPolicy",
    "normalize": True,
    "vec_env_wrapper": "sb3_robust.zoo.batch_envs",
    "n_envs": N_ENVS,
    "n_steps": 128,
    "batch_size": 512,
    "n_epochs": 5,
    "learning_rate": "lin_0.0005",
    "ent_coef": 0.003,
    "gae_lambda": 0.95,
}


def create_wrapper_entries(
    spec: AgentSpec, config: PerturbationConfig, history_length: int, omits_history: bool = False
) -> list[ConfigEntry]:
    """
    Return the perturbations and the wrappers of the agent's run, innermost first.

    :param omits_history: Whether to leave out the history, but keep the attacks that accompany it.
    """
    assert spec.run is not None
    run_entries = _select_run_entries(spec.run)
    if spec.supports_task_attacks and not history_length:
        return [("sb3_robust.every_noise", {"perturbations": config.to_dict()}), *run_entries]
    # No gradient passes through these wrappers, so only their output can be attacked.
    history_entries, attack_settings = list[ConfigEntry](), dict(OBSERVATION_ATTACK_SETTINGS)
    if history_length and not omits_history:
        history_entries = [("sb3_robust.ObservationActionHistory", {"history_length": history_length})]
    if spec.preserves_observation:
        with spec.make_task_env() as env:
            mask, action_mask = compute_attack_mask(env, config), np.zeros(gym.spaces.flatdim(env.action_space), bool)
        attack_settings["mask"] = [
            *mask.tolist(),
            *np.append(mask, action_mask).tolist() * history_length * len(history_entries),
        ]
    return [
        ("sb3_robust.apply_perturbations", {"config": config.to_dict()}),
        *run_entries,
        *history_entries,
        ("sb3_robust.ObservationNoise", attack_settings),
        ("sb3_robust.EpisodeSampler", {}),
    ]


def _select_run_entries(run: SavedRun) -> list[ConfigEntry]:
    """Return the wrappers of ``run`` without its own noise. Each has passed the allow-list."""
    return [
        (f"{wrapper.__module__}.{wrapper.__qualname__}", kwargs)
        for wrapper, kwargs in run.env_wrappers
        if not is_noise_factory(wrapper)
    ]


def create_hyperparams(
    spec: AgentSpec, entries: list[ConfigEntry], gamma: float, callback_kwargs: dict[str, object]
) -> dict[str, Any]:
    """Return the config entry that trains under ``entries``, with a ``RobustCallback``."""
    return (
        _PPO_HYPERPARAMS
        | {"gamma": gamma, "env_wrapper": [{path: kwargs} if kwargs else path for path, kwargs in entries]}
        | {"callback": [{"sb3_robust.RobustCallback": callback_kwargs}]}
        | ({"env_kwargs": spec.env_kwargs} if spec.env_kwargs else {})
        | ({"frame_stack": spec.agent.n_frames} if spec.agent.n_frames > 1 else {})
    )


@redirect_mujoco_warnings()
def create_envs(spec: AgentSpec, entries: list[ConfigEntry], n_envs: int) -> VecEnv:
    """Create the envs that rl-zoo3 creates for ``entries``, without normalization and frame stack."""

    def wrap_env(env: gym.Env) -> gym.Env:
        for path, kwargs in entries:
            env = import_wrapper(path)(env, **kwargs)
        return env

    make_env = partial(gym.make, str(spec.env_id), **spec.env_kwargs)
    return make_vec_env(
        make_env, n_envs, wrapper_class=wrap_env, vec_env_cls=BatchVecEnv, vec_env_kwargs={"verbose": False}
    )
