"""
The composition of parameter changes with the env's own edits of its parameters.

The simulator holds the perturbed values between calls and whenever physics run. While env code runs that may edit the
parameters, the writer is *suspended*: the simulator holds the nominal values, so that an edit such as ``mass *= 2``
does not absorb the perturbation.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, cast

import gymnasium as gym

from sb3_robust.common.gymnasium_internals import OBSERVATION_METHODS, replace_methods
from sb3_robust.common.rng import get_global_rng_state, set_global_rng_state
from sb3_robust.simulators.mujoco.access import MujocoHost, is_mujoco_env
from sb3_robust.simulators.mujoco.hooks import PhysicsHook, StepPhysics, intercept_physics
from sb3_robust.simulators.parameter_source import ParameterSource
from sb3_robust.simulators.snapshot import AttributeSnapshot

_CALL_STATE = ("_is_in_call", "_has_run_physics", "_overwritten_fields", "_n_unobserved_edits", "_step_suspension")


class ParameterWriter(PhysicsHook):
    """
    Keeps the ``changes`` of ``sources`` applied on top of the values that ``env`` writes.

    :param env: An unwrapped env.
    :param sources: The sources, in the order in which their changes apply.
    """

    def __init__(self, env: gym.Env, sources: Sequence[ParameterSource]) -> None:
        self.env, self.sources, self.is_mujoco = cast(MujocoHost, env), sources, is_mujoco_env(env)
        #: The fields that the env edits in ``step``. The writer is suspended during a step if it perturbs any of them.
        self.step_edits: set[str] = set()
        #: Whether ``reset`` has overwritten a perturbed field. ``None`` means that no field was perturbed in a reset.
        self._has_reset_edits: bool | None = None
        self._checksums: list[object] | None = None
        self.is_suspended = self._is_writing = self._is_in_call = self._has_run_physics = False
        self._overwritten_fields: list[str] = []
        self._n_unobserved_edits = 0
        self._step_suspension: ExitStack | None = None
        self._repeated_forward: Callable[[], None] | None = None

    def invalidate(self) -> None:
        """Apply the new ``changes`` of the sources: now or, if the writer is suspended, when they are next needed."""
        self._checksums = None
        if not self.is_suspended:
            self.refresh()

    def refresh(self) -> None:
        """Apply the changes again if any writer has edited a perturbed field."""
        if self._checksums != [source.get_checksum() for source in self.sources]:
            self._write(is_perturbed=True)

    @contextmanager
    def suspend(self, is_suspended: bool = True) -> Iterator[None]:
        """Hold the nominal values in the simulator, or the perturbed values if ``is_suspended`` is false."""
        was_suspended = self.is_suspended
        self._set_suspended(is_suspended)
        try:
            yield
        finally:
            self._set_suspended(was_suspended)

    @contextmanager
    def compose_edits(self) -> Iterator[None]:
        """Suspend the writer, except while the env runs physics or computes an observation."""
        if self._is_in_call:
            yield
            return

        # Unlike a bound method, a function does not pull this writer into a copy of the env's attributes.
        def call_through(run: Callable) -> Callable:
            return lambda method, *args, **kwargs: run(partial(method, *args, **kwargs))

        self._is_in_call = True
        try:
            with (
                intercept_physics([self] if self.is_mujoco else []),
                replace_methods(self.env, OBSERVATION_METHODS, call_through(self._run_perturbed)),
                replace_methods(self.env, () if self.is_mujoco else ("reset",), call_through(self._run_reset)),
                self.suspend(),
            ):
                yield
        finally:
            self._is_in_call = False

    @contextmanager
    def start_nested_call(self) -> Iterator[None]:
        """Allow steps of the env that are independent of the ``reset`` or ``step`` that may be running."""
        saved_state = {name: getattr(self, name) for name in _CALL_STATE}
        self._is_in_call, self._step_suspension = False, None
        try:
            with self.suspend(is_suspended=False):
                yield
        finally:
            self.__dict__.update(saved_state)

    def run_steps(self, step: StepPhysics, n_steps: int) -> None:
        self._has_run_physics = True
        self._run_perturbed(step, n_steps)

    def run_forward(self, forward: Callable[[], None]) -> None:
        if self._is_writing:
            # The env's `set_parameters` runs it before the later sources have written their changes.
            self._repeated_forward = forward
        self._run_perturbed(forward)

    def begin_step(self) -> bool:
        """Prepare for a step of the env, and return whether the caller must call :meth:`end_step` after it."""
        if self._is_in_call:
            return False
        self.refresh()
        self._overwritten_fields, self._has_run_physics = [], False
        if self.step_edits and any(self.step_edits.intersection(source.perturbed_fields) for source in self.sources):
            self._step_suspension = ExitStack()
            self._step_suspension.enter_context(self.compose_edits())
        self._is_in_call = True
        return True

    def end_step(self) -> None:
        """Apply the changes on top of the edits that the env made during the step."""
        self._is_in_call = False
        if (suspension := self._step_suspension) is not None:
            self._step_suspension = None
            suspension.close()
        self.refresh()

    def record_step_edits(self) -> None:
        """Add the perturbed fields that the last step overwrote to :attr:`step_edits`."""
        if self._has_run_physics or not self._overwritten_fields:
            self.step_edits.update(self._overwritten_fields)
            self._n_unobserved_edits = 0
            return
        # Without an intercepted physics call, nothing can apply the changes between the env's edit and its physics.
        self._n_unobserved_edits += 1
        if self._n_unobserved_edits > 1:
            raise RuntimeError(
                f"{type(self.env).__name__} or an inner wrapper overwrote the perturbed parameters "
                f"{', '.join(self._overwritten_fields)} in consecutive steps that did not call mujoco.mj_step, so the "
                "perturbation cannot be applied between the edit and the physics. Perturb other parameters."
            )

    def _run_reset(self, reset: Callable[[], tuple]) -> tuple:
        """
        Run the ``reset`` of an env whose physics cannot be intercepted, so that any of its code may use a parameter.

        It runs with the perturbed values, unless it edits them. If the first run reveals an edit, that run is undone.
        """
        if self._has_reset_edits or not any(source.changes for source in self.sources):
            return reset()
        snapshot = AttributeSnapshot(self.env) if self._has_reset_edits is None else None
        rng_state = snapshot and get_global_rng_state()
        self._overwritten_fields = []
        with self.suspend(is_suspended=False):
            restorers = [source.create_restorer() for source in self.sources]
            result = reset()
        self._has_reset_edits = bool(self._overwritten_fields)
        if not (self._has_reset_edits and snapshot and rng_state):
            return result
        snapshot.restore()
        set_global_rng_state(rng_state)
        for restore_fields in restorers:
            restore_fields()
        return reset()

    def _run_perturbed(self, function: Callable[..., Any], *args: Any) -> Any:
        if self._is_writing:
            # The env's `set_parameters` runs physics or computes an observation.
            return function(*args)
        if self.is_suspended:
            with self.suspend(is_suspended=False):
                return function(*args)
        self.refresh()
        return function(*args)

    def _set_suspended(self, is_suspended: bool) -> None:
        self.is_suspended = is_suspended
        if is_suspended:
            self._write(is_perturbed=False)
        else:
            self.refresh()

    def _write(self, is_perturbed: bool) -> None:
        self._checksums, self._is_writing = None, True
        try:
            for source in reversed(self.sources):
                self._overwritten_fields += source.revert()
            if is_perturbed:
                for source in self.sources:
                    source.apply()
                self._checksums = [source.get_checksum() for source in self.sources]
                if self._repeated_forward is not None:
                    self._repeated_forward()
        finally:
            self._is_writing, self._repeated_forward = False, None


def run_composed_step[Action, Result](
    writers: Sequence[ParameterWriter], step: Callable[[Action], Result], action: Action
) -> Result:
    """Return ``step(action)``, where ``step`` steps the env of each of ``writers``."""
    writers = [writer for writer in writers if writer.begin_step()]
    try:
        with intercept_physics([writer for writer in writers if writer.is_mujoco]):
            result = step(action)
    finally:
        for writer in writers:
            writer.end_step()
    for writer in writers:
        writer.record_step_edits()
    return result
