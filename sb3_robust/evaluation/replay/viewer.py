"""The playback of an episode in MuJoCo's viewer."""

import copy
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
lazy import mujoco.viewer as mujoco_viewer

from sb3_robust.evaluation.agent_spec import AgentSpec
from sb3_robust.simulators import get_control_period
from sb3_robust.simulators.mujoco.access import is_mujoco_env

_STATE = mujoco.mjtState.mjSTATE_INTEGRATION
_PAUSE_SECONDS, _CLOSE_TIMEOUT_SECONDS = 1.0, 10.0


def check_viewer(agent_spec: AgentSpec) -> None:
    """Raise ``ValueError`` if MuJoCo's viewer cannot show the env of ``agent_spec``."""
    with agent_spec.make_task_env() as env:
        if not is_mujoco_env(env.unwrapped):
            raise ValueError(
                f"The viewer requires a MuJoCo env, got {agent_spec.env_id or env}. Write a video instead."
            )
    # Without a display, GLFW would end the process.
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise ValueError("The viewer requires a display, but DISPLAY is not set. Write a video instead.")


class StateRecorder:
    """Records the MuJoCo states of an episode, so that the viewer cannot influence the simulation."""

    def __init__(self) -> None:
        self._states: list[np.ndarray] = []

    def __call__(self, get_env: Callable[[], gym.Env], step_index: int, is_last: bool) -> None:
        task: Any = get_env().unwrapped
        self._states.append(state := np.empty(mujoco.mj_stateSize(task.model, _STATE)))
        mujoco.mj_getState(task.model, task.data, state, _STATE)
        if is_last:
            self._model, self._period = copy.copy(task.model), get_control_period(task) or task.model.opt.timestep

    def play_in_viewer(self) -> None:
        """Show the states in real time, repeatedly, until the window is closed."""
        model, data = self._model, mujoco.MjData(self._model)
        with _open_viewer(model, data) as viewer:
            viewer.cam.distance, viewer.cam.elevation = 1.5 * model.stat.extent, -20.0
            if model.njnt:
                viewer.cam.type, viewer.cam.trackbodyid = mujoco.mjtCamera.mjCAMERA_TRACKING, model.jnt_bodyid[0]
            for state in cycle(self._states):
                if not viewer.is_running():
                    return
                deadline = time.monotonic() + self._period + _PAUSE_SECONDS * (state is self._states[-1])
                with viewer.lock():
                    mujoco.mj_setState(model, data, state, _STATE)
                    mujoco.mj_forward(model, data)
                viewer.sync()
                time.sleep(max(deadline - time.monotonic(), 0.0))


@contextmanager
def _open_viewer(model: mujoco.MjModel, data: mujoco.MjData) -> Iterator[Any]:
    """Launch the viewer, and wait for its thread on exit. The process would crash if it ended before that thread."""
    earlier_threads = set(threading.enumerate())
    viewer = mujoco_viewer.launch_passive(model, data, show_left_ui=False, show_right_ui=False)
    viewer_threads = set(threading.enumerate()) - earlier_threads
    try:
        with viewer as handle:
            yield handle
    finally:
        for thread in viewer_threads:
            thread.join(_CLOSE_TIMEOUT_SECONDS)
