"""Measurement of the physical quantity that each observation dimension of a MuJoCo env reports."""

from collections.abc import Iterator

import gymnasium as gym
import mujoco
import numpy as np

from sb3_robust.common.spaces import flatten_observation
from sb3_robust.simulators.base import ObservationSource
from sb3_robust.simulators.mujoco.access import MujocoHost
from sb3_robust.simulators.mujoco.robot import get_floating_base_dofs, get_robot_dofs
from sb3_robust.simulators.mujoco.sandbox import cache_by_fingerprint, sample_actions, sandbox
from sb3_robust.simulators.snapshot import AttributeSnapshot

_N_STEPS, _STATE_NOISE, _N_CANDIDATES, _MAX_RELATIVE_ERROR = 60, 0.01, 8, 0.1
_Joint, _Sensor = mujoco.mjtJoint, mujoco.mjtSensor
#: For each sensor type, its quantity, and the change of its value per SI unit of that quantity.
_SENSOR_QUANTITIES = {
    int(sensor_type): (quantity, scale)
    for quantity, scale, *sensor_types in (
        ("joint_position", 1.0, _Sensor.mjSENS_JOINTPOS),
        ("joint_velocity", 1.0, _Sensor.mjSENS_JOINTVEL, _Sensor.mjSENS_BALLANGVEL),
        ("position", 1.0, _Sensor.mjSENS_FRAMEPOS, _Sensor.mjSENS_SUBTREECOM),
        ("orientation", 1.0, _Sensor.mjSENS_FRAMEXAXIS, _Sensor.mjSENS_FRAMEYAXIS, _Sensor.mjSENS_FRAMEZAXIS),
        ("orientation", 0.5, _Sensor.mjSENS_FRAMEQUAT, _Sensor.mjSENS_BALLQUAT),
        ("linear_velocity", 1.0, _Sensor.mjSENS_VELOCIMETER, _Sensor.mjSENS_FRAMELINVEL, _Sensor.mjSENS_SUBTREELINVEL),
        ("angular_velocity", 1.0, _Sensor.mjSENS_GYRO, _Sensor.mjSENS_FRAMEANGVEL),
        ("linear_acceleration", 1.0, _Sensor.mjSENS_ACCELEROMETER, _Sensor.mjSENS_FRAMELINACC),
    )
    for sensor_type in sensor_types
}


