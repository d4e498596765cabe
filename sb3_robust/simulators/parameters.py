"""The interface to the physical parameters of a simulator."""

import copy
import difflib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Protocol, runtime_checkable

import gymnasium as gym
import numpy as np

from sb3_robust.common.gymnasium_internals import clone_env
from sb3_robust.simulators.batching import BatchValues, StepContext, StepFunction, StepResults
from sb3_robust.simulators.mujoco.access import is_mujoco_env
from sb3_robust.simulators.mujoco.parameters import MujocoParameters
from sb3_robust.simulators.mujoco.sandbox import sandbox
from sb3_robust.simulators.operations import ParameterChange
from sb3_robust.simulators.parameter_source import ParameterSource
from sb3_robust.simulators.parameter_writer import ParameterWriter, run_composed_step

#: For each operation, the value that leaves a parameter unchanged. No value of ``"set"`` does so.
NEUTRAL_VALUES = {"scale": 1.0, "add": 0.0, "set": math.nan}


class PhysicalParameters:
    """
    The physical parameters of one env, and the changes that wrappers apply to their nominal values.

    The wrappers of one stack share one instance. Each of these wrappers is an *owner*, and the changes of all owners
    combine. If separate wrapper stacks wrap the same env, the changes of the stack that runs replace the others.

    :param env: An unwrapped env.
    :param sources: The sources of the parameters. If several have the same name, the first one owns it.
    """

    def __init__(self, env: gym.Env, sources: Sequence[ParameterSource]) -> None:
        self.env, self.env_name = env, type(env).__name__
        self.writer = ParameterWriter(env, sources)
        self._sources = sources
        self._owner_changes: list[Mapping[str, ParameterChange]] = []

    @property
    def names(self) -> list[str]:
        """All valid parameter names, without patterns."""
        return list(dict.fromkeys(name for source in self._sources for name in source.names))

    @property
    def default_names(self) -> list[str]:
        """The names that the evaluation suite ``dynamics`` varies."""
        return list(dict.fromkeys(name for source in self._sources for name in source.default_names))

    def expand_name(self, name: str) -> list[str]:
        """Return the :attr:`names` that match a name or a pattern, or raise ``ValueError``. Nothing is simulated."""
        if any(name in source.names for source in self._sources):
            return [name]
        names: list[str] = []
        for source in self._sources:
            with suppress(ValueError):
                names += source.expand_name(name)
        if names:
            return list(dict.fromkeys(names))
        # The source of the nearest name raises the most useful error.
        nearest_names = difflib.get_close_matches(str(name), self._sources[0].names, n=1)
        return self._sources[0 if nearest_names else -1].expand_name(name)

    def get_default_operation(self, name: str) -> str:
        """Return the operation of a range that specifies none, for a name or a pattern."""
        name = self.expand_name(name)[0]
        return self._get_source(name).get_default_operation(name)

    def has_effect(self, name: str, operation: str = "scale") -> bool:
        """Return whether ``operation`` is valid for a name or a pattern, and changes the dynamics."""
        try:
            return bool(self.select_effective_names(name, operation))
        except ValueError:
            return False

    def select_effective_names(self, name: str, operation: str | None, values: Sequence[float] = ()) -> list[str]:
        """
        Return the matches of a name or a pattern for which ``operation`` changes the dynamics.

        :param operation: ``None`` selects the default operation.
        :param values: Values to test, in addition to a typical one.
        :raises ValueError: If there is no such match, or if ``operation`` cannot be applied to a match.
        """
        matches, operation = self.expand_name(name), operation or self.get_default_operation(name)
        with self.writer.suspend():
            names = [match for match in matches if self._get_source(match).has_effect(match, operation, values)]
        if not names:
            raise ValueError(f"Parameter {name!r} has no effect on the dynamics of {self.env_name}")
        return names

    def get_effective_names(self) -> list[str]:
        """Return the whole-model parameters and body masses in ``default_names`` for which ``has_effect`` is true."""
        candidate_names = (name for name in self.default_names if ":" not in name or name.startswith("mass:"))
        return [name for name in candidate_names if self.has_effect(name)]

    def get_independent_names(self) -> list[str]:
        """
        Return the result of :meth:`get_effective_names`, without names that overlap.

        ``mass`` is omitted if there is a ``mass:<body>`` name, so that no mass is scaled twice.
        """
        names = self.get_effective_names()
        return [name for name in names if not any(other_name.startswith(f"{name}:") for other_name in names)]

    def check_changes(self, changes: Iterable[ParameterChange]) -> None:
        """Raise ``ValueError`` unless ``changes`` can be applied together to the nominal values."""
        with self.writer.suspend():
            for source, source_changes in self._group_by_source(changes).items():
                source.compute_fields(source_changes)

    def add_owner(self) -> int:
        """Return a new owner id for :meth:`set_owner_changes`."""
        with self.writer.suspend():
            self.writer.step_edits.update(*(source.find_step_edits() for source in self._sources))
        self._owner_changes.append({})
        return len(self._owner_changes) - 1

    def get_owner_changes(self, owner_id: int) -> Mapping[str, ParameterChange]:
        """Return the changes of the owner ``owner_id``."""
        return self._owner_changes[owner_id]

    def set_owner_changes(self, owner_id: int, changes: Mapping[str, ParameterChange]) -> None:
        """Replace the changes of ``owner_id``. They apply to the nominal values, so repeated calls do not compound."""
        self._owner_changes[owner_id] = changes
        all_changes = (change for changes in self._owner_changes for change in changes.values())
        for source, source_changes in self._group_by_source(all_changes).items():
            source.set_changes(source_changes)
        self.writer.invalidate()

    def get_combined_value(self, key: str, operation: str) -> float:
        """Return the one value that is equivalent to all owners' changes with the given ``key`` and ``operation``."""
        value = NEUTRAL_VALUES[operation]
        for changes in self._owner_changes:
            if (change := changes.get(key)) is not None and change.operation == operation:
                if operation == "scale":
                    value *= change.value
                else:
                    value = change.value + (value if operation == "add" else 0.0)
        return value

    def simulate_lookahead(self, action: np.ndarray, n_steps: int) -> Any:
        """Return the observation after repeating ``action`` for ``n_steps`` steps. The env is left unchanged."""
        env, writer = self.env, self.writer
        if not is_mujoco_env(env):
            with writer.suspend(is_suspended=False):
                return _repeat_action(clone_env(env).step, action, n_steps)
        # The sandbox restores the model but not the journal, so both must be nominal when it opens and closes.
        with writer.suspend(), sandbox(env), writer.start_nested_call():
            return _repeat_action(lambda action: run_composed_step([writer], env.step, action), action, n_steps)

    def _get_source(self, name: str) -> ParameterSource:
        return next((source for source in self._sources if name in source.names), self._sources[-1])

    def _group_by_source(self, changes: Iterable[ParameterChange]) -> dict[ParameterSource, list[ParameterChange]]:
        """Return the changes of each source. Neutral changes are omitted, so that they leave the env bit-identical."""
        groups: dict[ParameterSource, list[ParameterChange]] = {source: [] for source in self._sources}
        for change in changes:
            if change.value != NEUTRAL_VALUES[change.operation]:
                groups[self._get_source(change.name)].append(change)
        return groups


