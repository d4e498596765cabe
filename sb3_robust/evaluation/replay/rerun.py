"""
The observation of one episode while its job runs again.

The whole job runs until that episode ends, because the batch size affects the floating-point rounding of the actions.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_robust.evaluation.jobs import EpisodeCase
from sb3_robust.evaluation.plan import CompletedJob
from sb3_robust.jobs.checkpoints import FileCheckpointStore
from sb3_robust.jobs.job import run_job_single_threaded
from sb3_robust.simulators.batching import StepResults
from sb3_robust.vec_env.episode_runner import EpisodeRunner, EpisodeSpec, ObservationBatch, StepCallback

#: Receives, after each step, a function that returns the env, the index of the step, and whether it is the last one.
type StepRecorder = Callable[[Callable[[], gym.Env], int, bool], None]


class _EpisodeEndedError(Exception):
    """Stops the job, whose remaining episodes are irrelevant."""


@dataclass
class _Observer:
    seed: int
    #: ``None`` if the job has one condition, which a search may rename.
    condition_name: str | None
    recorders: Sequence[StepRecorder]
    max_steps: int | None
    env_kwargs: dict[str, Any]
    rewards: list[float] = field(default_factory=list)

    def create_callback(
        self, runner: EpisodeRunner, cases: Sequence[EpisodeCase], episodes: Sequence[EpisodeSpec]
    ) -> StepCallback | None:
        indices = [
            index
            for index, episode in enumerate(episodes)
            if episode.seed == self.seed and self.condition_name in (None, cases[index].condition.name)
        ]

        def observe_step(batch: ObservationBatch, _: np.ndarray, results: StepResults[np.ndarray]) -> None:
            if not len(rows := np.flatnonzero(batch.episode_indices == indices[0])):
                return
            self.rewards.append(float(results.rewards[row := int(rows[0])]))
            is_last = row in results.get_done_indices() or len(self.rewards) == self.max_steps
            for record_step in self.recorders:
                record_step(lambda: runner.venv.envs[batch.env_indices[row]], len(self.rewards) - 1, is_last)
            if is_last:
                raise _EpisodeEndedError

        return observe_step if indices else None


def rerun_episode(
    completed_job: CompletedJob,
    index: int,
    recorders: Sequence[StepRecorder],
    is_rendered: bool,
    max_steps: int | None = None,
) -> tuple[float, int]:
    """Rerun the episode at ``index`` in ``completed_job`` for up to ``max_steps``. Return its return and its length."""
    job, records = completed_job.job, completed_job.records
    cases = job.get_cases(records)
    (condition, seed), has_one_name = cases[index], len({case.condition.name for case in cases}) == 1
    env_kwargs = {"render_mode": "rgb_array"} if is_rendered else {}
    observer = _Observer(seed, None if has_one_name else condition.name, recorders, max_steps, env_kwargs)
    with suppress(_EpisodeEndedError):
        observed_job = replace(job, observer=observer)
        run_job_single_threaded(lambda _: observed_job.rerun_episodes(records), lambda _: None, FileCheckpointStore())
        raise RuntimeError(
            f"The rerun did not reach the condition {condition.name!r} with seed {seed}, because earlier episodes of "
            "its search had other returns. The env, the code or a library has changed since the evaluation."
        )
    # `sum` would compensate the rounding errors, which the evaluation did not.
    return float(np.cumsum(observer.rewards)[-1]), len(observer.rewards)
