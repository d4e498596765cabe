"""Families whose members differ in an angle, such as the direction of a force."""

import numpy as np

from sb3_robust.families.base import EnvFamily, MemberSettings

DEGREES_BETWEEN_MEMBERS = 18
_ALL_DEGREES = range(0, 360, DEGREES_BETWEEN_MEMBERS)
#: For each way to split the 20 directions, the directions of the test members.
HELD_OUT_DEGREES = {"interleaved": _ALL_DEGREES[2::4], "quarter": _ALL_DEGREES[15:]}


def split_directions(held_out: str) -> tuple[list[MemberSettings], list[MemberSettings]]:
    """Return the settings of the training members and of the test members, for a key of ``HELD_OUT_DEGREES``."""
    test_degrees = HELD_OUT_DEGREES[held_out]
    train: list[MemberSettings] = [{"degrees": degrees} for degrees in _ALL_DEGREES if degrees not in test_degrees]
    return train, [{"degrees": degrees} for degrees in test_degrees]


def create_direction_family(split: str, member: int | None) -> EnvFamily:
    """Return a family with the 20 evenly spaced directions of Raileanu et al. (2020). The last 5 are the test split."""
    return EnvFamily(*split_directions("quarter"), split, member)


def compute_horizontal_direction(degrees: float) -> np.ndarray:
    """Return the three-dimensional unit vector in the horizontal plane at the angle ``degrees`` from the x axis."""
    return np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), 0.0])
