"""The metadata of an exported graph. Each value is a JSON document."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_robust.agents.dict_observations import unflatten_dict
from sb3_robust.common.spaces import get_flat_size

FORMAT_VERSION = 1


def encode_metadata(values: Mapping[str, object]) -> dict[str, str]:
    """Return ``values`` and the format version, each as JSON."""
    entries = {"format_version": FORMAT_VERSION, **values}
    return {key: _replace_infinity(json.dumps(value, default=_convert_to_json)) for key, value in entries.items()}


def _replace_infinity(document: str) -> str:
    """Replace each ``Infinity`` outside a string, which is not JSON, with a number that overflows to infinity."""
    return re.sub(r'("(?:[^"\\]|\\.)*")|Infinity', lambda match: match[1] or "1e999", document)


def _convert_to_json(value: object) -> object:
    if isinstance(value, spaces.Space):
        return _describe_space(value)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _describe_space(space: spaces.Space) -> dict[str, Any]:
    description: dict[str, Any] = {"type": type(space).__name__}
    if isinstance(space, spaces.Dict):
        indices = unflatten_dict(space, np.arange(get_flat_size(space)))
        entries = {key: _describe_space(space[key]) | {"offset": values.min()} for key, values in indices.items()}
        return description | {"spaces": entries}
    description |= {"shape": space.shape, "dtype": space.dtype}
    if isinstance(space, spaces.Box):
        return description | {"low": _describe_bounds(space.low), "high": _describe_bounds(space.high)}
    return description | {name: getattr(space, name) for name in ("n", "nvec", "start") if hasattr(space, name)}


def _describe_bounds(bounds: np.ndarray) -> object:
    """Return ``bounds`` with ``None`` for infinity, which JSON lacks. Equal bounds of an image become one number."""
    values = np.where(np.isfinite(bounds), bounds.astype(object), np.array(None))
    return values.flat[0] if bounds.ndim > 1 and (bounds == bounds.flat[0]).all() else values
