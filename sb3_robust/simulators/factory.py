"""Selection of the adapter for an env. Adapters from the module ``custom`` take precedence over built-in ones."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, get_protocol_members, runtime_checkable

import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv, PendulumEnv
from gymnasium.envs.mujoco import MujocoEnv

from sb3_robust.common.protocols import implements_protocol
from sb3_robust.common.spaces import get_flat_size
from sb3_robust.common.wrapper_utils import iter_wrappers
from sb3_robust.simulators import classic_control, custom
from sb3_robust.simulators.base import Bodies, ObservationSource, Simulator
from sb3_robust.simulators.mujoco.access import is_mujoco_env
from sb3_robust.simulators.mujoco.forces import MujocoBodies
from sb3_robust.simulators.mujoco.observation_sources import measure_observation_sources
from sb3_robust.simulators.mujoco.parameters import MujocoParameters
from sb3_robust.simulators.mujoco.state import MujocoSimulator
from sb3_robust.simulators.mujoco.step_behavior import get_step_behavior
from sb3_robust.simulators.parameter_source import ParameterSource
from sb3_robust.simulators.parameters import ParameterOwner, PhysicalParameters

_SIMULATOR_ADAPTERS: dict[type, Callable[..., Simulator]] = {
    CartPoleEnv: classic_control.CartPoleSimulator,
    PendulumEnv: classic_control.PendulumSimulator,
    MujocoEnv: MujocoSimulator,
}
_PARAMETER_ADAPTERS: dict[type, Callable[..., ParameterSource]] = {
    CartPoleEnv: classic_control.CartPoleParameters,
    PendulumEnv: classic_control.PendulumParameters,
}
_BODY_ADAPTERS: dict[type, Callable[..., Bodies]] = {MujocoEnv: MujocoBodies}


@runtime_checkable
class ForceOwner(Protocol):
    """A wrapper that applies forces."""

    simulator_bodies: Bodies


def create_simulator(env: gym.Env) -> Simulator:
    """Return the state adapter for the unwrapped ``env``."""
    return _create_adapter(env, "process noise", custom.StateAccess, custom.CustomSimulator, _SIMULATOR_ADAPTERS)


def create_parameters(env: gym.Env) -> PhysicalParameters:
    """Return a new parameter adapter for the unwrapped ``env``. A MuJoCo env's own parameters add to the model's."""
    sources: list[ParameterSource] = [MujocoParameters(env)] if is_mujoco_env(env) else []
    if not sources or implements_protocol(env, custom.ParameterAccess):
        adapters = custom.ParameterAccess, custom.CustomParameters, _PARAMETER_ADAPTERS
        sources.insert(0, _create_adapter(env, "dynamics noise", *adapters))
    return PhysicalParameters(env, sources)


def get_shared_parameters(env: gym.Env) -> PhysicalParameters:
    """Return the parameter adapter that a wrapper of ``env`` already uses, or a new one."""
    owner = next((wrapper for wrapper in iter_wrappers(env) if isinstance(wrapper, ParameterOwner)), None)
    return create_parameters(env.unwrapped) if owner is None else owner.physical_parameters


def get_shared_bodies(env: gym.Env) -> Bodies:
    """Return the body adapter that a wrapper of ``env`` already uses, or a new one."""
    for wrapper in iter_wrappers(env):
        if isinstance(wrapper, ForceOwner):
            return wrapper.simulator_bodies
    return _create_adapter(env.unwrapped, "force noise", custom.ForceAccess, custom.CustomBodies, _BODY_ADAPTERS)


def has_bodies(env: gym.Env) -> bool:
    """Return whether the unwrapped ``env`` accepts external forces."""
    return is_mujoco_env(env) or implements_protocol(env, custom.ForceSetter)


def get_main_body(bodies: Bodies) -> str:
    """Return the default body for forces: the first movable body among ``torso``, ``pole`` and the robot's bodies."""
    movable_names = [name for name in bodies.get_robot_names() if bodies.get_free_axes(name).any()]
    if not movable_names or bodies.weight is None:
        raise ValueError(
            "The default forces require a named movable body and the env attribute weight, "
            f"got movable bodies {movable_names} and weight={bodies.weight}"
        )
    return next((name for name in ("torso", "pole") if name in movable_names), movable_names[0])


def get_observation_sources(env: gym.Env) -> Sequence[ObservationSource | None]:
    """
    Return the source of each flat observation dimension of the unwrapped ``env``.

    The source is ``None`` for a dimension that does not depend on the simulation, such as a command.
    """
    if is_mujoco_env(env):
        return measure_observation_sources(env)
    return [ObservationSource()] * get_flat_size(env.observation_space)


def get_observation_names(env: gym.Env) -> dict[int, str]:
    """Return the name of each flat observation dimension of the unwrapped ``env`` that reports a joint or a sensor."""
    return {
        index: f"{source.name} {source.quantity.removeprefix('joint_').replace('_', ' ')}".removesuffix(" other")
        for index, source in enumerate(get_observation_sources(env))
        if source is not None and source.name
    }


def get_control_period(env: gym.Env) -> float | None:
    """Return the simulated seconds per step of the unwrapped ``env``, or ``None`` if they are unknown."""
    if is_mujoco_env(env):
        return get_step_behavior(env).control_period or None
    return env.tau if isinstance(env, CartPoleEnv) else getattr(env, "dt", None)


def _create_adapter[T](
    env: gym.Env,
    feature: str,
    protocol: type,
    custom_adapter: Callable[..., T],
    builtin_adapters: Mapping[type, Callable[..., T]],
) -> T:
    if implements_protocol(env, protocol):
        return custom_adapter(env)
    for env_class, adapter in builtin_adapters.items():
        if is_mujoco_env(env) if env_class is MujocoEnv else isinstance(env, env_class):
            return adapter(env)
    raise ValueError(
        f"{type(env).__name__} is not supported: {feature} requires access to the simulator. "
        f"Implement {', '.join(sorted(get_protocol_members(protocol)))} on the unwrapped env."
    )
