"""The members of a family, and the selection of a member for each episode."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_robust.common.validation import SPLITS, check_choice, check_integer
from sb3_robust.common.wrapper_utils import find_instances

MAX_MEMBERS = 1000
_SEED_SALT = zlib.crc32(b"members")

#: The keyword arguments of :meth:`EnvFamilyMixin.apply_member_settings` for one member.
type MemberSettings = Mapping[str, object]


class EnvFamily:
    """
    Stores the settings of each member of an env family, and selects a member for each episode.

    The members of ``train`` are numbered from 0, followed by the members of ``test``.

    :param train: The settings of each training member.
    :param test: The settings of each test member.
    :param split: The split from which each episode samples a member.
    :param fixed_member: The index of a member to use in all episodes. It takes precedence over ``split``.
    """

    def __init__(
        self,
        train: Sequence[MemberSettings],
        test: Sequence[MemberSettings],
        split: str = "train",
        fixed_member: int | None = None,
    ) -> None:
        self.settings = _concatenate_members(train, test)
        check_integer("len(train) + len(test)", len(self.settings), high=MAX_MEMBERS)
        #: The member indices of each split.
        self.train, self.test = range(len(train)), range(len(train), len(self.settings))
        for member in self.test:
            if self.settings[member] in self.settings[: len(train)]:
                raise ValueError(f"train and test must be disjoint, got {self.format_member(member)} in both")
        self.split = check_choice("split", split, SPLITS)
        self.fixed_member = None if fixed_member is None else self._check_member(fixed_member)
        self._rng = np.random.default_rng()

    def format_member(self, member: int) -> str:
        """
        Return the settings of ``member`` as a string. ``episodes.csv`` stores the string, so its format cannot change.
        """
        return " ".join(f"{name}={value}" for name, value in sorted(self.settings[member].items()))

    def select_settings(self, seed: int | None, options: dict[str, Any] | None) -> MemberSettings:
        """Select the member for ``reset(seed=seed, options=options)``, and return its settings."""
        if seed is not None:
            self._rng = np.random.default_rng([seed, _SEED_SALT])
        member = (options or {}).get("member", self.fixed_member)
        if member is None:
            split_members = self.train if self.split == "train" else self.test
            member = split_members[self._rng.integers(len(split_members))]
        return self.settings[self._check_member(member)]

    def _check_member(self, member: object) -> int:
        return check_integer("member", member, low=0, high=len(self.settings) - 1)


def complete_members(
    train: Sequence[MemberSettings],
    test: Sequence[MemberSettings],
    check_setting: Callable[[str, Any], Any],
    get_neutral_value: Callable[[str], object],
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """
    Return ``train`` and ``test`` with every setting that is in use in every member, so that equal members are equal.

    :param check_setting: Receives the name and the value of a setting, and returns the validated value.
    :param get_neutral_value: Returns the value of a setting for the members that omit it.
    """
    members = [
        {name: check_setting(name, value) for name, value in settings.items()}
        for settings in _concatenate_members(train, test)
    ]
    neutral_settings = {name: get_neutral_value(name) for settings in members for name in settings}
    members = [neutral_settings | settings for settings in members]
    return members[: len(train)], members[len(train) :]


def _concatenate_members(train: Sequence[MemberSettings], test: Sequence[MemberSettings]) -> list[dict[str, object]]:
    for name, members in (("train", train), ("test", test)):
        if not (isinstance(members, Sequence) and members and all(isinstance(member, Mapping) for member in members)):
            raise ValueError(f"{name} must be a non-empty list with one dict of settings per member, got {members!r}")
    return [dict(settings) for settings in (*train, *test)]


class EnvFamilyMixin(ABC):
    """Selects and applies a member in ``reset``. List this mixin before the Gymnasium base class."""

    family: EnvFamily
    edits_model_on_reset = True

    @abstractmethod
    def apply_member_settings(self, **settings: Any) -> None:
        """Change the dynamics according to ``settings``, the settings of one member."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.apply_member_settings(**self.family.select_settings(seed, options))
        return super().reset(seed=seed, options=remove_member_option(options))  # type: ignore[misc]

    def use_split(self, split: str) -> None:
        """
        Sample the members of later episodes from ``split``.

        :param split: ``"train"`` or ``"test"``.
        """
        self.family.split = check_choice("split", split, SPLITS)


def remove_member_option(options: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return the reset ``options`` without the key ``"member"``, or ``None`` if there is no other key."""
    return {name: value for name, value in (options or {}).items() if name != "member"} or None


def get_family(env: gym.Env) -> EnvFamily:
    """Return the outermost family in the wrapper stack of ``env``, or raise a ``ValueError`` if there is none."""
    if not (family_layers := find_instances(env, EnvFamilyMixin)):
        raise ValueError(
            f"The env {env.spec.id if env.spec else env} is not a family. "
            "Expected a built-in family such as sb3_robust/Spaceship-v0, a ParameterFamily, an ActuatorFaultFamily or "
            "a KwargsFamily."
        )
    return family_layers[0].family
