"""Verification of the wrappers between a noise wrapper and the agent."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import HumanRendering, OrderEnforcing, PassiveEnvChecker, RecordVideo
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecEnvWrapper,
    VecNormalize,
    VecTransposeImage,
    VecVideoRecorder,
)

from sb3_robust.agents import Agent
from sb3_robust.agents.frame_stack import compute_stack_order
from sb3_robust.agents.observation_path import ObservationPath
from sb3_robust.common.gymnasium_internals import get_time_limit_classes
from sb3_robust.common.wrapper_utils import find_instances, iter_wrappers
from sb3_robust.perturbations.base import NoiseWrapper
from sb3_robust.perturbations.connection import create_input_path
from sb3_robust.perturbations.episode_sampler import EpisodeSampler
from sb3_robust.perturbations.wrapper_monitor import create_wrapper_error, monitor_wrapper
from sb3_robust.perturbations.wrapper_probe import AnyWrapper, WrapperEffect, get_wrapped_env, measure_wrapper
from sb3_robust.simulators.batching import BatchableWrapper

#: The classes that are not run, because a copy would have side effects or because a check would prevent batching.
#: Their subclasses are run. ``Agent`` performs the transposition of ``VecTransposeImage`` itself.
_TRUSTED_CLASSES = (
    *(HumanRendering, Monitor, OrderEnforcing, PassiveEnvChecker, RecordVideo),
    *(EpisodeSampler, VecTransposeImage, VecVideoRecorder),
)


def trace_vec_wrappers(env: gym.Env | VecEnv, agent: Agent, is_required: bool) -> ObservationPath:
    """
    Return the path from the observations of each Gymnasium env in ``env`` to ``agent``, or raise ``ValueError``.

    The path excludes the normalization and the frame stack that ``agent`` performs itself.

    :param is_required: Whether a noise wrapper needs ``agent``, so that later resets and steps are checked too.
    """
    paths: list[ObservationPath] = []
    space, has_normalization, n_frames = None, False, agent.n_frames
    while isinstance(env, VecEnvWrapper):
        wrapper, env = env, env.venv
        if (path := _measure_path(wrapper, is_required, agent.n_frames > 1 or bool(paths))) is not None:
            if n_frames > 1 and not paths and _is_stock_stack(path, env.observation_space, n_frames):
                n_frames = 1
            else:
                space = wrapper.observation_space if space is None else space
                paths.append(path)
        if isinstance(wrapper, VecNormalize) and wrapper.norm_obs:
            if paths or has_normalization or agent.statistics is None:
                raise ValueError(
                    f"{type(wrapper).__name__} normalizes the observation between the noise and the agent, but the "
                    "agent does not repeat this normalization. Connect the model that was trained in this env."
                )
            has_normalization = True
    space = env.observation_space if space is None else space
    if (input_path := create_input_path(space, agent)) is None:
        raise ValueError(
            f"The env produces observations of shape {space.shape or space}, but the agent expects {agent.frame_space}"
        )
    for path in paths:
        input_path = path.compose(input_path)
    if input_path.max_lag and agent.n_frames > 1:
        raise ValueError(f"The frame stack of the env must be VecFrameStack with the agent's {agent.n_frames} frames")
    return input_path


def attach_along_path(env: gym.Env, agent: Agent, path: ObservationPath) -> None:
    """
    Attach ``agent`` to each noise wrapper of ``env`` whose observations reach it on a verified path.

    Raise ``ValueError`` if another noise wrapper needs an agent.

    :param path: The path from the observations of ``env`` to ``agent``.
    """
    pending_wrappers = find_instances(env, NoiseWrapper)
    recorder = None
    try:
        for wrapper in iter_wrappers(env):
            if isinstance(wrapper, NoiseWrapper):
                if recorder is None and not wrapper.noise_stage.is_before_step:
                    recorder = wrapper
                wrapper.attach_agent(agent, path, recorder)
                pending_wrappers.remove(wrapper)
            elif any(not noise.noise_stage.is_before_step for noise in pending_wrappers):
                needs_every_frame = path.max_lag > 0 or agent.n_frames > 1
                if inner_path := _measure_path(wrapper, _needs_agent(pending_wrappers), needs_every_frame):
                    if len(inner_path.indices) != path.frame_size:
                        raise create_wrapper_error(wrapper)
                    path, recorder = inner_path.compose(path), None
    except ValueError:
        detach_agents(pending_wrappers[0])
        if _needs_agent(pending_wrappers):
            raise


def detach_agents(env: gym.Env) -> None:
    """Remove the agent from all noise wrappers of ``env``, so that a setting that needs one raises an error later."""
    for wrapper in find_instances(env, NoiseWrapper):
        wrapper.attach_agent(None)


def _is_stock_stack(path: ObservationPath, space: spaces.Space, n_frames: int) -> bool:
    """Return whether ``path`` is that of ``VecFrameStack`` with ``n_frames`` frames of ``space``."""
    frame_indices, indices = np.divmod(compute_stack_order(space, n_frames).ravel(), path.frame_size)
    return path.key == ObservationPath(indices, n_frames - 1 - frame_indices, np.zeros(len(indices)), path.shape).key


def _needs_agent(wrappers: list[NoiseWrapper]) -> bool:
    return any(wrapper.get_requirements().needs_agent for wrapper in wrappers)


def _measure_path(wrapper: AnyWrapper, is_required: bool, needs_every_frame: bool) -> ObservationPath | None:
    """
    Return the path that ``wrapper`` applies, or ``None`` if it changes nothing. Raise ``ValueError`` if it has none.

    :param is_required: Whether to check the later resets and steps of a ``wrapper`` that changes nothing.
    :param needs_every_frame: Whether an outer frame stack requires that ``wrapper`` skips no frames.
    """
    if type(wrapper) in (*_TRUSTED_CLASSES, *get_time_limit_classes()):
        return None
    if (effect := measure_wrapper(wrapper)) is None:
        inner_size, size = map(spaces.flatdim, (get_wrapped_env(wrapper).observation_space, wrapper.observation_space))
        effect = WrapperEffect(ObservationPath.create_identity((size,)) if size == inner_size else None, False)
    if effect.path is None or (effect.skips_frames and (needs_every_frame or effect.path.max_lag)):
        raise create_wrapper_error(wrapper)
    if not effect.path.is_identity:
        return effect.path
    # A check would prevent the batching of a `BatchableWrapper`, and would be saved with a `VecNormalize`.
    if is_required and not isinstance(wrapper, BatchableWrapper | VecNormalize):
        monitor_wrapper(wrapper)
    return None
