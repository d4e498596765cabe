"""The budget of an attack: the set of perturbations that the attack may choose from."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sb3_robust.common.validation import check_choice
from sb3_robust.perturbations.settings import Setting

NORMS = ("linf", "l2")
type MaskSetting = Setting[ArrayLike | Mapping[str, ArrayLike] | None, np.ndarray | None]
type ScaleSetting = MaskSetting


@dataclass(slots=True)
class PerturbationBudget:
    """
    One norm ball per env, restricted to the coordinates that ``mask`` allows.

    :param epsilon: The radii, of shape ``(n_envs, 1)``.
    :param n_coordinates: The number of values that the attack chooses for each env.
    :param generators: The random number generator of each env. Sampling from these generators keeps a run reproducible.
    :param norm: ``"linf"`` or ``"l2"``.
    :param mask: For each coordinate, whether it may change. ``None`` allows all coordinates.
    """

    epsilon: np.ndarray
    n_coordinates: int
    generators: Sequence[np.random.Generator]
    norm: str
    mask: np.ndarray | None

    def along(self, direction: np.ndarray) -> np.ndarray:
        """
        Compute the perturbations within the budget that have the largest inner product with ``direction``.

        :param direction: An array of shape ``(n_envs, n_coordinates)``, such as a gradient.
        :return: The perturbations, of the same shape.
        """
        direction = self.apply_mask(direction)
        if self.norm == "linf":
            return self.epsilon * np.sign(direction)
        return self.epsilon * direction / np.maximum(_compute_norms(direction), 1e-300)

    def project(self, steps: np.ndarray) -> np.ndarray:
        """
        Project ``steps`` onto the budget.

        :param steps: An array of shape ``(n_envs, n_coordinates)``.
        :return: The perturbations within the budget that have the smallest Euclidean distance to ``steps``.
        """
        steps = self.apply_mask(steps)
        if self.norm == "linf":
            return np.minimum(np.maximum(steps, -self.epsilon), self.epsilon)
        return steps * (self.epsilon / np.maximum(_compute_norms(steps), np.maximum(self.epsilon, 1e-300)))

    def random(self) -> np.ndarray:
        """
        Sample perturbations uniformly from the budget.

        :return: An array of shape ``(n_envs, n_coordinates)``.
        """
        samples = np.empty((len(self.generators), self.n_coordinates))
        if self.norm == "linf":
            for generator, row in zip(self.generators, samples, strict=True):
                generator.random(out=row)
            return self.apply_mask((2.0 * samples - 1.0) * self.epsilon)
        for index, generator in enumerate(self.generators):
            generator.standard_normal(out=samples[index])
        n_unmasked = self.n_coordinates if self.mask is None else max(self.mask.sum(), 1)
        radii = np.array([[generator.random() ** (1 / n_unmasked)] for generator in self.generators])
        return self.along(samples) * radii

    def apply_mask(self, steps: np.ndarray) -> np.ndarray:
        """Return ``steps`` with zeros in the coordinates where ``mask`` is ``False``."""
        return steps if self.mask is None else steps * self.mask


def check_norm(name: str, value: object) -> str:
    """Return ``value`` if it is in ``NORMS``, or raise ``ValueError`` for the setting ``name``."""
    return check_choice(name, value, NORMS)


def check_mask(name: str, value: ArrayLike | None) -> np.ndarray | None:
    """Convert ``value``, the mask setting ``name``, to a flat boolean array. ``None`` is returned unchanged."""
    if value is None:
        return None
    mask = np.ravel(value)
    if mask.dtype.kind not in "biuf" or not np.isin(mask, (0, 1)).all():
        raise ValueError(f"{name} must contain one bool per coordinate, got {value!r}")
    if not mask.any():
        raise ValueError(f"{name} must be True for at least one coordinate, got {value!r}")
    return mask.astype(bool)


def check_scale(name: str, value: ArrayLike | None) -> np.ndarray | None:
    """Convert ``value``, the setting ``name``, to a flat array of factors. ``None`` is returned unchanged."""
    if value is None:
        return None
    with suppress(TypeError, ValueError):
        scale = np.array(value, dtype=float).ravel()
        if (np.isfinite(scale) & (scale >= 0)).all():
            return scale
    raise ValueError(f"{name} must contain one finite number >= 0 per coordinate, got {value!r}")


def _compute_norms(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=1, keepdims=True)
