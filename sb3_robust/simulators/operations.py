"""The operations that change a physical parameter."""

from typing import NamedTuple

OPERATIONS = ("scale", "add", "set")


class ParameterChange(NamedTuple):
    """
    One operation on one parameter.

    The changes of one quantity combine to ``(set value or nominal value) * product of scales + sum of adds``.

    :param name: A parameter name without a pattern, such as ``"mass:torso"``.
    :param operation: One of ``OPERATIONS``.
    :param value: The factor, the summand or the new value.
    """

    name: str
    operation: str
    value: float
