"""Writing an agent as files that SB3 loads without this package."""

import inspect
import pickle
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

from sb3_robust.agents import Agent
from sb3_robust.agents.dict_observations import get_shape
from sb3_robust.common.file_io import stage_atomic_write, write_file_atomically
from sb3_robust.common.model_attributes import OMITTED_FROM_EXPORT, VEC_NORMALIZE_AT_SAVE, create_statistics_record
from sb3_robust.common.protocols import HasPrivilegedInputs, HasProbePhase
from sb3_robust.common.sb3_internals import LAST_OBSERVATIONS_KEY, LAST_RAW_OBSERVATIONS_KEY
from sb3_robust.perturbations import is_noise_factory
from sb3_robust.policies import MlpPolicy
from sb3_robust.serialization.allow_list import find_object
from sb3_robust.serialization.archives import Archive
from sb3_robust.serialization.runs import SavedRun

_SCHEDULE_KEYS = ("learning_rate", "clip_range", "clip_range_vf")


def export_archive(saved_run: SavedRun, archive_path: Path) -> list[Path]:
    """
    Write the agent of ``saved_run`` to ``archive_path``, and its statistics beside it. Return the written paths.

    The actor is unchanged. The critic of an input-dependent baseline is replaced by an untrained critic. The critic of
    a ``PrivilegedPolicy`` no longer receives the physical parameters. Those inputs are fixed at their mean, or at 0 if
    the run has no ``VecNormalize``. Schedules are replaced by their initial values.
    """
    statistics_path = archive_path.with_name(f"{archive_path.stem}_vecnormalize.pkl")
    archive = saved_run.open_archive()
    selected_statistics = saved_run.load_statistics(archive)
    agent = saved_run.create_agent(archive, selected_statistics)
    if isinstance(agent.policy, HasProbePhase):
        raise ValueError(f"{saved_run.archive} is a PD-VF agent, for which SB3 has no policy class. Export to .onnx.")
    for requirement in _iter_env_requirements(saved_run, agent):
        warnings.warn(f"The exported agent requires {requirement}.", stacklevel=3)
    vec_normalize = selected_statistics.vec_normalize if agent.statistics else None
    if vec_normalize is None:
        check_absent(statistics_path)
        write_file_atomically(archive_path, _create_sb3_archive(archive, None, selected_statistics.note))
        return [archive_path]
    _freeze_statistics(vec_normalize, agent.policy)
    statistics_pickle = pickle.dumps(vec_normalize)
    # An equal file remains if an earlier export was killed between its two renames.
    if not statistics_path.is_file() or statistics_path.read_bytes() != statistics_pickle:
        check_absent(statistics_path)
    # Both files are written before either is renamed, and `archive_path` never exists without `statistics_path`.
    with stage_atomic_write(archive_path, _create_sb3_archive(archive, vec_normalize, selected_statistics.note)):
        write_file_atomically(statistics_path, statistics_pickle)
    return [archive_path, statistics_path]


def check_absent(path: Path) -> None:
    """Raise ``FileExistsError`` if the output file ``path`` exists."""
    if path.exists():
        raise FileExistsError(f"The output file {path} exists. Pass a different path as out, or delete the file.")


def _iter_env_requirements(run: SavedRun, agent: Agent) -> Iterator[str]:
    """Yield each difference between the env that ``agent`` requires and the env that Gymnasium creates."""
    if agent.placement is not None:
        yield f"observations in the layout of {run.replaced_env_id}: `observation @ load_agent(run).placement`"
    for wrapper, kwargs in run.iter_wrappers("env_wrapper"):
        if kwargs.get("observe_parameters") and not isinstance(agent.policy, HasPrivilegedInputs):
            yield "observations that end with the physical parameters, as in DynamicsNoise with observe_parameters=True"
        elif not is_noise_factory(wrapper if callable(wrapper) else find_object(str(wrapper))):
            yield f"the run's wrapper {wrapper}, unless that changes neither observations nor actions"
    if agent.n_frames > 1:
        yield f"VecFrameStack with n_stack={agent.n_frames}"


