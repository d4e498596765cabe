"""External forces on the bodies of a MuJoCo env."""

from collections.abc import Callable, Sequence
from functools import cached_property

import mujoco
import numpy as np

from sb3_robust.simulators.base import Bodies
from sb3_robust.simulators.mujoco.access import MujocoHost
from sb3_robust.simulators.mujoco.hooks import PhysicsHook, StepPhysics
from sb3_robust.simulators.mujoco.robot import compute_robot_mass, get_locked_dofs, get_robot_body_ids
from sb3_robust.simulators.mujoco.step_behavior import get_step_behavior
from sb3_robust.simulators.mujoco.task_metadata import get_named_bodies

_ZERO_TORQUE, _EARTH_GRAVITY = np.zeros(3), 9.81


class MujocoBodies(Bodies, PhysicsHook):
    """
    Adds forces to the env's own ``qfrc_applied`` while the physics run.

    ``xfrc_applied`` is not used, because Ant and Humanoid would observe and penalize it as a contact force.
    """

    def __init__(self, env: MujocoHost) -> None:
        self.env = env
        self._model, self._body_ids = env.model, get_named_bodies(env)
        self.names, robot_ids = list(self._body_ids), get_robot_body_ids(env.model)
        self._robot_names = [name for name, body_id in self._body_ids.items() if body_id in robot_ids]
        self._weights: dict[str, float] = {}
        self.weight = _EARTH_GRAVITY * compute_robot_mass(env.model, 0)
        #: The body name and the force of each :meth:`add_forces` call since the last :meth:`clear_forces`.
        self.pending_forces: list[tuple[str, np.ndarray]] = []
        self._saved_forces: np.ndarray | None = None

    def get_robot_names(self) -> Sequence[str]:
        return self._robot_names

    def get_weight(self, name: str) -> float:
        if name not in self._weights:
            self._weights[name] = _EARTH_GRAVITY * compute_robot_mass(self.env.model, self._get_body_id(name))
        return self._weights[name]

    @cached_property
    def _is_intercepted(self) -> bool:
        """Whether the env's physics calls reach :meth:`run_steps`. Otherwise, forces are added before the step."""
        return get_step_behavior(self.env).n_physics_steps > 0

    def check_support(self) -> None:
        if not self._is_intercepted and get_step_behavior(self.env).writes_applied_forces:
            raise ValueError(
                f"{type(self.env).__name__}.step overwrites qfrc_applied, so a force must be added when it runs the "
                "physics. That requires calling mujoco.mj_step through the module, or do_simulation."
            )

    def _find_free_axes(self, name: str) -> np.ndarray:
        model, data = self.env.model, mujoco.MjData(self.env.model)
        # Offset `data.qpos`, because the Jacobian of a fully extended kinematic chain is singular along its axis.
        mujoco.mj_integratePos(model, data.qpos, np.linspace(0.1, 0.4, model.nv), 1.0)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_jacBodyCom(model, data, jacobian := np.zeros((3, model.nv)), None, self._get_body_id(name))
        jacobian[:, get_locked_dofs(model)] = 0.0
        return np.abs(jacobian).max(axis=1, initial=0.0) > 1e-9

    def add_forces(self, names: Sequence[str], forces: np.ndarray) -> None:
        self.pending_forces += zip(names, forces, strict=True)
        if not self._is_intercepted:
            if self._saved_forces is None:
                self._saved_forces = self.env.data.qfrc_applied.copy()
            self.add_generalized_forces(self.env.data.qfrc_applied)
            self.pending_forces.clear()

    def clear_forces(self) -> None:
        self.pending_forces.clear()
        if self._saved_forces is not None:
            self.env.data.qfrc_applied[:], self._saved_forces = self._saved_forces, None

    def run_steps(self, step: StepPhysics, n_steps: int) -> None:
        self._run_with_forces(step, n_steps)

    def run_forward(self, forward: Callable[[], None]) -> None:
        self._run_with_forces(forward)

    def _run_with_forces(self, function: Callable[..., None], *args: int) -> None:
        env_forces = (qfrc_applied := self.env.data.qfrc_applied).copy()
        self.add_generalized_forces(qfrc_applied)
        # An inner hook may call `mj_forward`, which must not add the forces again.
        forces, self.pending_forces = self.pending_forces, []
        function(*args)
        qfrc_applied[:], self.pending_forces = env_forces, forces

    def add_generalized_forces(self, qfrc_applied: np.ndarray) -> None:
        """Convert :attr:`pending_forces` to generalized forces, and add the result to ``qfrc_applied``."""
        model, data = self.env.model, self.env.data
        if not data.time:
            # An env need not compute the kinematics in `reset`.
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)
        for name, force in self.pending_forces:
            body_id = self._get_body_id(name)
            mujoco.mj_applyFT(model, data, force, _ZERO_TORQUE, data.xipos[body_id], body_id, qfrc_applied)

    def _get_body_id(self, name: str) -> int:
        if self.env.model is not self._model:
            self._model, self._body_ids = self.env.model, get_named_bodies(self.env)
        return self._body_ids[name]
