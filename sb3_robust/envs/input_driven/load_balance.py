"""Load balancing, based on Mao et al. (2019)."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from sb3_robust.common.validation import check_choice, check_integer, check_number
from sb3_robust.envs.base import (
    ArrayEnv,
    HeuristicPolicy,
    InputDrivenEnv,
    TaskState,
    TaskStepResult,
    advance_input_index,
    get_current_inputs,
)
from sb3_robust.inputs import GeneratedProcess

_DEFAULT_RATES = tuple(round(0.15 + 0.1 * server_index, 2) for server_index in range(10))
_MIN_JOB_SIZE, _PARETO_SHAPE = 100.0, 1.5


class LoadBalanceEnv(InputDrivenEnv, ArrayEnv):
    """
    Each step assigns the arriving job to the first-in, first-out queue of one server.

    The reward is the negative total time that jobs spend in the system until the next arrival. The last step lasts
    until all queues are empty, so the return is the negative sum of the job completion times. The input is the size of
    each job and the time until the next arrival.

    :param rates: The amount of work that each server completes per unit of time.
    :param mean_gap: The mean time between arrivals.
    :param n_jobs: The number of jobs per episode.
    :param observe: ``"work"`` for the remaining work of each server, or ``"lengths"`` for its number of jobs.
    :param observe_input: Whether to append the size of the arriving job to the observation.
    :param split: Whether to sample the ``"train"`` or the ``"test"`` sequences.
    """

    def __init__(
        self,
        rates: Sequence[float] = _DEFAULT_RATES,
        mean_gap: float = 55.0,
        n_jobs: int = 500,
        observe: str = "work",
        observe_input: bool = True,
        split: str = "train",
    ) -> None:
        if np.ndim(rates) != 1 or len(rates) < 2:
            raise ValueError(f"rates must be a list of at least 2 numbers, got {rates!r}")
        self.rates = np.array([check_number(f"rates[{index}]", rate, low=1e-6) for index, rate in enumerate(rates)])
        self.n_jobs = check_integer("n_jobs", n_jobs)
        self.observation_type = check_choice("observe", observe, ("work", "lengths"))
        jobs = GeneratedProcess(partial(_sample_jobs, self.n_jobs, check_number("mean_gap", mean_gap)))
        self._init_input_process(jobs, observe_input, split)
        self.action_space = spaces.Discrete(len(rates))
        self.observation_space = spaces.Box(0.0, np.inf, (len(rates) + self._observe_input,), np.float32)

    @property
    def heuristics(self) -> Mapping[str, HeuristicPolicy]:
        # Each tie breaker is less than 1, so it affects the selection only between queues of equal length.
        tie_breakers = 0.5 * self.rates / self.rates.max()
        return {
            "shortest queue, ties to the slowest": partial(self._select_shortest_queue, tie_breakers),
            "shortest queue, ties to the fastest": partial(self._select_shortest_queue, -tie_breakers),
            "earliest finish": self._select_earliest_finish,
        }

    def create_initial_state(self) -> dict[str, ArrayLike]:
        return {
            # For each job, the time until it is complete. The time is negative before the job arrives and after it is
            # complete.
            "remaining_times": np.full(self.n_jobs, -1.0),
            "assigned_servers": np.zeros(self.n_jobs, dtype=int),
            # For each server, the time until its queue is empty.
            "backlogs": np.zeros(len(self.rates)),
        }

    def step_batch(self, state: TaskState, env_indices: np.ndarray, actions: np.ndarray) -> TaskStepResult:
        job_indices = state.input_index[env_indices]
        job_sizes, arrival_gaps = state.inputs[env_indices, job_indices].T
        state.backlogs[env_indices, actions] += np.floor(job_sizes / self.rates[actions])
        state.remaining_times[env_indices, job_indices] = state.backlogs[env_indices, actions]
        state.assigned_servers[env_indices, job_indices] = actions
        is_last_job = job_indices == self.n_jobs - 1
        durations = np.where(is_last_job, state.backlogs[env_indices].max(axis=1) + 1.0, arrival_gaps)[:, None]
        remaining_times = state.remaining_times[env_indices, : job_indices.max() + 1]
        costs = np.minimum(np.maximum(remaining_times, 0.0), durations).sum(axis=1)
        state.remaining_times[env_indices, : remaining_times.shape[1]] = remaining_times - durations
        state.backlogs[env_indices] = np.maximum(state.backlogs[env_indices] - durations, 0.0)
        return TaskStepResult(-costs, is_last_job, advance_input_index(state, env_indices))

    def get_observations(self, state: TaskState, env_indices: np.ndarray) -> np.ndarray:
        if self.observation_type == "work":
            loads = state.backlogs[env_indices] * self.rates
        else:
            loads = self._count_queued_jobs(state, env_indices)
        if not self._observe_input:
            return loads.astype(np.float32)
        return np.concatenate([loads, get_current_inputs(state, env_indices)[:, :1]], axis=1, dtype=np.float32)

    def _count_queued_jobs(self, state: TaskState, env_indices: np.ndarray) -> np.ndarray:
        """
        Return the number of jobs at each server, for each env at ``env_indices``. The count includes the job in service
        and any job with zero remaining time.
        """
        n_envs, n_servers = len(env_indices), len(self.rates)
        remaining_times = state.remaining_times[env_indices, : state.input_index[env_indices].max()]
        batch_indices, job_indices = np.nonzero(remaining_times >= 0.0)
        flat_indices = batch_indices * n_servers + state.assigned_servers[env_indices[batch_indices], job_indices]
        return np.bincount(flat_indices, minlength=n_envs * n_servers).reshape(n_envs, n_servers)

    def _select_shortest_queue(self, tie_breakers: np.ndarray, state: TaskState, env_indices: np.ndarray) -> np.ndarray:
        return (self._count_queued_jobs(state, env_indices) + tie_breakers).argmin(axis=1)

    def _select_earliest_finish(self, state: TaskState, env_indices: np.ndarray) -> np.ndarray:
        service_times = np.floor(get_current_inputs(state, env_indices)[:, :1] / self.rates)
        return (state.backlogs[env_indices] + service_times).argmin(axis=1)


def _sample_jobs(n_jobs: int, mean_gap: float, rng: np.random.Generator) -> np.ndarray:
    job_sizes = _MIN_JOB_SIZE * (1.0 + rng.pareto(_PARETO_SHAPE, n_jobs))
    return np.floor(np.column_stack([job_sizes, rng.exponential(mean_gap, n_jobs)]))
