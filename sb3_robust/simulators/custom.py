"""Adapters for custom simulators. The unwrapped env implements one protocol for each kind of noise that it supports."""

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol, cast

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from sb3_robust.common.protocols import implements_protocol
from sb3_robust.simulators.base import SINGLE_ENV_INDEX, Bodies, Simulator
from sb3_robust.simulators.named_parameters import NamedParameters, combine_changes
from sb3_robust.simulators.operations import ParameterChange
from sb3_robust.simulators.parameter_source import FieldValues

_FINITE_DIFFERENCE_STEP = 1e-4


class StateAccess(Protocol):
    """The env methods that ``ProcessNoise`` requires. ``state`` is a flat array."""

    def get_sim_state(self) -> ArrayLike: ...

    def set_sim_state(self, state: np.ndarray, /) -> None: ...

    def get_observation(self) -> ArrayLike: ...


class ParameterAccess(Protocol):
    """The env methods that ``DynamicsNoise`` requires."""

    def get_parameters(self) -> Mapping[str, float]: ...

    def set_parameters(self, values: dict[str, float], /) -> None: ...


class ForceSetter(Protocol):
    def set_force(self, body: str, force: np.ndarray, /) -> None:
        """Apply ``force`` to ``body`` until the next call."""


class ForceAccess(ForceSetter, Protocol):
    """The env members that ``Push``, ``Wind`` and ``AdversarialPush`` require."""

    #: For each body name, the axes along which the body moves, such as ``"xz"``.
    bodies: Mapping[str, str]


class HasWeight(Protocol):
    """The env attribute that ``units="weight"`` requires."""

    weight: float


class CustomSimulator(Simulator):
    """The adapter for an env that implements :class:`StateAccess`. Each element of the state array is a coordinate."""

    def __init__(self, env: StateAccess) -> None:
        self.env = env
        self._variance_weights: np.ndarray | None = None

    def get_coordinate_count(self) -> int:
        return len(self._get_state())

    def get_variance_weights(self) -> np.ndarray:
        if self._variance_weights is None:
            self._variance_weights = np.square(np.linalg.pinv(self.compute_jacobian(SINGLE_ENV_INDEX)[0], rcond=1e-6))
        return self._variance_weights

    def get_observations(self, env_indices: np.ndarray) -> np.ndarray:
        return np.array(self.env.get_observation())[None]

    def add_state_offsets(self, env_indices: np.ndarray, offsets: np.ndarray, max_delta: np.ndarray) -> None:
        state = self._get_state()
        self.env.set_sim_state(state + offsets[0])
        # The env may clip `state + offsets[0]` to `state`, so raise `RuntimeError` only if the Jacobian is also zero.
        if offsets.any() and np.array_equal(state, self._get_state()) and not self.compute_jacobian(env_indices).any():
            raise RuntimeError(
                f"{type(self.env).__name__}.set_sim_state has no effect: expected get_sim_state() to return "
                f"{state + offsets[0]}, got {state}"
            )

    def compute_jacobian(self, env_indices: np.ndarray) -> np.ndarray:
        state, observations = self._get_state(), []
        # The last `direction` is zero, which restores the state.
        for direction in (*np.eye(len(state)), 0.0):
            self.env.set_sim_state(state + _FINITE_DIFFERENCE_STEP * direction)
            observations.append(self.get_observations(env_indices)[0].astype(float))
        return (np.array(observations[:-1]) - observations[-1]).T[None] / _FINITE_DIFFERENCE_STEP

    def _get_state(self) -> np.ndarray:
        return np.array(self.env.get_sim_state(), dtype=float)


class CustomParameters(NamedParameters[gym.Env]):
    """The adapter for an env that implements :class:`ParameterAccess`."""

    def __init__(self, env: gym.Env) -> None:
        self._access = cast(ParameterAccess, env)
        super().__init__(env, self._access.get_parameters())

    def has_effect(self, name: str, operation: str, values: Sequence[float]) -> bool:
        return operation != "scale" or bool(np.any(self._access.get_parameters()[name]))

    def compute_fields(self, changes: Sequence[ParameterChange]) -> FieldValues:
        return {
            name: combine_changes(value, [change for change in changes if change.name == name])
            for name, value in self._read_fields([change.name for change in changes]).items()
        }

    def _read_fields(self, fields: Collection[str]) -> FieldValues:
        values = self._access.get_parameters()
        return {name: copy.copy(values[name]) for name in fields}

    def _write_fields(self, values: FieldValues) -> None:
        self._access.set_parameters({**self._access.get_parameters(), **copy.deepcopy(values)})
        for name, actual in self._read_fields(values).items():
            if not np.allclose(actual, values[name]):
                raise RuntimeError(
                    f"{type(self.env).__name__}.set_parameters did not set {name!r}: "
                    f"expected {values[name]}, got {actual}"
                )


class CustomBodies(Bodies):
    def __init__(self, env: ForceAccess) -> None:
        self.env, self.names = env, list(env.bodies)
        self.weight = env.weight if implements_protocol(env, HasWeight) else None
        self._total_forces: dict[str, np.ndarray] = {}

    def _find_free_axes(self, name: str) -> np.ndarray:
        return np.array([axis in self.env.bodies[name] for axis in "xyz"])

    def add_forces(self, names: Sequence[str], forces: np.ndarray) -> None:
        for name, force in zip(names, forces, strict=True):
            self._total_forces[name] = self._total_forces.get(name, 0.0) + force
            self.env.set_force(name, self._total_forces[name])

    def clear_forces(self) -> None:
        for name in self._total_forces:
            self.env.set_force(name, np.zeros(3))
        self._total_forces.clear()
