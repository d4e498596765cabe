"""Typed access to the attributes that this package stores on SB3 models, so that ``model.save`` includes them."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sb3_robust.common.sb3_internals import get_last_observations, get_last_raw_observations


@dataclass(frozen=True)
class ModelAttribute[T]:
    """
    An optional attribute of a model.

    Its value must consist of built-in types, so that SB3 can load it without this package.

    :param name: The attribute name. It is part of the archive format, so it cannot change.
    """

    name: str

    def get(self, model: BaseAlgorithm) -> T | None:
        """Return the attribute's value on ``model``, or ``None`` if ``model`` does not have the attribute."""
        return getattr(model, self.name, None)

    def set(self, model: BaseAlgorithm, value: T) -> None:
        """Set the attribute of ``model`` to ``value``."""
        setattr(model, self.name, value)

    def setdefault(self, model: BaseAlgorithm, default: T) -> T:
        """Return the attribute's value on ``model``. If the attribute is missing, first set it to ``default``."""
        return model.__dict__.setdefault(self.name, default)

    def delete(self, model: BaseAlgorithm) -> None:
        """Delete the attribute from ``model`` if it exists."""
        model.__dict__.pop(self.name, None)


#: The ``VecNormalize`` at the time of saving. See :func:`create_statistics_record`.
VEC_NORMALIZE_AT_SAVE = ModelAttribute[dict[str, object]]("vec_normalize_at_save")
#: The observation mean, standard deviation and clip bound, as nested lists. Only version 0.1 wrote this attribute.
STATISTICS_AT_SAVE = ModelAttribute[list]("statistics_at_save")
#: Whether training was interrupted. rl-zoo3 saves an interrupted model in the same way as a finished model.
WAS_INTERRUPTED = ModelAttribute[bool]("was_interrupted")
#: The SB3 archive of the adversary of ``RarlCallback``.
RARL_ADVERSARY = ModelAttribute[bytes]("rarl_adversary")
#: The SB3 archive of the adversary of ``AtlaCallback``.
ATLA_ADVERSARY = ModelAttribute[bytes]("atla_adversary")
#: The result of ``InputBaselineCallback("auto")``: the ``baseline``, the ``timestep`` and the measured ``reductions``.
CRITIC_SELECTION = ModelAttribute[dict[str, Any]]("critic_selection")
#: The constructor arguments of the meta-policy algorithms.
ADAPTATION_STEPS = ModelAttribute[int]("adaptation_steps")
ADAPTATION_RATE = ModelAttribute[float]("adaptation_rate")

#: The attributes that ``export_agent`` omits. They are used only for training with this package.
OMITTED_FROM_EXPORT = (RARL_ADVERSARY, ATLA_ADVERSARY, ADAPTATION_STEPS, ADAPTATION_RATE, STATISTICS_AT_SAVE)


def create_statistics_record(
    vec_normalize: VecNormalize | None, attributes: Mapping[str, object], note: str | None = None
) -> dict[str, object]:
    """
    Return the value of ``VEC_NORMALIZE_AT_SAVE`` for a model with ``attributes``. ``note`` states what is unverified.

    Stock SB3 saves the record again unchanged after further training. ``num_timesteps`` and ``start_time`` reveal that.
    """
    timestamp = {key: attributes.get(key) for key in ("num_timesteps", "start_time")}
    return {"pickle": vec_normalize and pickle.dumps(vec_normalize), "note": note, **timestamp}


def record_statistics(model: BaseAlgorithm) -> None:
    """Store the current ``VecNormalize`` of ``model``, or the absence of one, so that ``model.save`` includes it."""
    # A model that has not stepped since it was loaded still has the statistics of its archive.
    if model.env is None or get_last_observations(model) is None:
        return
    STATISTICS_AT_SAVE.delete(model)
    VEC_NORMALIZE_AT_SAVE.delete(model)
    # Without raw observations, the archive already shows that the model has no `VecNormalize`.
    if get_last_raw_observations(model) is not None:
        VEC_NORMALIZE_AT_SAVE.set(model, create_statistics_record(model.get_vec_normalize_env(), vars(model)))
