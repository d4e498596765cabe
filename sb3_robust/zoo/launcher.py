"""Runs rl-zoo3's ``train`` and ``enjoy`` commands in this process, with sb3-robust's defaults."""

import argparse
import io
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

import yaml
from rl_zoo3.utils import StoreDict
lazy from rl_zoo3.enjoy import enjoy
lazy from rl_zoo3.train import train

from sb3_robust.common.file_io import DirectoryContents, pack_directory, read_directory, write_directory
from sb3_robust.jobs import DEFAULT_CHECKPOINT_INTERVAL, ProgressCallback, get_checkpoint_store
from sb3_robust.perturbations import PerturbationConfig
from sb3_robust.serialization import find_run
from sb3_robust.zoo.configs import Hyperparams
lazy from sb3_robust.zoo.patches import redirect_enjoy_to_copy

#: The file in which ``TrainingTask.train_agent`` stores ``TrainingTask.settings``.
SETTINGS_FILE_NAME = "settings.json"
#: The file in which ``TrainingTask.train_agent`` stores ``TrainingTask.provenance``.
PROVENANCE_FILE_NAME = "provenance.json"
# Small networks are fastest on one CPU thread, and the simulator can then use the other cores.
_SMALL_NETWORK_FLAGS = ["--num-threads", "1", "--device", "cpu"]
_SEED_SPACING = 1000


@dataclass(frozen=True)
class LaunchOptions:
    """The options of a training run for which rl-zoo3 has no flag."""

    #: Called with ``num_timesteps / total_timesteps`` after each rollout.
    on_progress: ProgressCallback | None = None
    #: Saved policies that PD-VF uses instead of training a population.
    pdvf_policies: Sequence[str] = ()
    #: The directory for PD-VF's population and completed phases, by default ``work`` in rl-zoo3's log directory.
    pdvf_cache_directory: Path | None = None
    #: The config of ``--perturbations``.
    perturbations: PerturbationConfig | None = None
    #: Whether to add a ``FastIntegratorCallback``.
    use_fast_integrator: bool = False
    #: Whether to resume an unfinished run of the same command.
    resume: bool = True
    #: The time between two checkpoints, in seconds.
    checkpoint_interval: float = DEFAULT_CHECKPOINT_INTERVAL
    #: Called after each checkpoint of a job. A job resumes the unfinished run in its log directory unconditionally.
    on_checkpoint: Callable[[], None] | None = None
    #: The ``VecNormalize`` pickle that the user specified for ``--trained-agent``.
    statistics: Path | None = None
    #: Whether ``--trained-agent`` and ``pdvf_policies`` may name objects outside the allow-list.
    trust: bool = False


#: Set during ``run_train_command``, because rl-zoo3's ``train`` cannot pass arguments to its experiment manager.
active_launch_options: ContextVar[LaunchOptions | None] = ContextVar("active_launch_options", default=None)


def run_train_command(config_path: str | Path, algo: str, flags: Sequence[str], options: LaunchOptions) -> None:
    """Run ``rl_zoo3.train``. ``flags`` take precedence over sb3-robust's defaults."""
    # PD-VF reuses its cached phases only with the same `--seed`, and rl-zoo3's default seed is random.
    default_flags = ["--seed", "0", "--eval-freq", "-1"] if algo == "pdvf" else ["--n-eval-envs", "5"]
    flags = ["--algo", algo, "--conf-file", str(config_path), *default_flags, *_SMALL_NETWORK_FLAGS, *flags]
    with active_launch_options.set(options):
        _run_zoo_command(train, flags)


def run_enjoy_command(flags: Sequence[str], statistics: Path | None = None, trust: bool = False) -> None:
    """Run ``rl_zoo3.enjoy``. ``--folder`` defaults to ``logs``, the default log directory of ``train``."""
    with redirect_enjoy_to_copy(statistics, trust):
        _run_zoo_command(enjoy, ["--folder", "logs", *_SMALL_NETWORK_FLAGS, *flags])


