"""Running a list of episodes in a batch of envs."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np
import scipy

from sb3_robust.common.protocols import Predictor, RecurrentState
from sb3_robust.common.spaces import flatten_observation, get_flat_size
from sb3_robust.inputs import INPUT_POSITION_KEY
from sb3_robust.jobs import ProgressCallback
from sb3_robust.simulators.batching import StepResults
from sb3_robust.vec_env.batch_vec_env import BatchVecEnv


class EpisodeSpec(NamedTuple):
    seed: int
    #: Receives the episode's env before the reset, for example to configure the noise.
    configure_env: Callable[[gym.Env], None] | None = None
    options: dict[str, Any] | None = None


class EpisodeResult(NamedTuple):
    total_reward: float
    length: int
    is_unstable: bool
    #: The mean squared norm of the actions, or ``None`` if they are not continuous.
    effort: float | None
    #: The mean squared norm of the change of the action between steps, or ``None`` if actions are not continuous.
    action_rate: float | None = None


class ObservationBatch(NamedTuple):
    """The input of an :data:`ActionFunction`. Each array has one row per env with a running episode."""

    observations: np.ndarray
    env_indices: np.ndarray
    #: The index of the episode that each env runs.
    episode_indices: np.ndarray
    #: The number of steps that each env has taken in its episode.
    step_counts: np.ndarray


#: Returns one action per row of the batch. :class:`EpisodeRunner` clips the actions to the action space.
type ActionFunction = Callable[[ObservationBatch], np.ndarray]
#: Receives the observations, the unclipped actions and the results of each step.
type StepCallback = Callable[[ObservationBatch, np.ndarray, StepResults[np.ndarray]], None]


class DeterministicActor:
    """
    An :data:`ActionFunction` that calls ``predict`` deterministically, and stores the recurrent state of each env.

    :param predict: A function with the signature of SB3's ``predict``. Axis 1 of each state array indexes the envs, as
        in sb3-contrib.
    :param n_envs: The number of envs of the :class:`EpisodeRunner`.
    """

    def __init__(self, predict: Callable[..., tuple[np.ndarray, RecurrentState]], n_envs: int) -> None:
        self._predict_actions, self._n_envs = predict, n_envs
        self.state: list[np.ndarray] = []

    def __call__(self, batch: ObservationBatch, **kwargs: object) -> np.ndarray:
        state = tuple(array[:, batch.env_indices] for array in self.state) or None
        actions, state = self._predict_actions(
            batch.observations, state, batch.step_counts == 0, deterministic=True, **kwargs
        )
        if state is not None:
            self.state = self.state or [
                np.zeros_like(array, shape=(len(array), self._n_envs, *array.shape[2:])) for array in state
            ]
            for stored_array, array in zip(self.state, state, strict=True):
                stored_array[:, batch.env_indices] = array
        return actions


@dataclass(frozen=True)
class TrajectoryBatch:
    """
    Complete episodes, concatenated in order, with one row per step.

    :param actions: The actions before clipping.
    :param input_positions: The ``info[INPUT_POSITION_KEY]`` of each step, or zeros for an env without inputs.
    :param episode_indices: The index of the episode of each step.
    """

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    input_positions: np.ndarray
    episode_indices: np.ndarray

    def get_episode_bounds(self) -> np.ndarray:
        """Return the index of the first row of each episode, followed by the total number of rows."""
        return np.cumulative_sum(np.bincount(self.episode_indices), include_initial=True)

    def get_episode_slices(self) -> list[slice]:
        """Return one slice of row indices per episode."""
        return [slice(start, end) for start, end in pairwise(self.get_episode_bounds().tolist())]

    def compute_returns(self, gamma: float) -> np.ndarray:
        """Return the sum of ``rewards`` from each step to the end of its episode, discounted by ``gamma``."""
        reversed_rewards = (self.rewards[episode_slice][::-1] for episode_slice in self.get_episode_slices())
        return np.concatenate(
            [scipy.signal.lfilter([1.0], [1.0, -gamma], rewards)[::-1] for rewards in reversed_rewards]
        )


def _compute_action_statistics(actions: Sequence[np.ndarray]) -> tuple[float, float]:
    """Return the ``effort`` and the ``action_rate`` of an episode."""
    values = np.array(actions, dtype=float)
    squared_change = np.square(np.diff(values, axis=0)).sum()
    return float(np.square(values).sum() / len(values)), float(squared_change / max(len(values) - 1, 1))


class EpisodeRunner:
    """
    Runs episodes in identical envs. An env that finishes an episode starts the next pending episode.

    As a context manager, the runner closes the envs on exit.
    """

    def __init__(self, envs: Sequence[gym.Env]) -> None:
        self.envs = envs
        self.venv = BatchVecEnv([partial(envs.__getitem__, index) for index in range(len(envs))], verbose=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.venv.close()

    def run_episodes(
        self,
        actor: ActionFunction | Predictor,
        episodes: Sequence[EpisodeSpec],
        on_progress: ProgressCallback | None = None,
        on_step: StepCallback | None = None,
        max_steps: int | None = None,
    ) -> list[EpisodeResult]:
        """
        Run each element of ``episodes`` once.

        :param actor: An :data:`ActionFunction`, or an object with SB3's ``predict``, which is called deterministically.
        :param episodes: The episodes to run.
        :param on_progress: Receives the fraction of finished episodes.
        :param on_step: Called after each step.
        :param max_steps: The length at which episodes are truncated.
        :return: The results, in the order of ``episodes``.
        """
        venv, n_envs = self.venv, len(self.envs)
        compute_actions = DeterministicActor(actor.predict, n_envs) if isinstance(actor, Predictor) else actor
        pending_episodes = deque(enumerate(episodes))
        episode_results: dict[int, EpisodeResult] = {}
        is_dict = isinstance(space := venv.observation_space, gym.spaces.Dict)
        shape = (get_flat_size(space),) if is_dict else space.shape
        observations = np.zeros((n_envs, *(shape or ())), space.dtype)
        # An episode index of -1 marks an idle env.
        episode_indices, lengths = np.full(n_envs, -1), np.zeros(n_envs, dtype=int)
        total_rewards = np.zeros(n_envs)
        is_continuous = isinstance(venv.action_space, gym.spaces.Box)
        # Stacking the actions at the end of an episode is faster than updating statistics at each step.
        episode_actions: list[list[np.ndarray]] = [[] for _ in range(n_envs)]

        def start_next_episode(index: int) -> None:
            episode_indices[index], total_rewards[index], lengths[index], episode_actions[index] = -1, 0.0, 0, []
            if pending_episodes:
                episode_indices[index], episode = pending_episodes.popleft()
                if episode.configure_env is not None:
                    episode.configure_env(self.envs[index])
                observation, _ = venv.reset_env(index, episode.seed, episode.options)
                observations[index] = flatten_observation(observation) if is_dict else observation

        for index in range(n_envs):
            start_next_episode(index)
        while len(active_indices := np.flatnonzero(episode_indices >= 0)):
            batch = ObservationBatch(
                observations[active_indices], active_indices, episode_indices[active_indices], lengths[active_indices]
            )
            actions = compute_actions(batch)
            results = venv.step_envs(active_indices, clipped_actions := self._clip_actions(actions))
            if is_continuous:
                for index, action in zip(active_indices.tolist(), clipped_actions, strict=True):
                    episode_actions[index].append(action)
            if on_step is not None:
                on_step(batch, actions, results)
            observations[active_indices] = results.observations
            total_rewards[active_indices] += results.rewards
            lengths[active_indices] += 1
            truncated_indices = (
                [] if max_steps is None else np.flatnonzero(lengths[active_indices] >= max_steps).tolist()
            )
            for batch_index in sorted({*results.get_done_indices(), *truncated_indices}):
                index = int(active_indices[batch_index])
                statistics = _compute_action_statistics(episode_actions[index]) if is_continuous else (None, None)
                episode_results[int(episode_indices[index])] = EpisodeResult(
                    float(total_rewards[index]),
                    int(lengths[index]),
                    "blow_up" in results.infos[batch_index],
                    *statistics,
                )
                start_next_episode(index)
                if on_progress is not None:
                    on_progress(len(episode_results) / len(episodes))
        return [episode_results[index] for index in range(len(episodes))]

    def collect_trajectories(
        self, actor: ActionFunction | Predictor, episodes: Sequence[EpisodeSpec], max_steps: int | None = None
    ) -> TrajectoryBatch:
        """Run ``episodes`` as :meth:`run_episodes` does, and return all of their transitions."""
        steps: list[tuple] = []

        def record_step(batch: ObservationBatch, actions: np.ndarray, results: StepResults[np.ndarray]) -> None:
            positions = np.array([info.get(INPUT_POSITION_KEY, (0, 0, 0)) for info in results.infos])
            transition = batch.observations, actions, results.rewards, results.observations
            steps.append((*transition, positions, batch.episode_indices))

        self.run_episodes(actor, episodes, on_step=record_step, max_steps=max_steps)
        columns = [np.concatenate(column) for column in zip(*steps, strict=True)]
        order = np.argsort(columns[-1], kind="stable")
        return TrajectoryBatch(*(column[order] for column in columns))

    def _clip_actions(self, actions: np.ndarray) -> np.ndarray:
        space = self.venv.action_space
        return np.minimum(np.maximum(actions, space.low), space.high) if isinstance(space, gym.spaces.Box) else actions
