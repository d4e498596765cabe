"""
Bitrate adaptation for video streaming, based on Mao et al. (2019) and their later simulator, Park.

Bitrates and bandwidths are in Mbit/s, sizes in Mbit, and times in seconds.
"""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from sb3_robust.common.validation import check_integer
from sb3_robust.envs.base import (
    ArrayEnv,
    HeuristicPolicy,
    InputDrivenEnv,
    TaskState,
    TaskStepResult,
    advance_input_index,
)
from sb3_robust.inputs import GeneratedProcess, InputProcess, Traces

BITRATES = np.array([0.3, 0.75, 1.2, 1.85, 2.85, 4.3])
_CHUNK_SECONDS, _MAX_BUFFER_SECONDS, _STALL_PENALTY = 4.0, 40.0, 4.3
_SIZE_FACTORS = np.random.default_rng(0).normal(1.0, 0.1, (49, 1))
#: The size of each chunk (rows) at each bitrate (columns). The chunk index wraps around at the last row.
CHUNK_SIZES = _SIZE_FACTORS / _SIZE_FACTORS.mean() * BITRATES * _CHUNK_SECONDS
_MAX_OBSERVED_THROUGHPUT, _MAX_OBSERVED_DOWNLOAD_SECONDS = 80.0, 100.0
_MIN_MEAN_BANDWIDTH = 1e-3
_MPC_HORIZON = _MPC_HISTORY_LENGTH = 5