def _create_sb3_archive(archive: Archive, vec_normalize: VecNormalize | None, note: str | None) -> bytes:
    """Return the bytes of ``archive``, converted so that loading requires neither sb3-robust nor rl-zoo3."""
    content = archive.read_content()
    if skipped_keys := ", ".join(sorted(content.skipped_attributes)):
        warnings.warn(
            f"The export omits {skipped_keys}, which are outside the allow-list or are bytecode of another Python "
            "version. Further training will use SB3's defaults.",
            stacklevel=4,
        )
    data = content.attributes
    for attribute in OMITTED_FROM_EXPORT:
        data.pop(attribute.name, None)
    data[VEC_NORMALIZE_AT_SAVE.name] = create_statistics_record(vec_normalize, data, note)
    data |= {key: float(data[key](1.0)) for key in _SCHEDULE_KEYS if callable(data.get(key))}
    if isinstance(archive.policy, MlpPolicy) and archive.policy.has_sb3_actor:
        sb3_policy = _convert_policy(archive.policy, data)
        content.state_dicts = {"policy": sb3_policy.state_dict(), "policy.optimizer": sb3_policy.optimizer.state_dict()}
    return content.to_bytes()


def _convert_policy(policy: MlpPolicy, data: dict[str, Any]) -> ActorCriticPolicy:
    """Return an ``ActorCriticPolicy`` with the actor of ``policy``, and update ``data`` in place to match."""
    sb3_parameters = inspect.signature(ActorCriticPolicy).parameters
    kwargs = {name: value for name, value in data["policy_kwargs"].items() if name in sb3_parameters}
    space = _remove_privileged_dimensions(data["observation_space"], policy)
    with th.random.fork_rng(devices=[]):
        sb3_policy = ActorCriticPolicy(space, data["action_space"], lambda _: 0.0, use_sde=data["use_sde"], **kwargs)
    source_weights, target_weights = policy.state_dict(), sb3_policy.state_dict()
    has_sb3_critic = target_weights.keys() <= source_weights.keys()
    for key, weights in target_weights.items():
        if has_sb3_critic or "value_net" not in key:
            weights.copy_(source_weights[key][tuple(map(slice, weights.shape))])
    data |= {"policy_class": ActorCriticPolicy, "policy_kwargs": kwargs, "observation_space": space}
    if not has_sb3_critic:
        # The saved `rollout_buffer_class` requires the input-dependent critic, which `sb3_policy` does not have.
        data["rollout_buffer_class"] = None
    if space != policy.observation_space:
        for key in (LAST_OBSERVATIONS_KEY, LAST_RAW_OBSERVATIONS_KEY):
            if data[key] is not None:
                data[key] = data[key][:, : get_shape(space)[0]]
    return sb3_policy


def _freeze_statistics(vec_normalize: VecNormalize, policy: BasePolicy) -> None:
    """Disable the updates of ``vec_normalize``, and remove the dimensions that the actor of ``policy`` ignores."""
    vec_normalize.training = False
    space = _remove_privileged_dimensions(vec_normalize.observation_space, policy)
    if space is not vec_normalize.observation_space and isinstance(moments := vec_normalize.obs_rms, RunningMeanStd):
        n_dimensions = get_shape(space)[0]
        moments.mean, moments.var = moments.mean[:n_dimensions], moments.var[:n_dimensions]
        vec_normalize.observation_space, vec_normalize.old_obs = space, np.array([])


def _remove_privileged_dimensions(space: spaces.Space, policy: BasePolicy) -> spaces.Space:
    if not isinstance(policy, HasPrivilegedInputs) or not isinstance(space, spaces.Box) or not policy.n_privileged:
        return space
    actor_dimensions = slice(-policy.n_privileged)
    return spaces.Box(space.low[actor_dimensions], space.high[actor_dimensions], dtype=space.dtype.type)
