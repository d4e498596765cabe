import math

import numpy as np
import pytest

from sb3_robust import Traces
from tests.support.paths import SHARED_DIRECTORY, requires_shared_data

#: The means of this trace over unit intervals are 3, 4, 8 and 6.
IRREGULAR_TRACE = "10 2\n10.5 4\n12 8\n13 6\n"


def write_trace(path, content):
    path.write_text(content)
    return path


def write_ramp(path, times):
    """Write a trace whose value equals its time."""
    return write_trace(path, "".join(f"{time},{time}\n" for time in times))


def sample_sequences(traces, split, n_sequences=300):
    """Return the distinct sequences of the first input."""
    rng = np.random.default_rng(0)
    return {tuple(traces.sample_sequence(rng, split)[:, 0].round(6).tolist()) for _ in range(n_sequences)}


def get_windows(start, stop, length):
    return {tuple(range(index, index + length)) for index in range(start, stop - length + 1)}


@pytest.fixture(scope="module")
def indexed_directory(tmp_path_factory):
    """Ten traces and two ignored files. The trace `<index>.csv` has `5 + 10 * index` rows with the value `index`."""
    directory = tmp_path_factory.mktemp("traces")
    for index in range(10):
        write_trace(directory / f"{index}.csv", "\n".join(f"{time},{index}" for time in range(5 + 10 * index)))
    (directory / "README.md").write_text("Notes")
    (directory / ".DS_Store").write_bytes(b"\0")
    return directory


def get_file_indices(traces, sequence_ids):
    return [round(traces.get_sequence(sequence_id)[0, 0]) for sequence_id in sequence_ids]


def test_sequence_element_is_mean_over_interval(tmp_path):
    traces = Traces(write_trace(tmp_path / "trace", IRREGULAR_TRACE), length=2, interval=2, test_share=0)
    assert sample_sequences(traces, "train") == {(3.5, 7)}


def test_short_trace_is_repeated_only_with_loop(tmp_path):
    path = write_trace(tmp_path / "trace", IRREGULAR_TRACE)
    expected = {tuple(np.roll([3, 4, 8, 6] * 3, shift)[:9]) for shift in range(4)}
    assert sample_sequences(Traces(path, length=9, test_share=0, loop=True), "train") == expected
    with pytest.raises(ValueError, match=r"length=9 consecutive intervals, got at most 4.* loop=True"):
        Traces(path, length=9, test_share=0)


@pytest.mark.parametrize("loop", [False, True])
def test_single_file_is_split_chronologically(loop, tmp_path):
    traces = Traces(write_ramp(tmp_path / "trace", range(20)), length=3, test_share=0.25, loop=loop)
    assert sample_sequences(traces, "train") == get_windows(0, 15, 3)
    assert sample_sequences(traces, "test") == get_windows(15, 20, 3)


def test_each_file_of_directory_can_be_split_chronologically(tmp_path):
    write_ramp(tmp_path / "a", range(10))
    write_ramp(tmp_path / "b", range(100, 110))
    assert sample_sequences(Traces(tmp_path, length=2, split_by="time"), "test") == {(8, 9), (108, 109)}


def test_sequence_does_not_cross_gap(tmp_path):
    path = write_ramp(tmp_path / "trace", [*range(6), 50, 51, *range(86_400, 86_410)])
    traces = Traces(path, length=3, test_share=0.2, max_gap=5)
    assert sample_sequences(traces, "train") == get_windows(0, 6, 3) | get_windows(86_400, 86_406, 3)
    assert sample_sequences(traces, "test") == get_windows(86_406, 86_410, 3)


def test_long_time_step_requires_max_gap(tmp_path):
    path = write_ramp(tmp_path / "trace", [0, 1, 2, 100, 101])
    with pytest.raises(ValueError, match=r"gap of 98 after data row 3.* max_gap=20"):
        Traces(path, length=3)
    assert Traces(path, length=3, max_gap=math.inf).recordings[path][:, 0].tolist() == [0, 1, *[2] * 98, 100, 101]


def test_missing_value_is_gap_with_max_gap(tmp_path):
    path = write_trace(tmp_path / "trace", "v\n0\n1\nNaN\n3\n4\n5\n")
    traces = Traces(path, length=2, test_share=0, time_column=None, max_gap=1)
    assert sample_sequences(traces, "train") == {(0, 1), (3, 4), (4, 5)}


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("2024-03-01T00:00,1\n2024-03-01T00:30,3\n2024-03-01T01:00,5\n2024-03-01T01:30,7", {"interval": "1h"}),
        ("minutes,v\n0,1\n30,3\n60,5\n90,7", {"interval": "1h"}),
        ("minutes,v\n0,1\n30,3\n60,5\n90,7", {"interval": 60}),
        ("0,1\n500,3\n1000,5\n1500,7", {"interval": "1s", "time_unit": "ms"}),
        ("1\n3\n5\n7", {"interval": "30min", "time_unit": "15min", "time_column": None}),
    ],
)
def test_interval_is_converted_to_time_unit_of_file(content, options, tmp_path):
    path = write_trace(tmp_path / "trace", content)
    assert sample_sequences(Traces(path, length=2, test_share=0, **options), "train") == {(2, 6)}


