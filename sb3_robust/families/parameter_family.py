"""A family whose members differ in physical parameters."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import gymnasium as gym

from sb3_robust.common.validation import check_number
from sb3_robust.families.base import EnvFamily, EnvFamilyMixin, complete_members
from sb3_robust.simulators import get_shared_parameters
from sb3_robust.simulators.batching import BatchableWrapper, BatchValues, StepContext, StepFunction, StepResults
from sb3_robust.simulators.operations import ParameterChange
from sb3_robust.simulators.parameters import NEUTRAL_VALUES, run_composed_batch_step


class ParameterFamily(EnvFamilyMixin, BatchableWrapper, gym.utils.RecordConstructorArgs, vectorized=True):
    """
    A set of env variants, called members, that differ in the scale factors of physical parameters. Each episode uses
    one member.

    :param env: An env that :class:`DynamicsNoise` supports.
    :param train: The factors of each training member, keyed by the parameter names of :class:`DynamicsNoise`, such as
        ``{"mass": 1.2, "friction": 0.8}``. Each kind uses its default operation, and every match of a pattern gets the
        same factor. An omitted parameter keeps its nominal value.
    :param test: The factors of each test member.
    :param split: Whether each episode samples a member from ``"train"`` or from ``"test"``.
    :param member: The index of a member to use in all episodes, instead of sampling from ``split``. The members of
        ``train`` are numbered from 0, followed by the members of ``test``.
    """

    def __init__(
        self,
        env: gym.Env,
        train: Sequence[Mapping[str, float]],
        test: Sequence[Mapping[str, float]],
        split: str = "train",
        member: int | None = None,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, train=train, test=test, split=split, member=member)
        gym.Wrapper.__init__(self, env)
        self.physical_parameters = parameters = get_shared_parameters(env)
        train, test = complete_members(
            train,
            test,
            lambda name, factor: check_number(f"The factor for {name!r}", factor, low=-math.inf),
            lambda name: NEUTRAL_VALUES[parameters.get_default_operation(name)],
        )
        members = [*train, *test]
        self._operations = {name: parameters.get_default_operation(name) for name in members[0]}
        self._matches = {
            name: parameters.select_effective_names(name, None, [factors[name] for factors in members])
            for name in self._operations
        }
        for factors in members:
            parameters.check_changes(self._create_changes(factors).values())
        self.family = EnvFamily(train, test, split, member)
        self._owner_id = parameters.add_owner()

    def apply_member_settings(self, **factors: float) -> None:
        self.physical_parameters.set_owner_changes(self._owner_id, self._create_changes(factors))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        with self.physical_parameters.writer.compose_edits():
            return super().reset(seed=seed, options=options)

    @classmethod
    def step_batch(
        cls, wrappers: Sequence[Self], step_wrapped_envs: StepFunction, context: StepContext, actions: BatchValues
    ) -> StepResults:
        return run_composed_batch_step(wrappers, step_wrapped_envs, context, actions)

    def close(self) -> None:
        """Restore the nominal parameters, and close the env."""
        self.apply_member_settings()
        super().close()

    def _create_changes(self, factors: Mapping[str, float]) -> dict[str, ParameterChange]:
        return {
            match if match == name else f"{match} ({name})": ParameterChange(match, self._operations[name], factor)
            for name, factor in factors.items()
            for match in self._matches[name]
        }
