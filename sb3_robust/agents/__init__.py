"""A policy together with its observation preprocessing, for inference and gradients."""

from sb3_robust.agents.agent import Agent
from sb3_robust.agents.dict_observations import flatten_dict, get_float_mask
from sb3_robust.agents.normalization import ObservationNormalizer
from sb3_robust.agents.objective import AttackObjective

__all__ = ["Agent", "AttackObjective", "ObservationNormalizer", "flatten_dict", "get_float_mask"]
