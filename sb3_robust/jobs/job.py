"""The definition of a job, and its execution in the current process."""

import os
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

import torch as th
from threadpoolctl import threadpool_limits

from sb3_robust.jobs.checkpoints import CheckpointStore, active_checkpoint_store

#: Receives the completed fraction of a job.
type ProgressCallback = Callable[[float], None]
type JobFunction[Result = object] = Callable[[ProgressCallback], Result]

#: The exceptions that a ``VecEnv`` raises if its worker processes have exited. rl-zoo3 can call ``on_training_end``
#: after that exit.
WORKER_DISCONNECT_ERRORS = (EOFError, ConnectionError)

#: The number of CPUs that are allocated to the current job, if it runs in a worker.
_cpu_limit: ContextVar[int | None] = ContextVar("cpu_limit", default=None)


class Job(NamedTuple):
    """An independent unit of work."""

    #: Jobs with the same ``name`` share one progress bar.
    name: str
    #: Computes the result, possibly in another process or on another machine.
    function: JobFunction
    #: Called with the result of ``function`` in the submitting process as soon as it is available, for example to
    #: write it to a file. The return value of ``on_result`` replaces the result.
    on_result: Callable[[Any], object] | None = None
    #: Whether ``function`` accesses files of the submitting machine, and so cannot run on a cluster.
    needs_local_disk: bool = False
    #: The file on the submitting machine that backs ``get_checkpoint_store()`` while ``function`` runs. It is deleted
    #: after ``on_result`` returns.
    checkpoint_path: Path | None = None


def get_available_cpu_count() -> int:
    """Return the number of CPUs that this process may use."""
    process_cpu_count = os.process_cpu_count() or 1
    return min(process_cpu_count, _cpu_limit.get() or process_cpu_count)


def run_job_single_threaded[Result](
    function: JobFunction[Result], on_progress: ProgressCallback, store: CheckpointStore, n_cpus: int | None = None
) -> Result:
    """Call ``function`` with one torch and BLAS thread, so that its result is independent of the CPU count."""
    previous_n_threads, token = th.get_num_threads(), _cpu_limit.set(n_cpus or _cpu_limit.get())
    th.set_num_threads(1)
    try:
        with threadpool_limits(1, "blas"), active_checkpoint_store.set(store):
            return function(on_progress)
    except SystemExit as error:
        # `SystemExit` would terminate a Dask worker, and then each worker on which Dask retries the job.
        raise RuntimeError(f"The job raised SystemExit: {error}") from error
    finally:
        th.set_num_threads(previous_n_threads)
        _cpu_limit.reset(token)
