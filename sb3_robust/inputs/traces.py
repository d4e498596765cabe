"""Recorded inputs: the sequences of one trace file or of a directory of trace files, and their splits."""

import hashlib
import os
import re
import warnings
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from sb3_robust.common.provenance import record_read_path
from sb3_robust.common.validation import SPLITS, check_bool, check_choice, check_fraction, check_integer
from sb3_robust.inputs.processes import MAX_SEQUENCE_SIZE, InputProcess
from sb3_robust.inputs.recordings import Duration, load_recordings
from sb3_robust.inputs.trace_options import TraceOptions

# Excel creates a lock file with the prefix "~$" next to an open workbook.
_IGNORED_FILE_NAMES = re.compile(r"\.|~\$|(readme|licen[cs]e)(\.|$)|thumbs\.db$|desktop\.ini$", re.IGNORECASE)
_COMPRESSION_SUFFIX = re.compile(r"\.(gz|bz2|xz|zip)$", re.IGNORECASE)


class Traces(InputProcess):
    """
    An input process whose sequences are slices of recorded traces.

    A sequence starts at a random time, and lies within one *segment*: a part of one file and one split without a gap.

    :param folder: A trace file, or a directory of trace files. Hidden, README and license files are ignored.
    :param length: The number of elements in a sequence.
    :param interval: The duration of one element: a number in the time unit of the files, or a string such as
        ``"15min"``. Each element is the mean of the trace over one interval.
    :param test_share: The probability that a file is in the test split, or the fraction of each file that is.
    :param split_by: With ``"file"``, the default for a directory, the split of a file depends only on its own name.
        With ``"time"``, the default for a file, the end of each file is in the test split.
    :param test_files: The names or glob patterns of the files in the test split. They replace ``test_share``.
    :param max_gap: The longest time step that is not a gap, specified like ``interval``. With ``max_gap``, rows with
        missing values are omitted. Without it, they are an error, as is a time step above 20 times the median.
    :param loop: Whether a segment that is shorter than ``length`` is repeated. Otherwise, it is not sampled.
    :param options: The fields of :class:`~sb3_robust.inputs.TraceOptions`, such as ``columns`` and ``time_column``.
    """

    def __init__(
        self,
        folder: str | os.PathLike,
        length: int,
        interval: float | str = 1.0,
        test_share: float = 0.2,
        *,
        split_by: str | None = None,
        test_files: str | Sequence[str] | None = None,
        max_gap: float | str | None = None,
        loop: bool = False,
        **options: Any,
    ) -> None:
        self.path = Path(folder).expanduser()
        self.length = check_integer("length", length, high=MAX_SEQUENCE_SIZE)
        self.interval = interval
        test_share, loop = check_fraction("test_share", test_share), check_bool("loop", loop)
        paths = _list_trace_files(self.path)
        for path in paths:
            record_read_path(path)
        split_by = check_choice("split_by", split_by or ("file" if self.path.is_dir() else "time"), ("file", "time"))
        if split_by == "time" and test_files is not None:
            raise ValueError(f"test_files requires split_by='file' and a directory, got {self.path} split by time")
        gap_duration = None if max_gap is None else Duration.parse("max_gap", max_gap)
        recordings = load_recordings(
            paths, TraceOptions.from_mapping(options), Duration.parse("interval", interval), gap_duration
        )
        #: The resampled values of each file, of shape ``(n_intervals, n_inputs)``.
        self.recordings = {path: recording.values for path, recording in recordings.items()}

        if split_by == "time":
            test_fractions = dict.fromkeys(paths, test_share)
        elif test_files is None:
            test_fractions = {path: float(_hash_file_name(path) < test_share) for path in paths}
        else:
            test_fractions = dict.fromkeys(paths, 0.0) | dict.fromkeys(_match_test_files(paths, test_files), 1.0)
        #: The paths that have data in the ``"train"`` and ``"test"`` splits.
        self.files = {
            "train": [path for path in paths if test_fractions[path] < 1.0],
            "test": [path for path in paths if test_fractions[path] > 0.0],
        }
        self._segments: dict[str, list[tuple[Path, range]]] = {}
        for split in SPLITS:
            segments = [
                (path, _clip_segment(rows, split, round((1.0 - test_fractions[path]) * len(self.recordings[path]))))
                for path in self.files[split]
                for rows in recordings[path].segments
            ]
            self._segments[split] = self._select_segments(split, segments, min_length=1 if loop else self.length)
        self._cumulative_lengths = {
            split: np.cumsum([len(rows) for _, rows in segments]) for split, segments in self._segments.items()
        }
        if not self.files["train"]:
            raise ValueError(self._describe_empty_split("train"))
        if not self.files["test"] and test_share > 0.0:
            warnings.warn(self._describe_empty_split("test"), stacklevel=2)

    def sample_sequence(self, rng: np.random.Generator, split: str) -> np.ndarray:
        if not self.files[split]:
            raise ValueError(self._describe_empty_split(split))
        cumulative_lengths = self._cumulative_lengths[split]
        start = rng.integers(cumulative_lengths[-1])
        path, rows = self._segments[split][np.searchsorted(cumulative_lengths, start, side="right")]
        if len(rows) >= self.length:
            start = rng.integers(len(rows) - self.length + 1)
        return self.recordings[path][rows.start + np.arange(start, start + self.length) % len(rows)]

    def append_columns(self, other: Traces) -> None:
        """
        Append the inputs of ``other`` to each element of the sequences. The rows are joined by their index.

        :param other: The traces of one file, with the same number of intervals, gaps and split as this one file.
        """
        if len(self.recordings) != 1 or len(other.recordings) != 1:
            raise ValueError(f"{self.path} and {other.path} must each be 1 file to be joined by row index")
        ((path, values),), (other_values,) = self.recordings.items(), other.recordings.values()
        segment_rows, other_segment_rows = (
            [rows for split in SPLITS for _, rows in traces._segments[split]] for traces in (self, other)
        )
        if len(values) != len(other_values) or segment_rows != other_segment_rows:
            raise ValueError(
                f"{self.path} and {other.path} must have the same number of intervals and the same gaps to be joined "
                f"by row index, got {len(values)} and {len(other_values)} intervals"
            )
        self.recordings[path] = np.hstack([values, other_values])

    def __repr__(self) -> str:
        return f"Traces({str(self.path)!r}, {self.length}, {self.interval!r})"

    def _select_segments(
        self, split: str, segments: list[tuple[Path, range]], min_length: int
    ) -> list[tuple[Path, range]]:
        if segments and (max_length := max(len(rows) for _, rows in segments)) < min_length:
            raise ValueError(
                f"The {split} split of {self.path} must have length={self.length} consecutive intervals, got at most "
                f"{max_length}. Reduce length, change test_share, or pass loop=True to repeat short traces."
            )
        return [(path, rows) for path, rows in segments if len(rows) >= min_length]

    def _describe_empty_split(self, split: str) -> str:
        return (
            f"No file of {self.path} is in the {split} split. For both training and evaluation, name the test files, "
            f"as in test_files=[{next(iter(self.recordings)).name!r}], or pass split_by='time' and a test_share "
            "between 0 and 1."
        )


