"""Termination of episodes in which the simulation becomes unstable."""

import logging
from collections.abc import Sequence
from typing import Self, cast

import gymnasium as gym

from sb3_robust.common.wrapper_utils import InjectedWrapper
from sb3_robust.simulators.batching import (
    BatchableWrapper,
    BatchValues,
    StepContext,
    StepFunction,
    StepResults,
    skip_env_sync,
)
from sb3_robust.simulators.mujoco.access import MujocoHost, is_mujoco_env
from sb3_robust.simulators.mujoco.state import INSTABILITY_WARNINGS

logger = logging.getLogger(__name__)


class TerminateOnInstability(InjectedWrapper, BatchableWrapper, vectorized=True):
    """
    Terminates the episode when MuJoCo detects a non-finite or excessively large value.

    MuJoCo resets the state and continues, so the env would compute a reward from that discontinuity. With this wrapper,
    that step has a reward of zero and sets ``info["blow_up"]`` to ``True``.
    """

    def __init__(self, env: MujocoHost) -> None:
        super().__init__(env)
        #: The number of episodes that this wrapper has terminated.
        self.blow_ups = 0

    @skip_env_sync
    def get_blow_up_count(self) -> int:
        """Return :attr:`blow_ups`. Unlike ``VecEnv.get_attr``, this call does not synchronize a batch with its envs."""
        return self.blow_ups

    @classmethod
    def step_batch(
        cls, wrappers: Sequence[Self], step_wrapped_envs: StepFunction, context: StepContext, actions: BatchValues
    ) -> StepResults:
        results = step_wrapped_envs(actions)
        if context.simulator is not None:
            unstable_indices = context.simulator.find_unstable_envs(context.env_indices)
        else:
            unstable_indices = [index for index, wrapper in enumerate(wrappers) if wrapper._is_unstable()]
        for index in unstable_indices:
            wrappers[index]._record_instability()
            results[index] = results.observations[index], 0.0, True, False, results.infos[index] | {"blow_up": True}
        return results

    def _is_unstable(self) -> bool:
        return any(cast(MujocoHost, self.env).data.warning.number.tolist()[INSTABILITY_WARNINGS])

    def _record_instability(self) -> None:
        self.blow_ups += 1
        if self.blow_ups == 1:
            logger.warning(
                "The simulation of %s became unstable, which terminates the episode. The env attribute blow_ups counts "
                "these episodes.",
                self.env,
            )


def add_instability_check(env: gym.Env) -> gym.Env:
    """
    Insert :class:`TerminateOnInstability` directly around the MuJoCo env in ``env``, if there is one.

    As the innermost wrapper, it terminates the episode before ``Monitor`` records the step.
    """
    if is_mujoco_env(env):
        return TerminateOnInstability(env)
    if isinstance(env, gym.Wrapper) and not isinstance(env, TerminateOnInstability):
        env.env = add_instability_check(env.env)
    return env
