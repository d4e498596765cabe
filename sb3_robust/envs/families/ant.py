"""The Ant families of Raileanu et al. (2020)."""

from abc import abstractmethod
from functools import cache
from itertools import combinations_with_replacement, product
from typing import Any

import mujoco
import numpy as np
from gymnasium.envs.mujoco.ant_v5 import AntEnv
from gymnasium.utils import EzPickle

from sb3_robust.envs.families.directions import compute_horizontal_direction, create_direction_family
from sb3_robust.families import EnvFamily, EnvFamilyMixin

_LEG_NAMES = ("front_left_leg", "front_right_leg", "back_leg", "right_back_leg")
_WIND_SPEED, _AIR_VISCOSITY = 4.0, 0.05


class AntFamilyEnv(EnvFamilyMixin, AntEnv):
    """
    Ant-v5 without contact forces in the observation or the reward.

    The simulator that Raileanu et al. (2020) used reported no contact forces.

    :param split: Whether each episode samples a member from ``"train"`` or from ``"test"``.
    :param member: The index of a member to use in all episodes, instead of sampling from ``split``.
    :param kwargs: Arguments of Ant-v5.
    """

    def __init__(self, split: str = "train", member: int | None = None, **kwargs: Any) -> None:
        AntEnv.__init__(self, contact_cost_weight=0.0, include_cfrc_ext_in_observation=False, main_body=1, **kwargs)
        EzPickle.__init__(self, split, member, **kwargs)
        self.family = self._create_family(split, member)

    @abstractmethod
    def _create_family(self, split: str, member: int | None) -> EnvFamily: ...


class AntWindEnv(AntFamilyEnv):
    """Ant-v5 in a viscous wind of 4 m/s, whose direction depends on the family member."""

    def _create_family(self, split: str, member: int | None) -> EnvFamily:
        return create_direction_family(split, member)

    def apply_member_settings(self, degrees: float) -> None:  # type: ignore[override]
        self.model.opt.viscosity = _AIR_VISCOSITY
        self.model.opt.wind[:] = _WIND_SPEED * compute_horizontal_direction(degrees)


class AntLegsEnv(AntFamilyEnv):
    """
    A substitute for the Ant-legs family of Raileanu et al. (2020), whose exact definition is unknown.

    Each member has two settings. ``inner`` has one length factor per leg, for that leg's inner segments. ``outer`` is
    the length factor for the outer segments of all legs. Training members vary only ``inner``. Test members have four
    identical legs, and also vary ``outer``.
    """

    def _create_family(self, split: str, member: int | None) -> EnvFamily:
        train = [{"inner": inner, "outer": 1.0} for inner in combinations_with_replacement((0.75, 1.0, 1.25), 4)]
        test = [{"inner": (inner,) * 4, "outer": outer} for inner, outer in product((0.75, 1.25), repeat=2)]
        return EnvFamily(train, test, split, member)

    def apply_member_settings(self, inner: tuple[float, ...], outer: float) -> None:  # type: ignore[override]
        member_model = _compile_ant(self.fullpath, inner, outer)
        for field in _find_length_dependent_fields(self.fullpath):
            getattr(self.model, field)[:] = getattr(member_model, field)
        self.model.stat.meaninertia = member_model.stat.meaninertia


@cache
def _compile_ant(xml_path: str, inner_factors: tuple[float, ...], outer_factor: float) -> mujoco.MjModel:
    spec = mujoco.MjSpec.from_file(xml_path)
    for leg_name, inner_factor in zip(_LEG_NAMES, inner_factors, strict=True):
        hip = spec.body(leg_name)
        thigh = hip.first_body()
        shin = thigh.first_body()
        for body, factor in ((hip, inner_factor), (thigh, inner_factor), (shin, outer_factor)):
            body.first_geom().fromto *= factor
        thigh.pos *= inner_factor
        shin.pos *= inner_factor
    return spec.compile()


@cache
def _find_length_dependent_fields(xml_path: str) -> list[str]:
    """Return the names of the ``MjModel`` arrays that depend on the leg lengths."""
    nominal_model = _compile_ant(xml_path, (1.0,) * 4, 1.0)
    scaled_model = _compile_ant(xml_path, (0.7, 0.8, 1.1, 1.3), 1.2)
    nominal_fields = {name: getattr(nominal_model, name) for name in dir(nominal_model) if not name.startswith("_")}
    return [
        name
        for name, values in nominal_fields.items()
        if isinstance(values, np.ndarray) and not np.array_equal(values, getattr(scaled_model, name))
    ]
