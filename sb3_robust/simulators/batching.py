"""The step and reset interface of wrappers that ``BatchVecEnv`` can run on a batch of envs."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import gymnasium as gym
import numpy as np

from sb3_robust.simulators.base import SINGLE_ENV_INDEX
from sb3_robust.simulators.mujoco.batch import BatchSimulator

#: One observation or action per env. A single env passes a list, so that values of any space are not converted.
type BatchValues = np.ndarray | list[Any]
type StepResult = tuple[Any, Any, bool, bool, dict[str, Any]]


@dataclass(slots=True)
class StepResults[Observations: BatchValues = BatchValues]:
    """The return values of Gymnasium's ``step`` for several envs. ``results[index]`` is the tuple of one env."""

    observations: Observations
    rewards: list[float]
    terminated: list[bool]
    truncated: list[bool]
    infos: list[dict[str, Any]]

    def get_done_indices(self) -> list[int]:
        """Return the indices of the envs for which ``terminated`` or ``truncated`` is true."""
        if not (any(self.terminated) or any(self.truncated)):
            return []
        return [index for index, terminated in enumerate(self.terminated) if terminated or self.truncated[index]]

    def __getitem__(self, index: int) -> StepResult:
        terminated, truncated = self.terminated[index], self.truncated[index]
        return self.observations[index], self.rewards[index], terminated, truncated, self.infos[index]

    def __setitem__(self, index: int, result: StepResult) -> None:
        self.observations[index], self.rewards[index], self.terminated[index], self.truncated[index] = result[:4]
        self.infos[index] = result[4]


type StepFunction = Callable[[BatchValues], StepResults]
type ResetResult = tuple[Any, dict[str, Any]]
type ResetFunction = Callable[[], list[ResetResult]]


class StepContext(NamedTuple):
    """The location of the simulator state during a step."""

    #: The batch simulator that holds the state, or ``None`` if the envs, of which there may be several, hold it.
    simulator: BatchSimulator | None
    #: The index of each env in ``simulator``.
    env_indices: np.ndarray


_SINGLE_ENV_CONTEXT = StepContext(None, SINGLE_ENV_INDEX)
#: Functions marked by :func:`skip_env_sync`.
METHODS_WITHOUT_ENV_SYNC: set[Callable] = set()


def skip_env_sync[Method: Callable](method: Method) -> Method:
    """
    Declare that a wrapper's ``method`` does not access the simulator.

    ``BatchVecEnv.env_method`` then calls ``method`` without first copying the state of the batch to the envs.
    """
    METHODS_WITHOUT_ENV_SYNC.add(method)
    return method


def call_in_contexts[Result](
    contexts: Iterable[AbstractContextManager], function: Callable[..., Result], *args: Any
) -> Result:
    """Return ``function(*args)``, called inside all ``contexts``."""
    with ExitStack() as stack:
        for context in contexts:
            stack.enter_context(context)
        return function(*args)


class BatchableWrapper(gym.Wrapper):
    """
    A wrapper that defines its step in :meth:`step_batch`. A single env runs that method as a batch of one.

    ``BatchVecEnv`` batches every subclass that does not override ``step``. By default, it copies the simulator state to
    the envs before the wrapper's code runs, and back to the batch afterwards. The wrapper can therefore use
    ``self.unwrapped``. The class keyword ``vectorized=True`` disables these copies. Such a class must access the
    simulator only through the ``context`` argument of :meth:`step_batch`. The keyword is not inherited.

    ``BatchVecEnv`` also calls :meth:`reset_batch` for several envs at once, in the outermost wrappers for which
    :meth:`has_batched_reset` is true.
    """

    is_vectorized: ClassVar[bool] = False

    def __init_subclass__(cls, vectorized: bool = False) -> None:
        super().__init_subclass__()
        cls.is_vectorized = vectorized

    @classmethod
    def step_batch(
        cls, wrappers: Sequence[Self], step_wrapped_envs: StepFunction, context: StepContext, actions: BatchValues
    ) -> StepResults:
        """
        Step the env of each of ``wrappers`` with the corresponding element of ``actions``.

        :param wrappers: The instance of this class around each env.
        :param step_wrapped_envs: Steps the wrapped envs. It must be called exactly once.
        :param context: The location of the simulator state.
        :param actions: One action per env. The method must not modify ``actions`` in place.
        :return: The observation, reward, ``terminated`` flag, ``truncated`` flag and info dict of each env.
        """
        return step_wrapped_envs(actions)

    @classmethod
    def reset_batch(cls, wrappers: Sequence[Self], reset_wrapped_envs: ResetFunction) -> list[ResetResult]:
        """
        Reset the env of each of ``wrappers``. The envs hold the simulator state during a reset.

        :param wrappers: The instance of this class around each env.
        :param reset_wrapped_envs: Resets the wrapped envs. It must be called exactly once.
        :return: The observation and the info dict of each env.
        """
        return reset_wrapped_envs()

    @classmethod
    def has_batched_reset(cls) -> bool:
        """Return whether the class is vectorized, and :meth:`reset_batch` contains all of its reset logic."""
        return cls.is_vectorized and cls.reset is BatchableWrapper.reset

    def supports_task(self, task_class: type) -> bool:
        """Return whether :meth:`step_batch` is correct if ``task_class`` replaces the ``step`` of the unwrapped env."""
        return True

    def get_batch_signature(self) -> dict[str, object]:
        """Return the properties that must be equal for all wrappers in one :meth:`step_batch` call."""
        return {}

    def step(self, action: Any) -> StepResult:
        return self.step_batch([self], self._step_single_wrapped_env, _SINGLE_ENV_CONTEXT, [action])[0]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> ResetResult:
        if seed is not None:
            self._seed_generators(seed)
        return self.reset_batch([self], lambda: [self.env.reset(seed=seed, options=options)])[0]

    def _seed_generators(self, seed: int) -> None:
        """Derive the random number generators of this wrapper from the ``seed`` of a reset."""

    def _step_single_wrapped_env(self, actions: BatchValues) -> StepResults:
        observation, reward, terminated, truncated, info = self.env.step(actions[0])
        return StepResults([observation], [reward], [terminated], [truncated], [info])  # type: ignore[list-item]
