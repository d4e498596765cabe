"""The selection of the normalization statistics that belong to an archive, and their verification against it."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_robust.agents.dict_observations import get_shape, unflatten_dict
from sb3_robust.agents.frame_stack import get_frame_space
from sb3_robust.agents.normalization import detect_normalization
from sb3_robust.common.model_attributes import STATISTICS_AT_SAVE, VEC_NORMALIZE_AT_SAVE
from sb3_robust.common.sb3_internals import (
    LAST_OBSERVATIONS_KEY,
    LAST_RAW_OBSERVATIONS_KEY,
    PROGRESS_REMAINING_KEY,
    TOTAL_TIMESTEPS_KEY,
)
from sb3_robust.common.spaces import get_subspaces
from sb3_robust.serialization.archives import Archive, report_load_errors
from sb3_robust.serialization.rebuilding import load_pickle

#: The rounding error of a normalized observation, in standard deviations.
_ROUNDING_TOLERANCE = 1e-5
#: The change of a normalized observation that a few episodes between the two saves may cause.
_DRIFT_TOLERANCE = 0.05


class SelectedStatistics(NamedTuple):
    #: The wrapper without an env, or ``None`` if the archive was trained without ``VecNormalize``.
    vec_normalize: VecNormalize | None
    #: A description of what could not be verified.
    note: str | None = None


class _Verdict(IntEnum):
    VERIFIED = 0
    UNVERIFIED = 1
    #: The step counts differ in a way that is expected only for frozen statistics or an export of version 0.1.
    UNLIKELY = 2
    WRONG = 3


def select_statistics(
    archive: Archive, candidate_files: Sequence[Path], named_file: Path | None, config: Mapping[str, Any] | None
) -> SelectedStatistics:
    """
    Return the statistics with which ``archive`` was trained. Raise ``ValueError`` if they are missing or wrong.

    :param archive: The archive.
    :param candidate_files: The paths at which the statistics may be, in order of preference.
    :param named_file: A file that the user specified. It is selected even if it does not match ``archive``.
    :param config: The content of the run's ``config.yml``, or ``None`` for a standalone archive.
    """
    if named_file is not None:
        vec_normalize = _load_vec_normalize(named_file.read_bytes(), named_file, archive.trust)
        verdict, reason = _check_statistics(archive, vec_normalize)
        note = f"{archive.name} uses the specified statistics {named_file}, although {reason}."
        return SelectedStatistics(vec_normalize, None if verdict is _Verdict.VERIFIED else note)
    if (stored_copy := _read_stored_copy(archive)) is not None:
        return stored_copy
    observations, raw_observations = map(archive.read_attribute, (LAST_OBSERVATIONS_KEY, LAST_RAW_OBSERVATIONS_KEY))
    if config is None:
        is_normalized = detect_normalization(observations, raw_observations, _is_off_policy(archive))
    else:
        is_normalized = bool(config.get("normalize"))
    if is_normalized is False:
        return SelectedStatistics(None)

    checked_files = []
    for path in filter(Path.is_file, candidate_files):
        vec_normalize = _load_vec_normalize(path.read_bytes(), path, archive.trust)
        verdict, reason = _check_statistics(archive, vec_normalize)
        if verdict is _Verdict.VERIFIED:
            return SelectedStatistics(vec_normalize)
        checked_files.append((verdict, path, vec_normalize, reason))
    verdict, path, file_statistics, reason = min(
        checked_files, key=lambda checked_file: checked_file[0], default=(_Verdict.WRONG, candidate_files[0], None, "")
    )
    if _has_legacy_copy(archive):
        return _convert_legacy_copy(archive, config, file_statistics)
    is_archive_specific = path.stem not in ("vecnormalize", "vec_normalize")
    if verdict is _Verdict.UNVERIFIED or (verdict is _Verdict.UNLIKELY and is_archive_specific):
        note = f"The VecNormalize statistics {path} could not be verified against {archive.name}: {reason}."
        return SelectedStatistics(file_statistics, note)
    remedy = "pass --statistics FILE (statistics=FILE in Python)"
    if is_normalized is None and not _explains_observations(file_statistics, raw_observations, observations):
        ignored_file = f", since {path} does not match it" if file_statistics else ""
        note = (
            f"{archive.name} does not record whether it was trained under VecNormalize. It receives raw observations"
            f"{ignored_file}. If it was, {remedy}."
        )
        return SelectedStatistics(None, note)
    if file_statistics is None:
        raise ValueError(
            f"{archive.name} was trained under VecNormalize, but its statistics are not at "
            f"{' or '.join(map(str, candidate_files))}. To use another file, {remedy}."
        )
    raise ValueError(
        f"{path} does not contain the VecNormalize statistics of {archive.name}: {reason}. "
        f"To use this file or another one regardless, {remedy}."
    )


def _load_vec_normalize(content: bytes, source: object, trust: bool) -> VecNormalize:
    with report_load_errors(source):
        vec_normalize = load_pickle(content, source, trust)
    if not isinstance(vec_normalize, VecNormalize):
        raise ValueError(f"{source} must contain a VecNormalize, got {type(vec_normalize).__name__}")
    # `VecNormalize.__getstate__` deletes these attributes, and fails if they are missing.
    vec_normalize.class_attributes, vec_normalize.returns = {}, np.array([])
    return vec_normalize


def _read_stored_copy(archive: Archive) -> SelectedStatistics | None:
    """Return the copy in ``archive``, unless there is none or stock SB3 has trained the model further."""
    record = archive.read_attribute(VEC_NORMALIZE_AT_SAVE.name)
    if record is None or any(record[key] != archive.read_attribute(key) for key in ("num_timesteps", "start_time")):
        return None
    source = f"The {VEC_NORMALIZE_AT_SAVE.name} of {archive.name}"
    vec_normalize = record["pickle"] and _load_vec_normalize(record["pickle"], source, archive.trust)
    return SelectedStatistics(vec_normalize, record["note"])


def _is_off_policy(archive: Archive) -> bool:
    return "buffer_size" in archive


def _check_statistics(archive: Archive, vec_normalize: VecNormalize) -> tuple[_Verdict, str]:
    """Return whether ``vec_normalize`` belongs to ``archive``, and the reason unless that is verified."""
    policy_size, size = map(spaces.flatdim, (archive.policy.observation_space, vec_normalize.observation_space))
    if policy_size % size:
        shape = vec_normalize.observation_space.shape
        return _Verdict.WRONG, f"the policy has {policy_size} inputs, got shape {shape}"
    observations = archive.read_attribute(LAST_OBSERVATIONS_KEY)
    # An on-policy model stores raw observations only at a reset, but the wrapper stores those of its last step.
    wrapper_error = _measure_error(vec_normalize, vars(vec_normalize).get("old_obs"), observations)
    archive_error = None
    if _is_off_policy(archive):
        archive_error = _measure_error(vec_normalize, archive.read_attribute(LAST_RAW_OBSERVATIONS_KEY), observations)
    if any(error is not None and error <= _ROUNDING_TOLERANCE for error in (wrapper_error, archive_error)):
        return _Verdict.VERIFIED, ""

    n_steps, n_envs = archive.read_attribute("num_timesteps"), archive.read_attribute("n_envs")
    if archive_error is not None:
        # In a callback, the statistics are one step ahead of the model's observations.
        is_close = archive_error <= _DRIFT_TOLERANCE + 10 * n_envs / max(n_steps, 1)
        reason = f"they reproduce its last observation with an error of {archive_error:.2g} standard deviations"
        return _Verdict.UNVERIFIED if is_close else _Verdict.WRONG, reason
    if "n_delta" in archive:
        return _Verdict.UNVERIFIED, "ARS does not record its last observation"

    n_samples = round(vec_normalize.ret_rms.count)
    if 0 <= n_samples - n_steps <= n_envs:
        if wrapper_error is not None and _were_saved_after_training(archive, vec_normalize):
            return _Verdict.WRONG, f"both were saved after {n_steps:,} steps, but their last observations differ"
        return _Verdict.UNVERIFIED, f"only their step count of {n_steps:,} can be compared, and it is equal"
    reason = f"they were saved after {n_samples:,} steps, and the archive after {n_steps:,}"
    if wrapper_error is None or n_samples < n_steps:
        return _Verdict.UNLIKELY, reason
    # A continued run restarts the step count of the model, but not that of the statistics.
    return _Verdict.UNVERIFIED, f"{reason}. Unless the run continued an earlier one, the agent's returns may be too low"


def _were_saved_after_training(archive: Archive, vec_normalize: VecNormalize) -> bool:
    """Return whether ``learn`` had returned, and ``vec_normalize`` counts no step or reset outside that call."""
    n_steps = archive.read_attribute("num_timesteps")
    if n_steps < archive.read_attribute(TOTAL_TIMESTEPS_KEY) or archive.read_attribute(PROGRESS_REMAINING_KEY) > 0:
        return False
    moments = vars(vec_normalize).get("obs_rms")
    counts = {round(each.count) for each in (moments.values() if isinstance(moments, dict) else [moments]) if each}
    return vec_normalize.training and counts == {n_steps + archive.read_attribute("n_envs")}


def _measure_error(vec_normalize: VecNormalize, raw_observations: Any, observations: Any) -> float | None:
    """Return the maximum error of the normalized ``raw_observations``, or ``None`` if the shapes are incompatible."""
    try:
        return _compute_distance(vec_normalize.normalize_obs(raw_observations), observations)
    except AssertionError, AttributeError, IndexError, KeyError, TypeError, ValueError:
        return None


def _compute_distance(frames: Any, observations: Any) -> float:
    """Return the maximum difference between ``frames`` and the newest frames of ``observations``."""
    if isinstance(frames, dict):
        return max(_compute_distance(frames[key], observations[key]) for key in frames)
    newest_frames = observations[..., -frames.shape[-1] :]
    if newest_frames.shape != frames.shape:
        raise ValueError(f"frames must have shape {newest_frames.shape}, got {frames.shape}")
    # `VecFrameStack` converts the frames to the dtype of its space.
    return np.abs(frames.astype(observations.dtype).astype(float) - newest_frames).max()


def _explains_observations(vec_normalize: VecNormalize | None, raw_observations: Any, observations: Any) -> bool:
    """Return whether ``vec_normalize`` moves ``raw_observations`` closer to ``observations``."""
    error = None if vec_normalize is None else _measure_error(vec_normalize, raw_observations, observations)
    return error is not None and error < _compute_distance(raw_observations, observations)


def _has_legacy_copy(archive: Archive) -> bool:
    return VEC_NORMALIZE_AT_SAVE.name not in archive and archive.read_attribute(STATISTICS_AT_SAVE.name) is not None


def _convert_legacy_copy(
    archive: Archive, config: Mapping[str, Any] | None, file_statistics: VecNormalize | None
) -> SelectedStatistics:
    """Return a ``VecNormalize`` with the ``statistics_at_save`` of version 0.1, which cover only the observations."""
    mean, std, clip = map(np.array, archive.read_attribute(STATISTICS_AT_SAVE.name))
    policy, env = archive.policy, gym.Env[Any, Any]()
    input_space = policy.observation_space
    subspaces = get_subspaces(input_space)
    n_frames = sum(int(np.prod(get_shape(subspace))) for subspace in subspaces) // mean.size
    env.observation_space = space = get_frame_space(input_space, n_frames)
    env.action_space = policy.action_space
    kwargs = (config or {}).get("normalize")
    kwargs = {"gamma": archive.read_attribute("gamma")} | (kwargs if isinstance(kwargs, dict) else {})
    kwargs["clip_obs"] = clip.min().item()
    if isinstance(space, spaces.Dict):
        clips = unflatten_dict(space, clip)
        kwargs["norm_obs_keys"] = [key for key in space if np.isfinite(clips[key]).all()]
    vec_normalize = VecNormalize(DummyVecEnv([lambda: env]), **kwargs)

    def create_moments(mean: np.ndarray, std: np.ndarray) -> RunningMeanStd:
        moments = RunningMeanStd(archive.read_attribute("num_timesteps"))
        moments.mean, moments.var = mean, std**2 - vec_normalize.epsilon
        return moments

    if isinstance(space, spaces.Dict):
        means, stds = unflatten_dict(space, mean), unflatten_dict(space, std)
        vec_normalize.obs_rms = {key: create_moments(means[key], stds[key]) for key in kwargs["norm_obs_keys"]}
    else:
        vec_normalize.obs_rms = create_moments(mean, std)  # type: ignore[assignment]
    if config is None:
        note = f"{archive.name} uses its stored statistics, which are outdated if stock SB3 has trained it further."
        return SelectedStatistics(vec_normalize, note)
    if file_statistics is not None:
        vec_normalize.ret_rms = file_statistics.ret_rms
    return SelectedStatistics(vec_normalize)
