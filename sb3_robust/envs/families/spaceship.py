"""The Spaceship family of Raileanu et al. (2020)."""

from collections.abc import Mapping

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from sb3_robust.envs.base import ArrayEnv, HeuristicPolicy, TaskState, TaskStepResult, create_unbounded_box
from sb3_robust.envs.families.directions import DEGREES_BETWEEN_MEMBERS, create_direction_family
from sb3_robust.families import EnvFamilyMixin

_ROOM_SIZE = 5.0
_START_POSITION, _TARGET_POSITION = (2.5, 0.2), np.array([2.5, 5.0])
_CHARGE_POSITIONS = np.array([[0.0, 0.0], [0.0, 5.0]])
_CHARGE_NORM, _COLLISION_RADIUS = 1.5, 0.2
_STEP_SIZE, _FIELD_STRENGTH, _MAX_THRUST, _MAX_STEPS = 0.045, 5.0, 3.0, 50


class SpaceshipEnv(EnvFamilyMixin, ArrayEnv):
    """
    A ship crosses a room in the field of two electric charges, and observes its position.

    The values of the charges depend on the family member.

    The episode terminates when the ship leaves the room, comes within 0.2 of a charge, or has taken 50 steps. The only
    reward is at termination: ``exp(-3 * distance)``, where ``distance`` is the ship's distance to the center of the top
    wall.

    :param split: Whether each episode samples a member from ``"train"`` or from ``"test"``.
    :param member: The index of a member to use in all episodes, instead of sampling from ``split``.
    """

    def __init__(self, split: str = "train", member: int | None = None) -> None:
        self.family = create_direction_family(split, member)
        self.state = TaskState()
        self.action_space = spaces.Box(-_MAX_THRUST, _MAX_THRUST, (2,), np.float32)
        self.observation_space = create_unbounded_box(2, np.float32)

    @property
    def heuristics(self) -> Mapping[str, HeuristicPolicy]:
        return {
            "steering, blind to the field": _compute_direct_thrust,
            "steering, knowing the field": _compute_compensated_thrust,
        }

    def apply_member_settings(self, degrees: float) -> None:  # type: ignore[override]
        self.state.set_single_env_arrays(degrees=degrees)

    def create_initial_state(self) -> dict[str, ArrayLike]:
        angle = np.radians(self.state.degrees[0] + self.np_random.uniform(0.0, DEGREES_BETWEEN_MEMBERS))
        charges = _CHARGE_NORM * np.array([np.cos(angle), np.sin(angle)])
        return {"position": _START_POSITION, "charges": charges, "step_count": 0}

    def step_batch(self, state: TaskState, env_indices: np.ndarray, actions: np.ndarray) -> TaskStepResult:
        thrusts = np.minimum(np.maximum(actions, -_MAX_THRUST), _MAX_THRUST)
        positions = state.position[env_indices] + _STEP_SIZE * (thrusts + _compute_field_forces(state, env_indices))
        state.position[env_indices] = positions
        state.step_count[env_indices] += 1
        is_outside = ((positions < 0.0) | (positions > _ROOM_SIZE)).any(axis=1)
        has_collided = (_compute_norms(positions[:, None] - _CHARGE_POSITIONS) < _COLLISION_RADIUS).any(axis=1)
        terminated = is_outside | has_collided | (state.step_count[env_indices] >= _MAX_STEPS)
        return TaskStepResult(terminated * np.exp(-3.0 * _compute_norms(positions - _TARGET_POSITION)), terminated, {})

    def get_observations(self, state: TaskState, env_indices: np.ndarray) -> np.ndarray:
        return state.position[env_indices].astype(np.float32)


def _compute_direct_thrust(state: TaskState, env_indices: np.ndarray) -> np.ndarray:
    """Return the unclipped thrust that would move the ship to ``_TARGET_POSITION`` in one step in a zero field."""
    # The offset of 1e-4 moves the ship outside the room, which terminates the episode.
    return (_TARGET_POSITION + np.array([0.0, 1e-4]) - state.position[env_indices]) / _STEP_SIZE


def _compute_compensated_thrust(state: TaskState, env_indices: np.ndarray) -> np.ndarray:
    return _compute_direct_thrust(state, env_indices) - _compute_field_forces(state, env_indices)


def _compute_field_forces(state: TaskState, env_indices: np.ndarray) -> np.ndarray:
    offsets = state.position[env_indices, None] - _CHARGE_POSITIONS
    weights = state.charges[env_indices] / (_compute_norms(offsets) ** 3 + 0.1)
    return _FIELD_STRENGTH * (weights[..., None] * offsets).sum(axis=1)


def _compute_norms(vectors: np.ndarray) -> np.ndarray:
    return np.hypot(vectors[..., 0], vectors[..., 1])
