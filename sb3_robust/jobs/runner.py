"""Scheduling jobs and collecting their results."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from functools import partial
from typing import Any, Protocol

from sb3_robust.common.validation import check_integer
from sb3_robust.jobs.checkpoints import FileCheckpointStore
from sb3_robust.jobs.cluster import ClusterWorkers, active_client
from sb3_robust.jobs.job import Job, get_available_cpu_count, run_job_single_threaded
from sb3_robust.jobs.local import HAS_FORK_SERVER, LocalWorkers, start_fork_server
from sb3_robust.jobs.progress import ProgressUpdater, display_progress_bars

logger = logging.getLogger(__name__)

MAX_WORKERS = 1024
_PROGRESS_INTERVAL_SECONDS = 0.25

#: Yields the index of a job, and a function that returns the job's result or raises its exception.
type _ResultGetters = Generator[tuple[int, Callable[[], object]]]


class WorkerPool(Protocol):
    """Runs jobs in other processes."""

    #: The maximum number of jobs that are submitted but not finished.
    max_pending_jobs: int

    def submit_job(self, job: Job, job_index: int) -> Future: ...

    def get_progress(self, job_index: int) -> float:
        """Return the completed fraction of the pending job at ``job_index``."""

    def collect_checkpoints(self) -> None:
        """Write each new checkpoint of a pending job to its ``checkpoint_path``."""

    def close(self, is_finished: bool) -> None:
        """Release the workers. If ``is_finished`` is false, do not wait for the pending jobs."""


class JobsFailedError(RuntimeError):
    """Raised by ``run_jobs`` if at least one job failed, after all other jobs have finished."""


def run_jobs(jobs: Sequence[Job], workers: int | None = None, hide_progress: bool = False) -> list[Any]:
    """
    Run ``jobs`` on the local machine or, within ``use_cluster``, on the cluster.

    :param jobs: The jobs to run. The failure of one job does not stop the others.
    :param workers: The number of local worker processes, by default one per CPU. With 1, the jobs run in this process.
    :param hide_progress: Whether to hide the progress bars.
    :return: The results, in the order of ``jobs``.
    """
    n_workers = _resolve_worker_count(workers)
    results: list[object] = [None] * len(jobs)
    errors: dict[str, Exception] = {}
    with (
        display_progress_bars([job.name for job in jobs], hide_progress) as update_progress,
        closing(_schedule_jobs(jobs, min(n_workers, len(jobs)), update_progress)) as result_getters,
    ):
        for index, get_result in result_getters:
            job = jobs[index]
            try:
                result = get_result()
            except Exception as error:
                errors[job.name] = error
                logger.error("%s failed. The other jobs continue.", job.name)
                continue
            # An error in `on_result`, such as a full disk, would recur for the other jobs, so it is not caught and
            # stops all jobs.
            results[index] = result if job.on_result is None else job.on_result(result)
            if job.checkpoint_path is not None:
                job.checkpoint_path.unlink(missing_ok=True)
            update_progress(index, 1.0)
    if errors:
        messages = [f"{name} failed: {type(error).__name__}: {error}" for name, error in errors.items()]
        raise JobsFailedError("\n".join(messages)) from next(iter(errors.values()))
    return results


def preload_workers(workers: int | None) -> None:
    """Start the imports of the local workers of a later ``run_jobs`` call, so that they overlap with other work."""
    if HAS_FORK_SERVER and active_client.get() is None and _resolve_worker_count(workers) > 1:
        start_fork_server()


def _resolve_worker_count(workers: int | None) -> int:
    return get_available_cpu_count() if workers is None else check_integer("workers", workers, high=MAX_WORKERS)


def _schedule_jobs(jobs: Sequence[Job], n_workers: int, update_progress: ProgressUpdater) -> _ResultGetters:
    """Yield the index and result getter of each job: first pool jobs in completion order, then in-process jobs."""
    client = active_client.get()
    runs_in_process = [n_workers <= 1 if client is None else job.needs_local_disk for job in jobs]
    if pool_indices := deque(index for index in range(len(jobs)) if not runs_in_process[index]):
        pool = LocalWorkers(n_workers, len(jobs)) if client is None else ClusterWorkers(client)
        yield from _run_in_pool(pool, jobs, pool_indices, update_progress)
    for index, job in enumerate(jobs):
        if runs_in_process[index]:
            store = FileCheckpointStore(job.checkpoint_path)
            yield index, partial(run_job_single_threaded, job.function, partial(update_progress, index), store)


def _run_in_pool(
    pool: WorkerPool, jobs: Sequence[Job], queued_indices: deque[int], update_progress: ProgressUpdater
) -> _ResultGetters:
    pending_indices: dict[Future, int] = {}
    try:
        while queued_indices or pending_indices:
            while queued_indices and len(pending_indices) < pool.max_pending_jobs:
                index = queued_indices.popleft()
                pending_indices[pool.submit_job(jobs[index], index)] = index
            finished_futures, _ = wait(pending_indices, _PROGRESS_INTERVAL_SECONDS, FIRST_COMPLETED)
            pool.collect_checkpoints()
            for index in pending_indices.values():
                update_progress(index, pool.get_progress(index))
            for future in finished_futures:
                yield pending_indices.pop(future), future.result
    finally:
        pool.close(is_finished=not pending_indices)
