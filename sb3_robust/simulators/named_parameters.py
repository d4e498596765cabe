"""The base class of parameter sources with a fixed list of names, each of which stands for numbers."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

import gymnasium as gym
import numpy as np

from sb3_robust.common.validation import check_choice, check_number
from sb3_robust.simulators.mujoco.parameter_specs import PARAMETER_SPECS
from sb3_robust.simulators.operations import ParameterChange
from sb3_robust.simulators.parameter_source import ParameterSource


class NamedParameters[EnvType: gym.Env](ParameterSource[EnvType, EnvType]):
    """The parameters ``names``, which are stored in ``env`` itself."""

    def __init__(self, env: EnvType, names: Iterable[str]) -> None:
        super().__init__(env, env)
        self._names = list(names)

    @property
    def names(self) -> list[str]:
        return self._names

    def expand_name(self, name: str) -> list[str]:
        if names := [candidate for candidate in self.names if fnmatchcase(candidate, str(name))]:
            return names
        env_name = type(self.env).__name__
        if name in PARAMETER_SPECS:
            raise ValueError(
                f"Parameter {name!r} has no effect on the dynamics of {env_name}. "
                f"Expected one of: {', '.join(self.names)}"
            )
        return [check_choice(f"{env_name} parameter", name, self.names)]


def combine_changes(nominal_value: float, changes: list[ParameterChange]) -> float:
    """Return the value that ``changes`` give one quantity. Raise ``ValueError`` if a mass or a length would be <= 0."""
    value, offset = nominal_value, 0.0
    # The most specific name is applied last, so that its `set` takes precedence.
    for change in sorted(changes, key=lambda change: ":" in change.name):
        if change.operation == "set":
            value = change.value
    for name, operation, operand in changes:
        if operation == "scale":
            value = value * check_number(f"The factor for {name!r}", operand)
        elif operation == "add":
            offset += operand
    value = value + offset if offset else value
    for name, operation, operand in changes:
        if name.startswith(("mass", "length")) and np.any(np.less_equal(value, 0) & np.greater(nominal_value, 0)):
            raise ValueError(f"Parameter {name!r} must be > 0, got {value} from {operation} {operand:g}")
    return value
