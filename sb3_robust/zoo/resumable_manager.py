"""The part of the plug-in's experiment manager that writes the files of a run, and resumes an unfinished run."""

import argparse
import copy
import json
import pickle
import re
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any, cast, override
from zipfile import BadZipFile

from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.utils import set_random_seed

from sb3_robust.common.file_io import compute_digest, open_atomically, stage_atomic_write, write_file_atomically
from sb3_robust.common.model_attributes import WAS_INTERRUPTED
from sb3_robust.common.provenance import Provenance
from sb3_robust.common.signals import interrupt_on_sigterm
from sb3_robust.jobs import WORKER_DISCONNECT_ERRORS
from sb3_robust.zoo.atomic_callbacks import STATISTICS_FILE_NAME
from sb3_robust.zoo.checkpoints import CHECKPOINT_FILE_NAME, ResumeCheckpointCallback, preserve_monitor_files
from sb3_robust.zoo.configs import Hyperparams
from sb3_robust.zoo.launcher import LaunchOptions, active_launch_options
from sb3_robust.zoo.pdvf import PDVF
from sb3_robust.zoo.provenance import compute_training_provenance
from sb3_robust.zoo.run_directory import UnfinishedRun, create_run_directory

#: The flags that may differ when a run resumes. The content of ``conf_file`` is compared instead of its path.
_IGNORED_FLAGS = ("conf_file", "command", "device", "log_folder", "log_interval", "num_threads", "progress", "verbose")


