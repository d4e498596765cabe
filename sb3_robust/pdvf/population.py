"""Phase 1: the population, which is the set of trained policies from which PD-VF learns."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_robust.agents import Agent
from sb3_robust.families import ActuatorFaultFamily, ParameterFamily, get_family
from sb3_robust.perturbations import is_noise_factory
from sb3_robust.serialization import SavedRun, find_run
from sb3_robust.vec_env.episode_runner import ActionFunction, ObservationBatch
from sb3_robust.wrappers import InputDriven, ObserveLastStep

_MAX_POLICIES = 1000
#: The mean number of interruptions in ``max_duration`` steps of ``create_interrupted_actor``.
_INTERRUPTION_RATE = 0.2
_BEST_MODEL_FILE_NAME = "best_model.zip"
_FAMILY_WRAPPERS = (ActuatorFaultFamily, ParameterFamily)

#: One path, or an iterable of paths, models and agents.
type PolicySources = str | os.PathLike | Iterable[str | os.PathLike | BaseAlgorithm | Agent]


class PopulationPolicy(NamedTuple):
    agent: Agent
    #: The absolute path of the archive, or ``None`` if the policy was not loaded from a file.
    path: str | None


def load_population(policies: PolicySources, env: gym.Env, trust: bool = False) -> list[PopulationPolicy]:
    """Load ``policies``. If a policy is incompatible with ``env``, raise a ``ValueError`` that names the policy."""
    sources = [policies] if isinstance(policies, str | os.PathLike) else policies
    population = []
    for index, source in enumerate(sources):
        if isinstance(source, Agent | BaseAlgorithm):
            agent = _check_agent(Agent.from_model_or_agent(source), env, f"Policy {index}")
            population.append(PopulationPolicy(agent, None))
        else:
            for run in _find_runs(Path(source), trust):
                _check_run(run, env)
                agent = _check_agent(run.load_agent(), env, str(run.archive))
                population.append(PopulationPolicy(agent, str(run.archive.resolve())))
    if not 2 <= len(population) <= _MAX_POLICIES:
        raise ValueError(f"policies must contain from 2 to {_MAX_POLICIES} policies, got {len(population)}")
    return population


def _find_runs(path: Path, trust: bool) -> Iterator[SavedRun]:
    archives = [path]
    if path.is_dir():
        archives = sorted(archive for archive in path.rglob("*.zip") if not archive.name.startswith("."))
    if not 0 < len(archives) <= _MAX_POLICIES:
        raise ValueError(f"{path} must contain from 1 to {_MAX_POLICIES} SB3 archives, got {len(archives)}")
    return (find_run(archive, trust=trust) for archive in archives)


def _check_run(run: SavedRun, env: gym.Env) -> None:
    for (reference, _), (wrapper, _) in zip(run.iter_wrappers("env_wrapper"), run.env_wrappers, strict=True):
        if not (is_noise_factory(wrapper) or wrapper in (InputDriven, ObserveLastStep, *_FAMILY_WRAPPERS)):
            raise ValueError(
                f"The env_wrapper of {run.archive} must contain only noise wrappers, InputDriven, ObserveLastStep or "
                f"a family, because PD-VF does not apply a run's wrappers, got {reference}"
            )
    _check_split(run, env)


def _check_split(run: SavedRun, env: gym.Env) -> None:
    """Reject ``run`` if it, or a run from which it continued, was trained or selected on a test env."""
    wrapper_kwargs = [kwargs for wrapper, kwargs in run.env_wrappers if wrapper in _FAMILY_WRAPPERS]
    usages = [("trained", kwargs) for kwargs in (run.env_kwargs, *wrapper_kwargs)]
    if run.archive.name == _BEST_MODEL_FILE_NAME:
        usages.append(("selected by its return", run.arguments.get("eval_env_kwargs") or {}))
    for usage, kwargs in usages:
        member, split = kwargs.get("member"), kwargs.get("split")
        if member in get_family(env).test or (member is None and split == "test"):
            raise ValueError(
                f"{run.archive} was {usage} on a test env (member={member!r}, split={split!r}). "
                "PD-VF requires policies that were trained and selected on training envs."
            )
    initial_archive = Path(run.arguments.get("trained_agent") or "")
    # An initial archive precedes the run that continues it. Otherwise, its path has been reused.
    if initial_archive.is_file() and initial_archive.stat().st_mtime_ns < run.archive.stat().st_mtime_ns:
        _check_split(find_run(initial_archive, trust=run.trust), env)


def _check_agent(agent: Agent, env: gym.Env, name: str) -> Agent:
    agent.check_spaces(env, name)
    if agent.is_stateful:
        raise ValueError(
            f"{name} must be a feed-forward policy without frame stacking for PD-VF, "
            f"got {type(agent.policy).__name__} with n_frames={agent.n_frames}"
        )
    return agent


def create_per_episode_actor(agents: Sequence[Agent], agent_indices: np.ndarray) -> ActionFunction:
    """Return a function that runs episode ``i`` with the deterministic actions of ``agents[agent_indices[i]]``."""

    def compute_actions(batch: ObservationBatch) -> np.ndarray:
        return predict_actions_per_agent(agents, agent_indices[batch.episode_indices], batch.observations)

    return compute_actions


def create_interrupted_actor(
    agents: Sequence[Agent], agent_indices: np.ndarray, max_duration: int, seed: int
) -> ActionFunction:
    """
    Return a function that runs episode ``i`` with ``agents[agent_indices[i]]``, except that a random one of ``agents``
    sometimes acts for up to ``max_duration`` steps. Such steps resemble those after a change of the dynamics.
    """
    rng = np.random.default_rng(seed)
    other_indices, end_steps = np.zeros((2, len(agent_indices)), dtype=int)

    def compute_actions(batch: ObservationBatch) -> np.ndarray:
        episodes = batch.episode_indices
        is_starting = rng.random(len(episodes)) < _INTERRUPTION_RATE / max_duration
        durations = rng.integers(1, max_duration, is_starting.sum(), endpoint=True)
        end_steps[episodes[is_starting]] = batch.step_counts[is_starting] + durations
        other_indices[episodes[is_starting]] = rng.integers(len(agents), size=len(durations))
        indices = np.where(batch.step_counts < end_steps[episodes], other_indices[episodes], agent_indices[episodes])
        return predict_actions_per_agent(agents, indices, batch.observations)

    return compute_actions


def predict_actions_per_agent(
    agents: Sequence[Agent], agent_indices: np.ndarray, observations: np.ndarray
) -> np.ndarray:
    """Return the deterministic action of ``agents[agent_indices[i]]`` for ``observations[i]``, for each ``i``."""
    action_space = cast(gym.spaces.Box, agents[0].policy.action_space)
    actions = np.zeros((len(observations), *action_space.shape), action_space.dtype)
    for agent_index in np.unique(agent_indices).tolist():
        mask = agent_indices == agent_index
        actions[mask] = agents[agent_index].predict(observations[mask], deterministic=True)[0]
    return actions
