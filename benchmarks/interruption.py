"""
Kills ``train``, ``compare`` and PD-VF at random moments, and checks that each rerun completes from its checkpoint.

    python benchmarks/interruption.py --kills 20 --seed 0

The delays are seeded, but the step at which a signal arrives also depends on the speed of the machine.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import signal
import sys
import time
from importlib import import_module
from multiprocessing.process import BaseProcess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from zipfile import ZipFile

from sb3_robust import cli

#: The commands are forked after these imports, which would take longer than the training.
PRELOADED_MODULES = ("sb3_robust.zoo.studies", "rl_zoo3.train", "torch._dynamo")
INTERVAL_FLAGS = "--checkpoint-interval 0.05"
PPO_FLAGS = "--env InvertedPendulum-v5 -n 8192 -params n_envs:8 n_steps:16 batch_size:64 n_epochs:4"
SAC_FLAGS = "--env InvertedPendulum-v5 -n 400 -params learning_starts:50 batch_size:16 n_envs:1 train_freq:1"
PDVF_FLAGS = "--algo pdvf --env sb3_robust/Spaceship-v0 -n 60000 -params generalist_share:0.4 specialists_share:0.01"
PDVF_FLAGS += " checkpoints:0 embedding_updates:5 value_updates:40 n_stages:8 n_probes:4"
STUDY_FLAGS = "--methods nominal rarl --seeds 1 --workers 2 --suite nominal --episodes 1"


class Scenario(NamedTuple):
    #: The arguments of ``sb3-robust``, up to the flag for the output directory.
    command: str
    #: The checkpoint after whose creation the random delay starts.
    checkpoint_pattern: str
    #: The step count of each finished run. ``None`` for PD-VF, which ends with a complete episode.
    total_timesteps: int | None
    max_delay_seconds: float = 0.3


SCENARIOS = {
    "train robust": Scenario(f"train --method robust {PPO_FLAGS} -f", "**/resume.ckpt", 8192),
    "train arpl": Scenario(f"train --method arpl {PPO_FLAGS} -f", "**/resume.ckpt", 8192),
    "train sac": Scenario(f"train --method nominal --algo sac {SAC_FLAGS} -f", "**/resume.ckpt", 400),
    "compare": Scenario(f"compare {STUDY_FLAGS} {PPO_FLAGS} --out", "checkpoints/*/*.ckpt", 8192),
    "pdvf population": Scenario(f"train {PDVF_FLAGS} -f", "**/generalist.ckpt", None, 0.1),
    "pdvf stages": Scenario(f"train {PDVF_FLAGS} -f", "**/*.stage", None),
}


def run_command(scenario: Scenario, directory: Path) -> None:
    with (directory / "log").open("w") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    sys.exit(cli.main([*scenario.command.split(), str(directory / "out"), *INTERVAL_FLAGS.split()]))


def start_command(scenario: Scenario, directory: Path) -> BaseProcess:
    process = multiprocessing.get_context("fork").Process(target=run_command, args=(scenario, directory))
    process.start()
    return process


def read_checkpoint_times(scenario: Scenario, directory: Path) -> set[int]:
    try:
        return {path.stat().st_mtime_ns for path in (directory / "out").glob(scenario.checkpoint_pattern)}
    except FileNotFoundError:
        return set()


def kill_after_checkpoint(scenario: Scenario, directory: Path, signal_number: signal.Signals, delay: float) -> None:
    """Run the command, and send ``signal_number`` at ``delay`` seconds after its first new checkpoint."""
    previous_times = read_checkpoint_times(scenario, directory)
    process = start_command(scenario, directory)
    while process.is_alive() and read_checkpoint_times(scenario, directory) <= previous_times:
        time.sleep(0.01)
    time.sleep(delay)
    process.kill() if signal_number == signal.SIGKILL else process.terminate()
    process.join()
    expected_status = -signal.SIGKILL if signal_number == signal.SIGKILL else 128 + signal.SIGTERM
    assert process.exitcode == expected_status, f"Exit status {process.exitcode}: {(directory / 'log').read_text()}"


def check_rerun(scenario: Scenario, directory: Path) -> str:
    """Run the command to completion, check its results, and describe where it resumed."""
    had_checkpoint = bool(read_checkpoint_times(scenario, directory))
    process = start_command(scenario, directory)
    process.join()
    log, output_directory = (directory / "log").read_text(), directory / "out"
    assert process.exitcode == 0, log
    assert not [path for path in output_directory.rglob("*") if path.suffix in (".ckpt", ".stage")]
    assert not [*output_directory.rglob("unfinished.json"), *output_directory.rglob("*-v?_2")]
    archives = list(output_directory.rglob("*-v?.zip"))
    assert archives
    if scenario.total_timesteps is not None:
        for archive in archives:
            assert json.loads(ZipFile(archive).read("data"))["num_timesteps"] == scenario.total_timesteps, archive
    assert had_checkpoint, "The signal arrived after the checkpointed part had finished"
    if scenario.checkpoint_pattern.endswith(".stage"):
        stage_count = log.count("archive_size")
        assert stage_count < 8
        return f"resumed with {stage_count} of 8 stages left"
    logs = [log, *(path.read_text() for path in output_directory.rglob("train.log"))]
    steps = re.findall(r"Resuming from the checkpoint at (step .*)", "\n".join(logs))
    assert steps, log
    return f"resumed at {' and '.join(steps)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    args = parser.parse_args()
    for module_name in PRELOADED_MODULES:
        import_module(module_name)
    rng = random.Random(args.seed)
    for index, name in enumerate(args.scenarios):
        scenario = SCENARIOS[name]
        signals = [signal.SIGTERM, signal.SIGKILL]
        rng.shuffle(signals)
        with TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory)
            # Each command but the first resumes, so one run tests several kills.
            for kill_index in range(len(range(index, args.kills, len(args.scenarios)))):
                signal_number, delay = signals[kill_index % 2], rng.uniform(0.0, scenario.max_delay_seconds)
                kill_after_checkpoint(scenario, directory, signal_number, delay)
                print(f"{name}: {signal_number.name} {delay:.2f} s after a checkpoint", flush=True)
            print(f"{name}: {check_rerun(scenario, directory)}, and finished", flush=True)


if __name__ == "__main__":
    main()
