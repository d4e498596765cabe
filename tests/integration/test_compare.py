"""A study with worker processes."""

import os
import signal

import pandas as pd
import pytest

from sb3_robust import load_agent
from tests.support.commands import get_modification_times, run_cli
from tests.support.processes import run_python, start_python, wait_until

pytestmark = pytest.mark.slow

COMPARE_COMMAND = ["compare", "--env", "InvertedPendulum-v5", "--methods", "nominal", "arpl-dynamics", "--seeds", 2]
COMPARE_COMMAND += ["-n", 6000, "-params", "n_epochs:1", "--episodes", 1, "--suite", "nominal", "process"]
ARCHIVE_PATTERN = "runs/*/seed-?/ppo/*/*.zip"


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("compare") / "a study é"


@pytest.fixture(scope="module", autouse=True)
def study_stdout(study_directory):
    return run_python("-m", "sb3_robust", *COMPARE_COMMAND, "--workers", 2, "--out", study_directory).stdout


def test_study_evaluates_all_methods_with_all_seeds(study_directory):
    episodes = pd.read_csv(study_directory / "episodes.csv")
    assert episodes.groupby("method")["agent"].agg(set).to_dict() == {
        method: {f"{method}/seed-0", f"{method}/seed-1"} for method in ("nominal", "arpl-dynamics")
    }


def test_study_prints_summary_and_report_path(study_directory, study_stdout):
    assert str(study_directory / "report.html") in study_stdout
    assert "process: critic epsilon" in study_stdout


def test_study_run_loads_from_directory(study_directory):
    assert load_agent(study_directory / "runs/arpl-dynamics/seed-1").statistics.mean.shape == (6,)


def test_rerun_of_completed_study_does_not_repeat_jobs(study_directory):
    previous_mtimes = get_modification_times(study_directory, "runs/**/*.*")
    previous_csv_bytes = (study_directory / "episodes.csv").read_bytes()
    run_cli(*COMPARE_COMMAND, "--out", study_directory)
    assert get_modification_times(study_directory, "runs/**/*.*") == previous_mtimes
    assert (study_directory / "episodes.csv").read_bytes() == previous_csv_bytes


@pytest.mark.parametrize(
    ("n_workers", "signal_number", "exit_status"),
    [(1, signal.SIGINT, 130), (2, signal.SIGINT, 130), (2, signal.SIGKILL, -signal.SIGKILL)],
)
def test_interrupted_study_resumes_to_same_results(study_directory, n_workers, signal_number, exit_status, tmp_path):
    output_directory, stderr_pipe = tmp_path / "study", tmp_path / "stderr"
    os.mkfifo(stderr_pipe)
    script = (
        "import os, sys, sb3_robust.cli; os.dup2(os.open(sys.argv.pop(), os.O_WRONLY), 2); exit(sb3_robust.cli.main())"
    )
    arguments = [*COMPARE_COMMAND, "--workers", n_workers, "--out", output_directory, stderr_pipe]
    with (
        start_python("-c", script, *arguments) as process,
        stderr_pipe.open("rb", buffering=0) as stderr,
    ):
        wait_until(lambda: not process.is_running() or list(output_directory.glob("runs/*/seed-0")))
        process.send_signal(signal_number)
        assert process.wait().returncode == exit_status
        # The workers inherit the pipe, so a read returns EOF only after all workers have exited too.
        os.set_blocking(stderr.fileno(), False)
        stderr_chunks = []
        wait_until(lambda: stderr_chunks.append(stderr.read()) or stderr_chunks[-1] == b"", timeout=60)
    assert b"Traceback" not in b"".join(filter(None, stderr_chunks))
    previous_mtimes = get_modification_times(output_directory, ARCHIVE_PATTERN)
    assert 1 <= len(previous_mtimes) < 4
    run_cli(*COMPARE_COMMAND, "--out", output_directory)
    assert previous_mtimes.items() <= get_modification_times(output_directory, ARCHIVE_PATTERN).items()
    assert (output_directory / "episodes.csv").read_bytes() == (study_directory / "episodes.csv").read_bytes()
