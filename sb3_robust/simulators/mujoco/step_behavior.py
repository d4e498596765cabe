"""Measurement of how the ``step`` of a MuJoCo env drives the physics."""

from collections.abc import Callable
from typing import Any, NamedTuple

import mujoco
import numpy as np

from sb3_robust.simulators.mujoco.access import MujocoHost
from sb3_robust.simulators.mujoco.hooks import PhysicsHook, StepPhysics, intercept_physics
from sb3_robust.simulators.mujoco.kinematics import get_state, set_state
from sb3_robust.simulators.mujoco.sandbox import cache_by_fingerprint, sample_actions, sandbox

_STATE_WITHOUT_CONTROLS = int(mujoco.mjtState.mjSTATE_INTEGRATION) & ~int(mujoco.mjtState.mjSTATE_CTRL)


class StepBehavior(NamedTuple):
    #: The simulated seconds per env step.
    control_period: float
    #: The physics steps per env step that a ``PhysicsHook`` receives. It is zero if the env bypasses the hooks.
    n_physics_steps: int
    #: Whether the action affects the physics only through controls that are constant during the step, and that do not
    #: depend on the state. Delaying the controls then equals delaying the action.
    has_open_loop_controls: bool
    writes_applied_forces: bool
    #: Whether the env recomputes the derived fields after its last physics step, so that they have no lag.
    ends_with_forward: bool


class _PhysicsRecorder(PhysicsHook):
    def __init__(self, env: MujocoHost, action: Any, state_offset: float = 0.0) -> None:
        """Record one step with ``action``, from the initial state plus ``state_offset``."""
        self.env, self.n_steps, self.ends_with_forward = env, 0, False
        self.controls: set[bytes] = set()
        self.states: list[bytes] = []
        with sandbox(env):
            env.reset(seed=0)
            set_state(env.model, env.data, get_state(env.data) + state_offset)
            env.data.qfrc_applied[:] += 1e-3
            start_time, applied_forces = env.data.time, env.data.qfrc_applied.copy()
            with intercept_physics([self]):
                env.step(action)
            self.duration = round(env.data.time - start_time, 12)
            self.writes_applied_forces = not np.array_equal(env.data.qfrc_applied, applied_forces)

    def run_steps(self, step: StepPhysics, n_steps: int) -> None:
        state = np.empty(mujoco.mj_stateSize(self.env.model, _STATE_WITHOUT_CONTROLS))
        mujoco.mj_getState(self.env.model, self.env.data, state, _STATE_WITHOUT_CONTROLS)
        self.states.append(state.tobytes())
        self.controls.add(self.env.data.ctrl.tobytes())
        self.n_steps += n_steps
        self.ends_with_forward = False
        step(n_steps)

    def run_forward(self, forward: Callable[[], None]) -> None:
        self.ends_with_forward = True
        forward()


@cache_by_fingerprint
def get_step_behavior(env: MujocoHost) -> StepBehavior:
    """Compare single steps of ``env`` that differ in the action or in the state."""
    action, *other_actions = sample_actions(env, 4)
    reference, shifted = _PhysicsRecorder(env, action), _PhysicsRecorder(env, action, 0.01)
    others = [_PhysicsRecorder(env, other_action) for other_action in other_actions]
    has_open_loop_controls = (
        len(reference.controls) == 1
        and shifted.controls == reference.controls
        and all(other.states[:1] == reference.states[:1] for other in others)
        and any(other.controls != reference.controls for other in others)
    )
    return StepBehavior(
        reference.duration,
        reference.n_steps,
        has_open_loop_controls,
        reference.writes_applied_forces,
        reference.ends_with_forward,
    )