def _list_trace_files(path: Path) -> list[Path]:
    """Return the trace files at ``path``, in an order that depends only on the file names."""
    if not path.exists():
        raise FileNotFoundError(f"The trace file or directory {path} does not exist")
    if not path.is_dir():
        return [path]
    paths = [entry for entry in path.iterdir() if entry.is_file() and not _IGNORED_FILE_NAMES.match(entry.name)]
    if not paths:
        raise ValueError(f"{path} must contain at least 1 trace file, got 0. Subdirectories are not searched.")
    return sorted(paths, key=lambda entry: (_hash_file_name(entry), entry.name))


def _hash_file_name(path: Path) -> float:
    """Return a pseudorandom number in ``[0, 1)``, which does not change if the file is compressed or converted."""
    stem = Path(_COMPRESSION_SUFFIX.sub("", path.name)).stem
    return int.from_bytes(hashlib.sha256(os.fsencode(stem)).digest()[:6]) / 2**48


def _match_test_files(paths: list[Path], patterns: str | Sequence[str]) -> list[Path]:
    test_paths = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not (matches := [path for path in paths if path.name == pattern or fnmatchcase(path.name, pattern)]):
            check_choice("file in test_files", pattern, sorted(path.name for path in paths))
        test_paths += matches
    return test_paths


def _clip_segment(rows: range, split: str, first_test_row: int) -> range:
    """Return the part of ``rows`` that is in ``split``."""
    if split == "train":
        return range(rows.start, min(rows.stop, first_test_row))
    return range(max(rows.start, first_test_row), rows.stop)
