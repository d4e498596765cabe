"""The replay of one episode of an evaluation."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from sb3_robust.common.validation import check_choice, check_integer
from sb3_robust.evaluation.agent_spec import AgentSource, EnvSource
from sb3_robust.evaluation.episode_table import AGENT_ROLE, read_episodes
from sb3_robust.evaluation.replay.manifest import Manifest, ReplayOverrides
from sb3_robust.evaluation.replay.rerun import StepRecorder, rerun_episode
from sb3_robust.evaluation.replay.video import VIDEO_SUFFIXES, FrameRecorder, check_rendering, write_video
from sb3_robust.evaluation.replay.viewer import StateRecorder, check_viewer
from sb3_robust.evaluation.suites import Suite

__all__ = ["Replay", "replay_episode"]


@dataclass(frozen=True)
class Replay:
    """
    The result of :func:`replay_episode`.

    :param index: The index of the episode's row in the table.
    :param row: The values of that row, by column.
    :param episode_return: The return of the replay.
    :param length: The number of steps of the replay.
    """

    index: int
    row: dict[str, Any]
    episode_return: float
    length: int

    @property
    def is_exact(self) -> bool:
        """Whether the return and the length equal those in the table, up to the precision of the CSV parser."""
        error = abs(self.episode_return - self.row["return"])
        return self.length == self.row["length"] and error <= 1e-12 * max(abs(self.episode_return), 1.0)


def replay_episode(
    report: str | os.PathLike,
    episode: int | str = "worst",
    *,
    agent: str | None = None,
    suite: str | None = None,
    condition: str | None = None,
    seed: int | None = None,
    video: str | os.PathLike | None = None,
    viewer: bool = False,
    run: AgentSource | None = None,
    env_id: EnvSource | None = None,
    suites: Sequence[str | Suite] | None = None,
    gym_packages: Sequence[str] = (),
    trust: bool = False,
) -> Replay:
    """
    Rerun an episode of an evaluation. Warn if its return or its length differs from that in the table.

    :param report: The output directory of ``evaluate`` or ``compare``.
    :param episode: The index of a row of ``episodes.csv``, from 0, or ``"worst"`` for the lowest return among the rows
        that the next four arguments select. Without ``condition``, rows beyond the budget are excluded.
    :param agent: A value of the ``agent`` column. By default, all agents but no reference policy.
    :param suite: A value of the ``suite`` column.
    :param condition: A value of the ``condition`` column.
    :param seed: A value of the ``seed`` column.
    :param video: The path of a ``.gif`` or ``.mp4`` file to write.
    :param viewer: Whether to loop the episode in MuJoCo's viewer until its window is closed.
    :param run: The agent, if it has moved, or if it was evaluated as an object in memory.
    :param env_id: The function that creates the env, if ``evaluate`` received one.
    :param suites: The ``suites`` of ``evaluate``, if they include unregistered :class:`Suite` objects.
    :param gym_packages: Modules to import first, because they register the env or a suite.
    :param trust: Whether to load objects and import modules outside the allow-list, which can run arbitrary code.
    :return: The selected row, and the return and the length of the replay.
    """
    if video is not None:
        check_choice("suffix of video", Path(video).suffix, VIDEO_SUFFIXES)
    manifest, table = Manifest.read_directory(Path(report)), read_episodes(Path(report, "episodes.csv"))
    index = _select_row(table, episode, {"agent": agent, "suite": suite, "condition": condition, "seed": seed})
    row = {str(name): value for name, value in table.iloc[index].to_dict().items()}
    job, record_index = manifest.find_episode(row, ReplayOverrides(run, env_id, suites, gym_packages, trust))
    recorders: list[StepRecorder] = []
    if video is not None:
        check_rendering(job.entry.agent_spec)
        recorders.append(frames := FrameRecorder(row["length"]))
    if viewer:
        check_viewer(job.entry.agent_spec)
        recorders.append(states := StateRecorder())
    replay = Replay(index, row, *rerun_episode(job, record_index, recorders, is_rendered=video is not None))
    if not replay.is_exact:
        warnings.warn(
            f"The replay differs from the table: it has the return {replay.episode_return!r} after {replay.length} "
            f"steps, and the table has {row['return']!r} after {row['length']}. The env, the code, a library or the "
            "processor type may have changed, or the env has randomness that its seed does not determine.",
            stacklevel=2,
        )
    if video is not None:
        write_video(Path(video), frames.frames, frames.frame_duration)
    if viewer:
        states.play_in_viewer()
    return replay


def _select_row(table: pd.DataFrame, episode: int | str, filters: dict[str, Any]) -> int:
    """Return the index of the row that ``episode`` and the column values ``filters`` select."""
    filters = {name: value for name, value in filters.items() if value is not None}
    if not isinstance(episode, str):
        if filters:
            raise ValueError(f"episode={episode} selects a row, so {' and '.join(filters)} cannot be specified too")
        return check_integer("episode", episode, low=0, high=len(table) - 1)
    check_choice("episode", episode, ["worst"])
    if "agent" not in filters:
        table = table[table["role"] == AGENT_ROLE]
    for name, value in filters.items():
        values = table[name].astype(str)
        table = table[values == check_choice(name, str(value), list(values.unique()))]
    is_within_budget = (table["strength"] <= 1) | (table["strength"].isna() & table["magnitude"].isna())
    if "condition" not in filters and is_within_budget.any():
        table = table[is_within_budget]
    return int(table.index[int(table["return"].fillna(float("-inf")).argmin())])
