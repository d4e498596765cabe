"""A family whose members differ in the faults of their actuators."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import gymnasium as gym
import numpy as np

from sb3_robust.common.spaces import compute_center, compute_half_range, is_flat_float_box
from sb3_robust.common.validation import check_choice, check_integer, check_number
from sb3_robust.families.base import EnvFamily, EnvFamilyMixin, complete_members
from sb3_robust.simulators.batching import BatchableWrapper, BatchValues, StepContext, StepFunction, StepResults


class ActuatorFaultFamily(EnvFamilyMixin, BatchableWrapper, gym.utils.RecordConstructorArgs, vectorized=True):
    """
    A set of env variants, called members, whose actuators are miswired, inverted, weakened or disabled. Each episode
    uses one member.

    A fault is a linear map of the action, in coordinates in which the action space is ``[-1, 1]`` in each dimension.
    The env receives the clipped result, and computes its control cost from it. A member has up to two settings:

    - ``degrees``: With ``n`` actuators, the commands of each pair ``(i, i + n // 2)`` are rotated by this angle.
    - ``gains``: One factor per actuator, applied after the rotation. -1 inverts the actuator, and 0 holds its command
      at the center of its range.

    :param env: An env whose action space is a bounded, flat ``Box`` of floats.
    :param train: The settings of each training member, such as ``{"gains": [1, -1, 0]}``. ``{}`` has no fault.
    :param test: The settings of each test member.
    :param split: Whether each episode samples a member from ``"train"`` or from ``"test"``.
    :param member: The index of a member to use in all episodes, instead of sampling from ``split``. The members of
        ``train`` are numbered from 0, followed by the members of ``test``.
    :param onset_step: The number of steps without a fault at the start of each episode.
    """

    edits_model_on_reset = False

    def __init__(
        self,
        env: gym.Env,
        train: Sequence[Mapping[str, object]],
        test: Sequence[Mapping[str, object]],
        split: str = "train",
        member: int | None = None,
        onset_step: int = 0,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, train=train, test=test, split=split, member=member, onset_step=onset_step
        )
        gym.Wrapper.__init__(self, env)
        space = env.action_space
        if not (is_flat_float_box(space) and space.is_bounded()):
            raise ValueError(f"ActuatorFaultFamily requires a bounded, flat Box action space of floats, got {space}")
        self._low, self._high, self._half_range = space.low, space.high, compute_half_range(space)
        self._center = compute_center(space)
        self.onset_step = check_integer("onset_step", onset_step, low=0)
        neutral_values = {"degrees": 0.0, "gains": (1.0,) * len(space.low)}
        self.family = EnvFamily(*complete_members(train, test, self._check_setting, neutral_values.get), split, member)
        self.apply_member_settings()

    def _check_setting(self, name: str, value: Any) -> object:
        n_actuators = len(self._center)
        if check_choice("actuator fault", name, ("degrees", "gains")) == "degrees":
            if n_actuators < 2:
                raise ValueError(f"degrees requires at least 2 actuators, got {n_actuators}")
            return check_number("degrees", value, low=-math.inf) % 360
        if np.shape(value) != (n_actuators,):
            raise ValueError(f"gains must have one factor per actuator ({n_actuators}), got {value!r}")
        return tuple(check_number("Each element of gains", gain, low=-math.inf) for gain in value)

    def apply_member_settings(self, degrees: float = 0.0, gains: Sequence[float] | float = 1.0) -> None:  # type: ignore[override]
        identity, n_pairs = np.eye(len(self._center)), len(self._center) // 2
        cosine, sine, rotation = math.cos(math.radians(degrees)), math.sin(math.radians(degrees)), identity.copy()
        rotation[: 2 * n_pairs, : 2 * n_pairs] = np.kron([[cosine, -sine], [sine, cosine]], np.eye(n_pairs))
        self._matrix = (self._half_range * gains)[:, None] * rotation / self._half_range
        #: The number of steps before the fault starts.
        self._remaining_steps = math.inf if np.array_equal(self._matrix, identity) else self.onset_step

    def get_batch_signature(self) -> dict[str, object]:
        return {"action bounds": (self._low.tobytes(), self._high.tobytes())}

    @classmethod
    def step_batch(
        cls, wrappers: Sequence[Self], step_wrapped_envs: StepFunction, context: StepContext, actions: BatchValues
    ) -> StepResults:
        for wrapper in wrappers:
            wrapper._remaining_steps -= 1
        if not (indices := [index for index, wrapper in enumerate(wrappers) if wrapper._remaining_steps < 0]):
            return step_wrapped_envs(actions)
        first_wrapper, commands = wrappers[0], np.array(actions)
        bounds, center = (first_wrapper._low, first_wrapper._high), first_wrapper._center
        commands = commands if commands.dtype.kind == "f" else commands.astype(float)
        matrices = np.array([wrappers[index]._matrix for index in indices])
        commands[indices] = (center + np.matvec(matrices, commands[indices].clip(*bounds) - center)).clip(*bounds)
        return step_wrapped_envs(commands)