@dataclass(frozen=True)
class TrainingTask:
    """A training run that a job can execute in another process or on another machine."""

    hyperparams: Hyperparams
    algo: str
    env_id: str
    flags: Sequence[str]
    #: The content of the run's ``settings.json``.
    settings: Mapping[str, object]
    #: The log directory of a run from which training continues.
    initial_run: DirectoryContents | None = None
    pdvf_cache_directory: Path | None = None
    perturbations: PerturbationConfig | None = None
    #: The content of the run's ``provenance.json``.
    provenance: Mapping[str, str] = field(default_factory=dict)
    checkpoint_interval: float = DEFAULT_CHECKPOINT_INTERVAL
    #: Whether the job's checkpoint may name objects outside the allow-list.
    trust: bool = False

    def train_agent(self, on_progress: ProgressCallback) -> DirectoryContents:
        """
        Train in a temporary log directory with stdout captured, and return the contents of that directory.

        The checkpoint of the job is a copy of that directory.
        """
        store = get_checkpoint_store()
        with TemporaryDirectory(prefix="sb3-robust-") as temporary_directory:
            log_directory, config_path = Path(temporary_directory, "run"), Path(temporary_directory, "config.yml")
            if (checkpoint := store.load_checkpoint()) is not None:
                ZipFile(io.BytesIO(checkpoint)).extractall(log_directory)
            options = LaunchOptions(
                on_progress,
                pdvf_cache_directory=self.pdvf_cache_directory,
                perturbations=self.perturbations,
                checkpoint_interval=self.checkpoint_interval,
                trust=self.trust,
                on_checkpoint=lambda: store.save_checkpoint(pack_directory(log_directory)),
            )
            config_path.write_text(yaml.safe_dump({self.env_id: self.hyperparams}, sort_keys=False))
            flags = [f"--log-folder={log_directory}", "--eval-freq", "-1", "--env", self.env_id, *self.flags]
            if self.initial_run is not None:
                initial_directory = Path(temporary_directory, "start")
                write_directory(initial_directory, self.initial_run)
                flags += ["--trained-agent", str(find_run(initial_directory).archive)]
            with redirect_stdout(io.StringIO()) as stdout:
                run_train_command(config_path, self.algo, flags, options)
            return {
                **read_directory(log_directory),
                SETTINGS_FILE_NAME: json.dumps(self.settings, indent=2).encode(),
                PROVENANCE_FILE_NAME: json.dumps(self.provenance, indent=2).encode(),
                "train.log": stdout.getvalue().encode(),
            }


def compute_training_seed(seed_index: int) -> int:
    """Return the seed for ``seed_index``. The seeds are 1000 apart, since SB3 seeds env ``i`` with ``seed + i``."""
    return _SEED_SPACING * (seed_index + 1)


def parse_key_value_flags(flag_values: Sequence[str]) -> dict[str, Any]:
    """Parse ``flag_values`` of the form ``name:value``. As in rl-zoo3, ``value`` is evaluated as Python."""
    parsed_values: dict[str, Any] = {}
    for flag_value in flag_values:
        namespace = argparse.Namespace()
        try:
            StoreDict([], "values")(None, namespace, [flag_value])
        except (SyntaxError, NameError) as error:
            raise ValueError(
                f"Each argument must have the form name:value, where value is a Python expression, got {flag_value!r}. "
                "A string needs quotes, as in traces:\"'my/traces'\"."
            ) from error
        parsed_values |= namespace.values
    return parsed_values


def _run_zoo_command(command: Callable[[], None], flags: Sequence[str]) -> None:
    # rl-zoo3's commands read their arguments from sys.argv.
    original_argv = sys.argv
    sys.argv = [f"sb3-robust {command.__name__}", *flags]
    try:
        command()
    finally:
        sys.argv = original_argv
