"""
Experiments on an env that leave it unchanged.

A deep copy of an env cannot serve, because it reruns the constructor, and detaches attributes that are views of the
model or the data. The experiment therefore runs on the env itself, which is then restored.
"""

import copy
import hashlib
import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from operator import attrgetter
from typing import Any

import gymnasium as gym
import mujoco
from mujoco.batch import MODEL_FIELDS

from sb3_robust.common.gymnasium_internals import RNG_ATTRIBUTES, get_attribute_dict
from sb3_robust.common.rng import get_global_rng_state, set_global_rng_state
from sb3_robust.simulators.mujoco.access import MujocoHost
from sb3_robust.simulators.mujoco.hooks import suspend_interception
from sb3_robust.simulators.mujoco.warnings import redirect_mujoco_warnings
from sb3_robust.simulators.snapshot import AttributeSnapshot

_MAX_CACHED_ENVS = 256
_ARRAY_FIELDS = sorted(name for name in MODEL_FIELDS if "." not in name)
_OPTION_FIELDS = sorted(name.removeprefix("opt.") for name in MODEL_FIELDS if "." in name)
_get_model_arrays, _get_options = attrgetter(*_ARRAY_FIELDS), attrgetter(*_OPTION_FIELDS)


@contextmanager
def sandbox(env: MujocoHost) -> Iterator[None]:
    """On exit, restore the attributes, the data and the model of ``env``, and the global random number generators."""
    model, data = env.model, env.data
    saved_data, rng_state = copy.copy(data), get_global_rng_state()
    arrays = [array for array in (*_get_model_arrays(model), model.hfield_data) if array.size]
    saved_arrays = [array.copy() for array in arrays]
    saved_options, mean_inertia = list(map(copy.copy, _get_options(model.opt))), model.stat.meaninertia
    # An env may delegate to another one, as the mazes of Gymnasium-Robotics do.
    nested_envs = [value for value in get_attribute_dict(env).values() if isinstance(value, gym.Env)]
    try:
        # A warning about an instability in the experiment would not apply to the user's episodes.
        with suspend_interception(), redirect_mujoco_warnings(lambda _: None), ExitStack() as stack:
            for each_env in (env, *(nested_env.unwrapped for nested_env in nested_envs)):
                stack.callback(AttributeSnapshot(each_env).restore)
                if each_env.render_mode == "human":
                    each_env.render_mode = None
            yield
    finally:
        for array, saved_array in zip(arrays, saved_arrays, strict=True):
            array[...] = saved_array
        for name, value in zip(_OPTION_FIELDS, saved_options, strict=True):
            setattr(model.opt, name, value)
        model.stat.meaninertia = mean_inertia
        mujoco.mj_copyData(data, model, saved_data)
        set_global_rng_state(rng_state)


def get_env_fingerprint(env: MujocoHost) -> tuple:
    """Return a key that is equal for two envs only if their classes, attributes and models are equal."""
    snapshot = AttributeSnapshot(env, sorted(get_attribute_dict(env).keys() - {*RNG_ATTRIBUTES, "spec"}))
    digest = hashlib.sha256(env.model.names)
    digest.update(pickle.dumps(_get_options(env.model.opt)))
    for array in _get_model_arrays(env.model):
        digest.update(array)
    return type(env), tuple(snapshot.get_keys().items()), digest.digest()


def cache_by_fingerprint[Result](measure: Callable[[MujocoHost], Result]) -> Callable[[MujocoHost], Result]:
    """Decorate ``measure``, so that it runs once for all envs with the same fingerprint."""
    results: dict[tuple, Result] = {}

    @wraps(measure)
    def get_result(env: MujocoHost) -> Result:
        if (fingerprint := get_env_fingerprint(env)) not in results:
            if len(results) == _MAX_CACHED_ENVS:
                results.clear()
            results[fingerprint] = measure(env)
        return results[fingerprint]

    return get_result


def sample_actions(env: gym.Env, n_actions: int) -> list[Any]:
    """Return the same ``n_actions`` random actions at every call, without advancing the generator of the space."""
    space = copy.deepcopy(env.action_space)
    space.seed(0)
    return [space.sample() for _ in range(n_actions)]


def iter_random_steps(env: MujocoHost, n_steps: int) -> Iterator[tuple]:
    """Reset ``env`` with a fixed seed, and yield the results of ``n_steps`` random steps. Use it in a sandbox."""
    env.reset(seed=0)
    for action in sample_actions(env, n_steps):
        yield (result := env.step(action))
        reset_if_done(env, result)


def reset_if_done(env: gym.Env, step_result: tuple) -> None:
    """Reset ``env`` if ``step_result`` ends its episode, because an env may reject a further step."""
    if step_result[2] or step_result[3]:
        env.reset()
