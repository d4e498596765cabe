import itertools
from statistics import harmonic_mean

import numpy as np
import pytest

from sb3_robust.envs.input_driven.bitrate import BITRATES, CHUNK_SIZES
from sb3_robust.inputs import INPUT_POSITION_KEY
from sb3_robust.simulators import SINGLE_ENV_INDEX
from sb3_robust.vec_env.episode_runner import EpisodeSpec
from tests.support.builtin_envs import compute_returns, make_builtin_env
from tests.support.envs import sample_actions
from tests.support.paths import TRACES_DIRECTORY, requires_shared_data


def simulate_chunk(buffer_seconds, download_seconds, bitrate, previous_bitrate):
    """Return the reward and the value of ``buffer_seconds`` after the download of one chunk."""
    reward = bitrate - 4.3 * max(download_seconds - buffer_seconds, 0) - abs(bitrate - previous_bitrate)
    return reward, min(max(buffer_seconds - download_seconds, 0) + 4, 40)


def test_step_matches_millisecond_download_simulation():
    env = make_builtin_env("Bitrate", n_chunks=60)
    env.reset(seed=3)
    bandwidths, actions = env.unwrapped.state.inputs[0, :, 0], sample_actions(env, 60)
    cumulative_megabits = np.cumsum(np.tile(np.repeat(bandwidths, 1000), 5)) / 1000
    time_ms, buffer_seconds, previous_action = 0, 0.0, actions[0]
    for chunk_index, action in enumerate(actions):
        observation, reward, terminated, _, info = env.step(action)
        chunk_size = CHUNK_SIZES[chunk_index % len(CHUNK_SIZES), action]
        end_ms = np.searchsorted(cumulative_megabits, cumulative_megabits[time_ms] + chunk_size)
        download_seconds = (end_ms - time_ms) / 1000
        expected_reward, buffer_seconds = simulate_chunk(
            buffer_seconds, download_seconds, BITRATES[action], BITRATES[previous_action]
        )
        time_ms, previous_action = end_ms, action
        assert reward == pytest.approx(expected_reward, abs=0.5)
        expected_observation = [min(download_seconds, 100), buffer_seconds, 59 - chunk_index, action]
        assert observation[1:5] == pytest.approx(expected_observation, abs=0.15)
        assert info[INPUT_POSITION_KEY][2] == pytest.approx(time_ms / 1000 % len(bandwidths), abs=1.2)
    assert terminated


def compute_best_returns(download_times, initial_buffer_seconds, last_action):
    """Return the maximum return for each first action. ``download_times`` has one row per planned chunk."""
    best_returns, bitrates = [-np.inf] * len(BITRATES), BITRATES.tolist()
    for actions in itertools.product(range(len(bitrates)), repeat=len(download_times)):
        buffer_seconds, previous_action, total_reward = initial_buffer_seconds, last_action, 0.0
        for action, chunk_times in zip(actions, download_times, strict=True):
            reward, buffer_seconds = simulate_chunk(
                buffer_seconds, chunk_times[action], bitrates[action], bitrates[previous_action]
            )
            total_reward, previous_action = total_reward + reward, action
        best_returns[actions[0]] = max(best_returns[actions[0]], total_reward)
    return best_returns


def test_robust_mpc_matches_exhaustive_search():
    n_chunks = 14
    env = make_builtin_env("Bitrate", n_chunks=n_chunks).unwrapped
    env.reset(seed=1)
    throughputs, forecast_errors, action = [], [0.0], 0
    for chunk_index in range(1, n_chunks):
        throughput, _, buffer_seconds, *_ = env.step(action)[0].tolist()
        if throughputs:
            forecast_errors.append(abs(harmonic_mean(throughputs[-5:]) / throughput - 1))
        throughputs.append(throughput)
        throughput_forecast = harmonic_mean(throughputs[-5:]) / (1 + max(forecast_errors[-5:]))
        download_times = CHUNK_SIZES[chunk_index : min(chunk_index + 5, n_chunks)] / throughput_forecast
        best_returns = compute_best_returns(download_times.tolist(), buffer_seconds, action)
        (action,) = env.heuristics["robust MPC"](env.state, SINGLE_ENV_INDEX)
        assert best_returns[action] == pytest.approx(max(best_returns), abs=1e-4)


def load_bandwidths(path, header, time_scale=1, bandwidth_scale=1, **trace_options):
    """Write 1, 2, ..., 10 Mbit/s for one second each in the given units, and return the bandwidths of the env."""
    rows = np.column_stack([np.arange(10) * time_scale, np.arange(1, 11) * bandwidth_scale])
    np.savetxt(path, rows, delimiter="," if "," in header else " ", header=header, comments="")
    env = make_builtin_env("Bitrate", traces=path, trace_options=trace_options)
    return env.unwrapped.input_process.recordings[path][:, 0]


@pytest.mark.parametrize(
    ("header", "time_scale", "bandwidth_scale", "trace_options"),
    [
        ("time,bandwidth", 1, 1, {}),
        ("timestamp_ms,mbps", 1e3, 1, {}),
        ("time,bandwidth_kbps", 1, 1e3, {}),
        ("timeMicros,rateBytesPerSecond", 1e6, 125_000, {}),
        ("Time [min],Rate (MB/s)", 1 / 60, 0.125, {}),
        ("seconds_of_day,MBPS", 1, 1, {}),
        ("time,rate\nms,KiB/s", 1e3, 1e6 / 8192, {}),
        ("time (ms) rate (Gbit/s)", 1e3, 1e-3, {}),
        ("# time_ms bps", 1e3, 1e6, {}),
        ("# Recorded on 3 days in Oslo", 1, 1, {}),
        ("time (ticks),rate", 100, 1, {"time_unit": "10ms"}),
    ],
)
def test_units_in_trace_header_are_converted(header, time_scale, bandwidth_scale, trace_options, tmp_path):
    bandwidths = load_bandwidths(tmp_path / "trace", header, time_scale, bandwidth_scale, **trace_options)
    np.testing.assert_allclose(bandwidths, np.arange(1, 11))


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("time (ticks),rate", "got ticks. Pass time_unit"),
        ("time,rate (packets/s)", "convertible to Mbit/s, got packets/s"),
        ("time,bytes_received", "convertible to Mbit/s, got bytes"),
        ("time,kbit_per_ms", "convertible to Mbit/s"),
        ("elapsed time (ms) download rate", "one name per column. Pass time_unit"),
        ("elapsed time download rate (kbps)", "convertible to Mbit/s"),
    ],
)
def test_unsupported_unit_in_trace_header_raises_value_error(header, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        load_bandwidths(tmp_path / "trace", header)


@requires_shared_data
def test_robust_mpc_has_high_return_on_norwegian_traces():
    envs = [make_builtin_env("Bitrate", traces=TRACES_DIRECTORY, n_chunks=100) for _ in range(4)]
    assert compute_returns(envs, [EpisodeSpec(seed) for seed in range(4)], "robust MPC").mean() > 30
