"""Imitation of an agent whose policy PPO cannot fine-tune, by DAgger (Ross, Gordon and Bagnell, 2011)."""

import copy
from typing import Any, cast

import numpy as np
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_robust.agents import Agent
from sb3_robust.finetuning.validation import set_episode_distribution
from sb3_robust.perturbations import EpisodeDistribution, connect

_N_ROUNDS, _N_EPOCHS, _BATCH_SIZE, _LEARNING_RATE = 8, 12, 256, 2e-3


def distill_agent(teacher: Agent, student: PPO, n_timesteps: int) -> None:
    """Fit the actor of ``student`` to the actions of ``teacher``, in ``n_timesteps`` steps of the student's env."""
    env, policy = cast(VecEnv, student.env), student.policy
    set_episode_distribution(env, EpisodeDistribution(clean_probability=0.5, truncates_episodes=True))
    parameters = [parameter for name, parameter in policy.named_parameters() if name != "log_std"]
    optimizer, batches = th.optim.Adam(parameters, _LEARNING_RATE, fused=True), []
    for round_index in range(_N_ROUNDS):
        connect(env, student)
        # The student must also learn the states to which its own errors lead.
        actor = student if round_index else None
        batches.append(collect_labels(teacher, env, -(-n_timesteps // (_N_ROUNDS * env.num_envs)), actor))
        inputs, actions = map(_concatenate, zip(*batches, strict=True))
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1.0 - round_index / _N_ROUNDS) ** 2
        for _ in range(_N_EPOCHS * len(batches[0][1]) // _BATCH_SIZE + 1):
            indices = np.random.randint(len(actions), size=_BATCH_SIZE)
            batch = (
                {key: each[indices] for key, each in inputs.items()} if isinstance(inputs, dict) else inputs[indices]
            )
            log_probs = policy.get_distribution(policy.obs_to_tensor(batch)[0]).log_prob(th.as_tensor(actions[indices]))
            optimizer.zero_grad()
            (-log_probs.mean()).backward()
            optimizer.step()


def collect_labels(teacher: Agent, env: VecEnv, n_steps: int, actor: PPO | None = None) -> tuple[Any, np.ndarray]:
    """
    Return the observations of ``n_steps`` steps of each env, and the deterministic actions of ``teacher`` for them.

    :param actor: The model whose sampled actions are taken. By default, those of ``teacher`` are.
    """
    observations, state, dones = env.reset(), None, np.ones(env.num_envs, dtype=bool)
    all_observations, labels = [], []
    for _ in range(n_steps):
        actions, state = teacher.predict(get_vec_normalize(env).get_original_obs(), state, dones, deterministic=True)
        all_observations.append(copy.deepcopy(observations))
        labels.append(actions)
        observations, _, dones, _ = env.step(actions if actor is None else actor.predict(observations)[0])  # type: ignore[arg-type]
    return _concatenate(all_observations), np.concatenate(labels)


def get_vec_normalize(env: VecEnv) -> VecNormalize:
    return cast(VecNormalize, unwrap_vec_normalize(env))


def _concatenate(batches: Any) -> Any:
    if isinstance(batches[0], dict):
        return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
    return np.concatenate(batches)
