import os
import signal
import sys
from functools import partial
from importlib.util import find_spec
from unittest.mock import Mock

import pytest
from filelock import FileLock
from threadpoolctl import threadpool_info, threadpool_limits

from sb3_robust.jobs import Job, JobsFailedError, get_available_cpu_count, preload_workers, run_jobs
from sb3_robust.jobs.local import PRELOADED_MODULES
from tests.support.processes import start_python, wait_until

LOCKING_JOBS_SOURCE = """
import sys, time
from pathlib import Path
from filelock import FileLock
from sb3_robust.jobs import Job, get_checkpoint_store, run_jobs

def hold_lock(on_progress, directory=Path(sys.argv[1])):
    with FileLock(directory / "lock"):
        get_checkpoint_store().save_checkpoint(b"progress")
        time.sleep(120)

run_jobs([Job("job", hold_lock, checkpoint_path=Path(sys.argv[1], "checkpoint"))] * 2, 2)
"""


def get_process_info(label, on_progress):
    on_progress(0.5)
    return label, os.getpid(), get_available_cpu_count()


def create_file(path, on_progress):
    path.touch()


def kill_current_process(attempt_log_path, n_fatal_attempts, on_progress):
    """Send SIGKILL to the worker process in the first ``n_fatal_attempts`` calls."""
    with open(attempt_log_path, "a") as file:
        file.write("x")
    if attempt_log_path.stat().st_size <= n_fatal_attempts:
        os.kill(os.getpid(), signal.SIGKILL)
    return "finished"


def get_blas_thread_counts(on_progress):
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture(scope="module")
def worker_results():
    return run_jobs([Job("job", partial(get_process_info, index)) for index in range(5)], 2)


@pytest.mark.slow
def test_results_are_in_job_order(worker_results):
    assert [label for label, _, _ in worker_results] == [0, 1, 2, 3, 4]


@pytest.mark.slow
def test_worker_processes_divide_available_cpus(worker_results):
    _, process_ids, cpu_counts = zip(*worker_results, strict=True)
    assert os.getpid() not in process_ids
    assert set(cpu_counts) == {max(1, get_available_cpu_count() // 2)}


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_failed_job_does_not_stop_other_jobs(workers, tmp_path):
    jobs = [Job(name, partial(create_file, tmp_path / name)) for name in ("missing/first", "second", "third")]
    with pytest.raises(JobsFailedError, match="missing/first failed: FileNotFoundError"):
        run_jobs(jobs, workers)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["second", "third"]


def test_system_exit_counts_as_job_failure():
    with pytest.raises(JobsFailedError, match=r"first failed: .*SystemExit"):
        run_jobs([Job("first", lambda _: sys.exit(0))])


@pytest.mark.slow
def test_only_job_of_killed_worker_is_retried(tmp_path):
    results = {}
    jobs = [
        Job(name, partial(kill_current_process, tmp_path / name, n_fatal_attempts), partial(results.__setitem__, name))
        for name, n_fatal_attempts in {"once": 1, "always": 99, "never": 0}.items()
    ]
    with pytest.raises(JobsFailedError, match=r"^always failed: .*died 2 times[^\n]*$"):
        run_jobs(jobs, 2)
    assert results == {"once": "finished", "never": "finished"}


@pytest.mark.slow
def test_workers_exit_with_killed_parent_and_leave_checkpoint(tmp_path):
    with start_python("-c", LOCKING_JOBS_SOURCE, tmp_path):
        wait_until((tmp_path / "checkpoint").exists, timeout=60)
    with FileLock(tmp_path / "lock", timeout=20):
        assert (tmp_path / "checkpoint").read_bytes() == b"progress"


def test_default_worker_count_respects_cpu_affinity():
    allowed_cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed_cpus)})
    try:
        results = run_jobs([Job("job", partial(get_process_info, 0))] * 2)
    finally:
        os.sched_setaffinity(0, allowed_cpus)
    assert [process_id for _, process_id, _ in results] == [os.getpid()] * 2


def test_job_uses_one_blas_thread():
    with threadpool_limits(2, "blas"):
        assert run_jobs([Job("job", get_blas_thread_counts)]) == [{1}]


@pytest.mark.parametrize("module_name", PRELOADED_MODULES)
def test_preloaded_module_exists(module_name):
    """The fork server ignores an ``ImportError``, so a renamed module would only slow down the workers."""
    assert find_spec(module_name) is not None


@pytest.mark.parametrize(("workers", "expected_count"), [(1, 0), (2, 1)])
def test_preloading_starts_fork_server_only_for_several_workers(workers, expected_count, monkeypatch):
    monkeypatch.setattr("sb3_robust.jobs.runner.start_fork_server", start_fork_server := Mock())
    preload_workers(workers)
    assert start_fork_server.call_count == expected_count
