"""The validation of an agent as it would be deployed: with deterministic actions, and on whole episodes."""

from typing import NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_robust.common.protocols import Predictor
from sb3_robust.perturbations import EpisodeDistribution, EpisodeSampler

#: The seed of the first validation episode. It is far above the seeds of ``evaluate``, which start at 0.
_FIRST_SEED = 2**30
#: One of this many episodes is unperturbed.
_CLEAN_PERIOD = 4
_MIN_EPISODES, _MAX_EPISODES, _TIMESTEPS_PER_EPISODE = 8, 64, 20_000
#: An episode ends after the larger of this length and the steps per env of the hardening, even without a time limit.
_MIN_LENGTH_LIMIT = 1000


class ValidationResult(NamedTuple):
    clean_return: float
    perturbed_return: float
    clean_length: float
    #: The number of env steps that the validation took.
    n_steps: int


def set_episode_distribution(
    env: VecEnv, distribution: EpisodeDistribution | None, indices: list[int] | None = None
) -> int:
    """Pass ``distribution`` to the ``EpisodeSampler`` of each env, and return the number of privileged inputs."""
    return env.env_method(EpisodeSampler.set_episode_distribution.__name__, distribution, indices=indices)[0]


def validate_agent(agent: Predictor, env: VecEnv, hardening_timesteps: int) -> ValidationResult:
    """
    Run the same seeded episodes at every call. The caller must then reset ``env``, and set its distribution again.

    :param agent: A model or an agent that accepts the observations of ``env``.
    :param env: Envs with an ``EpisodeSampler``. Its normalization statistics do not change.
    :param hardening_timesteps: The budget of the fine-tuning, with which the number of episodes grows.
    """
    n_envs, vec_normalize = env.num_envs, unwrap_vec_normalize(env)
    n_rounds = max(
        min(hardening_timesteps // _TIMESTEPS_PER_EPISODE, _MAX_EPISODES) // n_envs, -(-_MIN_EPISODES // n_envs)
    )
    is_clean = (np.arange(n_rounds * n_envs) % _CLEAN_PERIOD == 0).reshape(n_rounds, n_envs)
    max_length = max(hardening_timesteps // n_envs, _MIN_LENGTH_LIMIT)
    was_training, rounds = vec_normalize is not None and vec_normalize.training, []
    try:
        if vec_normalize is not None:
            vec_normalize.training = False
        for round_index, clean_mask in enumerate(is_clean):
            for index in range(n_envs):
                set_episode_distribution(env, EpisodeDistribution(clean_probability=float(clean_mask[index])), [index])
            env.seed(_FIRST_SEED + round_index * n_envs)
            rounds.append(_run_one_episode_per_env(agent, env, max_length))
    finally:
        if vec_normalize is not None:
            vec_normalize.training = was_training
    returns, lengths = np.stack(rounds, axis=1)
    return ValidationResult(
        clean_return=float(returns[is_clean].mean()),
        perturbed_return=float(returns[~is_clean].mean()),
        clean_length=float(lengths[is_clean].mean()),
        n_steps=int(lengths.max(axis=1).sum()) * n_envs,
    )


def _run_one_episode_per_env(agent: Predictor, env: VecEnv, max_length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the unnormalized return and the length of each env's episode."""
    observations, state, vec_normalize = env.reset(), None, unwrap_vec_normalize(env)
    (returns, lengths), (is_running, dones) = np.zeros((2, env.num_envs)), np.ones((2, env.num_envs), dtype=bool)
    while is_running.any() and lengths.max() < max_length:
        actions, state = agent.predict(observations, state, dones, deterministic=True)  # type: ignore[arg-type]
        observations, rewards, dones, infos = env.step(actions)
        returns += is_running * (rewards if vec_normalize is None else vec_normalize.old_reward)
        for index in np.flatnonzero(dones & is_running).tolist():
            # `Monitor` has the rewards before any wrapper changed them, which `evaluate` reports too.
            returns[index] = infos[index].get("episode", {}).get("r", returns[index])
        lengths, is_running = lengths + is_running, is_running & ~dones
    return returns, lengths
