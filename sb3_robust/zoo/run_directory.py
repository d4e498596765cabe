"""The directory of a training run: its creation, its lock, and the search for an unfinished run to resume."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from filelock import BaseFileLock, FileLock, Timeout

from sb3_robust.common.file_io import delete_partial_files, write_file_atomically
from sb3_robust.common.provenance import describe_changes
from sb3_robust.zoo.checkpoints import CHECKPOINT_FILE_NAME

#: This file exists until the run has finished.
_RECORD_FILE_NAME = "unfinished.json"
_LOCK_FILE_NAME = ".lock"


def create_run_directory(path: Path) -> Path:
    """Create and return ``path``, or the next run id, since rl-zoo3 assigns the same id to concurrent runs."""
    path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        try:
            path.mkdir()
            return path
        except FileExistsError:
            prefix, _, run_id = path.name.rpartition("_")
            path = path.with_name(f"{prefix}_{int(run_id) + 1}")


@dataclass(frozen=True)
class UnfinishedRun:
    """A run directory on which this process holds the lock. The operating system releases it if the process dies."""

    directory: Path
    seed: int
    lock: BaseFileLock

    @classmethod
    def create(cls, directory: Path, seed: int, settings: Mapping[str, Any], provenance: Mapping[str, str]) -> Self:
        """Lock the new ``directory``, and record the arguments with which :meth:`find` returns it."""
        run = cls(directory, seed, FileLock(directory / _LOCK_FILE_NAME))
        run.lock.acquire()
        record = {"seed": seed, "settings": settings, "provenance": provenance}
        write_file_atomically(directory / _RECORD_FILE_NAME, json.dumps(record, indent=2))
        return run

    @classmethod
    def find(cls, log_directory: Path, settings: Mapping[str, Any], provenance: Mapping[str, str]) -> Self | None:
        """Lock and return the latest unlocked run with ``settings`` and ``provenance``. Print why others differ."""
        paths = log_directory.glob(f"*/{_RECORD_FILE_NAME}")
        for path in sorted(paths, key=lambda path: (len(str(path)), path), reverse=True):
            directory, lock = path.parent, FileLock(path.with_name(_LOCK_FILE_NAME))
            if (record := _read_record(path)) is None or record["settings"].get("env") != settings.get("env"):
                continue
            try:
                lock.acquire(blocking=False)
            except Timeout:
                if record["settings"] == settings:
                    print(f"Not resuming {directory}: another process is training it")
                continue
            changes = describe_changes(record["settings"] | record["provenance"], {**settings, **provenance})
            # The run may have finished between the read and the lock.
            if not changes and path.exists():
                delete_partial_files(directory)
                return cls(directory, record["seed"], lock)
            lock.release()
            if changes:
                print(f"Not resuming {directory}: {', '.join(changes)}")
        return None

    def mark_finished(self) -> None:
        (self.directory / _RECORD_FILE_NAME).unlink()
        (self.directory / CHECKPOINT_FILE_NAME).unlink(missing_ok=True)
        self.lock.release()
        (self.directory / _LOCK_FILE_NAME).unlink(missing_ok=True)


def _read_record(path: Path) -> dict[str, Any] | None:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
