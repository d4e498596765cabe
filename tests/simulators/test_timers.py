import time

import gymnasium as gym
import mujoco
import numpy as np
import pytest

from sb3_robust import BatchVecEnv
from sb3_robust.simulators.mujoco.timers import suspend_timers


def measure_step_duration():
    model = mujoco.MjModel.from_xml_string("<mujoco/>")
    mujoco.mj_step(model, data := mujoco.MjData(model), 10)
    return data.timer[mujoco.mjtTimer.mjTIMER_STEP].duration


def test_timers_resume_after_an_exception():
    with pytest.raises(KeyError), suspend_timers():
        raise KeyError
    assert measure_step_duration() > 0


def test_overlapping_contexts_restore_the_timers():
    first, second = suspend_timers(), suspend_timers()
    first.__enter__()
    with second:
        assert measure_step_duration() == 0
        first.__exit__(None, None, None)
    assert measure_step_duration() > 0


def test_custom_clock_stays_installed():
    mujoco.set_mjcb_time(time.perf_counter)
    try:
        with suspend_timers():
            assert measure_step_duration() > 0
    finally:
        mujoco.set_mjcb_time(None)


def test_batched_step_is_not_timed():
    env = BatchVecEnv([lambda: gym.make("Ant-v5")] * 2)
    env.reset()
    env.step(np.zeros((2, 8)))
    timer = env.envs[0].unwrapped.data.timer[mujoco.mjtTimer.mjTIMER_STEP]
    assert (timer.number, timer.duration) == (5, 0)
