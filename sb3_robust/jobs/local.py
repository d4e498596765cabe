"""Worker processes on the local machine."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from ctypes import Array, c_double
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
lazy from multiprocessing import forkserver, resource_tracker

import cloudpickle

from sb3_robust.common.file_io import write_file_atomically
from sb3_robust.jobs.checkpoints import FileCheckpointStore
from sb3_robust.jobs.job import Job, get_available_cpu_count, run_job_single_threaded

#: The modules that the fork server imports once, since each worker would take seconds to import them.
PRELOADED_MODULES = ("sb3_robust.evaluation", "torch._dynamo")
HAS_FORK_SERVER = "forkserver" in multiprocessing.get_all_start_methods()
_MAX_ATTEMPTS = 2
#: The completed fraction of each job, in shared memory. ``_initialize_worker`` assigns it in each worker process.
_job_progress: Array[c_double]


class LocalWorkers:
    """A pool of local processes. Each process has its own executor, so that a crash affects only one job."""

    def __init__(self, n_workers: int, n_jobs: int) -> None:
        context: multiprocessing.context.BaseContext
        if HAS_FORK_SERVER:
            context = multiprocessing.get_context("forkserver")
            start_fork_server()
        else:
            context = multiprocessing.get_context("spawn")
        # Results are returned in files, since an executor deadlocks if its worker is killed while sending a message.
        self._result_directory = TemporaryDirectory(prefix="sb3-robust-")
        self._job_progress = context.RawArray(c_double, n_jobs)
        self.max_pending_jobs = 2 * n_workers
        self._cpus_per_worker = max(1, get_available_cpu_count() // n_workers)
        # The workers exit when `_pipe_writer` is closed, which also happens if the parent process is killed.
        pipe_reader, self._pipe_writer = context.Pipe(duplex=False)
        initializer = partial(_initialize_worker, self._job_progress, pipe_reader, dict(os.environ))
        self._create_worker = partial(ProcessPoolExecutor, 1, context, initializer)
        self._dispatch_threads = ThreadPoolExecutor(n_workers)
        self._idle_workers: SimpleQueue[ProcessPoolExecutor] = SimpleQueue()
        for _ in range(n_workers):
            self._idle_workers.put(self._create_worker())

    def submit_job(self, job: Job, job_index: int) -> Future:
        pickled_job = cloudpickle.dumps((job.function, FileCheckpointStore(job.checkpoint_path)))
        return self._dispatch_threads.submit(self._dispatch_job, pickled_job, job_index)

    def get_progress(self, job_index: int) -> float:
        return self._job_progress[job_index]

    def collect_checkpoints(self) -> None:
        """Do nothing, since local workers write their checkpoint files themselves."""

    def close(self, is_finished: bool) -> None:
        if not is_finished:
            self._pipe_writer.close()
        self._dispatch_threads.shutdown(cancel_futures=True)
        while not self._idle_workers.empty():
            self._idle_workers.get().shutdown()
        self._pipe_writer.close()
        self._result_directory.cleanup()

    def _dispatch_job(self, pickled_job: bytes, job_index: int) -> object:
        """Run ``pickled_job`` on an idle worker and return its result. After a crash, retry on a new worker."""
        worker, result_path = self._idle_workers.get(), Path(self._result_directory.name, str(job_index))
        try:
            for _ in range(_MAX_ATTEMPTS):
                try:
                    worker.submit(_run_in_worker, pickled_job, job_index, self._cpus_per_worker, result_path).result()
                    return cloudpickle.loads(result_path.read_bytes())
                except BrokenProcessPool:
                    if self._pipe_writer.closed:
                        break
                    worker = self._create_worker()
            raise RuntimeError(f"The worker process died {_MAX_ATTEMPTS} times, possibly because it ran out of memory")
        finally:
            result_path.unlink(missing_ok=True)
            self._idle_workers.put(worker)


def start_fork_server() -> None:
    """Start the fork server with SIGINT blocked, since an interrupt during its imports would print a traceback."""
    forkserver.set_forkserver_preload(list(PRELOADED_MODULES))
    resource_tracker.ensure_running()
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        forkserver.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _initialize_worker(
    job_progress: Array[c_double], parent_pipe: Connection, environment_variables: dict[str, str]
) -> None:
    global _job_progress
    _job_progress = job_progress
    os.environ.update(environment_variables)
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_when_pipe_closes() -> None:
        parent_pipe.poll(None)
        os._exit(1)

    threading.Thread(target=exit_when_pipe_closes, daemon=True).start()


def _run_in_worker(pickled_job: bytes, job_index: int, n_cpus: int, result_path: Path) -> None:
    def store_progress(fraction: float) -> None:
        _job_progress[job_index] = fraction

    function, checkpoint_store = cloudpickle.loads(pickled_job)
    result = run_job_single_threaded(function, store_progress, checkpoint_store, n_cpus)
    write_file_atomically(result_path, cloudpickle.dumps(result))
