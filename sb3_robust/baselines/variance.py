"""Measurement of the variance of an agent's policy gradient under each baseline, on the same episodes."""

from collections.abc import Callable, Sequence

import gymnasium as gym
import numpy as np
import pandas as pd
import torch as th
from stable_baselines3.common.utils import explained_variance

from sb3_robust.agents import Agent
from sb3_robust.baselines.critic_fitting import EPISODES_PER_GROUP, fit_critic, predict_values
from sb3_robust.baselines.critics import BASELINES, Critic, CriticArchitecture, CriticBatch, MultiCritic
from sb3_robust.baselines.gradients import (
    compute_policy_gradient,
    create_stochastic_actor,
    create_trainable_copy,
    get_trainable_policy,
    preprocess_observations,
)
from sb3_robust.baselines.sequence_scheduler import get_input_process
from sb3_robust.common.rng import seed_torch_temporarily
from sb3_robust.common.validation import check_choice, check_fraction, check_integer
from sb3_robust.jobs import ProgressCallback
from sb3_robust.vec_env.episode_runner import EpisodeRunner, EpisodeSpec, TrajectoryBatch

#: The reference baseline. As in Mao et al. (2019), it receives the time step, so access to the inputs is the only
#: additional information that the other baselines have.
STATE_BASELINE = "clock"
_MIN_EPISODES, _MAX_EPISODES = 16 * EPISODES_PER_GROUP, 100_000
_N_ENVS = 64


def gradient_variance(
    agent: Agent,
    make_env: Callable[[], gym.Env],
    baselines: Sequence[str] = ("lookahead", "multi", "meta", "replay"),
    *,
    episodes: int = 400,
    gamma: float = 0.99,
    seed: int = 0,
    report: ProgressCallback | None = None,
) -> pd.DataFrame:
    """
    Estimate the variance of the per-episode policy gradient, summed over the actor's parameters, for each baseline.

    Each critic is fitted to Monte Carlo returns, with early stopping on one eighth of its episodes. All critics are
    then evaluated on the same new episodes, eight per test sequence.

    :param agent: An agent with a feed-forward policy of PPO, A2C or TRPO, without gSDE. It may be untrained.
    :param make_env: A function that returns one input-driven env.
    :param baselines: The baselines to measure. ``"clock"`` is always measured as the reference, and is called the state
        baseline.
    :param episodes: The number of episodes on which each critic is fitted, and the number on which it is evaluated. It
        must be at least 128.
    :param gamma: The discount factor.
    :param seed: The seed of the sequences, the episodes and the training of the critics.
    :param report: Called after each baseline with the fraction of baselines that are finished.
    :return: One row per baseline, with the columns ``baseline``, ``variance``, ``explained_variance`` and
        ``reduction``. The reduction is the variance of the state baseline divided by the variance in that row.
    """
    baseline_names = list(
        dict.fromkeys([STATE_BASELINE, *(check_choice("baseline", name, BASELINES) for name in baselines)])
    )
    n_sequences = check_integer("episodes", episodes, low=_MIN_EPISODES, high=_MAX_EPISODES) // EPISODES_PER_GROUP
    gamma, agent = check_fraction("gamma", gamma), create_trainable_copy(agent)
    rng = np.random.default_rng(check_integer("seed", seed, low=0, high=2**32))
    with EpisodeRunner([make_env() for _ in range(_N_ENVS)]) as runner, seed_torch_temporarily(seed):
        process = get_input_process(runner.venv)

        def collect_episodes(sequence_ids: np.ndarray, episodes_per_sequence: int) -> TrajectoryBatch:
            episode_specs = [
                EpisodeSpec(int(rng.integers(2**32)), options={"input_sequence": sequence_id})
                for sequence_id in np.repeat(sequence_ids, episodes_per_sequence).tolist()
            ]
            return runner.collect_trajectories(create_stochastic_actor(agent), episode_specs)

        test_ids = np.sort(-1 - rng.integers(2**62, size=n_sequences))
        test_episodes = collect_episodes(test_ids, EPISODES_PER_GROUP)
        independent_episodes = collect_episodes(rng.integers(2**62, size=n_sequences * EPISODES_PER_GROUP), 1)
        normalizer = _BatchNormalizer(independent_episodes, gamma)
        test_batch = normalizer.create_batch(test_episodes)
        architecture = CriticArchitecture(
            test_batch.observations.shape[1], process.get_sequence(0).shape[1], (64, 64), th.nn.SiLU
        )
        records = []
        for name in baseline_names:
            critic_class, training_episodes = BASELINES[name], independent_episodes
            # `training_ids` is sampled even if `critic_class` does not use it, because omitting the call would change
            # the state of `rng`, and so the seeded results.
            training_ids = rng.integers(2**62, size=n_sequences)
            if critic_class.requires_replay:
                # A critic with fixed sequences can predict values only for the sequences that it was fitted on.
                replayed_ids = test_ids if critic_class.has_fixed_sequences else training_ids
                training_episodes = collect_episodes(replayed_ids, EPISODES_PER_GROUP)
            critic = _create_critic(critic_class, architecture, test_ids)
            cache = critic.bind_input_process(process)
            training_batch = normalizer.create_batch(training_episodes)
            fit_critic(critic, cache, training_batch, training_episodes.episode_indices, rng)
            values = predict_values(critic, cache, test_batch, test_episodes.episode_indices)
            advantages = (test_batch.returns - values) * normalizer.return_std
            variance = compute_episode_gradients(agent, test_episodes, advantages).var(axis=0, ddof=1).sum()
            records.append((name, variance, explained_variance(values, test_batch.returns)))
            if report is not None:
                report(len(records) / len(baseline_names))
    table = pd.DataFrame(records, columns=["baseline", "variance", "explained_variance"])
    return table.assign(reduction=table["variance"][0] / table["variance"])


