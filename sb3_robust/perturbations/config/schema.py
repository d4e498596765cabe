"""The parsed form of a perturbation config, and its conversion to the dimensions and the steps of an env."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import combinations
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_robust.agents.dict_observations import unflatten_dict
from sb3_robust.common.spaces import get_flat_size, get_subspaces
from sb3_robust.common.validation import check_choice
from sb3_robust.perturbations.parameter_range import ParameterRange
from sb3_robust.simulators import get_control_period

SCHEMA_VERSION = 1
#: For each distribution of sensor noise, the attack that samples from it.
SENSOR_ATTACKS = {"uniform": "random", "gaussian": "gaussian"}
#: A config, the path of its YAML file, or the content of that file as a dict.
type PerturbationSource = PerturbationConfig | str | os.PathLike | Mapping[str, Any]


@dataclass(frozen=True)
class SensorGroup:
    """Observation dimensions that measure one physical quantity."""

    #: The indices in the flattened observation, or in its entry ``key``. ``None`` selects all dimensions.
    #: :meth:`PerturbationConfig.get_sensor_indices` returns the indices in the whole observation.
    indices: tuple[int, ...] | None = None
    #: The bound or the standard deviation of the noise at each step, in physical units.
    noise: float = 0.0
    #: The bound or the standard deviation of the offset of each episode, in physical units.
    bias: float = 0.0
    distribution: str = "uniform"
    #: Observation units per physical unit: one number, or one number per index.
    scale: float | tuple[float, ...] = 1.0
    #: The key in a ``Dict`` observation.
    key: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the entry of this group in a config file, without the optional keys that have their defaults."""
        entry = {
            "key": self.key,
            "indices": self.indices and format_indices(self.indices),
            "noise": self.noise,
            "bias": self.bias,
            "distribution": self.distribution,
            "scale": list(self.scale) if isinstance(self.scale, tuple) else self.scale,
        }
        return {key: value for key, value in entry.items() if key == "noise" or value != getattr(SensorGroup, key)}


@dataclass(frozen=True)
class Latency:
    """The range from which a delay is sampled for each episode. ``units`` is ``"seconds"`` or ``"steps"``."""

    low: float
    high: float
    units: str

    def check_episode_length(self, env: gym.Env) -> None:
        """Raise ``ValueError`` if the delay can exceed an episode of ``env``, as milliseconds read as seconds do."""
        max_steps = env.spec and env.spec.max_episode_steps
        step_length = 1.0 if self.units == "steps" else get_control_period(env.unwrapped)
        if max_steps and step_length and self.high > (length := max_steps * step_length):
            raise ValueError(
                f"delay must be at most the length of an episode, {length:g} {self.units}, got {self.high:g}"
            )


@dataclass(frozen=True)
class Pushes:
    """Random pushes on ``body``. ``force`` is the maximum Euclidean norm in newtons."""

    body: str
    force: float
    duration: float
    #: The mean time from the start of a push to the start of the next.
    interval: float
    #: The units of ``duration`` and ``interval``: ``"seconds"`` or ``"steps"``.
    units: str = "seconds"

    def compute_push_settings(self, env: gym.Env) -> dict[str, Any]:
        """Return the keyword arguments of the ``Push`` wrapper that applies these pushes to ``env``."""
        step_length = 1.0 if self.units == "steps" else get_control_period(env.unwrapped)
        if step_length is None:
            raise ValueError(f"pushes must have 'units: steps', since {env.unwrapped} has no control period")
        if (n_steps := round(self.duration / step_length)) < 1:
            raise ValueError(f"pushes.duration must be at least one step ({step_length:g} s), got {self.duration:g}")
        if self.interval < step_length and not math.isclose(self.interval, step_length):
            raise ValueError(f"pushes.interval must be at least one step ({step_length:g} s), got {self.interval:g}")
        return {
            "bodies": self.body,
            "epsilon": self.force,
            "probability": min(step_length / self.interval, 1.0),
            "duration": n_steps,
            "norm": "l2",
        }


