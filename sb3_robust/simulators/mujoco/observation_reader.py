"""
Recomputing the observation of a MuJoCo env after a change of its state.

The reader calls ``_get_obs`` again if that suffices. If ``step`` computes part of the observation itself, the reader
repeats the whole ``step``, with the current state in place of the result of the physics.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, NamedTuple

import mujoco
import numpy as np

from sb3_robust.common.gymnasium_internals import compute_observation, replace_methods
from sb3_robust.common.rng import get_global_rng_state, set_global_rng_state
from sb3_robust.common.spaces import are_observations_close, flatten_observation
from sb3_robust.simulators.mujoco.access import MujocoHost
from sb3_robust.simulators.mujoco.hooks import PhysicsHook, StepPhysics, intercept_physics
from sb3_robust.simulators.mujoco.kinematics import get_state, set_state
from sb3_robust.simulators.mujoco.sandbox import cache_by_fingerprint, reset_if_done, sample_actions, sandbox
from sb3_robust.simulators.mujoco.step_behavior import get_step_behavior
from sb3_robust.simulators.snapshot import AttributeSnapshot

_N_PROBE_STEPS, _PROBE_OFFSET = 12, 1e-3


class ObservationBehavior(NamedTuple):
    """The method that computes the observation, and what must be restored so that a call of it can be repeated."""

    #: ``"_get_obs"`` or ``"step"``.
    method_name: str = "_get_obs"
    #: The attributes that change between the call and the end of the step. ``None`` stands for all attributes.
    volatile_names: tuple[str, ...] | None = None
    uses_global_rng: bool = True
    has_arguments: bool = False
    #: The attributes in which the method stores values that depend on the state, such as a history.
    history_names: tuple[str, ...] = ()
    #: The reason why the observation cannot be recomputed, if it cannot.
    error: str | None = None

    @property
    def is_stateful(self) -> bool:
        return self.volatile_names != () or self.uses_global_rng or self.has_arguments


class _RecordedCall(NamedTuple):
    attributes: AttributeSnapshot
    rng_state: tuple | None
    #: The data before a call of ``step``.
    data: mujoco.MjData | None
    args: tuple
    kwargs: dict[str, Any]


class _PhysicsResult(PhysicsHook):
    """Replaces the physics with a copy of the current data of ``env``."""

    def __init__(self, env: MujocoHost) -> None:
        self.env, self._data = env, copy.copy(env.data)

    def run_steps(self, step: StepPhysics, n_steps: int) -> None:
        mujoco.mj_copyData(self.env.data, self.env.model, self._data)


class ObservationReader:
    """Computes the flat observation of the current simulator state, as the last ``step`` of ``env`` would have."""

    def __init__(self, env: MujocoHost, behavior: ObservationBehavior | None = None) -> None:
        self.env, self.behavior = env, behavior or _measure_behavior(env)
        self.is_stateful = self.behavior.is_stateful
        self.last_call: _RecordedCall | None = None

    def record_calls(self) -> AbstractContextManager[None]:
        """Return a context that records the env's own calls. If :attr:`is_stateful`, it must enclose each ``step``."""
        if not self.is_stateful:
            return nullcontext()
        return replace_methods(self.env, [self.behavior.method_name], self._record_and_call)

    def record_call(self, *args: Any, **kwargs: Any) -> None:
        """Make :meth:`read` use the current attributes of the env, and the arguments ``args`` and ``kwargs``."""
        behavior = self.behavior
        self.last_call = _RecordedCall(
            AttributeSnapshot(self.env, behavior.volatile_names),
            get_global_rng_state() if behavior.uses_global_rng else None,
            copy.copy(self.env.data) if behavior.method_name == "step" else None,
            *copy.deepcopy((args, kwargs)),
        )

    def read(self, update_history: bool = False) -> np.ndarray:
        """
        Return the observation. Noise that the env adds is the same as in the recorded call.

        :param update_history: Whether this observation replaces that of the recorded call in the env's history.
        """
        if not self.is_stateful:
            return flatten_observation(compute_observation(self.env))
        with self.repeat_call() as observation:
            history = AttributeSnapshot(self.env, self.behavior.history_names if update_history else ())
        history.restore()
        return observation

    @contextmanager
    def repeat_call(self) -> Iterator[np.ndarray]:
        """Repeat the recorded call, and yield its observation. On exit, revert its side effects."""
        env, call = self.env, self.last_call
        assert call is not None
        with ExitStack() as stack:
            if call.data is None:
                stack.callback(AttributeSnapshot(env, self.behavior.volatile_names).restore)
            else:
                stack.enter_context(sandbox(env))
            call.attributes.restore()
            if call.rng_state is not None:
                stack.callback(set_global_rng_state, get_global_rng_state())
                set_global_rng_state(call.rng_state)
            if call.data is None:
                observation = compute_observation(env, *call.args, **call.kwargs)
            else:
                with intercept_physics([_PhysicsResult(env)]):
                    mujoco.mj_copyData(env.data, env.model, call.data)
                    observation = env.step(*copy.deepcopy(call.args), **call.kwargs)[0]
            yield flatten_observation(observation).copy()

    def _record_and_call(self, method: Callable, *args: Any, **kwargs: Any) -> Any:
        self.record_call(*args, **kwargs)
        return method(*args, **kwargs)


