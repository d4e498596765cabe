"""HalfCheetah with actuator faults. No single policy runs well in all members of these families."""

from itertools import product
from typing import Any

from gymnasium.envs.mujoco.half_cheetah_v5 import HalfCheetahEnv

from sb3_robust.common.validation import check_choice
from sb3_robust.envs.families.directions import HELD_OUT_DEGREES, split_directions
from sb3_robust.families import ActuatorFaultFamily

_N_ACTUATORS = 6


def create_rotation_env(
    split: str = "train", member: int | None = None, held_out: str = "interleaved", onset_step: int = 0, **kwargs: Any
) -> ActuatorFaultFamily:
    """
    Return HalfCheetah-v5 with a hidden angle that mixes the commands of the back leg and the front leg.

    :param held_out: Which 5 of the 20 angles are the test split: ``"interleaved"`` or ``"quarter"``.
    :param kwargs: Arguments of HalfCheetah-v5. The other arguments are those of :class:`ActuatorFaultFamily`.
    """
    train, test = split_directions(check_choice("held_out", held_out, HELD_OUT_DEGREES))
    return ActuatorFaultFamily(HalfCheetahEnv(**kwargs), train, test, split, member, onset_step)


def create_inversion_env(
    split: str = "train", member: int | None = None, onset_step: int = 0, **kwargs: Any
) -> ActuatorFaultFamily:
    """
    Return HalfCheetah-v5 with a hidden subset of inverted actuators.

    The 16 training members are a fractional factorial design: each actuator is inverted in half of them, and any two
    differ in at least two actuators. The 5 test members invert the first 1 to 5 actuators.

    :param kwargs: Arguments of HalfCheetah-v5. The other arguments are those of :class:`ActuatorFaultFamily`.
    """
    train = [{"gains": (a, b, c, d, a * b * c, b * c * d)} for a, b, c, d in product((1, -1), repeat=4)]
    test = [{"gains": (-1,) * count + (1,) * (_N_ACTUATORS - count)} for count in range(1, _N_ACTUATORS)]
    return ActuatorFaultFamily(HalfCheetahEnv(**kwargs), train, test, split, member, onset_step)