@pytest.mark.parametrize(("name", "options"), [("link.down", {}), ("link", {"file_format": "mahimahi"})])
def test_mahimahi_packets_are_converted_to_megabits_per_second(name, options, tmp_path):
    # One packet of 12,000 bits every 10 ms, then an outage, then three packets every 10 ms.
    packet_times = [*range(10, 1001, 10), *np.repeat(range(2010, 3001, 10), 3)]
    path = write_trace(tmp_path / name, "".join(f"{time}\n" for time in packet_times))
    assert sample_sequences(Traces(path, length=3, test_share=0, **options), "train") == {(1.2, 0, 3.6)}


def test_splits_sample_disjoint_files(indexed_directory):
    traces = Traces(indexed_directory, length=5, test_share=0.3)
    train_indices = set(get_file_indices(traces, range(1, 1000)))
    test_indices = set(get_file_indices(traces, range(-1000, 0)))
    assert test_indices == {int(path.stem) for path in traces.files["test"]}
    assert train_indices == set(range(10)) - test_indices


def test_file_probability_is_proportional_to_duration(indexed_directory):
    traces = Traces(indexed_directory, length=5, test_share=0.3)
    file_indices, counts = np.unique(get_file_indices(traces, range(1, 3000)), return_counts=True)
    durations = 5 + 10 * file_indices
    np.testing.assert_allclose(counts / counts.sum(), durations / durations.sum(), atol=0.03)


@pytest.mark.filterwarnings("ignore:No file of")
def test_adding_file_does_not_change_split_of_other_files(tmp_path):
    previous_files = {"train": [], "test": []}
    for index in range(60):
        write_ramp(tmp_path / f"{index}.csv", range(2))
        files = Traces(tmp_path, length=1).files
        assert all(set(previous_files[split]) <= set(files[split]) for split in files)
        previous_files = files
    assert len(files["train"]) + len(files["test"]) == 60
    assert len(files["test"]) == pytest.approx(12, abs=6)


def test_empty_test_split_never_yields_training_data(tmp_path):
    write_ramp(tmp_path / "a", range(2))
    write_ramp(tmp_path / "b", range(10, 12))
    with pytest.warns(UserWarning, match=r"test_files=\['b'\]"):
        traces = Traces(tmp_path, length=2)
    with pytest.raises(ValueError, match=r"No file .* test split"):
        traces.get_sequence(-1)
    traces = Traces(tmp_path, length=2, test_files=["b"])
    assert (sample_sequences(traces, "train"), sample_sequences(traces, "test")) == ({(0, 1)}, {(10, 11)})


def test_test_files_accepts_patterns(indexed_directory):
    files = Traces(indexed_directory, length=5, test_files=["[12].csv", "7.*"]).files
    assert {path.stem for path in files["test"]} == {"1", "2", "7"}


@pytest.mark.parametrize(
    ("file_contents", "options", "message"),
    [
        ([], {}, "at least 1 trace file"),
        (["0 1\n1 1", "0 1 2\n1 1 2"], {}, "same input columns"),
        (["t,a,b\n0,1,2\n1,1,2", "t,b,a\n0,2,1\n1,2,1"], {}, "same input columns"),
        (["time_s,v\n0,1\n1,1", "time_ms,v\n0,1\n1,1"], {}, "different units for the time"),
        (["t,v (kW)\n0,1\n1,1", "t,v (W)\n0,1\n1,1"], {}, "different units for column"),
        (["0 1\n0.1 1"], {}, "got 0 intervals"),
        (["0 1\n1e9 1"], {}, "Pass interval in the time unit of the file"),
        (["0 1\n1 1"], {"max_gap": 0.5}, "max_gap must be at least the time step"),
        (["0 1\n1 1"], {"test_files": "*"}, "No file .* train split"),
        (["0 1\n1 1"], {"test_files": ["0.cvs"]}, "Did you mean '0.csv'"),
        (["0 1\n1 1"], {"test_files": ["0.csv"], "split_by": "time"}, "test_files requires split_by='file'"),
    ],
)
def test_invalid_directory_raises_value_error(file_contents, options, message, tmp_path):
    for index, content in enumerate(file_contents):
        write_trace(tmp_path / f"{index}.csv", content)
    with pytest.raises(ValueError, match=message):
        Traces(tmp_path, length=1, **options)


def test_missing_path_raises_file_not_found_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing does not exist"):
        Traces(tmp_path / "missing", length=5)


@requires_shared_data
def test_citylearn_columns_match_numpy():
    path = SHARED_DIRECTORY / "traces/citylearn/Building_1.csv"
    traces = Traces(path, length=24, columns=["non_shiftable_load", "solar_generation"], time_column=None)
    expected = np.loadtxt(path, delimiter=",", skiprows=1, usecols=(7, 11))
    np.testing.assert_allclose(traces.recordings[path], expected, atol=1e-6)
