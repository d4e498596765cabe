"""The workers of a Dask cluster. They must have sb3-robust installed, and need no shared file system."""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.metadata import version
from importlib.util import find_spec
from typing import NamedTuple
from uuid import uuid4

import cloudpickle
lazy from distributed import Client, get_client, get_worker

from sb3_robust.jobs.checkpoints import FileCheckpointStore
from sb3_robust.jobs.job import Job, run_job_single_threaded

logger = logging.getLogger(__name__)

_CONNECTION_TIMEOUT_SECONDS = 10
_VERSIONS_KEY = "versions"
#: The client of the enclosing ``use_cluster`` context.
active_client: ContextVar[Client | None] = ContextVar("active_client", default=None)
# Serializes the jobs of a multithreaded Dask worker, since each training job seeds the global random number generators.
_job_lock = threading.Lock()


@contextmanager
def use_cluster(scheduler: str) -> Iterator[None]:
    """
    Submit the training and evaluation jobs that start inside the ``with`` block to a Dask cluster.

    The results are the same as on the local machine.

    :param scheduler: The address of the scheduler, such as ``tcp://127.0.0.1:8786``.
    :return: A context manager that disconnects from the scheduler on exit.
    """
    if find_spec("distributed") is None:
        raise RuntimeError("scheduler requires Dask. Install this package with its extra: pip install '.[dask]'")
    with Client(scheduler, timeout=_CONNECTION_TIMEOUT_SECONDS, set_as_default=False) as client:
        thread_counts = client.nthreads().values()
        if not thread_counts:
            logger.warning("The scheduler at %s has no workers yet. Waiting for a worker to connect.", scheduler)
        elif max(thread_counts) > 1:
            logger.warning("Each worker process runs one job at a time. For more parallel jobs, use --nthreads 1.")
        token = active_client.set(client)
        try:
            yield
        finally:
            active_client.reset(token)


class ClusterWorkers:
    """A worker pool on a Dask cluster. Dask retries a job if its worker process terminates unexpectedly."""

    #: This limit bounds the memory use of the scheduler, since each pending job contains a pickled agent.
    max_pending_jobs = 1024

    def __init__(self, client: Client) -> None:
        self._client, self._executor = client, client.get_executor(pure=False)
        self._metadata_key = f"sb3-robust-{uuid4()}"
        #: For each job with a ``checkpoint_path``: its two stores, and its future.
        self._checkpointed_jobs: list[tuple[_SchedulerCheckpointStore, FileCheckpointStore, Future]] = []
        self._collected_versions: dict[str, str] = {}

    def submit_job(self, job: Job, job_index: int) -> Future:
        file_store = FileCheckpointStore(job.checkpoint_path)
        store = _SchedulerCheckpointStore(self._metadata_key, str(job_index), file_store.load_checkpoint())
        pickled_job = cloudpickle.dumps((job.function, file_store if job.checkpoint_path is None else store))
        future = self._executor.submit(_run_in_worker, pickled_job, version("sb3-robust"))
        if job.checkpoint_path is not None:
            self._checkpointed_jobs.append((store._replace(initial_checkpoint=None), file_store, future))
        return future

    def get_progress(self, job_index: int) -> float:
        """Return 0, since cluster workers send no progress updates."""
        return 0.0

    def collect_checkpoints(self) -> None:
        if not self._checkpointed_jobs:
            return
        versions = self._client.get_metadata([self._metadata_key, _VERSIONS_KEY], {})
        for entry in list(self._checkpointed_jobs):
            store, file_store, future = entry
            is_done = future.done()
            if (latest_version := versions.get(store.job_key)) != self._collected_versions.get(store.job_key):
                file_store.save_checkpoint(self._client.get_metadata(store.content_keys))
                self._collected_versions[store.job_key] = latest_version
            if is_done:
                self._client.set_metadata(store.content_keys, None)
                self._checkpointed_jobs.remove(entry)

    def close(self, is_finished: bool) -> None:
        self._executor.shutdown(wait=is_finished)
        if self._checkpointed_jobs and self._client.status == "running":
            self._client.set_metadata(self._metadata_key, {})


class _SchedulerCheckpointStore(NamedTuple):
    """Keeps a checkpoint in the scheduler's metadata, where the submitting process and a retry of the job find it."""

    pool_key: str
    job_key: str
    #: The content of ``checkpoint_path`` when the job was submitted.
    initial_checkpoint: bytes | None

    @property
    def content_keys(self) -> list[str]:
        return [self.pool_key, self.job_key]

    def load_checkpoint(self) -> bytes | None:
        return get_client().get_metadata(self.content_keys, None) or self.initial_checkpoint

    def save_checkpoint(self, content: bytes) -> None:
        get_client().set_metadata(self.content_keys, content)
        get_client().set_metadata([self.pool_key, _VERSIONS_KEY, self.job_key], uuid4().hex)


def _run_in_worker(pickled_job: bytes, expected_version: str) -> object:
    if (worker_version := version("sb3-robust")) != expected_version:
        raise RuntimeError(f"The worker must have sb3-robust {expected_version}, got {worker_version}")
    function, store = cloudpickle.loads(pickled_job)
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def stop_if_cancelled(fraction: float) -> None:
        # Dask cancels the tasks of a client that has exited, but cannot stop a running function.
        if task.state == "cancelled":
            if isinstance(store, _SchedulerCheckpointStore):
                get_client().set_metadata(store.content_keys, None)
            raise RuntimeError("The process that submitted the job has exited")

    with _job_lock:
        return run_job_single_threaded(function, stop_if_cancelled, store, worker.state.nthreads)
