"""Atomic writes, so that an interruption or a full disk never leaves a partially written file or directory."""

import hashlib
import io
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from zipfile import ZipFile

lazy from filelock import FileLock, Timeout

#: The content of each file of a directory, keyed by its relative POSIX path.
type DirectoryContents = Mapping[str, bytes]


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file, and rename it to ``path`` on a successful exit."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with _add_path_to_os_error(path, temporary_path), temporary_path.open("wb") as file:
            yield file
            file.flush()
            # Without `fsync`, a power failure can leave the renamed file empty.
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def stage_atomic_write(path: Path, content: str | bytes) -> Iterator[None]:
    """Write ``content`` to a temporary file on entry, and rename that file to ``path`` on a successful exit."""
    with open_atomically(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        yield


@contextmanager
def open_archive_atomically(destination: str | os.PathLike | io.BufferedIOBase) -> Iterator[io.BufferedIOBase]:
    """Open the ``path`` argument of SB3's ``save``. As in SB3, a path without a suffix gets ``.zip``."""
    if not isinstance(destination, str | os.PathLike):
        yield destination
        return
    # torch would replace the `OSError` of a full disk with a `RuntimeError`, so it writes to memory.
    yield (buffer := io.BytesIO())
    path = Path(destination)
    write_file_atomically(path if path.suffix else path.with_suffix(".zip"), buffer.getvalue())


def pack_directory(directory: Path) -> bytes:
    """Return the files in ``directory`` as an uncompressed zip archive."""
    with ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in read_directory(directory).items():
            archive.writestr(name, content)
    return buffer.getvalue()


def delete_partial_files(directory: Path) -> None:
    """Delete the temporary files that a killed process left in ``directory``, in which no process may be writing."""
    for path in directory.rglob(".*.partial"):
        path.unlink()


def write_file_atomically(path: Path, content: str | bytes) -> None:
    """Write ``content`` to ``path`` atomically."""
    with stage_atomic_write(path, content):
        pass


def read_directory(directory: Path) -> DirectoryContents:
    """Read all files in ``directory`` recursively."""
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def write_directory(directory: Path, contents: DirectoryContents) -> None:
    """Create ``directory`` atomically: it exists only after all files in ``contents`` are written."""
    temporary_directory = directory.with_name(f"{directory.name}.unfinished")
    shutil.rmtree(temporary_directory, ignore_errors=True)
    try:
        with _add_path_to_os_error(directory, temporary_directory):
            for name, content in contents.items():
                (temporary_directory / name).parent.mkdir(parents=True, exist_ok=True)
                (temporary_directory / name).write_bytes(content)
        temporary_directory.rename(directory)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


@contextmanager
def lock_directory(directory: Path, error_message: str) -> Iterator[None]:
    """Hold the lock of ``directory``. If another process holds it, raise ``ValueError`` with ``error_message``."""
    try:
        lock = FileLock(directory / ".lock").acquire(blocking=False)
    except Timeout:
        raise ValueError(error_message) from None
    with lock:
        yield


def compute_digest(path: Path) -> str:
    """Return a hash of the file ``path``. For a directory, hash the names and contents of its files."""
    contents = read_directory(path) if path.is_dir() else {"": path.read_bytes()}
    hashes = sorted((name, hashlib.sha256(content).hexdigest()) for name, content in contents.items())
    return hashlib.sha256(repr(hashes).encode()).hexdigest()[:16]


@contextmanager
def _add_path_to_os_error(path: Path, temporary_path: Path) -> Iterator[None]:
    """Re-raise an ``OSError`` with ``path`` as its filename, because the error for a full disk has no filename."""
    try:
        yield
    except OSError as error:
        if error.filename is not None and not Path(error.filename).is_relative_to(temporary_path):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