def compute_episode_gradients(agent: Agent, trajectories: TrajectoryBatch, advantages: np.ndarray) -> np.ndarray:
    """
    Return the flattened policy gradient of each episode of ``trajectories`` as one row.

    ``agent`` must be a result of :func:`create_trainable_copy`.
    """
    policy, observations = get_trainable_policy(agent), preprocess_observations(agent, trajectories.observations)
    gradients = (
        compute_policy_gradient(
            policy, observations[episode_slice], trajectories.actions[episode_slice], advantages[episode_slice]
        )
        for episode_slice in trajectories.get_episode_slices()
    )
    return np.array([th.nn.utils.parameters_to_vector(gradient).numpy() for gradient in gradients], dtype=float)


def _create_critic(critic_class: type[Critic], architecture: CriticArchitecture, test_ids: np.ndarray) -> Critic:
    if issubclass(critic_class, MultiCritic):
        return critic_class.from_sequence_ids(architecture, test_ids)
    return critic_class(architecture)


class _BatchNormalizer:
    """Standardizes observations and returns with the statistics of ``trajectories``, identically for all critics."""

    def __init__(self, trajectories: TrajectoryBatch, gamma: float) -> None:
        self._gamma, returns = gamma, trajectories.compute_returns(gamma)
        self._return_mean, self.return_std = returns.mean(), returns.std() or 1.0
        self._observation_mean = trajectories.observations.mean(axis=0)
        self._observation_std = trajectories.observations.std(axis=0) + 1e-8

    def create_batch(self, trajectories: TrajectoryBatch) -> CriticBatch:
        """Return a row for each step of ``trajectories``, with standardized observations and returns."""
        observations = (trajectories.observations - self._observation_mean) / self._observation_std
        returns = (trajectories.compute_returns(self._gamma) - self._return_mean) / self.return_std
        sequence_ids, _, end_positions = trajectories.input_positions.T
        is_episode_start = np.diff(trajectories.episode_indices, prepend=-1) > 0
        return CriticBatch(
            observations=th.from_numpy(observations).float(),
            sequence_ids=sequence_ids,
            positions=np.where(is_episode_start, 0, np.roll(end_positions, 1)),
            rollout_indices=trajectories.episode_indices,
            returns=returns.astype(np.float32),
        )
