"""Batched steps and resets of wrapped envs. Each layer of wrappers runs once for the whole batch."""

from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_robust.common.protocols import ModelEditor
from sb3_robust.common.wrapper_utils import find_instances
from sb3_robust.simulators.batching import (
    BatchableWrapper,
    BatchValues,
    ResetFunction,
    ResetResult,
    StepContext,
    StepFunction,
    StepResults,
)
from sb3_robust.simulators.mujoco.batch import BatchSimulator, EnvSelection
from sb3_robust.simulators.mujoco.timers import suspend_timers
from sb3_robust.vec_env.compatibility import get_batchable_layers, select_task_class
from sb3_robust.vec_env.library_wrappers import BatchStep, get_batch_step
from sb3_robust.vec_env.tasks.base import BatchedTask
from sb3_robust.vec_env.tasks.generic import GenericTask


class BatchStepper:
    """
    Steps envs for which ``get_unbatchable_reason`` returns ``None``.

    The wrapper instances store their counters, settings and generators. Only the simulator state is copied to the
    batch. The composed step functions do not reference the stepper, since a reference cycle would delay the
    deallocation of the batch.
    """

    def __init__(self, envs: Sequence[gym.Env], n_threads: int) -> None:
        self.task = select_task_class(envs)([env.unwrapped for env in envs], n_threads)
        self._simulator = self.task if isinstance(self.task, BatchSimulator) else None
        self._envs, self._all_indices = envs, np.arange(len(envs))
        self.sync_from_envs()

    def sync_from_envs(self) -> None:
        """Reload the states, the models and the wrapper stacks of all envs."""
        self.task.sync_from_envs(self._all_indices)
        wrapper_layers = get_batchable_layers(self._envs)
        if isinstance(self.task, GenericTask):
            # The remaining wrappers run in each env.
            self.task.envs = [wrapper.env for wrapper in wrapper_layers[0]] if wrapper_layers else self._envs
        #: The step function and the wrappers of each layer, innermost first.
        self._layers = [(self._get_layer_step(wrappers[0]), wrappers) for wrappers in wrapper_layers]
        self._step_all_envs = self._compose_step(self._all_indices, slice(None), self._layers)
        #: The outer layers that :meth:`reset_envs` resets in one call each, innermost first.
        self._reset_layers: list[Sequence[Any]] = list(takewhile(_has_batched_reset, reversed(wrapper_layers)))[::-1]
        # A wrapper that is not vectorized need not set `edits_model_on_reset`, because each of its steps reloads the
        # models.
        editors = (editor for env in self._envs for editor in find_instances(env, ModelEditor))
        self._resets_edit_models = any(editor.edits_model_on_reset for editor in editors)

    def reset_envs(self, env_indices: Sequence[int]) -> list[ResetResult]:
        """Reset the envs at ``env_indices`` without a seed, and reload them."""
        layers = [[wrappers[index] for index in env_indices] for wrappers in self._reset_layers]
        envs = [wrapper.env for wrapper in layers[0]] if layers else [self._envs[index] for index in env_indices]
        reset: ResetFunction = partial(reset_serially, envs)
        for wrappers in layers:
            reset = partial(wrappers[0].reset_batch, wrappers, reset)
        results = reset()
        self.sync_reset_envs(env_indices)
        return results

    def sync_reset_envs(self, env_indices: Sequence[int]) -> None:
        """Reload the envs at ``env_indices`` after their resets."""
        for index in env_indices:
            self.task.sync_from_env(index)
        if self._resets_edit_models:
            self.task.invalidate_models(env_indices)

    def sync_to_envs(self) -> None:
        """Copy the state of the batch to all envs."""
        self.task.sync_to_envs(self._all_indices)

    def step_envs(self, env_indices: np.ndarray, actions: BatchValues) -> StepResults:
        """Step the envs at ``env_indices``, which must be in ascending order."""
        step = self._step_all_envs
        if len(env_indices) < len(self._envs):
            indices = env_indices.tolist()
            layers = [(layer_step, [wrappers[index] for index in indices]) for layer_step, wrappers in self._layers]
            step = self._compose_step(env_indices, env_indices, layers)
        with suspend_timers():
            return step(actions)

    def _compose_step(
        self,
        env_indices: np.ndarray,
        selection: EnvSelection,
        layers: Sequence[tuple[BatchStep, Sequence[gym.Wrapper]]],
    ) -> StepFunction:
        context = StepContext(self._simulator, env_indices)
        step: StepFunction = partial(self.task.step_envs, selection)
        for layer_step, wrappers in layers:
            step = partial(layer_step, wrappers, step, context)
        return step

    def _get_layer_step(self, wrapper: gym.Wrapper) -> BatchStep:
        layer_step = get_batch_step(wrapper)
        assert layer_step is not None
        if isinstance(wrapper, BatchableWrapper) and not wrapper.is_vectorized:
            return partial(_step_with_synced_envs, self.task, layer_step)
        return layer_step


def reset_serially(envs: Sequence[gym.Env]) -> list[ResetResult]:
    """Call ``reset`` on each of ``envs`` without a seed."""
    return [env.reset() for env in envs]


def _has_batched_reset(wrappers: Sequence[gym.Wrapper]) -> bool:
    return isinstance(wrappers[0], BatchableWrapper) and wrappers[0].has_batched_reset()


def _step_with_synced_envs(
    task: BatchedTask,
    layer_step: BatchStep,
    wrappers: Sequence[gym.Wrapper],
    step_wrapped_envs: StepFunction,
    context: StepContext,
    actions: BatchValues,
) -> StepResults:
    """
    Run ``layer_step``, which may read and write the envs.

    The envs are synchronized with ``task`` before and after both ``layer_step`` and ``step_wrapped_envs``.
    """

    def step_wrapped_envs_in_batch(inner_actions: BatchValues) -> StepResults:
        task.sync_from_envs(context.env_indices)
        results = step_wrapped_envs(inner_actions)
        task.sync_to_envs(context.env_indices)
        return results

    task.sync_to_envs(context.env_indices)
    results = layer_step(wrappers, step_wrapped_envs_in_batch, context._replace(simulator=None), actions)
    task.sync_from_envs(context.env_indices)
    return results
