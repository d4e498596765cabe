"""The checkpoint from which an unfinished run resumes. It is one file, so its parts are always consistent."""

import copy
import io
import json
import pickle
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_robust.common.file_io import open_atomically, write_file_atomically
from sb3_robust.serialization import Archive
from sb3_robust.serialization.rebuilding import load_pickle

CHECKPOINT_FILE_NAME = "resume.ckpt"
_STATE_ENTRY, _MODEL_ENTRY, _ARRAYS_ENTRY = "state.json", "model.zip", "arrays.pkl"
_EVALUATION_LISTS = ("evaluations_timesteps", "evaluations_results", "evaluations_length", "evaluations_successes")
_MONITOR_PATTERN = "[0-9]*.monitor.csv"


class ResumeCheckpointCallback(BaseCallback):
    """
    Writes the checkpoint of ``run_directory`` between two rollouts, once per ``interval`` seconds.

    It must precede ``callbacks``, the other callbacks of the run, since a learned adversary steps the envs in
    ``on_rollout_start``. ``on_saved`` is called after each write.
    """

    def __init__(
        self,
        run_directory: Path,
        callbacks: Sequence[BaseCallback],
        interval: float,
        on_saved: Callable[[], None] | None,
    ) -> None:
        super().__init__()
        self._path, self._interval, self._on_saved = run_directory / CHECKPOINT_FILE_NAME, interval, on_saved
        self._periodic_callbacks = [each for each in callbacks if isinstance(each, CheckpointCallback | EvalCallback)]
        self._eval_callbacks = [each for each in callbacks if isinstance(each, EvalCallback)]
        #: ``n_calls`` and the model's progress attributes at the start of the current rollout.
        self._rollout_start: tuple[int, dict[str, Any]] | None = None

    def _on_training_start(self) -> None:
        self._save_time, self._saved_timesteps = time.monotonic(), self.model.num_timesteps

    def _on_rollout_start(self) -> None:
        # The schedules of our callbacks are dicts, and a learned adversary is an archive.
        progress = {name: copy.copy(value) for name, value in vars(self.model).items() if type(value) in (dict, bytes)}
        # `policy_kwargs` must describe the saved weights, and a callback can replace the critic during the rollout.
        del progress["policy_kwargs"]
        self._rollout_start = self.n_calls, progress | {"num_timesteps": self.model.num_timesteps}
        if time.monotonic() - self._save_time >= self._interval:
            self.save_checkpoint()

    def _on_step(self) -> bool:
        return True

    def save_checkpoint(self) -> None:
        """Write the checkpoint. The current rollout does not count, since the model has not been trained on it."""
        if self._rollout_start is None or self._rollout_start[1]["num_timesteps"] == self._saved_timesteps:
            return
        call_count, progress = self._rollout_start
        model = copy.copy(self.model)
        vars(model).update(progress)
        model.save(archive := io.BytesIO())
        state = {
            "num_timesteps": model.num_timesteps,
            "call_count": call_count,
            "monitor_sizes": {path.name: path.stat().st_size for path in self._path.parent.glob(_MONITOR_PATTERN)},
            "evaluations": [_get_evaluations(callback, model.num_timesteps) for callback in self._eval_callbacks],
        }
        with open_atomically(self._path) as file, ZipFile(file, "w") as checkpoint:
            checkpoint.writestr(_STATE_ENTRY, json.dumps(state, default=lambda value: value.tolist()))
            checkpoint.writestr(_MODEL_ENTRY, archive.getvalue())
            with checkpoint.open(_ARRAYS_ENTRY, "w", force_zip64=True) as entry:
                pickle.dump(_get_arrays(model), entry)
        self._saved_timesteps = model.num_timesteps
        if self._on_saved is not None:
            self._on_saved()
        # The interval starts after the write. Otherwise, a write that exceeds it would recur after every rollout.
        self._save_time = time.monotonic()

    def load_checkpoint(self, new_model: BaseAlgorithm, trust: bool) -> BaseAlgorithm:
        """Return the checkpoint's model on the env of ``new_model``, and restore the statistics and the callbacks."""
        with ZipFile(self._path) as checkpoint:
            state = json.loads(checkpoint.read(_STATE_ENTRY))
            archive = Archive(io.BytesIO(checkpoint.read(_MODEL_ENTRY)), trust)
            arrays = load_pickle(checkpoint.read(_ARRAYS_ENTRY), self._path, trust)
        archive.name = str(self._path)
        content = archive.read_content()
        # Objects outside the allow-list, such as a schedule function, come from the config, so `new_model` has them.
        for name, reason in content.skipped_attributes.items():
            if name not in vars(new_model):
                raise ValueError(reason)
            content.attributes[name] = vars(new_model)[name]
        content.attributes.update(verbose=new_model.verbose, tensorboard_log=new_model.tensorboard_log)
        model = type(new_model).load(io.BytesIO(content.to_bytes()), new_model.env, new_model.device)
        _set_arrays(model, arrays)
        # With the original seed, the envs and the policy would repeat the random numbers of the first steps.
        model.set_random_seed(int(np.random.default_rng([model.seed or 0, model.num_timesteps]).integers(2**31)))
        for callback in (self, *self._periodic_callbacks):
            callback.n_calls = state["call_count"]
        for callback, evaluations in zip(self._eval_callbacks, state["evaluations"], strict=True):
            vars(callback).update(evaluations)
        return model


