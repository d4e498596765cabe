"""
Copies of a saved run that rl-zoo3 can load safely.

rl-zoo3 unpickles the files of a run, evaluates its config strings, and takes any ``vecnormalize.pkl``. It therefore
receives a copy that contains only rebuilt values and the statistics that belong to the archive.
"""

import pickle
from collections.abc import Container
from dataclasses import replace
from pathlib import Path

import yaml
from stable_baselines3.common.vec_env import VecNormalize

from sb3_robust.serialization import WRAPPER_KEYS, SavedRun, find_run, load_pickle_file, read_run_yaml

_STATISTICS_FILE_NAME = "vecnormalize.pkl"
_REPLAY_BUFFER_FILE_NAME = "replay_buffer.pkl"
#: The config keys that ``enjoy`` uses as data, apart from the wrappers and ``normalize``.
_REPLAY_KEYS = ("frame_stack", "optimize_memory_usage", "replay_buffer_class")
#: ``learn`` resets these attributes.
_EPISODE_BUFFER_KEYS = ("ep_info_buffer", "ep_success_buffer")


def stage_replay_run(archive_path: Path, config_directory: Path, statistics: Path | None, trust: bool) -> None:
    """Write the files that ``enjoy`` reads for ``archive_path`` to ``config_directory`` and its parent."""
    run = find_run(archive_path, statistics=statistics, trust=trust)
    original_directory = archive_path.with_name(config_directory.name)
    if run.config is None and (original_directory / "config.yml").is_file():
        # Unlike `find_run`, `enjoy` accepts a directory with the runs of several envs, and a run without args.yml.
        statistics_files = (*run.statistics_files, original_directory / _STATISTICS_FILE_NAME)
        run = replace(
            run, config=read_run_yaml(original_directory / "config.yml", trust), statistics_files=statistics_files
        )
    config = {key: value for key, value in (run.config or {}).items() if key in _REPLAY_KEYS}
    for key in WRAPPER_KEYS:
        if run.import_wrappers(key):
            config[key] = [{reference: kwargs} for reference, kwargs in run.iter_wrappers(key)]
    archive = run.open_archive()
    vec_normalize = run.load_statistics(archive).vec_normalize
    _write_files(config_directory, archive_path.name, archive.read_content().to_bytes(), vec_normalize)
    config |= {"env_kwargs": run.env_kwargs, "normalize": vec_normalize is not None}
    (config_directory / "config.yml").write_text(yaml.dump(config), encoding="utf-8")


def stage_training_run(
    run: SavedRun, config_directory: Path, replaced_keys: Container[str], update_statistics: bool
) -> VecNormalize | None:
    """
    Write the files that ``train -i`` reads for ``run`` to ``config_directory`` and its parent.

    :param run: The run to continue.
    :param config_directory: A new directory with the name of the env.
    :param replaced_keys: The model attributes that the new config sets.
    :param update_statistics: The value for ``VecNormalize.training``, which is false in an exported agent.
    :return: The statistics of ``run``, or ``None`` if it was trained without ``VecNormalize``.
    """
    archive = run.open_archive()
    content = archive.read_content()
    for key, reason in content.skipped_attributes.items():
        if key not in replaced_keys and key not in _EPISODE_BUFFER_KEYS:
            raise ValueError(f"Training requires {key}. Set a new value in the config, or with -params. {reason}")
    if (vec_normalize := run.load_statistics(archive).vec_normalize) is not None:
        vec_normalize.training = update_statistics
    _write_files(config_directory, run.archive.name, content.to_bytes(), vec_normalize)
    if (buffer_path := run.archive.with_name(_REPLAY_BUFFER_FILE_NAME)).is_file():
        replay_buffer = load_pickle_file(buffer_path, run.trust)
        config_directory.with_name(_REPLAY_BUFFER_FILE_NAME).write_bytes(pickle.dumps(replay_buffer))
    return vec_normalize


def _write_files(config_directory: Path, archive_name: str, archive: bytes, vec_normalize: VecNormalize | None) -> None:
    config_directory.mkdir()
    config_directory.with_name(archive_name).write_bytes(archive)
    if vec_normalize is not None:
        (config_directory / _STATISTICS_FILE_NAME).write_bytes(pickle.dumps(vec_normalize))
