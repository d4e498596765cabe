"""The unit of work of an evaluation. A job runs one agent under conditions that share a suite and a set of envs."""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, NotRequired, Protocol, Self, TypedDict

import gymnasium as gym
import numpy as np
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy

from sb3_robust.agents import Agent
from sb3_robust.common.file_io import write_file_atomically
from sb3_robust.evaluation.agent_spec import AgentSpec, ConditionEnv
from sb3_robust.evaluation.cache_keys import compute_cache_key
from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.episode_table import WORST_CASE_KIND
from sb3_robust.evaluation.info_metrics import InfoRecorder
from sb3_robust.evaluation.pdvf_variants import NEAREST_POLICY, PDVFActor
from sb3_robust.jobs import Job, ProgressCallback
from sb3_robust.pdvf import PDVFPolicy
from sb3_robust.perturbations import NoiseWrapper, PerturbationConfig, connect, get_noise_requirements
from sb3_robust.perturbations.attacks import check_attack
from sb3_robust.simulators.batching import StepResults
from sb3_robust.vec_env.episode_runner import (
    ActionFunction,
    DeterministicActor,
    EpisodeResult,
    EpisodeRunner,
    EpisodeSpec,
    ObservationBatch,
    StepCallback,
)

# These limits are the same on every machine, because the batch size affects floating-point rounding in the results.
_MAX_EPISODES_PER_JOB, _MAX_ENVS_PER_JOB = 320, 64

#: The result of an episode, as the cache stores it. The keys other than ``columns``, ``factors`` and ``probe`` are
#: columns of the episode table. ``columns`` has the values of its optional columns.
EpisodeRecord = TypedDict(
    "EpisodeRecord",
    {
        "return": float,
        "length": int,
        "blow_up": bool,
        "effort": float | None,
        "predicted_return": NotRequired[float | None],
        "detail": NotRequired[str],
        "columns": dict[str, float],
        "probe": NotRequired[list[Any]],
        "adversary": NotRequired[dict[str, Any]],
        "factors": NotRequired[Mapping[str, float]],
    },
)


class EpisodeCase(NamedTuple):
    """The inputs of one episode."""

    condition: Condition
    seed: int


class ObservationScale(NamedTuple):
    """The standard deviation of each observation dimension, which is the unit of ``units="normalized"``."""

    #: For the observations of the task env.
    task_std: np.ndarray
    #: For the observations that the agent receives, after the run's wrappers.
    agent_std: np.ndarray


class EpisodeObserver(Protocol):
    #: Further keyword arguments of the envs.
    env_kwargs: dict[str, Any]

    def create_callback(
        self, runner: EpisodeRunner, cases: Sequence[EpisodeCase], episodes: Sequence[EpisodeSpec]
    ) -> StepCallback | None: ...


class ConditionRunner(EpisodeRunner):
    """An episode runner that reconfigures the condition wrapper of an env before each episode."""

    def __init__(self, condition_envs: Sequence[ConditionEnv]) -> None:
        super().__init__([env for env, _ in condition_envs])
        self._wrappers_by_env_id = {id(env): wrapper for env, wrapper in condition_envs}

    def create_episode_spec(self, case: EpisodeCase) -> EpisodeSpec:
        return EpisodeSpec(case.seed, partial(self._apply_condition, case.condition), case.condition.reset_options)

    def _apply_condition(self, condition: Condition, env: gym.Env) -> None:
        condition.apply_settings(self._wrappers_by_env_id[id(env)])


