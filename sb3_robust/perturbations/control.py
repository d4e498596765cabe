"""Access to the noise wrappers of an env or a VecEnv, including a VecEnv whose envs run in other processes."""

from collections.abc import Callable
from functools import partial
from typing import Any, Concatenate, cast

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.vec_env import VecEnv

from sb3_robust.agents import Agent
from sb3_robust.common.wrapper_utils import find_instances
from sb3_robust.perturbations.base import NoiseWrapper
from sb3_robust.perturbations.path_tracing import attach_along_path, detach_agents, trace_vec_wrappers
from sb3_robust.perturbations.requirements import NoiseRequirements


class _EnvLinkerMeta(type):
    """
    Passes the outermost wrapper of each env to its noise wrapper, when ``VecEnv.env_is_wrapped`` calls ``isinstance``.

    No other ``VecEnv`` method runs a function on the outermost wrapper in the process of the env.
    """

    def __instancecheck__(cls, env: Any) -> bool:
        for wrapper in find_instances(env, NoiseWrapper)[:1]:
            wrapper.outermost_env = env
        return True


class _EnvLinker(metaclass=_EnvLinkerMeta):
    """The argument of ``env_is_wrapped`` that sets ``NoiseWrapper.outermost_env``."""


def get_noise_requirements(env: gym.Env | VecEnv) -> set[NoiseRequirements]:
    """Return the requirements of all noise wrappers of ``env``. The set is empty if there are none."""
    requirement_lists = _call_outermost_wrappers(env, NoiseWrapper.get_stack_requirements)
    return {requirements for requirement_list in requirement_lists for requirements in requirement_list}


def configure_noise(env: gym.Env | VecEnv, kind: str | None = None, **settings: object) -> None:
    """Apply ``settings`` to the noise wrappers of ``env`` whose ``noise_kind`` is ``kind``, or by default to all."""
    _call_outermost_wrappers(env, NoiseWrapper.configure_noise, kind, **settings)


def connect(env: gym.Env | VecEnv, agent: Agent | BaseAlgorithm) -> None:
    """
    Attach ``agent`` to the noise wrappers of ``env``. Gradient attacks and ``units="normalized"`` require an agent.

    The function runs copies of the wrappers between the noise and the agent, and raises ``ValueError`` if one changes
    the observation in a way that the noise cannot account for. The state of ``env`` does not change.

    :param env: An env or a VecEnv with at least one noise wrapper.
    :param agent: An ``Agent`` or an SB3 model. For a model, its weights and observation statistics are copied.
    """
    if isinstance(agent, BaseAlgorithm):
        agent = Agent.from_model(agent)
    if not isinstance(agent, Agent):
        raise TypeError(f"agent must be an Agent or an SB3 model, got a {type(agent).__name__}")
    all_requirements = get_noise_requirements(env)
    if not all_requirements:
        raise ValueError(f"env must have a noise wrapper, such as ProcessNoise or ObservationNoise, got {env}")
    # Validate `agent` in this process. An exception would terminate a worker, and cause only an `EOFError` here.
    for requirements in all_requirements:
        requirements.check_agent(agent)
    is_required = any(requirements.needs_agent for requirements in all_requirements)
    try:
        path = trace_vec_wrappers(env, agent, is_required)
    except ValueError:
        call_on_envs(env, detach_agents)
        if is_required:
            raise
    else:
        call_on_envs(env, partial(attach_along_path, agent=agent, path=path))


def call_on_envs[Result](env: gym.Env | VecEnv, function: Callable[[gym.Env], Result]) -> list[Result]:
    """Call ``function``, which must not access the simulator, in the process of each env with a noise wrapper."""
    _find_wrapped_envs(env, _EnvLinker)
    results = _call_outermost_wrappers(env, NoiseWrapper.call_on_outermost_env, function)
    for result in results:
        if isinstance(result, ValueError):
            raise result
    return cast(list[Result], results)


def _find_wrapped_envs(env: gym.Env | VecEnv, wrapper_class: type) -> list[bool]:
    return env.env_is_wrapped(wrapper_class) if isinstance(env, VecEnv) else [is_wrapped(env, wrapper_class)]


def _call_outermost_wrappers[**P, R](
    env: gym.Env | VecEnv, method: Callable[Concatenate[NoiseWrapper, P], R], *args: P.args, **kwargs: P.kwargs
) -> list[R]:
    """Call ``method`` on the outermost noise wrapper of each env that has one."""
    indices = [index for index, has_noise in enumerate(_find_wrapped_envs(env, NoiseWrapper)) if has_noise]
    if isinstance(env, VecEnv):
        return env.env_method(method.__name__, *args, indices=indices, **kwargs)
    return [env.get_wrapper_attr(method.__name__)(*args, **kwargs) for _ in indices]
