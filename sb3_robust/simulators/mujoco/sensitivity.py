"""Measurement of how the observation of a MuJoCo env depends on its state."""

import mujoco
import numpy as np

from sb3_robust.common.spaces import flatten_observation
from sb3_robust.simulators.mujoco.access import MujocoHost
from sb3_robust.simulators.mujoco.coordinates import StateCoordinates, get_position_indices, is_rotation_dof
from sb3_robust.simulators.mujoco.kinematics import DerivedFields, get_state, set_state
from sb3_robust.simulators.mujoco.observation_reader import ObservationReader
from sb3_robust.simulators.mujoco.robot import get_floating_base_dofs, get_robot_dofs
from sb3_robust.simulators.mujoco.sandbox import (
    cache_by_fingerprint,
    iter_random_steps,
    reset_if_done,
    sample_actions,
    sandbox,
)
from sb3_robust.simulators.mujoco.task_metadata import get_task_metadata

_N_SAMPLE_STATES, _SAMPLE_OFFSET, _N_ROLLOUT_STEPS = 3, 0.3, 100
_HINGE_JOINT, _SLIDE_JOINT = int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)


class StateSensitivity:
    """
    The coordinates of an env's robot, and the derivatives of the observation with respect to them.

    The constructor differentiates the observation at a few random states. Derivatives that are equal at all of them
    are stored, so that only the others need finite differences later. Call it through :func:`get_sensitivity`.
    """

    def __init__(self, env: MujocoHost) -> None:
        model, reader = env.model, ObservationReader(env)
        robot_dofs = get_robot_dofs(model)
        if not len(robot_dofs):
            raise ValueError(f"Process noise requires a joint, but the model of {type(env).__name__} has none")
        is_fixed = np.isin(get_position_indices(model)[robot_dofs], get_task_metadata(env).fixed_positions)
        self.coordinates = StateCoordinates(model, robot_dofs[~is_fixed], robot_dofs)
        states, observations, jacobians = self._sample_jacobians(reader)

        # Unless it is observed, the horizontal position of a floating base only measures the robot's progress.
        tangent_indices = self.coordinates.tangent_indices
        is_kept = jacobians.any(axis=(0, 1)) | ~np.isin(tangent_indices, _get_horizontal_dofs(model))
        position_dofs = np.sort(tangent_indices[is_kept & (tangent_indices < model.nv)])
        self.coordinates, jacobians = StateCoordinates(model, position_dofs, robot_dofs), jacobians[..., is_kept]

        #: The matrix that maps observation variances to the variances of the coordinates that are observed directly.
        self.variance_weights = _compute_variance_weights(jacobians)
        #: For each quaternion that is observed unchanged: its start index, its first coordinate and its dimensions.
        self._quaternion_copies: list[tuple[int, int, np.ndarray]] = []
        for start, column in self.coordinates.quaternions:
            is_copy = np.isclose(states[:, start : start + 4, None], observations[:, None], rtol=1e-6).all(axis=0)
            if is_copy.any(axis=1).all():
                self._quaternion_copies.append((start, column, dimensions := is_copy.argmax(axis=1)))
                jacobians[:, dimensions, column : column + 3] = 0.0
                # A small rotation about an axis changes the quaternion component of that axis by half the angle.
                self.variance_weights[column : column + 3] = 4.0 * np.eye(observations.shape[1])[dimensions[1:]]
        self._constant_jacobian = jacobians[0]
        is_constant = np.isclose(jacobians, jacobians[0], rtol=10 * self._step_size, atol=10 * self._step_size)
        #: The coordinates for which :meth:`compute_jacobian` leaves the derivatives to :meth:`differentiate`.
        self.nonlinear_coordinates = np.flatnonzero(~is_constant.all(axis=(0, 1)))
        #: The variance under random actions of each coordinate that is not observed directly, and otherwise zero.
        self.fallback_variances = self._measure_variances(env) * ~self.variance_weights.any(axis=1)
        #: Whether the observation, the reward or the ``info`` depends on the derived fields.
        self.uses_derived_fields = _run_steps(reader, 0.0) != _run_steps(reader, 0.1)

    def compute_jacobian(self, states: np.ndarray) -> np.ndarray:
        """Return d(observation)/d(coordinates) at ``states``, valid except for :attr:`nonlinear_coordinates`."""
        jacobian = np.tile(self._constant_jacobian, (len(states), 1, 1))
        for start, column, dimensions in self._quaternion_copies:
            w, x, y, z = states[:, start : start + 4].T
            derivatives = 0.5 * np.array([[-x, -y, -z], [w, -z, y], [z, w, -x], [-y, x, w]])
            jacobian[:, dimensions, column : column + 3] = derivatives.transpose(2, 0, 1)
        return jacobian

    def differentiate(self, reader: ObservationReader, columns: np.ndarray) -> np.ndarray:
        """Return the ``columns`` of the Jacobian at the current state. This recomputes the derived fields."""
        env = reader.env
        state, offsets = get_state(env.data), self._step_size * np.eye(len(self.coordinates))[columns]
        observations = []
        for shifted_state in (*self.coordinates.add_offsets(state[None], offsets), state):
            set_state(env.model, env.data, shifted_state)
            observations.append(reader.read().astype(float))
        return (np.array(observations[:-1]) - observations[-1]).T / self._step_size

    def _sample_jacobians(self, reader: ObservationReader) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return random states, their observations and their Jacobians, which are zero if ``reader`` cannot read."""
        env, rng, n_coordinates, samples = reader.env, np.random.default_rng(0), len(self.coordinates), []
        with sandbox(env):
            env.reset(seed=0)
            with reader.record_calls():
                observation = flatten_observation(env.step(*sample_actions(env, 1))[0])
            # Small velocities avoid the range in which an env clips them.
            env.data.qvel[:] = 0.0
            offsets = rng.uniform(-_SAMPLE_OFFSET, _SAMPLE_OFFSET, (_N_SAMPLE_STATES, n_coordinates))
            for state in self.coordinates.add_offsets(get_state(env.data)[None], offsets):
                if reader.behavior.error:
                    self._step_size, jacobian = 1.0, np.zeros((len(observation), n_coordinates))
                else:
                    set_state(env.model, env.data, state)
                    observation = reader.read().astype(float)
                    self._step_size = 1e-3 if np.array_equal(observation, observation.astype(np.float32)) else 1e-7
                    jacobian = self.differentiate(reader, np.arange(n_coordinates))
                samples.append((state, observation, jacobian))
        states, observations, jacobians = map(np.array, zip(*samples, strict=True))
        # Rounding removes the error of the finite differences, so that a copied coordinate has the derivative 1.
        return states, observations, jacobians.round(round(-np.log10(self._step_size)) - (self._step_size < 1e-3))

    def _measure_variances(self, env: MujocoHost) -> np.ndarray:
        samples = np.zeros((_N_ROLLOUT_STEPS, 2, env.model.nv))
        with sandbox(env):
            for sample, _ in zip(samples, iter_random_steps(env, _N_ROLLOUT_STEPS), strict=True):
                mujoco.mj_differentiatePos(env.model, sample[0], 1.0, env.model.qpos0, env.data.qpos)
                sample[1] = env.data.qvel
        return samples.var(axis=0).ravel()[self.coordinates.tangent_indices]


get_sensitivity = cache_by_fingerprint(StateSensitivity)


def _get_horizontal_dofs(model: mujoco.MjModel) -> np.ndarray:
    """Return the degrees of freedom that move a floating base horizontally."""
    dofs = get_floating_base_dofs(model)
    dofs = dofs[~is_rotation_dof(model)[dofs] & (model.jnt_type[model.dof_jntid[dofs]] != _HINGE_JOINT)]
    joint_ids = model.dof_jntid[dofs]
    is_slide, is_horizontal_axis = model.jnt_type[joint_ids] == _SLIDE_JOINT, model.jnt_axis[joint_ids, 2] == 0
    return dofs[np.where(is_slide, is_horizontal_axis, dofs - model.jnt_dofadr[joint_ids] < 2)]


def _compute_variance_weights(jacobians: np.ndarray) -> np.ndarray:
    """
    Relate each coordinate to the observation dimensions that depend on no other coordinate.

    The variance of the coordinate is the sum of their variances over the sum of their squared derivatives. That ratio
    undoes a constant scale, and is ``var(sin) + var(cos)`` for an angle that is observed as a sine and a cosine.
    """
    squared_derivatives = np.square(jacobians).mean(axis=0).T
    is_direct = (squared_derivatives > 0) & (np.count_nonzero(squared_derivatives, axis=0) == 1)
    totals = (squared_derivatives * is_direct).sum(axis=1, keepdims=True)
    return is_direct / np.where(totals > 0, totals, 1.0)


def _run_steps(reader: ObservationReader, derived_noise: float) -> str:
    """Return the text of the results of a few steps, with ``derived_noise`` added to the derived fields after each."""
    env, rng, results = reader.env, np.random.default_rng(0), []
    with sandbox(env):
        env.reset(seed=0)
        for action in sample_actions(env, 3):
            with reader.record_calls():
                results.append(repr((result := env.step(action))[1:]))
            values = (fields := DerivedFields(env.data)).read()
            fields.write(values + derived_noise * rng.random(len(values)))
            if not reader.behavior.error:
                results.append(reader.read().tobytes().hex())
            reset_if_done(env, result)
    return "".join(results)
