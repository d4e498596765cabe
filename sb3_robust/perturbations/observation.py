"""Observation noise."""

from collections.abc import Sequence
from typing import Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_robust.common.validation import check_fraction, check_number
from sb3_robust.perturbations.attack_steps import Linearization, compute_attack_steps
from sb3_robust.perturbations.attacks import Attack, AttackSetting, check_attack
from sb3_robust.perturbations.base import NoiseBatch, NoiseWrapper
from sb3_robust.perturbations.budget import MaskSetting, ScaleSetting, check_mask, check_norm, check_scale
from sb3_robust.perturbations.requirements import Stage
from sb3_robust.perturbations.settings import create_choice_validator, declare_constant, declare_setting
from sb3_robust.simulators.batching import BatchValues, StepContext

check_observation_units = create_choice_validator("raw", "normalized")


def clip_to_space(observations: np.ndarray, unperturbed_observations: np.ndarray, space: spaces.Box) -> np.ndarray:
    """
    Clip ``observations`` to the bounds of ``space``, widened to include ``unperturbed_observations``.

    The bounds are widened because a terminal observation can lie outside of ``space``.
    """
    low, high = np.minimum(space.low, unperturbed_observations), np.maximum(space.high, unperturbed_observations)
    return np.minimum(np.maximum(observations, low), high).astype(unperturbed_observations.dtype)


