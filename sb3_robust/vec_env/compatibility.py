"""The conditions under which wrapped envs can be stepped as one batch."""

from collections.abc import Sequence
from itertools import takewhile

import gymnasium as gym
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

from sb3_robust.common.gymnasium_internals import get_instance_attributes
from sb3_robust.common.wrapper_utils import find_replaced_methods, iter_wrappers
from sb3_robust.perturbations import NoiseWrapper
from sb3_robust.simulators.batching import BatchableWrapper
from sb3_robust.simulators.mujoco.access import is_mujoco_env
from sb3_robust.vec_env.library_wrappers import VALIDATION_WRAPPERS, get_batch_step
from sb3_robust.vec_env.tasks import get_vectorized_task_class
from sb3_robust.vec_env.tasks.base import BatchedTask
from sb3_robust.vec_env.tasks.generic import GenericTask

#: Attributes of an ``ArrayEnv`` that can differ between envs without affecting the batched step.
_PER_ENV_ATTRIBUTES = ("state", "sequence_selector", "family", "spec", "action_space", "observation_space")


def get_active_wrappers(env: gym.Env) -> list[gym.Wrapper]:
    """Return the wrappers of ``env`` that are not in ``VALIDATION_WRAPPERS``, innermost first."""
    return [wrapper for wrapper in iter_wrappers(env) if type(wrapper) not in VALIDATION_WRAPPERS][::-1]


def get_unbatchable_reason(envs: Sequence[gym.Env]) -> str | None:
    """Return the reason why ``envs`` cannot be stepped as one batch, or ``None`` if they can."""
    tasks = [env.unwrapped for env in envs]
    if any(task.render_mode == "human" for task in tasks):
        return "render_mode='human' renders every step"
    models = [task.model for task in tasks if is_mujoco_env(task)]
    if len(models) < len(envs):
        return _find_vectorization_obstacle(envs)
    return "the envs share a model" if len(set(map(id, models))) < len(models) else None


def select_task_class(envs: Sequence[gym.Env]) -> type[BatchedTask]:
    """Return the fastest task class that can step ``envs``, for which ``get_unbatchable_reason`` is ``None``."""
    task_class = get_vectorized_task_class(envs[0].unwrapped)
    return GenericTask if task_class is None or _find_vectorization_obstacle(envs) else task_class


def get_batchable_layers(envs: Sequence[gym.Env]) -> list[tuple[gym.Wrapper, ...]]:
    """Return the outer layers of wrappers that can each be stepped in one call, innermost first."""
    layers = zip(*(reversed(get_active_wrappers(env)) for env in envs), strict=False)
    return list(takewhile(_is_batchable_layer, layers))[::-1]


def _is_batchable_layer(wrappers: Sequence[gym.Wrapper]) -> bool:
    signatures = [(type(wrapper), _get_wrapper_settings(wrapper)) for wrapper in wrappers]
    is_uniform = all(signature == signatures[0] for signature in signatures)
    return is_uniform and get_batch_step(wrappers[0]) is not None and not any(map(_find_replaced_method, wrappers))


def _find_vectorization_obstacle(envs: Sequence[gym.Env]) -> str | None:
    """Return the reason why a ``VectorizedTask`` cannot step ``envs``, or ``None`` if it can."""
    if reason := next(filter(None, map(_find_unsupported_feature, envs)), None):
        return reason
    expected = _get_batch_signature(envs[0])
    for env in envs[1:]:
        if (actual := _get_batch_signature(env)) != expected:
            differing_names = sorted(name for name in expected | actual if expected.get(name) != actual.get(name))
            return f"the envs differ in {', '.join(differing_names)}"
    return None


def _find_unsupported_feature(env: gym.Env) -> str | None:
    task = env.unwrapped
    if (task_class := get_vectorized_task_class(task)) is None:
        return f"the task {task} has no batched implementation"
    for wrapper in reversed(get_active_wrappers(env)):
        # A batch of `ArrayEnv` instances has no simulator, even if each env implements the custom simulator methods.
        needs_simulator = isinstance(wrapper, NoiseWrapper) and wrapper.noise_stage.needs_simulator
        is_supported = not isinstance(wrapper, BatchableWrapper) or wrapper.supports_task(task_class)
        if get_batch_step(wrapper) is None or not is_supported or (needs_simulator and not is_mujoco_env(task)):
            return f"the wrapper {type(wrapper).__name__} has no batched implementation"
    return next(filter(None, map(_find_replaced_method, (task, *iter_wrappers(env)))), None)


def _find_replaced_method(layer: gym.Env) -> str | None:
    names = find_replaced_methods(layer)
    return f"the method {min(names)} of {type(layer).__name__} was replaced" if names else None


def _get_wrapper_settings(wrapper: gym.Wrapper) -> dict[str, object]:
    return wrapper.get_batch_signature() if isinstance(wrapper, BatchableWrapper) else {}


def _get_batch_signature(env: gym.Env) -> dict[str, object]:
    """Return the properties of ``env`` that must be equal in all envs, because a batch reads them from ``envs[0]``."""
    task, wrappers = env.unwrapped, get_active_wrappers(env)
    signature = _get_task_settings(task) | {"task": type(task), "wrappers": list(map(type, wrappers))}
    wrapper_settings: dict[str, list[object]] = {}
    for wrapper in wrappers:
        for name, value in _get_wrapper_settings(wrapper).items():
            wrapper_settings.setdefault(name, []).append(value)
    return signature | wrapper_settings


def _get_task_settings(task: gym.Env) -> dict[str, object]:
    # Gymnasium's MuJoCo tasks store their constructor arguments in private attributes.
    is_mujoco = isinstance(task, MujocoEnv)
    settings: dict[str, object] = {
        name.lstrip("_"): value.tobytes() if isinstance(value, np.ndarray) else repr(value)
        for name, value in get_instance_attributes(task).items()
        if (name.startswith("_") if is_mujoco else name not in _PER_ENV_ATTRIBUTES)
    }
    if isinstance(task, MujocoEnv):
        settings |= {
            "xml_file": task.fullpath,
            "frame_skip": task.frame_skip,
            "timestep": task.model.opt.timestep,
            # The batch reads only the initial height, `init_qpos[1]`. Pusher's `reset` modifies other elements of
            # `init_qpos`.
            "init_qpos": task.init_qpos[1],
        }
    return settings
