"""
Base classes of the built-in tasks.

A task implements its logic once, in *batch methods*. These methods take a :class:`TaskState` and the indices of the
envs to process. A single env passes its own state as a batch of one. ``BatchVecEnv`` passes the stacked states of all
envs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from sb3_robust.common.validation import check_bool
from sb3_robust.inputs import INPUT_POSITION_KEY, InputDrivenMixin, InputProcess, SequenceSelector
from sb3_robust.simulators.base import SINGLE_ENV_INDEX
from sb3_robust.simulators.batching import StepResult

#: The ``info`` of several envs: for each key, an array with one row per env.
type InfoColumns = dict[str, np.ndarray]


class TaskState(SimpleNamespace):
    """Named arrays, each with one row per env."""

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return the mapping from names to arrays. The mapping is not a copy."""
        return self.__dict__

    def set_single_env_arrays(self, **values: ArrayLike) -> None:
        """Store copies of ``values`` as the arrays of a batch of one env."""
        self.get_arrays().update({name: np.array(value)[None] for name, value in values.items()})


class TaskStepResult(NamedTuple):
    """The result of one step of several envs, without the observations."""

    rewards: np.ndarray
    terminated: np.ndarray
    info: InfoColumns


#: Returns one action per env index. It may read ``TaskState`` arrays that are not part of the observation.
type HeuristicPolicy = Callable[[TaskState, np.ndarray], np.ndarray]


class ArrayEnv(gym.Env, ABC):
    """A task without a physics simulator. Its batch methods must use their ``state`` argument, not ``self.state``."""

    state: TaskState

    @property
    def heuristics(self) -> Mapping[str, HeuristicPolicy]:
        """The reference policies that ``evaluate`` runs, keyed by their labels in ``episodes.csv``."""
        return {}

    @abstractmethod
    def create_initial_state(self) -> dict[str, ArrayLike]:
        """Return the initial value of each ``state`` array for one episode, keyed by the array name."""

    @abstractmethod
    def step_batch(self, state: TaskState, env_indices: np.ndarray, actions: np.ndarray) -> TaskStepResult:
        """Step the envs at ``env_indices`` with ``actions``, and update ``state`` in place."""

    @abstractmethod
    def get_observations(self, state: TaskState, env_indices: np.ndarray) -> np.ndarray:
        """Return the observations of the envs at ``env_indices``, computed from ``state``."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state.set_single_env_arrays(**self.create_initial_state())
        return self.get_observations(self.state, SINGLE_ENV_INDEX)[0], {}

    def step(self, action: Any) -> StepResult:
        actions = np.asarray(action)[None]
        self.check_actions(actions)
        rewards, terminated, info = self.step_batch(self.state, SINGLE_ENV_INDEX, actions)
        observation = self.get_observations(self.state, SINGLE_ENV_INDEX)[0]
        return observation, float(rewards[0]), bool(terminated[0]), False, get_single_env_info(info)

    def check_actions(self, actions: np.ndarray) -> None:
        """
        Raise ``ValueError`` if ``actions`` has the wrong shape, or contains a discrete action that is out of range.

        Without the range check, NumPy would accept the action -1 as an index.
        """
        space = self.action_space
        is_valid = actions.shape[1:] == space.shape
        if is_valid and isinstance(space, gym.spaces.Discrete):
            is_valid = actions.dtype.kind in "iu" and actions.min() >= 0 and actions.max() < space.n
        if not is_valid:
            raise ValueError(f"The actions of {type(self).__name__} must be in {space}, got {actions.tolist()}")


class InputDrivenEnv(InputDrivenMixin, gym.Env):
    """A task whose ``state`` has the episode's ``inputs``, their ``sequence_id`` and the current ``input_index``."""

    state: TaskState

    def _init_input_process(self, process: InputProcess, observe_input: bool, split: str) -> None:
        """
        Initialize ``state`` and the sequence selector for ``process``.

        Each subclass constructor must call this method.
        """
        self.sequence_selector = SequenceSelector(process, split)
        self._observe_input = check_bool("observe_input", observe_input)
        self.state = TaskState()
        self._load_sequence(0)

    def _load_sequence(self, sequence_id: int) -> None:
        inputs = self.input_process.get_sequence(sequence_id)
        self.state.set_single_env_arrays(sequence_id=sequence_id, input_index=0, inputs=inputs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._load_sequence(self.sequence_selector.select_sequence(seed, options))
        return super().reset(seed=seed, options=options)


def get_current_inputs(state: TaskState, env_indices: np.ndarray) -> np.ndarray:
    """
    Return the input at ``state.input_index`` for each env at ``env_indices``. An input index beyond the end of the
    sequence selects the last input.
    """
    return state.inputs[env_indices, np.minimum(state.input_index[env_indices], state.inputs.shape[1] - 1)]


def advance_input_index(
    state: TaskState, env_indices: np.ndarray, next_input_indices: np.ndarray | None = None
) -> InfoColumns:
    """
    Set ``state.input_index`` to ``next_input_indices``, or increment it if ``next_input_indices`` is ``None``.

    :return: The ``info`` column with the sequence ID, the previous input index and the new input index.
    """
    positions = np.empty((len(env_indices), 3), dtype=np.int64)
    positions[:, 0], positions[:, 1] = state.sequence_id[env_indices], state.input_index[env_indices]
    if next_input_indices is None:
        next_input_indices = np.minimum(positions[:, 1] + 1, state.inputs.shape[1])
    state.input_index[env_indices] = positions[:, 2] = next_input_indices
    return {INPUT_POSITION_KEY: positions}


def get_single_env_info(columns: InfoColumns) -> dict[str, Any]:
    """Convert ``columns``, the ``info`` of a batch of one env, to Gymnasium's ``info`` dict."""
    return {key: column[0].tolist() for key, column in columns.items()}


def create_unbounded_box(n_dimensions: int, dtype: type = np.float64) -> gym.spaces.Box:
    return gym.spaces.Box(-np.inf, np.inf, (n_dimensions,), dtype)
