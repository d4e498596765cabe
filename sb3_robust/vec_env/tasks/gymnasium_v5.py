"""
Vectorized observations, rewards and terminations of Gymnasium's -v5 tasks.

The task settings are read from the env. The order of operations and the dtypes match Gymnasium's, so that the results
are bit-identical.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

from sb3_robust.envs.base import InfoColumns, TaskStepResult
from sb3_robust.simulators.mujoco.batch import DataFields, EnvSelection
from sb3_robust.vec_env.tasks.base import KinematicTask, MujocoTask


class InvertedPendulum(MujocoTask):
    can_capture_observations = True

    def compute_observations(self, fields: DataFields) -> np.ndarray:
        return np.concatenate([fields["qpos"], fields["qvel"]], axis=1)

    def advance_states(self, selection: EnvSelection, actions: np.ndarray) -> TaskStepResult:
        self.step_physics(selection, actions)
        states = self.states[selection]
        terminated = ~np.isfinite(states).all(axis=1) | (np.abs(states[:, 1]) > 0.2)
        rewards = (~terminated).astype(int)
        return TaskStepResult(rewards, terminated, {"reward_survive": rewards})


class Reacher(KinematicTask):
    def __init__(self, envs: Sequence[MujocoEnv], n_threads: int) -> None:
        super().__init__(envs, n_threads)
        self._fingertip_positions = self.batch.xpos[:, self.env.model.body("fingertip").id]
        self._target_positions = self.batch.xpos[:, self.env.model.body("target").id]

    def advance_states(self, selection: EnvSelection, actions: np.ndarray) -> TaskStepResult:
        self.step_physics(selection, actions)
        qpos, errors = self.qpos[selection], self._fingertip_positions[selection] - self._target_positions[selection]
        angles = qpos[:, :2].copy()
        self._observations[selection] = np.hstack(
            [np.cos(angles), np.sin(angles), qpos[:, 2:], self.qvel[selection, :2], errors[:, :2]]
        )
        distance_rewards = -np.sqrt(errors[:, None] @ errors[..., None]).ravel() * self.settings.reward_dist_weight
        control_rewards = -np.square(actions).sum(axis=1) * self.settings.reward_control_weight
        info = {"reward_dist": distance_rewards, "reward_ctrl": control_rewards}
        return TaskStepResult(distance_rewards + control_rewards, np.zeros(len(errors), dtype=bool), info)


class _Locomotion[EnvType: MujocoEnv = MujocoEnv](MujocoTask[EnvType]):
    """The reward is the velocity along x minus a control cost. Tasks that can terminate add ``healthy_reward``."""

    #: The number of leading ``qpos`` elements that are the robot's horizontal position.
    n_horizontal_axes = 1
    can_capture_observations = True

    def compute_observations(self, fields: DataFields) -> np.ndarray:
        start = self.n_horizontal_axes if self.settings.exclude_current_positions else 0
        return np.concatenate([fields["qpos"][:, start:], fields["qvel"]], axis=1)

    def advance_states(self, selection: EnvSelection, actions: np.ndarray) -> TaskStepResult:
        previous_positions = self._get_horizontal_positions(selection).copy()
        self.step_physics(selection, actions)
        velocities = (self._get_horizontal_positions(selection) - previous_positions) / self.dt
        qpos = self.qpos[selection]
        forward_rewards = self.settings.forward_reward_weight * velocities[:, 0]
        controls = self._get_costed_controls(selection, actions)
        costs = self.settings.ctrl_cost_weight * np.add.reduce(controls * controls, axis=1)
        info = {
            "x_position": qpos[:, 0],
            "x_velocity": velocities[:, 0],
            "reward_forward": forward_rewards,
            "reward_ctrl": -costs,
        }
        if self.n_horizontal_axes == 2:
            distances = np.hypot(qpos[:, 0], qpos[:, 1])
            info.update(y_position=qpos[:, 1], y_velocity=velocities[:, 1], distance_from_origin=distances)
        return self._compute_result(selection, costs, info)

    def _get_horizontal_positions(self, selection: EnvSelection) -> np.ndarray:
        return self.qpos[selection, : self.n_horizontal_axes]

    def _get_costed_controls(self, selection: EnvSelection, actions: np.ndarray) -> np.ndarray:
        return actions

    def _compute_result(self, selection: EnvSelection, costs: np.ndarray, info: InfoColumns) -> TaskStepResult:
        return TaskStepResult(info["reward_forward"] - costs, np.zeros(len(costs), dtype=bool), info)

    def _compute_result_with_health(
        self, is_healthy: np.ndarray, costs: np.ndarray, info: InfoColumns
    ) -> TaskStepResult:
        info["reward_survive"] = is_healthy * self.settings.healthy_reward
        terminated = ~is_healthy & bool(self.settings.terminate_when_unhealthy)
        return TaskStepResult(info["reward_forward"] + info["reward_survive"] - costs, terminated, info)


class HalfCheetah[EnvType: MujocoEnv = MujocoEnv](_Locomotion[EnvType]):
    pass


class Swimmer(_Locomotion):
    n_horizontal_axes = 2


class Walker2d[EnvType: MujocoEnv = MujocoEnv](_Locomotion[EnvType]):
    def compute_observations(self, fields: DataFields) -> np.ndarray:
        observations = super().compute_observations(fields)
        velocities = observations[:, -self.qvel.shape[1] :]
        np.minimum(np.maximum(velocities, -10.0), 10.0, out=velocities)
        return observations

    def _compute_result(self, selection: EnvSelection, costs: np.ndarray, info: InfoColumns) -> TaskStepResult:
        info["z_distance_from_origin"] = self.qpos[selection, 1] - self.env.init_qpos[1]
        return self._compute_result_with_health(self._is_healthy(selection), costs, info)

    def _is_healthy(self, selection: EnvSelection) -> np.ndarray:
        has_healthy_height = _is_in_open_interval(self.qpos[selection, 1], self.settings.healthy_z_range)
        return has_healthy_height & _is_in_open_interval(self.qpos[selection, 2], self.settings.healthy_angle_range)


class Hopper(Walker2d):
    def _is_healthy(self, selection: EnvSelection) -> np.ndarray:
        is_in_range = _is_in_open_interval(self.states[selection, 2:], self.settings.healthy_state_range)
        return super()._is_healthy(selection) & is_in_range.all(axis=1)


class Ant(_Locomotion):
    n_horizontal_axes = 2
    extra_field_names: ClassVar[tuple[str, ...]] = ("xpos", "cfrc_ext")

    def __init__(self, envs: Sequence[MujocoEnv], n_threads: int) -> None:
        super().__init__(envs, n_threads)
        self._main_body_id = self.env.model.body(self.settings.main_body).id

    def compute_observations(self, fields: DataFields) -> np.ndarray:
        observations = super().compute_observations(fields)
        if not self.settings.include_contact_forces:
            return observations
        return np.concatenate([observations, self._clip_contact_forces(fields["cfrc_ext"])[:, 6:]], axis=1)

    def _get_horizontal_positions(self, selection: EnvSelection) -> np.ndarray:
        return self.fields["xpos"][selection, self._main_body_id, :2]

    def _compute_result(self, selection: EnvSelection, costs: np.ndarray, info: InfoColumns) -> TaskStepResult:
        contact_costs = self.settings.contact_cost_weight * self._compute_squared_contact_norms(selection)
        info["reward_contact"] = -contact_costs
        heights, (low, high) = self.qpos[selection, 2], self.settings.healthy_z_range
        is_healthy = np.isfinite(self.states[selection]).all(axis=1) & (low <= heights) & (heights <= high)
        return self._compute_result_with_health(is_healthy, costs + contact_costs, info)

    def _compute_squared_contact_norms(self, selection: EnvSelection) -> np.ndarray:
        return np.square(self._clip_contact_forces(self.fields["cfrc_ext"][selection])).sum(axis=1)

    def _clip_contact_forces(self, forces: np.ndarray) -> np.ndarray:
        return _flatten_rows(forces).clip(*self.settings.contact_force_range)


class Humanoid(_Locomotion):
    n_horizontal_axes = 2
    extra_field_names = ("cinert", "cvel", "qfrc_actuator", "cfrc_ext", "xipos", "ctrl", "ten_length", "ten_velocity")
    array_info_keys = ("tendon_length", "tendon_velocity")

    def compute_observations(self, fields: DataFields) -> np.ndarray:
        settings = self.settings
        optional_parts = (
            (settings.include_inertias, fields["cinert"][:, 1:]),
            (settings.include_body_velocities, fields["cvel"][:, 1:]),
            (settings.include_actuator_forces, fields["qfrc_actuator"][:, 6:]),
            (settings.include_contact_forces, fields["cfrc_ext"][:, 1:]),
        )
        parts = [_flatten_rows(values) for is_included, values in optional_parts if is_included is True]
        return np.concatenate([super().compute_observations(fields), *parts], axis=1)

    def _get_horizontal_positions(self, selection: EnvSelection) -> np.ndarray:
        """Return the horizontal position of the center of mass."""
        if self.stale_model_indices:
            self._masses = np.array([env.model.body_mass for env in self.envs])
        masses = self._masses[selection]
        moments = np.einsum("nb,nbj->nj", masses, self.fields["xipos"][selection])
        return moments[:, :2] / masses.sum(axis=1, keepdims=True)

    def _get_costed_controls(self, selection: EnvSelection, actions: np.ndarray) -> np.ndarray:
        return self.fields["ctrl"][selection]

    def _compute_result(self, selection: EnvSelection, costs: np.ndarray, info: InfoColumns) -> TaskStepResult:
        squared_norms = np.square(_flatten_rows(self.fields["cfrc_ext"][selection])).sum(axis=1)
        contact_costs = (self.settings.contact_cost_weight * squared_norms).clip(*self.settings.contact_cost_range)
        info["reward_contact"] = -contact_costs
        info["tendon_length"] = self.fields["ten_length"][selection].copy()
        info["tendon_velocity"] = self.fields["ten_velocity"][selection].copy()
        is_healthy = _is_in_open_interval(self.qpos[selection, 2], self.settings.healthy_z_range)
        return self._compute_result_with_health(is_healthy, costs + contact_costs, info)


def _flatten_rows(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1)


def _is_in_open_interval(values: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    return (bounds[0] < values) & (values < bounds[1])
