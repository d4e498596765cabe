"""An agent together with the env in which it is evaluated."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_robust.agents import Agent, flatten_dict
from sb3_robust.common.gym_packages import import_packages
from sb3_robust.common.wrapper_utils import apply_split
from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.observation_tracing import can_connect_agent, is_observation_preserved
from sb3_robust.evaluation.run_wrappers import apply_run_wrappers, load_recorded_perturbations
from sb3_robust.perturbations import PerturbationConfig
from sb3_robust.serialization import SavedRun, find_run, register_zoo_envs
from sb3_robust.simulators.mujoco.warnings import redirect_mujoco_warnings

#: The path of a run or an archive, an SB3 model, or an agent.
type AgentSource = str | os.PathLike | BaseAlgorithm | Agent
#: An env ID, or a function that creates an env.
type EnvSource = str | Callable[[], gym.Env]

_DEFAULT_GAMMA = 0.99


class ConditionEnv(NamedTuple):
    #: The complete wrapper stack.
    env: gym.Env
    #: The layer of ``env`` that ``Condition.wrap_env`` returned.
    wrapper: gym.Env


@dataclass(frozen=True)
class AgentSpec:
    """
    A picklable description from which a worker loads an agent and creates its envs.

    :param source: A saved run, or an agent.
    :param env_id: The ID of the env.
    :param env_factory: A function that creates the env. It takes precedence over ``env_id``.
    :param env_kwarg_overrides: Keyword arguments of the env, which take precedence over those of the run.
    :param gym_packages: Modules to import before the env is created, in addition to those of the run.
    """

    source: SavedRun | Agent
    env_id: str | None = None
    env_factory: Callable[[], gym.Env] | None = None
    env_kwarg_overrides: Mapping[str, Any] = field(default_factory=dict)
    gym_packages: Sequence[str] = ()

    @classmethod
    def from_source(
        cls,
        source: AgentSource,
        env: EnvSource | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
        gym_packages: Sequence[str] = (),
        statistics: str | os.PathLike | None = None,
        trust: bool = False,
    ) -> AgentSpec:
        """Create the spec for ``source``, a path, a model or an agent. ``env`` overrides the env of a saved run."""
        if not isinstance(env_kwargs, Mapping | None):
            raise TypeError(f"env_kwargs must be a dict of keyword arguments, got {env_kwargs!r}")
        if isinstance(gym_packages, str):
            raise TypeError(f"gym_packages must be a list of module names, got {gym_packages!r}")
        import_packages(gym_packages)
        env_id, env_factory = (None, env) if callable(env) else (env, None)
        if isinstance(source, Agent | BaseAlgorithm):
            if statistics is not None:
                raise ValueError(f"statistics requires the path of a saved agent, got a {type(source).__name__}")
            return cls(Agent.from_model_or_agent(source), env_id, env_factory, dict(env_kwargs or {}), gym_packages)
        if not isinstance(source, str | os.PathLike):
            raise TypeError(
                f"Each element of runs must be a path, an SB3 model or an Agent, got a {type(source).__name__}"
            )
        run = find_run(source, env_id, statistics=statistics, trust=trust)
        return cls(run, run.env_id, env_factory, dict(env_kwargs or {}), gym_packages)

    @property
    def run(self) -> SavedRun | None:
        return self.source if isinstance(self.source, SavedRun) else None

    @property
    def env_kwargs(self) -> dict[str, Any]:
        run_kwargs = self.run.env_kwargs if self.run and not self.env_factory else {}
        kwargs = {**run_kwargs, **self.env_kwarg_overrides}
        return {name: value for name, value in kwargs.items() if name != "render_mode"}

    @property
    def gamma(self) -> float:
        """The discount factor of the run, or SB3's default if the run does not record one."""
        return float(((self.run and self.run.config) or {}).get("gamma", _DEFAULT_GAMMA))

    @cached_property
    def agent(self) -> Agent:
        if isinstance(self.source, Agent):
            return self.source
        agent = self.source.load_agent()
        with self.make_task_env() as env:
            agent = self.source.infer_frame_stack(agent, env)
        return agent

    @cached_property
    def preserves_observation(self) -> bool:
        """Whether the agent receives the observations of the task env, as measured by a rollout."""
        has_wrappers = self.run is not None and any(self.run.iter_wrappers("env_wrapper"))
        return not has_wrappers or is_observation_preserved(self.make_wrapped_env)

    @cached_property
    def supports_task_attacks(self) -> bool:
        """Whether an attack on the task env can use the agent's gradient and statistics through the run's wrappers."""
        return self.preserves_observation or can_connect_agent(self.make_wrapped_env, self.agent)

    def get_hardening_error(self) -> str | None:
        """Return why ``harden`` rejects the agent, or ``None`` if it accepts the agent."""
        if self.run and any(kwargs.get("observe_parameters") for _, kwargs in self.run.env_wrappers):
            return "it observes the physical parameters"
        return self.agent.get_gradient_error()

    def load_recorded_perturbations(self) -> PerturbationConfig | None:
        """Return the perturbation config with which the run was trained, if it describes the task env."""
        return None if self.run is None else load_recorded_perturbations(self.run, self.preserves_observation)

    @redirect_mujoco_warnings()
    def make_task_env(self, **kwargs: Any) -> gym.Env:
        """Create the env with ``env_kwargs`` and without the run's wrappers."""
        import_packages(self.gym_packages)
        if self.env_factory is not None:
            return apply_split(self.env_factory(**self.env_kwargs, **kwargs), "test")
        if self.env_id is None:
            name = self.run.archive if self.run else "The agent"
            raise ValueError(f"{name} does not record its env ID. Pass --env or env_id.")
        import_packages(self.run.gym_packages if self.run else [])
        env = gym.make(register_zoo_envs(self.env_id), **self.env_kwargs, **kwargs, disable_env_checker=True)
        return apply_split(env, "test")

    def make_env(self, **kwargs: Any) -> gym.Env:
        """Create the unperturbed env with the observations that the agent expects."""
        return apply_split(self._apply_agent_wrappers(self.make_task_env(**kwargs)), "test")

    def make_wrapped_env(self, wrap_task_env: Callable[[gym.Env], gym.Env]) -> gym.Env:
        """Create the env as :meth:`make_env` does, and apply ``wrap_task_env`` inside the run's wrappers."""
        return apply_split(self._apply_agent_wrappers(wrap_task_env(self.make_task_env())), "test")

    def make_condition_env(self, condition: Condition, **kwargs: Any) -> ConditionEnv:
        """Create the env as :meth:`make_env` does, and add the wrapper of ``condition`` to its wrapper stack."""
        task_env = self.make_task_env(**kwargs)
        if condition.on_sensors:
            env = wrapper = condition.wrap_env(self._apply_agent_wrappers(task_env))
        else:
            wrapper = condition.wrap_env(task_env)
            env = self._apply_agent_wrappers(wrapper)
        return ConditionEnv(apply_split(env, "test"), wrapper)

    def _apply_agent_wrappers(self, env: gym.Env) -> gym.Env:
        """Apply the run's wrappers to ``env``, and flatten a ``Dict`` observation."""
        if self.run is not None:
            env = apply_run_wrappers(env, self.run)
        return flatten_dict_observations(env, self.agent)


def flatten_dict_observations(env: gym.Env, agent: Agent) -> gym.Env:
    """If ``env`` and ``agent`` have ``Dict`` observations, return a wrapper that flattens them, and else ``env``."""
    space = agent.frame_space
    if not (isinstance(space, spaces.Dict) and isinstance(env.observation_space, spaces.Dict)):
        return env
    if set(env.observation_space) != set(space):
        raise ValueError(
            f"The env's observation must have the agent's keys ({', '.join(space)}), "
            f"got {', '.join(env.observation_space)}"
        )
    flat_space = spaces.Box(-np.inf, np.inf, agent.observation_shape, np.float64)
    return TransformObservation(env, partial(flatten_dict, space), flat_space)