@dataclass(frozen=True)
class EvaluationJob:
    """
    Runs one episode per element of ``cases``. A suite that also runs a search or training uses a subclass.

    :param suite_name: The suite of the conditions.
    :param agent_spec: The agent and its env.
    :param cases: The condition and the seed of each episode. All conditions have the same ``env_key``.
    :param cache_directory: The directory that stores the records, or ``None`` to disable caching.
    :param adversary_steps: The number of env steps of training, for a subclass that trains an adversary.
    :param perturbations: The perturbation config of the evaluation.
    :param variant: The name of a reference policy that acts instead of the agent.
    :param agent_key: The result of ``compute_agent_key``, if there is a ``cache_directory``.
    :param observation_scale: The unit of ``units="normalized"``, if a condition uses it.
    :param observer: Receives the steps of a replay.
    """

    #: Whether the elements of ``cases`` are independent, so that they can be split among several jobs.
    can_split: ClassVar[bool] = True
    #: Whether the job searches or trains, and so runs many more episodes than it has ``cases``.
    is_iterative: ClassVar[bool] = False

    suite_name: str
    agent_spec: AgentSpec
    cases: Sequence[EpisodeCase]
    cache_directory: Path | None = None
    adversary_steps: int = 0
    perturbations: PerturbationConfig | None = None
    variant: str | None = None
    agent_key: str = ""
    observation_scale: ObservationScale | None = None
    observer: EpisodeObserver | None = None

    @property
    def cache_path(self) -> Path | None:
        if self.cache_directory is None:
            return None
        cases = [(condition.name, condition.columns, seed) for condition, seed in self.cases]
        config = self.perturbations and self.perturbations.to_dict()
        key = self.agent_key, cases, self.variant, self.observation_scale, config, self._get_extra_cache_key()
        return self.cache_directory / f"{self.suite_name}-{compute_cache_key(*key)}.json"

    def read_cache(self) -> list[EpisodeRecord] | None:
        path = self.cache_path
        return json.loads(path.read_bytes()) if path is not None and path.is_file() else None

    def write_cache(self, records: list[EpisodeRecord]) -> list[EpisodeRecord]:
        if (path := self.cache_path) is not None:
            write_file_atomically(path, json.dumps(records))
        return records

    def split_cases(self) -> Iterator[Self]:
        """
        If ``can_split`` is true, yield jobs with at most ``_MAX_EPISODES_PER_JOB`` cases. Otherwise, yield one job.

        Smaller jobs balance the load of the workers, and an interruption then discards fewer episodes.
        """
        for cases in batched(self.cases, _MAX_EPISODES_PER_JOB, strict=False) if self.can_split else [self.cases]:
            yield replace(self, cases=cases)

    def create_worst_case_job(self, condition: Condition, record: EpisodeRecord, seeds: Sequence[int]) -> EvaluationJob:
        """Return a job that reruns ``condition`` on ``seeds``. ``record`` is this job's result for ``condition``."""
        worst_case = Condition(
            "worst case, on fresh seeds",
            condition.wrapper,
            condition.settings,
            kind=WORST_CASE_KIND,
            detail=condition.name,
            initial_settings=condition.initial_settings,
            on_sensors=condition.on_sensors,
        )
        return replace(self, cases=[EpisodeCase(worst_case, seed) for seed in seeds])

    def create_plain_job(self, cases: Sequence[EpisodeCase]) -> EvaluationJob:
        """Return a job with the settings of this job that runs ``cases`` without a search or training."""
        settings = {field.name: getattr(self, field.name) for field in fields(EvaluationJob)}
        return replace(EvaluationJob(**settings), cases=cases)

    def add_clean_returns(self, returns_by_seed: Mapping[int, float]) -> Self:
        """Return this job with the agent's unperturbed returns, if it selects its episodes by comparison with them."""
        return self

    def get_cases(self, records: Sequence[EpisodeRecord]) -> Sequence[EpisodeCase]:
        """Return the inputs of each of ``records``, which are a result of :meth:`run_episodes`."""
        return self.cases

    def to_job(self, name: str) -> Job:
        return Job(name, self.run_episodes, self.write_cache, needs_local_disk=self.variant == NEAREST_POLICY)

    def run_episodes(self, on_progress: ProgressCallback | None = None) -> list[EpisodeRecord]:
        """Run the episodes, and return one record per episode."""
        return self._compute_records(on_progress)

    def rerun_episodes(self, records: Sequence[EpisodeRecord]) -> None:
        """Repeat the episodes that produced ``records``, in the same batches, for ``observer``."""
        self.run_episodes()

    def needs_observation_scale(self) -> bool:
        """Return whether the perturbation of ``cases`` has ``units="normalized"``."""
        if self.cases[0].condition.wrapper is None:
            return False
        with closing(self._make_env().env) as env:
            return any(requirements.needs_statistics for requirements in get_noise_requirements(env))

    def create_runner(self, n_envs: int | None = None) -> ConditionRunner:
        """
        Create a runner with ``n_envs`` envs, and connect the agent to their noise wrappers.

        ``n_envs`` defaults to ``len(cases)``, limited to ``_MAX_ENVS_PER_JOB``.
        """
        n_envs = n_envs or min(len(self.cases), _MAX_ENVS_PER_JOB)
        env_kwargs = self.observer.env_kwargs if self.observer else {}
        condition_envs = [self._make_env(**env_kwargs) for _ in range(n_envs)]
        self._connect_agent(condition_envs)
        return ConditionRunner(condition_envs)

    def run_cases(self, runner: ConditionRunner, on_progress: ProgressCallback | None = None) -> list[EpisodeRecord]:
        """Run one episode per element of ``cases`` in the envs of ``runner``."""
        actor = self._create_actor(runner)
        episodes = [runner.create_episode_spec(case) for case in self.cases]
        records = self._record_episodes(runner, actor, episodes, on_progress)
        for index, record in enumerate(records):
            record["predicted_return"] = actor.predicted_returns.get(index) if isinstance(actor, PDVFActor) else None
        return records

    @property
    def _needs_gradient(self) -> bool:
        attacks = (condition.settings.get("attack", "random") for condition, _ in self.cases)
        return any(check_attack("attack", attack).needs_agent for attack in attacks)

    def _get_extra_cache_key(self) -> object:
        """Return the inputs, other than ``cases`` and ``variant``, on which the records depend."""
        return None

    def _compute_records(self, on_progress: ProgressCallback | None) -> list[EpisodeRecord]:
        with self.create_runner() as runner:
            return self.run_cases(runner, on_progress)

    def _record_episodes(
        self,
        runner: EpisodeRunner,
        actor: ActionFunction | Agent,
        episodes: Sequence[EpisodeSpec],
        on_progress: ProgressCallback | None = None,
    ) -> list[EpisodeRecord]:
        on_step = self.observer.create_callback(runner, self.cases, episodes) if self.observer else None
        recorder = InfoRecorder(self.perturbations.info_keys if self.perturbations else ())

        def record_step(batch: ObservationBatch, actions: np.ndarray, results: StepResults[np.ndarray]) -> None:
            recorder.record_step(batch, results)
            if on_step is not None:
                on_step(batch, actions, results)

        results = runner.run_episodes(actor, episodes, on_progress, record_step)
        return [_create_record(result, recorder.get_columns(index)) for index, result in enumerate(results)]

    def _make_env(self, **env_kwargs: Any) -> ConditionEnv:
        return self.agent_spec.make_condition_env(self.cases[0].condition, **env_kwargs)

    def _connect_agent(self, condition_envs: Sequence[ConditionEnv]) -> None:
        all_requirements = get_noise_requirements(condition_envs[0].env)
        if not (self._needs_gradient or any(requirements.needs_agent for requirements in all_requirements)):
            return
        agent = self._create_scaled_agent()
        condition = self.cases[0].condition
        is_path_direct = condition.on_sensors or self.agent_spec.preserves_observation
        for env, wrapper in condition_envs:
            if is_path_direct and condition.settings and isinstance(wrapper, NoiseWrapper):
                # `connect` would measure the wrappers of each env again.
                wrapper.attach_agent(agent)
            else:
                connect(env, agent)

    def _create_scaled_agent(self) -> Agent:
        """Return a copy of the agent whose ``observation_std`` is that of ``observation_scale``."""
        agent = copy.copy(self.agent_spec.agent)
        if self.observation_scale is not None:
            agent.observation_std = self.observation_scale.agent_std
        return agent

    def _create_actor(self, runner: EpisodeRunner) -> ActionFunction | Agent:
        agent = self.agent_spec.agent
        if isinstance(agent.policy, PDVFPolicy):
            run = self.agent_spec.run
            return PDVFActor(agent.policy, self.variant, len(runner.envs), trust=run is not None and run.trust)
        if isinstance(agent.policy, MaskableActorCriticPolicy) and runner.envs[0].has_wrapper_attr("action_masks"):
            return _create_masked_actor(agent, runner.envs)
        return agent


def _create_record(result: EpisodeResult, info_columns: Mapping[str, float]) -> EpisodeRecord:
    return {
        "return": result.total_reward,
        "length": result.length,
        "blow_up": result.is_unstable,
        "effort": result.effort,
        "columns": {**({} if result.action_rate is None else {"action_rate": result.action_rate}), **info_columns},
    }


def _create_masked_actor(agent: Agent, envs: Sequence[gym.Env]) -> ActionFunction:
    mask_functions = [env.get_wrapper_attr("action_masks") for env in envs]

    actor = DeterministicActor(agent.predict, len(envs))

    def compute_actions(batch: ObservationBatch) -> np.ndarray:
        return actor(batch, action_masks=np.array([mask_functions[index]() for index in batch.env_indices]))

    return compute_actions
