"""Adapters for CartPole and Pendulum."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv, PendulumEnv

from sb3_robust.common.gymnasium_internals import compute_observation
from sb3_robust.simulators.base import Simulator, add_clipped_offsets
from sb3_robust.simulators.named_parameters import NamedParameters, combine_changes
from sb3_robust.simulators.operations import ParameterChange
from sb3_robust.simulators.parameter_source import FieldValues


class _ClassicControlSimulator(Simulator):
    def __init__(self, env: CartPoleEnv | PendulumEnv, limits: np.ndarray) -> None:
        self.env, self._limits = env, limits

    def add_state_offsets(self, env_indices: np.ndarray, offsets: np.ndarray, max_delta: np.ndarray) -> None:
        self.env.state = add_clipped_offsets(
            np.asarray(self.env.state), offsets[0], -self._limits, self._limits, max_delta[0]
        )


class CartPoleSimulator(_ClassicControlSimulator):
    """The coordinates are the cart position and velocity, and the pole angle and angular velocity."""

    def __init__(self, env: CartPoleEnv) -> None:
        assert isinstance(env.observation_space, gym.spaces.Box)
        super().__init__(env, env.observation_space.high)

    def get_observations(self, env_indices: np.ndarray) -> np.ndarray:
        return np.array([self.env.state], dtype=np.float32)

    def compute_jacobian(self, env_indices: np.ndarray) -> np.ndarray:
        return np.eye(4)[None]

    def get_variance_weights(self) -> np.ndarray:
        return np.eye(4)


class PendulumSimulator(_ClassicControlSimulator):
    """The coordinates are the angle, which is observed as its cosine and sine, and the angular velocity."""

    def __init__(self, env: PendulumEnv) -> None:
        super().__init__(env, np.array([np.inf, env.max_speed]))

    def get_observations(self, env_indices: np.ndarray) -> np.ndarray:
        return compute_observation(self.env)[None]

    def compute_jacobian(self, env_indices: np.ndarray) -> np.ndarray:
        angle = np.asarray(self.env.state)[0]
        return np.array([[[-np.sin(angle), 0.0], [np.cos(angle), 0.0], [0.0, 1.0]]])

    def get_variance_weights(self) -> np.ndarray:
        return np.array([[1.0, 1.0, 0.0], [0.0, 0.0, 1.0]])


class _ClassicControlParameters[EnvType: gym.Env](NamedParameters[EnvType]):
    #: For each parameter, the env attributes that it changes.
    attributes: ClassVar[dict[str, tuple[str, ...]]]

    def __init__(self, env: EnvType) -> None:
        super().__init__(env, self.attributes)

    def has_effect(self, name: str, operation: str, values: Sequence[float]) -> bool:
        return True

    def compute_fields(self, changes: Sequence[ParameterChange]) -> dict[str, float]:
        changes_by_attribute = defaultdict(list)
        for change in changes:
            for attribute in self.attributes[change.name]:
                changes_by_attribute[attribute].append(change)
        return {
            attribute: combine_changes(getattr(self.env, attribute), attribute_changes)
            for attribute, attribute_changes in changes_by_attribute.items()
        }

    def _read_fields(self, fields: Collection[str]) -> FieldValues:
        return {attribute: getattr(self.env, attribute) for attribute in fields}

    def _write_fields(self, values: FieldValues) -> None:
        for attribute, value in values.items():
            setattr(self.env, attribute, value)


class CartPoleParameters(_ClassicControlParameters[CartPoleEnv]):
    attributes: ClassVar = {
        "mass": ("masscart", "masspole"),
        "mass:cart": ("masscart",),
        "mass:pole": ("masspole",),
        "length": ("length",),
        "gravity": ("gravity",),
        "gain": ("force_mag",),
    }

    def compute_fields(self, changes: Sequence[ParameterChange]) -> dict[str, float]:
        values = super().compute_fields(changes)
        if values.keys() & (inputs := ("masscart", "masspole", "length")):
            # CartPole computes `total_mass` and `polemass_length` only in its constructor.
            values = {**self._read_fields(inputs), **values}
            values["total_mass"] = values["masspole"] + values["masscart"]
            values["polemass_length"] = values["masspole"] * values["length"]
        return values


class PendulumParameters(_ClassicControlParameters[PendulumEnv]):
    attributes: ClassVar = {"mass": ("m",), "length": ("l",), "gravity": ("g",), "gain": ()}

    def compute_fields(self, changes: Sequence[ParameterChange]) -> dict[str, float]:
        values = super().compute_fields(changes)
        if gain_changes := [change for change in changes if change.name == "gain"]:
            # The mass appears in Pendulum's equations only as a divisor of the torque, so a gain divides the mass.
            gain = combine_changes(1.0, gain_changes)
            values["m"] = values.get("m", self.env.m) * (gain**-1 if gain else np.inf)
        return values
