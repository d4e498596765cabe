"""The standard deviations that convert an ``epsilon`` with ``units="normalized"`` into physical units."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from sb3_robust.common.spaces import flatten_observation
from sb3_robust.evaluation.agent_spec import AgentSpec
from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.episode_table import CUSTOM_KIND
from sb3_robust.evaluation.jobs import EpisodeCase, EvaluationJob, ObservationScale

_SEEDS = range(10)
_MAX_RANDOM_STEPS = 200

type _StepResult = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


@dataclass
class _Trajectory:
    seed: int | None
    observations: list[np.ndarray]
    actions: list[Any] = field(default_factory=list)


class ScaleReference:
    """
    Episodes of one agent that define the observation scale of all agents in the same env.

    The scale is the larger of two standard deviations: that in the agent's unperturbed episodes, and that under random
    actions, if they are continuous. Without the latter, an agent that keeps its state constant would get no noise.
    """

    def __init__(self, agent_spec: AgentSpec) -> None:
        self._agent_spec = agent_spec

    def measure_scale(self, agent_spec: AgentSpec) -> ObservationScale:
        """Return the scale for ``agent_spec``, in the units of the task env and in those of the agent's input."""
        task_std, shape = self._task_std, agent_spec.agent.observation_shape
        with agent_spec.make_task_env() as env:
            is_flat = len(shape) == 1 and isinstance(env.observation_space, gym.spaces.Box)
        if is_flat and agent_spec.preserves_observation:
            # Observed parameters follow the observation. They are not sensors.
            return ObservationScale(task_std, np.pad(task_std, (0, shape[0] - len(task_std))))
        replays = [[_replay_trajectory(agent_spec, trajectory) for trajectory in group] for group in self._groups]
        return ObservationScale(task_std, _compute_std(replays))

    @cached_property
    def _task_std(self) -> np.ndarray:
        return _compute_std([[trajectory.observations for trajectory in group] for group in self._groups])

    @cached_property
    def _groups(self) -> list[list[_Trajectory]]:
        """The trajectories of the agent, followed by those of random actions if the actions are continuous."""
        agent_trajectories: list[_Trajectory] = []
        random_trajectories: list[_Trajectory] = []
        condition = Condition("record", partial(_RecordTrajectories, trajectories=agent_trajectories), kind=CUSTOM_KIND)
        EvaluationJob("scale", self._agent_spec, [EpisodeCase(condition, seed) for seed in _SEEDS]).run_episodes()
        with _RecordTrajectories(self._agent_spec.make_task_env(), random_trajectories) as env:
            if not isinstance(env.action_space, gym.spaces.Box):
                return [agent_trajectories]
            for seed in _SEEDS:
                _run_random_episode(env, seed, _MAX_RANDOM_STEPS)
        return [agent_trajectories, random_trajectories]


class _RecordTrajectories(gym.Wrapper):
    def __init__(self, env: gym.Env, trajectories: list[_Trajectory]) -> None:
        super().__init__(env)
        self._trajectories = trajectories

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._trajectory = _Trajectory(seed, [_copy_observation(observation)])
        self._trajectories.append(self._trajectory)
        return observation, info

    def step(self, action: Any) -> _StepResult:
        self._trajectory.actions.append(np.array(action)[()])
        result = self.env.step(action)
        self._trajectory.observations.append(_copy_observation(result[0]))
        return result


class _ReplayActions(gym.Wrapper):
    """Steps ``env`` with ``actions`` instead of the actions that it receives, and truncates after the last one."""

    def __init__(self, env: gym.Env, actions: Sequence[Any]) -> None:
        super().__init__(env)
        self._actions, self._step_count = actions, 0

    def step(self, action: Any) -> _StepResult:
        self._step_count += 1
        observation, reward, terminated, truncated, info = self.env.step(self._actions[self._step_count - 1])
        return observation, reward, terminated, truncated or self._step_count == len(self._actions), info


def _replay_trajectory(agent_spec: AgentSpec, trajectory: _Trajectory) -> list[np.ndarray]:
    """Return the observations that the wrappers of ``agent_spec`` compute from the states of ``trajectory``."""
    wrap_task_env: Callable[[gym.Env], gym.Env] = partial(_ReplayActions, actions=trajectory.actions)
    with closing(agent_spec.make_wrapped_env(wrap_task_env)) as env:
        return _run_random_episode(env, trajectory.seed, len(trajectory.actions))


def _run_random_episode(env: gym.Env, seed: int | None, max_steps: int) -> list[np.ndarray]:
    """Return the observations of an episode with random actions."""
    env.action_space.seed(seed or 0)
    observations = [_copy_observation(env.reset(seed=seed)[0])]
    for _ in range(max_steps):
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        observations.append(_copy_observation(observation))
        if terminated or truncated:
            break
    return observations


def _copy_observation(observation: Any) -> np.ndarray:
    return flatten_observation(observation) if isinstance(observation, Mapping) else np.array(observation)


def _compute_std(groups: Sequence[Sequence[Sequence[np.ndarray]]]) -> np.ndarray:
    """Return the largest standard deviation over ``groups``, each of which has the observations of several episodes."""
    return np.fmax.reduce([np.std(list(chain(*episodes)), axis=0, dtype=float) for episodes in groups])