@runtime_checkable
class ParameterOwner(Protocol):
    """A wrapper that changes physical parameters."""

    physical_parameters: PhysicalParameters


@contextmanager
def write_changes_together(batch: Sequence[PhysicalParameters]) -> Iterator[None]:
    """Defer the writes of ``set_owner_changes``. On exit, compute the values of all envs together and write them."""
    # A writer that is already suspended defers the writes for longer, and the nominal values may change meanwhile.
    writers = [parameters.writer for parameters in batch if not parameters.writer.is_suspended]
    with ExitStack() as stack:
        for writer in writers:
            stack.enter_context(writer.suspend())
        yield
        # With several sources, the values of one source may depend on those that another writes.
        sources = [writer.sources[0] for writer in writers if len(writer.sources) == 1]
        MujocoParameters.precompute_fields([source for source in sources if isinstance(source, MujocoParameters)])


def run_composed_batch_step[Owner: ParameterOwner](
    wrappers: Sequence[Owner],
    step_wrapped_envs: StepFunction,
    context: StepContext,
    actions: BatchValues,
    may_edit_model: Callable[[Owner], bool] = lambda _: True,
) -> StepResults:
    """
    Return ``step_wrapped_envs(actions)``, with the changes of ``wrappers`` applied on top of the envs' edits.

    :param may_edit_model: Returns whether the env inside a wrapper may edit its parameters during the step.
    """
    # The tasks of a native batch do not edit the model in `step`, and any other edit requires a reload of the models.
    if context.simulator is not None:
        if not (stale_indices := context.simulator.stale_model_indices):
            return step_wrapped_envs(actions)
        pairs = zip(context.env_indices.tolist(), wrappers, strict=True)
        wrappers = [wrapper for index, wrapper in pairs if index in stale_indices]
    writers = []
    for wrapper in wrappers:
        writer = wrapper.physical_parameters.writer
        if writer.is_suspended or may_edit_model(wrapper):
            writers.append(writer)
        else:
            writer.refresh()
    return run_composed_step(writers, step_wrapped_envs, actions) if writers else step_wrapped_envs(actions)


def _repeat_action(step: Callable[[np.ndarray], tuple], action: np.ndarray, n_steps: int) -> Any:
    for _ in range(n_steps):
        observation, _, terminated, *_ = step(action)
        if terminated:
            break
    return copy.deepcopy(observation)
