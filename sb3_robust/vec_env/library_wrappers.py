"""Batched steps for the wrappers of Gymnasium and SB3. The wrapper instances store the counters."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
from gymnasium.wrappers import DelayObservation, OrderEnforcing, PassiveEnvChecker, TimeLimit
from stable_baselines3.common.monitor import Monitor

from sb3_robust.common.gymnasium_internals import advance_time_limits, get_time_limit_classes
from sb3_robust.simulators.batching import BatchableWrapper, BatchValues, StepContext, StepFunction, StepResults

#: The signature of ``BatchableWrapper.step_batch``.
type BatchStep = Callable[[Sequence[Any], StepFunction, StepContext, BatchValues], StepResults]

#: A batch skips these wrappers, because they only validate calls and do not change the results.
VALIDATION_WRAPPERS = (PassiveEnvChecker, OrderEnforcing)


def get_batch_step(wrapper: gym.Wrapper) -> BatchStep | None:
    """
    Return the function that steps a batch of wrappers of the same class as ``wrapper``, or ``None`` if there is none.
    """
    cls = type(wrapper)
    if isinstance(wrapper, BatchableWrapper):
        return wrapper.step_batch if cls.step is BatchableWrapper.step else None
    # Look up the exact class, since a subclass may override any method.
    return _step_time_limits if cls in get_time_limit_classes() else _BATCH_STEPS.get(cls)


def _step_time_limits(
    time_limits: Sequence[TimeLimit], step_wrapped_envs: StepFunction, context: StepContext, actions: BatchValues
) -> StepResults:
    results = step_wrapped_envs(actions)
    for index in advance_time_limits(time_limits):
        _run_final_step(time_limits[index], results, index)
    return results


def _step_monitors(
    monitors: Sequence[Monitor], step_wrapped_envs: StepFunction, context: StepContext, actions: BatchValues
) -> StepResults:
    results = step_wrapped_envs(actions)
    rewards, terminated, truncated = results.rewards, results.terminated, results.truncated
    for index, monitor in enumerate(monitors):
        if terminated[index] or truncated[index]:
            _run_final_step(monitor, results, index)
        else:
            monitor.rewards.append(rewards[index])
            monitor.total_steps += 1
    return results


def _step_observation_wrappers(
    wrappers: Sequence[gym.ObservationWrapper],
    step_wrapped_envs: StepFunction,
    context: StepContext,
    actions: BatchValues,
) -> StepResults:
    results = step_wrapped_envs(actions)
    pairs = zip(wrappers, results.observations, strict=True)
    results.observations = [wrapper.observation(observation) for wrapper, observation in pairs]
    return results


def _run_final_step(wrapper: gym.Wrapper, results: StepResults, index: int) -> None:
    """Run ``wrapper.step`` for the last step of an episode. A stub of the inner env returns ``results[index]``."""
    inner_env, wrapper.env = wrapper.env, SimpleNamespace(step=lambda _: results[index])  # type: ignore[assignment]
    try:
        results[index] = wrapper.step(None)
    finally:
        wrapper.env = inner_env


_BATCH_STEPS: dict[type, BatchStep] = {Monitor: _step_monitors, DelayObservation: _step_observation_wrappers}
