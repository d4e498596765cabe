"""Videos of replayed episodes."""

import io
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw
lazy from imageio.v3 import imwrite

from sb3_robust.common.file_io import write_file_atomically
from sb3_robust.evaluation.agent_spec import AgentSpec
from sb3_robust.evaluation.episode_table import AGENT_ROLE, WORST_CASE_KIND
from sb3_robust.evaluation.jobs import EpisodeCase
from sb3_robust.evaluation.plan import CompletedJob
from sb3_robust.evaluation.replay.rerun import rerun_episode
from sb3_robust.evaluation.suites.nominal import CLEAN_CONDITION, NOMINAL_SUITE

VIDEO_SUFFIXES = (".gif", ".mp4")
_MAX_FRAMES, _MAX_FPS, _MAX_FRAME_SIZE = 500, 25, (400, 400)
_MAX_NAME_LENGTH = 100
_FINAL_FRAME_SECONDS = 1.0


def check_rendering(agent_spec: AgentSpec) -> None:
    """Raise ``ValueError`` if the env of ``agent_spec`` cannot render a frame."""
    try:
        with agent_spec.make_env(render_mode="rgb_array") as env:
            env.reset(seed=0)
            Image.fromarray(env.render())  # type: ignore[arg-type]
    except Exception as error:  # The exception type depends on the rendering backend.
        raise ValueError(
            f"No video can be recorded: {agent_spec.env_id or 'the env'} cannot be rendered "
            f"({type(error).__name__}: {error}). Without a display, MuJoCo requires MUJOCO_GL=egl or MUJOCO_GL=osmesa."
        ) from error


class FrameRecorder:
    """Renders evenly spaced steps of an episode of about ``length`` steps, and its last step."""

    def __init__(self, length: int) -> None:
        self.frames: list[Image.Image] = []
        #: The seconds between two frames.
        self.frame_duration = 0.0
        self._steps_per_frame = math.ceil(length / _MAX_FRAMES)

    def __call__(self, get_env: Callable[[], gym.Env], step_index: int, is_last: bool) -> None:
        if step_index == 0:
            fps = get_env().metadata.get("render_fps") or _MAX_FPS
            self._steps_per_frame = max(self._steps_per_frame, round(fps / _MAX_FPS))
            self.frame_duration = self._steps_per_frame / fps
        if is_last or step_index % self._steps_per_frame == 0:
            self.frames.append(frame := Image.fromarray(get_env().render()))  # type: ignore[arg-type]
            frame.thumbnail(_MAX_FRAME_SIZE)


def write_video(path: Path, frames: Sequence[Image.Image], frame_duration: float) -> None:
    """Write ``frames`` in the format that the suffix of ``path`` selects."""
    if path.suffix == ".mp4":
        content = imwrite("<bytes>", np.array(frames), extension=".mp4", plugin="FFMPEG", fps=1 / frame_duration)
    else:
        first_frame, *other_frames = (frame.quantize(method=Image.Quantize.FASTOCTREE) for frame in frames)
        milliseconds = [1000 * frame_duration] * len(other_frames) + [1000 * _FINAL_FRAME_SECONDS]
        first_frame.save(
            buffer := io.BytesIO(), "GIF", save_all=True, append_images=other_frames, duration=milliseconds, loop=0
        )
        content = buffer.getvalue()
    write_file_atomically(path, content)


type _Episode = tuple[CompletedJob, int]


class WorstEpisodeVideo(NamedTuple):
    """The episode with the lowest return of one agent, and the unperturbed episode with the same seed."""

    agent: str
    #: The path of the GIF, relative to the output directory.
    path: str
    caption: str
    worst_episode: _Episode
    clean_episode: _Episode | None

    def write_file(self, output_directory: Path) -> None:
        """Write both episodes side by side, for the duration of the worst one."""
        job, index = self.worst_episode
        length, columns = job.records[index]["length"], []
        for label, episode in {"clean": self.clean_episode, "worst": self.worst_episode}.items():
            if episode is not None:
                rerun_episode(*episode, [recorder := FrameRecorder(length)], is_rendered=True, max_steps=length)
                for frame in recorder.frames:
                    ImageDraw.Draw(frame).text((8, 6), label, font_size=18, stroke_width=2, stroke_fill="black")
                columns.append(recorder.frames)
        frames = [
            Image.fromarray(np.hstack([np.asarray(column[min(index, len(column) - 1)]) for column in columns]))
            for index in range(len(columns[-1]))
        ]
        write_video(output_directory / self.path, frames, recorder.frame_duration)


def plan_videos(
    completed_jobs: Sequence[CompletedJob], clean_returns: Mapping[str, Mapping[int, float]]
) -> list[WorstEpisodeVideo]:
    """Select the episode with the lowest return within the budgets of each agent, and its clean counterpart."""
    worst_episodes: dict[str, tuple[float, _Episode]] = {}
    for job in completed_jobs:
        for index, (condition, _, record) in enumerate(job.iter_episodes() if job.entry.role == AGENT_ROLE else ()):
            has_no_magnitude = condition.strength is None and condition.magnitude is None
            is_within_budget = condition.is_worst_case_candidate or has_no_magnitude
            if is_within_budget and record["return"] < worst_episodes.get(job.entry.name, (np.inf,))[0]:
                worst_episodes[job.entry.name] = record["return"], (job, index)
    videos = []
    for number, (name, (worst_return, (job, index))) in enumerate(worst_episodes.items(), 1):
        condition, seed = job.job.get_cases(job.records)[index]
        detail = job.records[index].get("detail") or (condition.detail if condition.kind == WORST_CASE_KIND else None)
        caption = f"Worst: {job.suite.name} suite, {detail or condition.name}, return {worst_return:,.6g}."
        clean_episode = None
        if condition.wrapper is not None:
            clean_episode = _plan_clean_episode(job, seed)
            caption = f"Clean: return {clean_returns[name][seed]:,.6g}. {caption}"
        stem = re.sub(r"[^A-Za-z0-9_.-]+", "-", name)[-_MAX_NAME_LENGTH:]
        path = f"videos/{number}-{stem}.gif"
        videos.append(WorstEpisodeVideo(name, path, f"seed {seed}. {caption}", (job, index), clean_episode))
    return videos


def _plan_clean_episode(job: CompletedJob, seed: int) -> _Episode:
    """Return the clean episode of ``seed`` in a batch with all seeds of ``job``, as the evaluation ran it."""
    seeds = sorted({case.seed for case in job.job.cases})
    clean_job = job.job.create_plain_job([EpisodeCase(CLEAN_CONDITION, case_seed) for case_seed in seeds])
    return CompletedJob(job.entry, NOMINAL_SUITE, clean_job, []), seeds.index(seed)