class BitrateEnv(InputDrivenEnv, ArrayEnv):
    """
    Each step downloads one chunk of a video at the selected bitrate. The input is the bandwidth, with one value per
    second.

    The reward is the bitrate, minus 4.3 per second of stalling, minus the absolute change of the bitrate. The
    observation is the last throughput, the last download time, the buffered time, the number of remaining chunks, the
    last action, and the size of the next chunk at each bitrate.

    :param traces: A trace file or a directory of trace files. Times are in seconds and bandwidths in Mbit/s, unless
        the header names other units. If ``None``, the bandwidth is synthetic.
    :param n_chunks: The number of chunks per episode.
    :param test_share: The fraction of the traces that is in the test split.
    :param observe_input: Whether to append the bandwidth of the current second to the observation.
    :param split: Whether to sample the ``"train"`` or the ``"test"`` sequences.
    :param trace_options: Keyword-only arguments of ``Traces``, such as ``columns``. ``loop`` defaults to ``True``.
    """

    def __init__(
        self,
        traces: str | os.PathLike | None = None,
        n_chunks: int = 490,
        test_share: float = 0.2,
        observe_input: bool = False,
        split: str = "train",
        trace_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.n_chunks = check_integer("n_chunks", n_chunks)
        # `n_seconds` is the video duration plus a margin for stalls. In a longer episode, `state.time` wraps around.
        n_seconds = int(1.25 * _CHUNK_SECONDS * self.n_chunks) + 100
        bandwidth: InputProcess = GeneratedProcess(partial(_sample_bandwidth, n_seconds))
        if traces is not None:
            options: dict[str, Any] = {"loop": True, **(trace_options or {})}
            bandwidth = _check_bandwidth_traces(
                Traces(traces, n_seconds, "1s", test_share, value_unit="Mbit/s", **options)
            )
        elif trace_options:
            raise ValueError(f"trace_options requires traces, got traces=None and trace_options={trace_options!r}")
        self._init_input_process(bandwidth, observe_input, split)
        self.action_space = spaces.Discrete(len(BITRATES))
        self.observation_space = spaces.Box(0.0, np.inf, (11 + self._observe_input,), np.float32)

    @property
    def heuristics(self) -> Mapping[str, HeuristicPolicy]:
        return {"robust MPC": self._select_mpc_actions}

    def create_initial_state(self) -> dict[str, ArrayLike]:
        # With zero bandwidth, `_compute_download_seconds` would not terminate.
        if not self.state.inputs.any():
            raise ValueError(f"A sequence of {self.input_process} must contain a positive bandwidth, got only zeros")
        return {
            "time": 0.0,
            "buffer_seconds": 0.0,
            "chunk_index": 0,
            "throughputs": np.zeros(2 * _MPC_HISTORY_LENGTH),
            "download_seconds": 0.0,
            "last_action": 0,
        }

    def step_batch(self, state: TaskState, env_indices: np.ndarray, actions: np.ndarray) -> TaskStepResult:
        chunk_indices = state.chunk_index[env_indices]
        sizes = CHUNK_SIZES[chunk_indices % len(CHUNK_SIZES), actions]
        download_seconds = _compute_download_seconds(state, env_indices, sizes)
        previous_actions = np.where(chunk_indices == 0, actions, state.last_action[env_indices])
        rewards, stall_seconds, state.buffer_seconds[env_indices] = _simulate_playback(
            state.buffer_seconds[env_indices], download_seconds, BITRATES[actions], BITRATES[previous_actions]
        )
        state.throughputs[env_indices] = np.column_stack([state.throughputs[env_indices, 1:], sizes / download_seconds])
        state.download_seconds[env_indices], state.last_action[env_indices] = download_seconds, actions
        state.chunk_index[env_indices] = chunk_indices + 1
        state.time[env_indices] = (state.time[env_indices] + download_seconds) % state.inputs.shape[1]
        info = advance_input_index(state, env_indices, state.time[env_indices].astype(int))
        return TaskStepResult(rewards, chunk_indices + 1 >= self.n_chunks, {**info, "stall": stall_seconds})

    def get_observations(self, state: TaskState, env_indices: np.ndarray) -> np.ndarray:
        chunk_indices = state.chunk_index[env_indices]
        columns = [
            np.minimum(state.throughputs[env_indices, -1], _MAX_OBSERVED_THROUGHPUT),
            np.minimum(state.download_seconds[env_indices], _MAX_OBSERVED_DOWNLOAD_SECONDS),
            state.buffer_seconds[env_indices],
            self.n_chunks - chunk_indices,
            state.last_action[env_indices],
            CHUNK_SIZES[chunk_indices % len(CHUNK_SIZES)],
        ]
        if self._observe_input:
            columns.append(state.inputs[env_indices, state.input_index[env_indices]])
        return np.column_stack(columns).astype(np.float32)

    def _select_mpc_actions(self, state: TaskState, env_indices: np.ndarray) -> np.ndarray:
        return np.array([self._select_mpc_action(state, env_index) for env_index in env_indices.tolist()])

    def _select_mpc_action(self, state: TaskState, env_index: int) -> int:
        """
        Return the first action of the action sequence with the highest predicted return over ``_MPC_HORIZON`` chunks.
        """
        chunk_index = int(state.chunk_index[env_index])
        if chunk_index == 0:
            return 0
        throughput = _forecast_throughput(state.throughputs[env_index, -chunk_index:].tolist())
        returns, buffer_seconds = np.zeros(()), np.array(state.buffer_seconds[env_index])
        previous_bitrates = BITRATES[state.last_action[env_index], None]
        # Each iteration adds an axis to `returns` and `buffer_seconds`, with one element per bitrate.
        for future_index in range(chunk_index, min(chunk_index + _MPC_HORIZON, self.n_chunks)):
            download_seconds = CHUNK_SIZES[future_index % len(CHUNK_SIZES)] / throughput
            rewards, _, buffer_seconds = _simulate_playback(
                buffer_seconds[..., None], download_seconds, BITRATES, previous_bitrates
            )
            returns, previous_bitrates = returns[..., None] + rewards, BITRATES[:, None]
        return int(np.unravel_index(returns.argmax(), returns.shape)[0])


def _simulate_playback(
    buffer_seconds: np.ndarray, download_seconds: np.ndarray, bitrates: np.ndarray, previous_bitrates: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rewards, the stall times and the new ``buffer_seconds`` after a download of ``download_seconds``."""
    stall_seconds = np.maximum(download_seconds - buffer_seconds, 0.0)
    rewards = bitrates - np.abs(bitrates - previous_bitrates) - _STALL_PENALTY * stall_seconds
    remaining_seconds = np.maximum(buffer_seconds - download_seconds, 0.0)
    return rewards, stall_seconds, np.minimum(remaining_seconds + _CHUNK_SECONDS, _MAX_BUFFER_SECONDS)


def _compute_download_seconds(state: TaskState, env_indices: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the download time of one chunk for each env at ``env_indices``. ``sizes`` has one chunk size per env."""
    start_indices, batch_indices = state.input_index[env_indices], np.arange(len(env_indices))
    elapsed_fractions = state.time[env_indices] - start_indices
    window_size = 32
    while True:
        input_indices = (start_indices[:, None] + np.arange(window_size)) % state.inputs.shape[1]
        bandwidths = state.inputs[env_indices[:, None], input_indices, 0]
        surpluses = bandwidths.cumsum(axis=1) - (sizes + elapsed_fractions * bandwidths[:, 0])[:, None]
        if (surpluses[:, -1] >= 0.0).all():
            end_indices = (surpluses >= 0.0).argmax(axis=1)
            unused_fractions = surpluses[batch_indices, end_indices] / bandwidths[batch_indices, end_indices]
            return end_indices + 1.0 - unused_fractions - elapsed_fractions
        window_size *= 4


def _forecast_throughput(throughputs: list[float]) -> float:
    """
    Return the harmonic mean of the last ``_MPC_HISTORY_LENGTH`` values of ``throughputs``, divided by 1 + the largest
    relative error of the previous ``_MPC_HISTORY_LENGTH`` harmonic-mean forecasts.
    """
    forecasts = [
        _compute_harmonic_mean(throughputs[max(0, end - _MPC_HISTORY_LENGTH) : end])
        for end in range(1, len(throughputs) + 1)
    ]
    errors = [abs(forecast - actual) / actual for forecast, actual in zip(forecasts, throughputs[1:], strict=False)]
    return forecasts[-1] / (1.0 + max(errors[-_MPC_HISTORY_LENGTH:], default=0.0))


def _compute_harmonic_mean(values: list[float]) -> float:
    return len(values) / sum(1.0 / value for value in values)


def _check_bandwidth_traces(traces: Traces) -> Traces:
    for path, values in traces.recordings.items():
        if values.shape[1] != 1 or values.min() < 0.0 or values.mean() < _MIN_MEAN_BANDWIDTH:
            raise ValueError(
                f"{path} must have 1 column of non-negative Mbit/s values with a mean >= {_MIN_MEAN_BANDWIDTH:g}, "
                f"got {values.shape[1]} with minimum {values.min():g} and mean {values.mean():g}. "
                "To select a column, pass trace_options={'columns': [name]}."
            )
    return traces


def _sample_bandwidth(n_seconds: int, rng: np.random.Generator) -> np.ndarray:
    """
    Sample ``n_seconds`` of bandwidth from the synthetic model of Pensieve (Mao et al., 2017).

    The mean bandwidth changes at random times. The multiplicative noise is resampled every ``noise_period`` seconds.
    """
    mean_duration, noise_period, noise_std = rng.uniform(10, 100), rng.integers(1, 6), rng.uniform(0.05, 0.5)
    times = np.arange(n_seconds)
    last_change_times = np.maximum.accumulate(np.where(rng.random(n_seconds) < 1.0 / mean_duration, times, 0))
    means = rng.choice(np.linspace(0.2, 4.3, 10), n_seconds)[last_change_times]
    noise = rng.normal(0.0, noise_std, n_seconds)[times - (times - last_change_times) % noise_period]
    return np.maximum(means * (1.0 + noise), 0.1)