@dataclass(frozen=True)
class PerturbationConfig:
    """A validated perturbation config. :func:`load_perturbations` creates it from a file or a dict."""

    parameters: dict[str, ParameterRange] = field(default_factory=dict)
    sensors: dict[str, SensorGroup] = field(default_factory=dict)
    action_latency: Latency | None = None
    sensor_latency: Latency | None = None
    pushes: Pushes | None = None
    info_keys: tuple[str, ...] = ()
    #: The name of the config's file, for error messages.
    file_name: str | None = field(default=None, compare=False, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the config's file, as built-in types. :func:`load_perturbations` accepts the result."""
        latencies = {"action": self.action_latency, "sensor": self.sensor_latency}
        sections = {
            "version": SCHEMA_VERSION,
            "parameters": {name: _format_range(bounds) for name, bounds in self.parameters.items()},
            "sensors": {name: group.to_dict() for name, group in self.sensors.items()},
            "latency": {name: {delay.units: [delay.low, delay.high]} for name, delay in latencies.items() if delay},
            "pushes": self.pushes and asdict(self.pushes),
            "info": list(self.info_keys),
        }
        return {name: section for name, section in sections.items() if section}

    def get_sensor_indices(self, space: spaces.Space) -> dict[str, np.ndarray]:
        """Return the indices of each sensor group in a flattened observation of ``space``."""
        indices = {name: _find_flat_indices(f"sensors.{name}", group, space) for name, group in self.sensors.items()}
        for first_name, second_name in combinations(indices, 2):
            if len(shared_indices := np.intersect1d(indices[first_name], indices[second_name])):
                raise ValueError(
                    f"sensors.{first_name} and sensors.{second_name} must not overlap, "
                    f"got index {shared_indices[0]} of the flattened observation in both"
                )
        return indices

    def compute_sensor_mask(self, space: spaces.Space) -> np.ndarray:
        """Return, for each dimension of a flattened observation of ``space``, whether it is in a sensor group."""
        mask = np.zeros(count_dimensions(space), dtype=bool)
        for indices in self.get_sensor_indices(space).values():
            mask[indices] = True
        return mask

    def compute_sensor_magnitudes(self, space: spaces.Space, setting: str, distribution: str) -> np.ndarray:
        """
        Return ``setting``, ``"noise"`` or ``"bias"``, in observation units for each flattened dimension of ``space``.

        The result is zero outside of the groups that have ``distribution``.
        """
        magnitudes = np.zeros(count_dimensions(space))
        for name, indices in self.get_sensor_indices(space).items():
            if (group := self.sensors[name]).distribution == distribution:
                magnitudes[indices] = getattr(group, setting) * np.array(group.scale)
        return magnitudes


@contextmanager
def add_file_name_to_errors(file_name: str | None) -> Iterator[None]:
    """Prefix the message of a ``ValueError`` with ``file_name``, unless it is ``None``."""
    try:
        yield
    except ValueError as error:
        if file_name is None:
            raise
        raise ValueError(f"{file_name}: {error}") from error


def count_dimensions(space: spaces.Space) -> int:
    """Return the length of a flattened observation of ``space``, a ``Box`` or a ``Dict`` of arrays."""
    subspaces = get_subspaces(space)
    if not isinstance(space, spaces.Box | spaces.Dict) or any(subspace.shape is None for subspace in subspaces):
        raise ValueError(f"sensors require a Box observation space or a Dict of arrays, got {space}")
    return get_flat_size(space)


def _find_flat_indices(name: str, group: SensorGroup, space: spaces.Space) -> np.ndarray:
    flat_indices = np.arange(count_dimensions(space))
    if isinstance(space, spaces.Dict):
        if group.key is None:
            raise ValueError(f"{name} must have a key, since the observation is a Dict of {', '.join(space.keys())}")
        key = check_choice(f"observation key in {name}", group.key, list(space.keys()))
        if (group.noise or group.bias) and np.dtype(space[key].dtype).kind != "f":
            raise ValueError(
                f"{name} requires a floating-point entry for its noise and bias, got {key!r}: {space[key]}"
            )
        flat_indices = unflatten_dict(space, flat_indices)[key].ravel()
    elif group.key is not None:
        raise ValueError(f"{name}.key requires a Dict observation space, got {space}")
    if group.indices is not None:
        if max(group.indices) >= len(flat_indices):
            raise ValueError(
                f"{name}.indices must be less than {len(flat_indices)}, the number of dimensions, "
                f"got {format_indices(group.indices)}"
            )
        flat_indices = flat_indices[list(group.indices)]
    if isinstance(group.scale, tuple) and len(group.scale) != len(flat_indices):
        raise ValueError(
            f"{name}.scale must be one number, or {len(flat_indices)} numbers, one per index, got {list(group.scale)}"
        )
    return flat_indices


def format_indices(indices: Sequence[int]) -> str | list[int | str]:
    """Return ``indices`` with each run of consecutive indices replaced by ``"start:stop"``."""
    runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
    items: list[int | str] = [int(run[0]) if len(run) == 1 else f"{run[0]}:{run[-1] + 1}" for run in runs]
    return items[0] if len(items) == 1 and isinstance(items[0], str) else items


def _format_range(bounds: ParameterRange) -> object:
    entry = {key: value for key, value in bounds.to_dict().items() if value != ParameterRange.distribution}
    return entry if len(entry) > 1 else entry["range"]