def preserve_monitor_files(run_directory: Path) -> None:
    """Copy the episodes that precede the checkpoint to new files, since each new ``Monitor`` overwrites its file."""
    with ZipFile(run_directory / CHECKPOINT_FILE_NAME) as checkpoint:
        state = json.loads(checkpoint.read(_STATE_ENTRY))
    for path in list(run_directory.glob(_MONITOR_PATTERN)):
        copy_path = path.with_name(f"until-{state['num_timesteps']}.{path.name}")
        if not copy_path.exists() and (content := path.read_bytes()[: state["monitor_sizes"].get(path.name, 0)]):
            write_file_atomically(copy_path, content)


def _get_evaluations(callback: EvalCallback, num_timesteps: int) -> dict[str, object]:
    count = sum(timestep <= num_timesteps for timestep in callback.evaluations_timesteps)
    lists = {name: getattr(callback, name)[:count] for name in _EVALUATION_LISTS}
    return lists | {"best_mean_reward": callback.best_mean_reward}


def _get_arrays(model: BaseAlgorithm) -> dict[str, dict[str, Any]]:
    """Return the attributes of the normalization statistics and of the replay buffer, without its unused rows."""
    arrays = {}
    if (vec_normalize := model.get_vec_normalize_env()) is not None:
        arrays["statistics"] = {name: value for name, value in vars(vec_normalize).items() if name.endswith("_rms")}
    if isinstance(model, OffPolicyAlgorithm) and (buffer := model.replay_buffer) is not None:
        # With `optimize_memory_usage`, the row at `pos` holds the last next observation.
        row_count = buffer.buffer_size if buffer.full else buffer.pos + 1
        attributes = {name: value for name, value in vars(buffer).items() if name not in ("env", "device")}
        arrays["replay_buffer"] = _truncate_rows(attributes, buffer.buffer_size, row_count)
    return arrays


def _set_arrays(model: BaseAlgorithm, arrays: dict[str, dict[str, Any]]) -> None:
    if "statistics" in arrays:
        vars(model.get_vec_normalize_env()).update(arrays["statistics"])
    if isinstance(model, OffPolicyAlgorithm):
        vars(model.replay_buffer).update(_copy_rows(arrays["replay_buffer"], vars(model.replay_buffer)))


def _truncate_rows(value: Any, capacity: int, row_count: int) -> Any:
    if isinstance(value, dict):
        return {key: _truncate_rows(item, capacity, row_count) for key, item in value.items()}
    return value[:row_count] if isinstance(value, np.ndarray) and value.shape[:1] == (capacity,) else value


def _copy_rows(saved: Any, allocated: Any) -> Any:
    """Return ``saved``, with each array copied into the first rows of the corresponding array of ``allocated``."""
    if isinstance(saved, dict) and isinstance(allocated, dict):
        return {key: _copy_rows(item, allocated.get(key)) for key, item in saved.items()}
    if isinstance(allocated, np.ndarray) and allocated.ndim:
        allocated[: len(saved)] = saved
        return allocated
    return saved
