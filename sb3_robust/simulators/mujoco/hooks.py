"""
Interception of the calls with which an env runs MuJoCo.

An env may write to its model and its data at any point of ``step`` or ``reset``, so a perturbation composes with those
writes only if it acts when the physics run. Many envs call ``mujoco.mj_step`` directly, so the functions of the module
``mujoco`` are replaced while :class:`intercept_physics` is open. Calls for any other ``MjData`` pass through.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import mujoco

from sb3_robust.simulators.mujoco.access import MujocoHost

#: Simulates the given number of physics steps.
type StepPhysics = Callable[[int], None]


class PhysicsHook:
    """Runs around the physics calls of ``env``. The hook of an outer wrapper runs around that of an inner wrapper."""

    env: MujocoHost
    #: Whether :meth:`run_steps` may call ``step`` several times. Such a hook runs inside all others, so that they run
    #: once per physics call of the env, regardless of the split.
    splits_steps = False

    def run_steps(self, step: StepPhysics, n_steps: int) -> None:
        """Simulate ``n_steps`` physics steps, in one or more calls of ``step``."""
        step(n_steps)

    def run_forward(self, forward: Callable[[], None]) -> None:
        """Compute the quantities that derive from the state, by calling ``forward``."""
        forward()


class _ThreadState(threading.local):
    def __init__(self) -> None:
        #: For each ``id(data)``, the open hooks, outermost first.
        self.hooks: dict[int, list[PhysicsHook]] = {}
        #: If set, it receives each native step call as a function without arguments, and must run that function.
        self.run_native: Callable[[Callable[[], None]], None] | None = None


_state, _lock = _ThreadState(), threading.Lock()
_native_functions: dict[str, Callable[..., None]] = {}
_n_open_contexts = 0


class intercept_physics:
    """A context manager that passes the physics calls of each ``hook.env`` through that hook."""

    def __init__(self, hooks: Sequence[PhysicsHook]) -> None:
        self._hooks = hooks

    def __enter__(self) -> None:
        global _n_open_contexts
        self._keys = [id(hook.env.data) for hook in self._hooks]
        open_hooks = _state.hooks
        for key, hook in zip(self._keys, self._hooks, strict=True):
            env_hooks = open_hooks.setdefault(key, [])
            index = len(env_hooks)
            while index and env_hooks[index - 1].splits_steps > hook.splits_steps:
                index -= 1
            env_hooks.insert(index, hook)
        with _lock:
            if not _n_open_contexts:
                for name in _REPLACEMENTS:
                    _native_functions[name] = mujoco.__dict__[name]
                mujoco.__dict__.update(_REPLACEMENTS)
            _n_open_contexts += 1

    def __exit__(self, *_: object) -> None:
        global _n_open_contexts
        open_hooks = _state.hooks
        for key, hook in zip(self._keys, self._hooks, strict=True):
            (env_hooks := open_hooks[key]).remove(hook)
            if not env_hooks:
                del open_hooks[key]
        with _lock:
            _n_open_contexts -= 1
            if not _n_open_contexts:
                mujoco.__dict__.update(_native_functions)


@contextmanager
def delegate_physics(run_native: Callable[[Callable[[], None]], None]) -> Iterator[None]:
    """Pass every native step call of this thread to ``run_native``, after the hooks have processed the call."""
    previous, _state.run_native = _state.run_native, run_native
    try:
        with intercept_physics(()):
            yield
    finally:
        _state.run_native = previous


@contextmanager
def suspend_interception() -> Iterator[None]:
    """Bypass the hooks and the delegate that are currently open in this thread."""
    previous = _state.hooks, _state.run_native
    _state.hooks, _state.run_native = {}, None
    try:
        yield
    finally:
        _state.hooks, _state.run_native = previous


def _find_hooks(data: mujoco.MjData) -> Sequence[PhysicsHook]:
    hooks = _state.hooks.get(id(data))
    if hooks and hooks[0].env.data is data:
        return hooks
    # An env that recompiled its model after the hooks were opened has a new `data`.
    return [hook for hooks in _state.hooks.values() for hook in hooks if hook.env.data is data]


def _run_steps(data: mujoco.MjData, step: StepPhysics, n_steps: int) -> None:
    if _state.run_native is not None:
        step = partial(_delegate_steps, _state.run_native, step)
    for hook in reversed(_find_hooks(data)):
        step = partial(hook.run_steps, step)
    step(n_steps)


def _delegate_steps(run_native: Callable[[Callable[[], None]], None], step: StepPhysics, n_steps: int) -> None:
    run_native(partial(step, n_steps))


def _run_forward(name: str, m: mujoco.MjModel, d: mujoco.MjData) -> None:
    forward = partial(_native_functions[name], m, d)
    for hook in reversed(_find_hooks(d)):
        forward = partial(hook.run_forward, forward)
    forward()


#: The argument names are MuJoCo's. ``mj_step1`` and ``mj_step2`` are the two halves of one physics step.
_REPLACEMENTS: dict[str, Callable[..., None]] = {
    "mj_step": lambda m, d, nstep=1: _run_steps(d, partial(_native_functions["mj_step"], m, d), nstep),
    "mj_step2": lambda m, d: _run_steps(d, lambda _: _native_functions["mj_step2"](m, d), 1),
    "mj_step1": partial(_run_forward, "mj_step1"),
    "mj_forward": partial(_run_forward, "mj_forward"),
}