class ResumableExperimentManager(ExperimentManager):
    """Writes each file atomically. Under sb3-robust's launcher, it also writes checkpoints and resumes from them."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        #: The options of sb3-robust's launcher, or ``None`` if an rl-zoo3 command started the run.
        self.launch_options = active_launch_options.get()
        #: The selected entry of the config, which ``read_hyperparameters`` must assign.
        self.run_hyperparams: Hyperparams = {}
        self._run: UnfinishedRun | None = None
        self._new_directory: Path | None = None
        self._checkpoint_callback: ResumeCheckpointCallback | None = None
        self._has_checkpoint = False

    @override
    def setup_experiment(self) -> tuple[BaseAlgorithm, Hyperparams] | None:
        try:
            if (result := super().setup_experiment()) is None:
                return None
            model, saved_hyperparams = result
            return self._set_up_checkpoints(model), saved_hyperparams
        except Exception as error:
            if self._new_directory is not None:
                # `enjoy` would select this directory as the latest run, although it contains no model.
                shutil.rmtree(self._new_directory)
            elif isinstance(error, BadZipFile) and self._has_checkpoint:
                path = Path(self.save_path, CHECKPOINT_FILE_NAME)
                raise ValueError(f"{path} is corrupt: {error}. To train from the first step, delete it.") from error
            raise

    @override
    def create_log_folder(self) -> None:
        if self.launch_options is None or self.optimize_hyperparameters:
            directory = self._new_directory = create_run_directory(Path(self.save_path))
        else:
            self._run = self._open_run(self.launch_options)
            directory, self.seed = self._run.directory, self._run.seed
            self.args.seed = self.seed
            set_random_seed(self.seed)
        self.save_path, self.params_path = str(directory), str(directory / self.env_name)
        self._has_checkpoint = (directory / CHECKPOINT_FILE_NAME).exists()
        if self._has_checkpoint:
            preserve_monitor_files(directory)
        super().create_log_folder()

    @override
    def learn(self, model: BaseAlgorithm) -> None:
        def run_learn(total_timesteps: int, **kwargs: Any) -> None:
            if self._checkpoint_callback is not None:
                kwargs["callback"] = [self._checkpoint_callback, *kwargs.get("callback", ())]
            if self._has_checkpoint:
                total_timesteps, kwargs["reset_num_timesteps"] = total_timesteps - model.num_timesteps, False
            try:
                model.learn(total_timesteps, **kwargs)
            except KeyboardInterrupt:
                # A job saves only at its interval, since its parent terminates it without notice in a worker.
                if self._checkpoint_callback and self.launch_options and not self.launch_options.on_checkpoint:
                    self._checkpoint_callback.save_checkpoint()
                raise

        try:
            with interrupt_on_sigterm():
                # rl-zoo3 has no option for the arguments that `run_learn` adds, so it receives a proxy of `model`.
                super().learn(cast(BaseAlgorithm, SimpleNamespace(learn=run_learn, env=model.env, policy=model.policy)))
        except WORKER_DISCONNECT_ERRORS:
            # A signal to the process group also terminates the workers of a `SubprocVecEnv`.
            if not WAS_INTERRUPTED.get(model):
                raise

    @override
    def save_trained_model(self, model: BaseAlgorithm) -> None:
        print(f"Saving to {self.save_path}")
        # The other files are renamed only after the archive has been written.
        with ExitStack() as staged_files:
            if self.normalize:
                statistics = pickle.dumps(model.get_vec_normalize_env())
                staged_files.enter_context(stage_atomic_write(Path(self.params_path, STATISTICS_FILE_NAME), statistics))
            if self.save_replay_buffer and isinstance(model, OffPolicyAlgorithm):
                file = staged_files.enter_context(open_atomically(Path(self.save_path, "replay_buffer.pkl")))
                pickle.dump(model.replay_buffer, file)
            model.save(Path(self.save_path, f"{self.env_name}.zip"))
        if self._run is None:
            return
        # rl-zoo3 catches KeyboardInterrupt in `learn`, and then calls this method.
        if WAS_INTERRUPTED.get(model):
            self._run.lock.release()
            print("To resume, run the same command again")
            raise KeyboardInterrupt
        self._run.mark_finished()

    @override
    def _save_config(self, saved_hyperparams: Hyperparams) -> None:
        manager = copy.copy(self)
        with TemporaryDirectory(prefix="sb3-robust-") as manager.params_path:
            super(ResumableExperimentManager, manager)._save_config(saved_hyperparams)
            for path in sorted(Path(manager.params_path).iterdir()):
                write_file_atomically(Path(self.params_path, path.name), path.read_bytes())

    def _open_run(self, options: LaunchOptions) -> UnfinishedRun:
        # The caller of a job has already checked that its checkpoint belongs to it, possibly on another machine.
        settings, provenance = ({}, {}) if options.on_checkpoint else self._describe_run(options)
        if options.resume and (run := UnfinishedRun.find(Path(self.log_path), settings, provenance)):
            print(f"Resuming the unfinished run {run.directory}. To start a new run instead, pass --no-resume.")
            return run
        self._new_directory = create_run_directory(Path(self.save_path))
        return UnfinishedRun.create(self._new_directory, self.seed, settings, provenance)

    def _describe_run(self, options: LaunchOptions) -> tuple[dict[str, Any], Provenance]:
        """Return the settings and the provenance that an unfinished run must have for this command to resume it."""
        flags = {name: value for name, value in vars(self.args).items() if name not in _IGNORED_FLAGS}
        flags |= {"seed": _parse_seed_flag(), "fast_integrator": options.use_fast_integrator}
        settings = {f"--{name.replace('_', '-')}": value for name, value in flags.items()}
        settings |= {**self.run_hyperparams, "env": self.env_name.gym_id}
        if options.perturbations is not None:
            settings["--perturbations"] = options.perturbations.to_dict()
        provenance = compute_training_provenance(self.env_name.gym_id, self.env_kwargs, self.run_hyperparams)
        for path in map(Path, (self.args.trained_agent, self.config)):
            if path.suffix in (".zip", ".py"):
                provenance[f"the file {path.name}"] = compute_digest(path)
        if options.statistics is not None:
            provenance["the file of --statistics"] = compute_digest(options.statistics)
        return json.loads(json.dumps(settings, skipkeys=True, default=_describe_object)), provenance

    def _set_up_checkpoints(self, model: BaseAlgorithm) -> BaseAlgorithm:
        """Create the callback that writes checkpoints. Return the model of the existing checkpoint, or ``model``."""
        # PD-VF caches its population and its phases instead.
        if (options := self.launch_options) is None or isinstance(model, PDVF):
            return model
        self._checkpoint_callback = ResumeCheckpointCallback(
            Path(self.save_path), self.callbacks, options.checkpoint_interval, options.on_checkpoint
        )
        if self._has_checkpoint:
            model = self._checkpoint_callback.load_checkpoint(model, options.trust)
            print(f"Resuming from the checkpoint at step {model.num_timesteps:,} of {self.n_timesteps:,}")
        return model


def _describe_object(value: object) -> object:
    """Return a description of ``value`` that is equal in all processes. ``json.dumps`` converts it recursively."""
    match value:
        # All lambdas have the same `repr`, and one in `-params` is in no file.
        case FunctionType():
            return [value.__qualname__, value.__code__, value.__defaults__]
        case CodeType():
            return [value.co_code.hex(), value.co_names, value.co_consts]
        # The order of a set differs between processes.
        case set() | frozenset():
            return sorted(map(repr, value))
    return re.sub(r" at 0x\w+", "", repr(value))


def _parse_seed_flag() -> int:
    """Return the value of ``--seed``, or -1. rl-zoo3 has replaced -1 with a random seed in its own arguments."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--seed", type=int, default=-1)
    return parser.parse_known_args(sys.argv[1:])[0].seed
