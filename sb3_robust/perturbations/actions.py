"""Actuator faults, which change the action before the env receives it."""

import copy
from typing import Self

import numpy as np
from gymnasium import spaces

from sb3_robust.common.validation import check_fraction, check_number
from sb3_robust.perturbations.attack_steps import compute_attack_steps
from sb3_robust.perturbations.attacks import AttackSetting, check_attack
from sb3_robust.perturbations.base import NoiseBatch, NoiseWrapper
from sb3_robust.perturbations.budget import MaskSetting, check_mask, check_norm
from sb3_robust.perturbations.requirements import Stage
from sb3_robust.perturbations.settings import create_choice_validator, declare_setting


class ActionNoise(NoiseWrapper, vectorized=True):
    """
    Adds noise to a continuous action, and clips the result to the action space.

    The env computes its control cost from the perturbed action.

    :param env: An env with a floating-point ``Box`` action space.
    :param epsilon: The maximum norm of the perturbation.
    :param probability: The probability that an action is perturbed.
    :param attack: ``"random"``, or an :class:`~sb3_robust.perturbations.Attack` that needs no agent.
    :param units: ``"raw"``, or ``"range"`` for ``epsilon`` as a fraction of half the width of the action space.
    :param norm: ``"linf"`` to bound each dimension by ``epsilon``, or ``"l2"`` to bound the Euclidean norm.
    :param mask: For each action dimension, whether it may change.
    """

    noise_kind = "action"
    noise_stage = Stage.ACTION

    epsilon: float = declare_setting(check_number, per_env=True)
    probability: float = declare_setting(check_fraction, default=1.0, per_env=True)
    attack: AttackSetting = declare_setting(check_attack, default="random")
    units: str = declare_setting(create_choice_validator("raw", "range"), default="raw")
    norm: str = declare_setting(check_norm, default="linf")
    mask: MaskSetting = declare_setting(check_mask, default=None)

    def setup_noise(self) -> None:
        space = self.action_space
        if not isinstance(space, spaces.Box) or space.dtype.kind != "f":
            raise ValueError(
                f"ActionNoise requires a Box action space of floats, got {space}. "
                "For discrete actions, use ActionTakeover."
            )
        self._space, self.n_coordinates = space, space.low.size

    def validate_settings(self) -> None:
        super().validate_settings()
        if self.units == "range" and not self._space.is_bounded():
            raise ValueError(f"units='range' requires a bounded action space, got {self._space}")

    def apply_noise(self, batch: NoiseBatch[Self]) -> np.ndarray:
        low, high = self._space.low, self._space.high
        steps = compute_attack_steps(batch.wrappers).steps.reshape(batch.values.shape)
        return np.clip(batch.values + steps * ((high - low) / 2 if self.units == "range" else 1.0), low, high)


class ActionTakeover(NoiseWrapper, vectorized=True):
    """
    Replaces the action with a random sample from ``action_space``.

    :param env: An env whose action space is not a ``Dict`` or a ``Tuple``.
    :param probability: The probability that an action is replaced.
    """

    noise_kind = "takeover"
    noise_stage = Stage.ACTION

    probability: float = declare_setting(check_fraction, per_env=True)

    def setup_noise(self) -> None:
        # Sampling from a copy does not advance the random number generator of `action_space`.
        self._sampling_space = copy.deepcopy(self.action_space)

    def _create_generators(self, entropy: list[int] | None) -> None:
        super()._create_generators(entropy)
        self._sampling_space.seed(int(self.noise_rng.integers(2**32)))

    def apply_noise(self, batch: NoiseBatch[Self]) -> np.ndarray:
        return np.array([wrapper._sampling_space.sample() for wrapper in batch.wrappers])
