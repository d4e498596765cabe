"""A batched task for any MuJoCo env: each env runs its own ``step``, and the physics of all envs run in parallel."""

import copy
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from greenlet import getcurrent, greenlet

from sb3_robust.common.rng import get_global_rng_state
from sb3_robust.simulators.batching import BatchValues, StepResult, StepResults
from sb3_robust.simulators.mujoco.batch import EnvSelection
from sb3_robust.simulators.mujoco.hooks import delegate_physics
from sb3_robust.simulators.mujoco.physics_threads import run_concurrently
from sb3_robust.vec_env.tasks.base import BatchedTask

_IMMUTABLE_TYPES = (float, int, str, np.generic)


class GenericTask(BatchedTask):
    """
    Runs each env's ``step`` as a coroutine that is suspended whenever it calls ``mj_step``.

    Only those native calls run on other threads. The env's own code runs on the calling thread, so it need not be
    thread-safe. The envs hold their state, so they may edit or replace their models at any time.

    :param envs: The envs to step, which may be wrapped.
    """

    def __init__(self, envs: Sequence[gym.Env], n_threads: int) -> None:
        self.envs, self._n_threads = envs, n_threads
        self._all_indices = np.arange(len(envs))
        self._is_first_step = True

    def step_envs(self, selection: EnvSelection, actions: BatchValues) -> StepResults:
        envs = [self.envs[index] for index in self._all_indices[selection].tolist()]
        rng_state = get_global_rng_state() if len(self.envs) > 1 else None
        # The first step is serial, so that it is correct even if it reveals the use of a global generator.
        if self._is_first_step or self._n_threads == 1 or len(envs) == 1:
            results = [_step_env(env, action) for env, action in zip(envs, actions, strict=True)]
        else:
            results = self._step_concurrently(envs, actions)
        self._is_first_step = False
        if rng_state is not None and rng_state != get_global_rng_state():
            self.unbatchable_reason = "their step uses a global random number generator"
        return StepResults(*map(list, zip(*results, strict=True)))

    def _step_concurrently(self, envs: Sequence[gym.Env], actions: BatchValues) -> list[StepResult]:
        coroutines = [greenlet(partial(_step_env, env, action)) for env, action in zip(envs, actions, strict=True)]
        with delegate_physics(getcurrent().switch):
            try:
                # The value of a suspended coroutine is its physics call, and that of a finished one is its result.
                values = [coroutine.switch() for coroutine in coroutines]
                while indices := [index for index, coroutine in enumerate(coroutines) if not coroutine.dead]:
                    self._run_physics(deque(indices), coroutines, values)
            finally:
                # After an exception, this unwinds the suspended coroutines.
                for coroutine in filter(None, coroutines):
                    coroutine.throw()
        return values

    def _run_physics(self, indices: deque[int], coroutines: Sequence[greenlet], values: list[Any]) -> None:
        """
        Run the physics call of each coroutine at ``indices``, and resume the coroutines in ascending order.

        The worker threads take calls from the end of ``indices``. This thread takes them from the start, and resumes
        each of its coroutines at once, so that the Python code overlaps with the physics of the workers.
        """

        def run_and_resume(index: int) -> None:
            values[indices.popleft()]()
            values[index] = coroutines[index].switch()

        run_concurrently(deque(indices), run_and_resume, lambda index: values[index](), self._n_threads)
        for index in indices:
            values[index] = coroutines[index].switch()


def _step_env(env: gym.Env, action: Any) -> StepResult:
    observation, reward, terminated, truncated, info = env.step(action)
    # As in `DummyVecEnv`, the result must not change when the env reuses `info` or its values.
    info = {key: value if isinstance(value, _IMMUTABLE_TYPES) else copy.deepcopy(value) for key, value in info.items()}
    return observation, float(reward), bool(terminated), bool(truncated), info