@cache_by_fingerprint
def measure_observation_sources(env: MujocoHost) -> list[ObservationSource | None]:
    """
    Return the source of each flat observation dimension, or ``None`` if it does not depend on the simulation.

    Two rollouts have the same seed and actions, and the state of the second is perturbed. In their difference,
    commands, previous actions, offsets and the env's own noise cancel. The remainder is matched to simulator signals.
    """
    observations, signals, signal_sources = _record_rollout(env, 0.0)
    perturbed_observations, perturbed_signals, _ = _record_rollout(env, _STATE_NOISE)
    changes, signal_changes = perturbed_observations - observations, perturbed_signals - signals
    sources: list[ObservationSource | None] = [None] * changes.shape[1]
    unmatched = np.flatnonzero(changes.any(axis=0)).tolist()
    # An observation history contains the signals of earlier steps.
    for lag in range(_N_STEPS // 2):
        matches = _match_signals(changes[lag:, unmatched], signal_changes[: _N_STEPS - lag])
        for column, (signal_index, ratio) in matches.items():
            source = signal_sources[signal_index]
            sources[unmatched[column]] = source._replace(scale=float(f"{abs(ratio) * source.scale:.4g}"))
        unmatched = [dimension for column, dimension in enumerate(unmatched) if column not in matches]
        if not matches:
            break
    for dimension in unmatched:
        sources[dimension] = ObservationSource()
    return sources


def _match_signals(changes: np.ndarray, signal_changes: np.ndarray) -> dict[int, tuple[int, float]]:
    """Return, for each column of ``changes`` that is a multiple of a signal, that signal's index and the multiple."""
    # Signs and medians are insensitive to the steps at which the env clips a value.
    sign_agreements = np.abs(np.sign(changes).T @ np.sign(signal_changes))
    with np.errstate(divide="ignore", invalid="ignore"):
        correlations = np.abs(changes.T @ signal_changes) / np.linalg.norm(signal_changes, axis=0)
        rankings = [np.argsort(-scores, axis=1, kind="stable") for scores in (sign_agreements, correlations)]
        candidates = np.sort(np.hstack([ranking[:, :_N_CANDIDATES] for ranking in rankings]))
        ratios = changes[..., None] / signal_changes[:, candidates]
        median_ratios = np.median(ratios, axis=0)
        errors = np.nan_to_num(np.median(np.abs(ratios / median_ratios - 1.0), axis=0), nan=1.0, posinf=1.0).round(4)
    return {
        column: (int(candidates[column, best]), float(median_ratios[column, best]))
        for column, best in enumerate(errors.argmin(axis=1))
        if errors[column, best] < _MAX_RELATIVE_ERROR
    }


def _record_rollout(env: MujocoHost, state_noise: float) -> tuple[np.ndarray, np.ndarray, list[ObservationSource]]:
    """Return the observations and the signals of each step, and the source of each signal."""
    rng, observations, signals = np.random.default_rng(0), [], []
    with sandbox(env):
        env.reset(seed=0)
        model = env.model
        is_robot_dof = np.isin(np.arange(model.nv), get_robot_dofs(model))
        running_attributes, is_done = AttributeSnapshot(env), False
        for action in sample_actions(env, _N_STEPS):
            displacements, velocity_offsets = state_noise * rng.standard_normal((2, model.nv)) * is_robot_dof
            mujoco.mj_integratePos(model, env.data.qpos, displacements, 1.0)
            env.data.qvel[:] += velocity_offsets
            if not is_done:
                running_attributes = AttributeSnapshot(env)
            # The episode continues past its termination, since resets at different steps would change the commands.
            try:
                result = env.step(action)
            except AssertionError, RuntimeError, ValueError, gym.error.Error:
                if not is_done:
                    raise
                running_attributes.restore()
                result = env.step(action)
            is_done = is_done or result[2] or result[3]
            observations.append(flatten_observation(result[0]).astype(float))
            groups = list(_iter_signals(model, env.data))
            signals.append(np.concatenate([values for values, _ in groups], axis=None))
    return np.array(observations), np.array(signals), [source for values, source in groups for _ in values.flat]


def _iter_signals(model: mujoco.MjModel, data: mujoco.MjData) -> Iterator[tuple[np.ndarray, ObservationSource]]:
    """Yield the signals that envs commonly observe. The ``scale`` of a source is the signal's change per SI unit."""
    is_base = np.isin(model.jnt_dofadr, get_floating_base_dofs(model))
    for joint_id, joint_type in enumerate(model.jnt_type.tolist()):
        name, qpos, qvel = (joint := data.joint(joint_id)).name, joint.qpos, joint.qvel
        if joint_type == int(_Joint.mjJNT_FREE):
            mujoco.mju_quat2Mat(rotation := np.empty(9), qpos[3:])
            yield qpos[:3], ObservationSource("position", name)
            yield qpos[3:], ObservationSource("orientation", name, 0.5)
            yield rotation, ObservationSource("orientation", name)
            yield np.array([qvel[:3], qvel[:3] @ rotation.reshape(3, 3)]), ObservationSource("linear_velocity", name)
            yield np.array([qvel[3:], rotation.reshape(3, 3) @ qvel[3:]]), ObservationSource("angular_velocity", name)
            continue
        is_hinge, quantities = joint_type == int(_Joint.mjJNT_HINGE), ("joint_position", "joint_velocity")
        if is_base[joint_id]:
            quantities = ("orientation", "angular_velocity") if is_hinge else ("position", "linear_velocity")
        positions = np.array([qpos, np.sin(qpos), np.cos(qpos)]) if is_hinge else qpos
        yield positions, ObservationSource(quantities[0], name, 0.5 if joint_type == int(_Joint.mjJNT_BALL) else 1.0)
        yield qvel, ObservationSource(quantities[1], name)
    for sensor_id, sensor_type in enumerate(model.sensor_type.tolist()):
        quantity, scale = _SENSOR_QUANTITIES.get(sensor_type, ("other", 1.0))
        yield (sensor := data.sensor(sensor_id)).data, ObservationSource(quantity, sensor.name, scale)
    yield np.concatenate([data.xpos, data.site_xpos]), ObservationSource("position")
    yield np.concatenate([data.xmat, data.site_xmat]), ObservationSource("orientation")
    yield data.xquat, ObservationSource("orientation", scale=0.5)
