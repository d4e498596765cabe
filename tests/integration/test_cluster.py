"""Jobs on a Dask cluster on the loopback interface. The workers have a different working directory than the client."""

import os
import signal
import sys
import time
from contextlib import ExitStack
from functools import partial

import pytest
from distributed import Client, LocalCluster

from sb3_robust import use_cluster
from sb3_robust.jobs import Job, JobsFailedError, get_checkpoint_store, run_jobs
from tests.support.commands import SHORT_PDVF_FLAGS, SMALL_FAMILY_FLAGS, run_cli
from tests.support.processes import start_python, wait_until

pytestmark = pytest.mark.slow

# One test kills a worker, which leaves two workers for the other tests.
WORKER_COUNT = 3
WORKER_FLAGS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
WORKER_FLAGS += ["--nthreads", 1, "--no-nanny"]
PPO_STUDY_FLAGS = ["--env", "InvertedPendulum-v5", "--methods", "arpl", "rarl", "--seeds", 2, "-n", 256]
PPO_STUDY_FLAGS += ["-params", "n_envs:2", "n_steps:32", "n_epochs:1", "--episodes", 2, "--suite", "nominal", "force"]
PDVF_STUDY_FLAGS = ["--methods", "pdvf", "--seeds", 1, "--episodes", 1, "--suite", "unseen"]
PDVF_STUDY_FLAGS += [*SMALL_FAMILY_FLAGS, *SHORT_PDVF_FLAGS]
ENDLESS_JOB_SOURCE = """
import sys, time
from pathlib import Path
from sb3_robust.jobs import Job, get_checkpoint_store, run_jobs, use_cluster

def run_forever(on_progress, directory=Path(sys.argv[2])):
    get_checkpoint_store().save_checkpoint(b"progress")
    try:
        while True:
            on_progress(0.5)
            time.sleep(0.05)
    finally:
        (directory / "stopped").touch()

with use_cluster(sys.argv[1]):
    run_jobs([Job("job", run_forever, checkpoint_path=Path(sys.argv[2], "checkpoint"))])
"""


@pytest.fixture(scope="module")
def scheduler_address(tmp_path_factory):
    worker_directory = tmp_path_factory.mktemp("workers")
    scheduler_kwargs = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=0, processes=True, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=scheduler_kwargs
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
        ExitStack() as worker_stack,
    ):
        command = ["-m", "distributed.cli.dask_worker", cluster.scheduler_address, *WORKER_FLAGS]
        for _ in range(WORKER_COUNT):
            worker_stack.enter_context(start_python(*command, cwd=worker_directory))
        client.wait_for_workers(WORKER_COUNT, timeout=120)
        yield cluster.scheduler_address
    assert not [path for path in worker_directory.rglob("*") if path.suffix in (".zip", ".json")]


def test_job_of_killed_worker_is_retried_and_error_names_only_failed_job(scheduler_address, tmp_path):
    def kill_worker_once(on_progress):
        if not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGKILL)
        return os.getpid()

    worker_pids = {}
    job_functions = {"killed": kill_worker_once, "failing": lambda _: 1 / 0, "successful": lambda _: os.getpid()}
    jobs = [Job(name, function, partial(worker_pids.__setitem__, name)) for name, function in job_functions.items()]
    expected_message = r"^failing failed: ZeroDivisionError[^\n]*$"
    with use_cluster(scheduler_address), pytest.raises(JobsFailedError, match=expected_message):
        run_jobs(jobs)
    assert worker_pids.keys() == {"killed", "successful"}
    assert os.getpid() not in worker_pids.values()


def test_system_exit_fails_job_once(scheduler_address, tmp_path):
    def exit_job(on_progress):
        with (tmp_path / "attempts").open("a") as file:
            file.write("x")
        sys.exit("invalid argument")

    with use_cluster(scheduler_address), pytest.raises(JobsFailedError, match="SystemExit: invalid argument"):
        run_jobs([Job("job", exit_job)])
    assert (tmp_path / "attempts").read_text() == "x"


def test_job_stops_with_killed_client_and_resumes_from_its_checkpoint(scheduler_address, tmp_path):
    path = tmp_path / "checkpoint"
    with start_python("-c", ENDLESS_JOB_SOURCE, scheduler_address, tmp_path):
        wait_until(path.exists, timeout=60)
    wait_until((tmp_path / "stopped").exists, timeout=60)
    job = Job("job", lambda _: get_checkpoint_store().load_checkpoint(), checkpoint_path=path)
    with use_cluster(scheduler_address):
        assert run_jobs([job]) == [b"progress"]
    assert not path.exists()


@pytest.mark.parametrize("flags", [PPO_STUDY_FLAGS, PDVF_STUDY_FLAGS], ids=["ppo", "pdvf"])
def test_cluster_study_equals_local_study(scheduler_address, flags, tmp_path):
    run_cli("compare", *flags, "--out", "local", cwd=tmp_path)
    run_cli("compare", *flags, "--out", "cluster", "--scheduler", scheduler_address, cwd=tmp_path)
    assert (tmp_path / "cluster/episodes.csv").read_bytes() == (tmp_path / "local/episodes.csv").read_bytes()
    # rl-zoo3 records the command line of the process that trained the run.
    commands = [path.read_text() for path in tmp_path.glob("cluster/**/ppo/*/*/command.txt")]
    assert commands
    assert all("dask_worker" in command for command in commands)