class _FinalOffset(PhysicsHook):
    """Changes the state after the physics step that ends at ``end_time``."""

    def __init__(self, env: MujocoHost, end_time: float) -> None:
        self.env, self._end_time = env, end_time

    def run_steps(self, step: StepPhysics, n_steps: int) -> None:
        step(n_steps)
        if self.env.data.time >= self._end_time:
            set_state(self.env.model, self.env.data, get_state(self.env.data) + _PROBE_OFFSET)


@cache_by_fingerprint
def _measure_behavior(env: MujocoHost) -> ObservationBehavior:
    for method_name in ("_get_obs", "step"):
        # Repeating `step` requires replacing its physics.
        is_candidate = get_step_behavior(env).n_physics_steps if method_name == "step" else hasattr(env, method_name)
        if is_candidate and (behavior := _probe_method(env, method_name)) is not None:
            return behavior
    error = f"Neither _get_obs nor a step without physics reproduces the observation of {type(env).__name__}"
    return ObservationBehavior(volatile_names=(), uses_global_rng=False, error=error)


def _probe_method(env: MujocoHost, method_name: str) -> ObservationBehavior | None:
    """Return the behavior of the method ``method_name``, or ``None`` if repeating it gives a wrong observation."""
    reader = ObservationReader(env, ObservationBehavior(method_name))
    volatile_names: set[str] = set()
    # The attributes that `step` changes after the call.
    stale_names: set[str] = set()
    uses_global_rng = has_arguments = False
    with sandbox(env):
        env.reset(seed=0)
        for action in sample_actions(env, _N_PROBE_STEPS):
            with reader.record_calls():
                result = env.step(action)
            observation = flatten_observation(result[0]).copy()
            if (call := reader.last_call) is None or not are_observations_close(reader.read(), observation):
                return None
            attributes = AttributeSnapshot(env)
            volatile_names |= call.attributes.find_differences(attributes)
            with reader.repeat_call():
                stale_names |= attributes.find_differences(AttributeSnapshot(env))
            uses_global_rng |= call.rng_state != get_global_rng_state()
            has_arguments |= bool(call.args or call.kwargs)
            reset_if_done(env, result)

        # Record one more step, and repeat its call on the result of the same step with a changed final state.
        with sandbox(env):
            with reader.record_calls():
                env.step(action)
            end_time = env.data.time
            with reader.repeat_call():
                attributes = AttributeSnapshot(env)
        with intercept_physics([_FinalOffset(env, end_time)]):
            expected = flatten_observation(env.step(action)[0]).copy()
        with reader.repeat_call() as actual:
            history_names = attributes.find_differences(AttributeSnapshot(env))
    # Updating a history that `step` changes after the call would discard that change.
    if not are_observations_close(actual, expected) or (method_name != "step" and stale_names & history_names):
        return None
    names = tuple(sorted(volatile_names | history_names))
    return ObservationBehavior(method_name, names, uses_global_rng, has_arguments, tuple(sorted(history_names)))