class SensorNoise(NoiseWrapper):
    """
    The base class of the wrappers that change only the observation, which is a ``Box`` or a ``Dict`` of arrays.

    Each element of the observation is a coordinate.
    """

    noise_stage = Stage.OBSERVATION
    scale = declare_constant("scale", None)

    def setup_noise(self) -> None:
        layout = self.observation_layout
        if not isinstance(layout.space, spaces.Box) or (layout.mask is not None and not layout.mask.any()):
            raise ValueError(
                f"{type(self).__name__} requires a Box observation space, or a Dict of arrays with a floating-point "
                f"entry, got {self.env.observation_space}"
            )
        self._space, self.n_coordinates = layout.space, layout.space.low.size

    def validate_settings(self) -> None:
        super().validate_settings()
        if self.scale is not None and len(self.scale) != self.n_coordinates:
            raise ValueError(
                f"scale must have {self.n_coordinates} elements, one per coordinate, got {len(self.scale)}"
            )
        float_mask = self.observation_layout.mask
        if self.mask is not None and float_mask is not None and not (self.mask & float_mask).any():
            raise ValueError(f"mask must be True for at least one floating-point coordinate, got {self.mask}")
        if (dtype := self._space.dtype).kind == "f":
            return
        sizes = self.epsilon * (np.ones(1) if self.scale is None else self.scale)
        if self.units != "raw" or ((sizes > 0) & (sizes < 1)).any():
            raise ValueError(
                f"Integer observations ({dtype}) require units='raw' and epsilon >= 1 after multiplication by scale, "
                f"got units={self.units!r} and epsilon={self.epsilon:g}"
            )
        if self.norm != "linf":
            raise ValueError(
                f"Integer observations ({dtype}) require norm='linf', since the components of an L2 step round to "
                f"zero, got norm={self.norm!r}"
            )

    def _on_settings_changed(self, names: set[str]) -> None:
        if not names or names & {"scale", "mask"}:
            self._scale = np.ones(self.n_coordinates) if self.scale is None else self.scale
            masks = [mask for mask in (self._scale > 0, self.mask, self.observation_layout.mask) if mask is not None]
            self._coordinate_mask = None if np.all(masks) else np.all(masks, axis=0)
        super()._on_settings_changed(names)

    def get_coordinate_mask(self) -> np.ndarray | None:
        return self._coordinate_mask

    def perturb_initial_observation(self, observation: np.ndarray) -> np.ndarray:
        return self._apply_initial_noise([self], [observation])[0]

    @classmethod
    def _perturb_initial_observations(cls, wrappers: Sequence[Self], observations: BatchValues) -> BatchValues:
        if cls.perturb_initial_observation is SensorNoise.perturb_initial_observation:
            return cls._apply_initial_noise(wrappers, observations)
        return super()._perturb_initial_observations(wrappers, observations)

    @classmethod
    def _apply_initial_noise(cls, wrappers: Sequence[Self], observations: BatchValues) -> np.ndarray:
        # SB3 resets the env before a callback can connect an agent. If `_is_agent_missing` is true, the first
        # `step` therefore raises `RuntimeError`, and `reset` does not.
        indices = [
            index
            for index, wrapper in enumerate(wrappers)
            if not wrapper._is_agent_missing and wrapper.sample_trigger()
        ]
        values, context = np.array(observations), StepContext(None, np.zeros(len(wrappers), dtype=int))
        for group in cls._group_indices(wrappers, indices):
            cls._perturb_group(wrappers, group, context, values)
        return values

    def _compute_offsets(self, wrappers: Sequence[Self], observations: np.ndarray) -> np.ndarray:
        """Run the attack of ``wrappers``, and return its steps in the units and the shape of ``observations``."""
        scale = self._scale
        if self.units == "normalized":
            scale = scale * self.connection.get_observation_std()[: self.n_coordinates]
        steps, bounds = compute_attack_steps(wrappers, lambda: Linearization(observations, scale))
        offsets = steps * scale
        if observations.dtype.kind != "f":
            max_offsets = np.floor(bounds * scale) if self.attack.is_bounded else np.inf
            offsets = np.clip(np.rint(offsets), -max_offsets, max_offsets)
        return offsets.reshape(observations.shape)

    def _add_offsets(self, observations: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return ``observations + offsets``, clipped to the space. A masked coordinate stays bit-identical."""
        perturbed_observations = clip_to_space(observations + offsets, observations, self._space)
        if self._coordinate_mask is None:
            return perturbed_observations
        return np.where(self._coordinate_mask.reshape(self._space.shape), perturbed_observations, observations)


class ObservationNoise(SensorNoise, vectorized=True):
    """
    Adds noise to the observations, including the first of an episode. The simulator state does not change.

    :param env: An env with a ``Box`` or ``Dict`` observation space. Perturbed observations keep its dtype and bounds.
    :param epsilon: The maximum norm of the perturbation, or its standard deviation with ``attack="gaussian"``.
    :param probability: The probability that an observation is perturbed.
    :param attack: ``"random"``, ``"gaussian"``, ``"arpl"``, ``"arpl-gradient"``, ``"critic"``, ``"mad"``,
        ``"varied"``, or an :class:`~sb3_robust.perturbations.Attack`.
    :param units: ``"raw"``, or ``"normalized"`` for ``epsilon`` in the agent's observation standard deviations.
    :param norm: ``"linf"`` to bound each dimension by ``epsilon``, or ``"l2"`` to bound the Euclidean norm.
    :param mask: For each observation dimension, whether it may change. For a ``Dict``, it may be given per key.
    :param scale: For each observation dimension, a factor on ``epsilon``. For a ``Dict``, it may be given per key.
    """

    noise_kind = "observation"

    epsilon: float = declare_setting(check_number, per_env=True)
    probability: float = declare_setting(check_fraction, default=1.0, per_env=True)
    attack: AttackSetting = declare_setting(check_attack, default="random")
    units: str = declare_setting(check_observation_units, default="raw")
    norm: str = declare_setting(check_norm, default="linf")
    mask: MaskSetting = declare_setting(check_mask, default=None)
    scale: ScaleSetting = declare_setting(check_scale, default=None)

    def apply_noise(self, batch: NoiseBatch[Self]) -> np.ndarray:
        offsets = self._compute_offsets(batch.wrappers, batch.values)
        return self._add_offsets(batch.values, offsets)

    def compute_input_sizes(self) -> np.ndarray:
        """Return the size of the noise on each flattened input of the connected policy, after any normalization."""
        mask, connection = self._coordinate_mask, self.connection
        sizes = self.epsilon * (self._scale if mask is None else self._scale * mask)
        if self.units == "raw" and connection.agent.statistics is not None:
            sizes = sizes / connection.get_observation_std()[: self.n_coordinates]
        return connection.arrange_as_inputs(sizes)

    def perturb_observations(self, observations: np.ndarray) -> np.ndarray:
        """Return a perturbed copy of ``observations``, a packed batch of any size, regardless of ``probability``."""
        n_observations = len(observations)
        return self.apply_noise(NoiseBatch([self] * n_observations, observations, None, np.arange(n_observations)))


def create_standalone_noise(
    space: spaces.Box | spaces.Dict, attack: Attack, epsilon: float = 1.0, **settings: object
) -> ObservationNoise:
    """
    Return an ``ObservationNoise`` around a placeholder env whose observation space is ``space``.

    The wrapper supports :meth:`ObservationNoise.perturb_observations`, but not ``step``.
    """
    placeholder_env: gym.Env = gym.Env()
    placeholder_env.observation_space = space
    noise_wrapper = ObservationNoise(placeholder_env, epsilon, attack=attack)
    noise_wrapper.update_settings(**settings)
    return noise_wrapper
