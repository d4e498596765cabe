"""The interfaces to the state and to the bodies of a simulator."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_robust.common.validation import check_choice

#: The ``env_indices`` argument for a single env.
SINGLE_ENV_INDEX = np.zeros(1, dtype=int)


class Simulator(ABC):
    """
    The state of one or more simulations of a task.

    The *coordinates* are the state variables that process noise may change. ``env_indices`` selects simulations, and
    every array has one row per selected simulation.
    """

    #: The reason why the observations cannot be computed from the state, if they cannot.
    observation_error: str | None = None

    @abstractmethod
    def get_observations(self, env_indices: np.ndarray) -> np.ndarray:
        """Return the current observations of the unwrapped envs at ``env_indices``."""

    @abstractmethod
    def add_state_offsets(self, env_indices: np.ndarray, offsets: np.ndarray, max_delta: np.ndarray) -> None:
        """Add ``offsets`` to the coordinates, within their limits. No coordinate changes by more than ``max_delta``."""

    @abstractmethod
    def compute_jacobian(self, env_indices: np.ndarray) -> np.ndarray:
        """Return d(observation)/d(coordinates), of shape ``(n_envs, n_observations, n_coordinates)``."""

    @abstractmethod
    def get_variance_weights(self) -> np.ndarray:
        """
        Return the matrix that maps observation variances to coordinate variances.

        Its shape is ``(n_coordinates, n_observations)``.
        """

    def get_fallback_variances(self) -> np.ndarray | float:
        """Return the variance of each coordinate for which :meth:`get_variance_weights` has a zero row."""
        return 0.0

    def get_coordinate_count(self) -> int:
        """Return the number of coordinates."""
        return len(self.get_variance_weights())


class SimulatorGroup(Simulator):
    """The ``simulators`` of several single envs as one simulator. Every call selects all of them."""

    def __init__(self, simulators: Sequence[Simulator]) -> None:
        self._simulators = simulators

    def get_observations(self, env_indices: np.ndarray) -> np.ndarray:
        return np.concatenate([simulator.get_observations(SINGLE_ENV_INDEX) for simulator in self._simulators])

    def add_state_offsets(self, env_indices: np.ndarray, offsets: np.ndarray, max_delta: np.ndarray) -> None:
        for index, simulator in enumerate(self._simulators):
            simulator.add_state_offsets(SINGLE_ENV_INDEX, offsets[index, None], max_delta[index, None])

    def compute_jacobian(self, env_indices: np.ndarray) -> np.ndarray:
        return np.concatenate([simulator.compute_jacobian(SINGLE_ENV_INDEX) for simulator in self._simulators])

    def get_variance_weights(self) -> np.ndarray:
        return self._simulators[0].get_variance_weights()


class ObservationSource(NamedTuple):
    """The physical quantity that an observation dimension reports."""

    #: One of ``joint_position``, ``joint_velocity``, ``position``, ``orientation``, ``linear_velocity``,
    #: ``angular_velocity``, ``linear_acceleration`` and ``other``.
    quantity: str = "other"
    #: The name of the joint or the sensor, if it has one.
    name: str = ""
    #: The change of the observation per SI unit of the quantity.
    scale: float = 1.0


def add_clipped_offsets(
    values: np.ndarray, offsets: np.ndarray, low: np.ndarray, high: np.ndarray, max_delta: np.ndarray
) -> np.ndarray:
    """
    Return ``values + offsets``, clipped to ``[low, high]``.

    Joint limits are soft constraints, so an element of ``values`` can be outside ``[low, high]``. Clipping changes such
    an element by at most ``max_delta``.
    """
    clipped_values = np.minimum(np.maximum(values + offsets, low), high)
    return np.minimum(np.maximum(clipped_values, values - max_delta), values + max_delta)


class Bodies(ABC):
    """The bodies of one env that accept external forces. Stacked wrappers share one instance."""

    names: Sequence[str]
    #: The weight of the robot, or ``None`` if it is unknown.
    weight: float | None

    def get_robot_names(self) -> Sequence[str]:
        """Return the elements of ``names`` that belong to a robot, and not to its surroundings."""
        return self.names

    def get_weight(self, name: str) -> float | None:
        """Return the weight of the robot that contains the body ``name``. For any other body, return ``weight``."""
        return self.weight

    def check_support(self) -> None:  # noqa: B027
        """Raise ``ValueError`` if the env would discard the forces."""

    def get_free_axes(self, name: str) -> np.ndarray:
        """Return, for x, y and z, whether the body ``name`` can move along that axis."""
        return self._find_free_axes(check_choice("body", name, self.names))

    @abstractmethod
    def _find_free_axes(self, name: str) -> np.ndarray: ...

    @abstractmethod
    def add_forces(self, names: Sequence[str], forces: np.ndarray) -> None:
        """Add world-frame ``forces`` of shape ``(len(names), 3)`` to the bodies ``names`` for the next step."""

    @abstractmethod
    def clear_forces(self) -> None:
        """Remove all forces that :meth:`add_forces` added."""
