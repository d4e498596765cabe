"""The behavior of the CLI commands under signals, write errors and concurrent writes."""

import random
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch as th

from sb3_robust import evaluate, load_agent, read_episodes
from sb3_robust.evaluation.jobs import EvaluationJob
from sb3_robust.evaluation.results import save_files
from tests.support.commands import SHORT_PDVF_FLAGS, SMALL_FAMILY_FLAGS, run_cli, run_failing_cli
from tests.support.paths import STORED_DIRECTORY

PDVF_COMMAND = ["train", "--algo", "pdvf", *SMALL_FAMILY_FLAGS, *SHORT_PDVF_FLAGS]
EVALUATE_COMMAND = ["evaluate", STORED_DIRECTORY / "robust", "--episodes", 2, "--suite", "nominal", "action"]
COMPARE_COMMAND = ["compare", "--env", "InvertedPendulum-v5", "--methods", "nominal", "rarl", "--seeds", 2, "-n", 128]
COMPARE_COMMAND += ["-params", "n_envs:2", "n_steps:16", "n_epochs:1", "--episodes", 2, "--suite", "nominal", "action"]
EXIT_STATUS_BY_SIGNAL = {"SIGINT": 130, "SIGKILL": -signal.SIGKILL}


def read_completed_files(directory):
    paths = (path for path in directory.rglob("*") if path.suffix in (".zip", ".pt", ".json", ".pkl"))
    return {path: path.read_bytes() for path in paths if path.is_file() and "unfinished" not in str(path)}


def load_weights(run_directory):
    return list(load_agent(run_directory).policy.state_dict().values())


def run_with_interruptions(command, signal_count, max_event_fraction, reference_directory, interrupted_directory):
    """
    Run ``command`` uninterrupted in ``reference_directory``, and with interruptions in ``interrupted_directory``.

    In ``interrupted_directory``, the command runs ``signal_count`` times with a signal, and then once without. Each
    signal is sent at a random event (a file system change or an optimizer step) within the first
    ``max_event_fraction`` of the reference run's events. Assert that no attempt changes or deletes a file that an
    earlier attempt completed.
    """
    stdout = run_cli("--signal-at-event", "SIGINT", 0, *command, reference_directory).stdout
    event_count = int(re.search(r"Event count: (\d+)", stdout)[1])
    rng = random.Random(0)
    completed_files, sent_signals = {}, []
    for signal_name in ["SIGINT", "SIGKILL"] * (signal_count // 2):
        event_index = rng.randint(1, int(max_event_fraction * event_count))
        result = run_cli("--signal-at-event", signal_name, event_index, *command, interrupted_directory, check=False)
        # A resumed command can finish before it reaches the event.
        was_sent = f"Sending {signal_name}" in result.stderr
        assert result.returncode == (EXIT_STATUS_BY_SIGNAL[signal_name] if was_sent else 0), result.stderr
        sent_signals += [signal_name] if was_sent else []
        previous_files, completed_files = completed_files, read_completed_files(interrupted_directory)
        assert previous_files.items() <= completed_files.items()
    assert min(sent_signals.count("SIGINT"), sent_signals.count("SIGKILL")) >= 2
    run_cli(*command, interrupted_directory)
    assert completed_files.items() <= read_completed_files(interrupted_directory).items()


@pytest.mark.slow
def test_killed_pdvf_training_resumes_to_reference_weights(tmp_path):
    run_with_interruptions([*PDVF_COMMAND, "-f"], 8, 0.35, tmp_path / "reference", tmp_path / "killed")
    actual, expected = (load_weights(next(tmp_path.glob(f"{name}/pdvf/*_1"))) for name in ("killed", "reference"))
    assert all(map(th.equal, actual, expected, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "signal_count", "max_event_fraction"),
    [pytest.param(COMPARE_COMMAND, 10, 0.35, id="compare"), pytest.param(EVALUATE_COMMAND, 6, 0.5, id="evaluate")],
)
def test_killed_evaluation_resumes_to_same_episodes(command, signal_count, max_event_fraction, tmp_path):
    run_with_interruptions(
        [*command, "--out"], signal_count, max_event_fraction, tmp_path / "reference", tmp_path / "killed"
    )
    assert (tmp_path / "killed/episodes.csv").read_bytes() == (tmp_path / "reference/episodes.csv").read_bytes()


@pytest.mark.slow
def test_study_has_no_run_directory_after_interrupt_before_first_step(tmp_path):
    flags = ["--env", "InterruptOnReset-v0", "--methods", "nominal", "--suite", "nominal", "--out", tmp_path]
    assert run_cli("compare", *flags, check=False).returncode == 130
    assert not list(tmp_path.glob("runs/*/*"))


@pytest.mark.slow
@pytest.mark.parametrize("command", [EVALUATE_COMMAND, COMPARE_COMMAND], ids=["evaluate", "compare"])
def test_write_error_names_file_and_preserves_previous_results(command, tmp_path):
    run_cli(*command, "--out", tmp_path)
    previous_files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    # `file_size_limit` simulates a full disk: a write fails after some of its bytes have been written.
    stderr = run_failing_cli(*command, "--episodes", 3, "--out", tmp_path, file_size_limit=12_000)
    assert f"File too large: '{tmp_path}" in stderr
    assert {path: path.read_bytes() for path in previous_files} == previous_files
    assert not list(tmp_path.rglob("*.partial"))


def test_concurrent_saves_preserve_all_results(tmp_path):
    contents = [str(index) for index in range(24)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda content: save_files(tmp_path, {"a.csv": content, "a.html": content}), contents))
    actual = [(path.read_text(), path.with_suffix(".html").read_text()) for path in tmp_path.rglob("a.csv")]
    assert sorted(actual) == sorted(zip(contents, contents, strict=True))


@pytest.mark.parametrize("file_name", ["InvertedPendulum-v5.zip", "InvertedPendulum-v5/vecnormalize.pkl"])
def test_run_with_truncated_file_is_rejected(file_name, tmp_path):
    run_directory = shutil.copytree(STORED_DIRECTORY / "robust", tmp_path / "run")
    path = run_directory / file_name
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match=path.name):
        load_agent(run_directory)


def test_failed_evaluation_resumes_from_completed_jobs(tmp_path, monkeypatch):
    started_suites, run_job = [], EvaluationJob.run_episodes

    def fail_second_job(job, *args, **kwargs):
        started_suites.append(job.suite_name)
        return 1 / 0 if started_suites == ["nominal", "action"] else run_job(job, *args, **kwargs)

    monkeypatch.setattr(EvaluationJob, "run_episodes", fail_second_job)
    run_evaluation = partial(evaluate, STORED_DIRECTORY / "robust", tmp_path, suites=["nominal", "action"], episodes=1)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        run_evaluation()
    assert run_evaluation()["return"].equals(read_episodes(STORED_DIRECTORY / "episodes.csv")["return"])
    # The first call started four jobs. The second call starts three: the failed job, the worst-case job, and the job
    # that measures `clean_return` for the worst-case seed.
    assert started_suites[4:6] == ["action", "action"]
    assert len(started_suites) == 7
    assert not list(tmp_path.glob("*.unfinished"))
