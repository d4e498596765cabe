"""The storage in which a running job keeps its latest checkpoint."""

from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from sb3_robust.common.file_io import write_file_atomically

#: The time between two checkpoints, in seconds.
DEFAULT_CHECKPOINT_INTERVAL = 30.0


class CheckpointStore(Protocol):
    """Holds one checkpoint, which outlives the worker and the submitting process."""

    def load_checkpoint(self) -> bytes | None:
        """Return the latest checkpoint of an earlier attempt at the job, or ``None`` if there is none."""

    def save_checkpoint(self, content: bytes) -> None: ...


@dataclass(frozen=True)
class FileCheckpointStore:
    """A file on the submitting machine. If ``path`` is ``None``, checkpoints are discarded."""

    path: Path | None = None

    def load_checkpoint(self) -> bytes | None:
        return self.path.read_bytes() if self.path is not None and self.path.is_file() else None

    def save_checkpoint(self, content: bytes) -> None:
        if self.path is not None:
            write_file_atomically(self.path, content)


#: The store of the job that runs in the current context.
active_checkpoint_store: ContextVar[CheckpointStore] = ContextVar("active_checkpoint_store")


def get_checkpoint_store() -> CheckpointStore:
    """Return the store of the job that calls this function."""
    return active_checkpoint_store.get()
