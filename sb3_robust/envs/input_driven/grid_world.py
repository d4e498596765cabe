"""The one-dimensional grid world of Mao et al. (2019), appendix A, whose policy gradient has a closed form."""

from functools import partial

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from sb3_robust.common.validation import check_integer, check_number
from sb3_robust.envs.base import (
    ArrayEnv,
    InputDrivenEnv,
    TaskState,
    TaskStepResult,
    advance_input_index,
    create_unbounded_box,
    get_current_inputs,
)
from sb3_robust.inputs import GeneratedProcess


class GridWorldEnv(InputDrivenEnv, ArrayEnv):
    """
    The action changes the position by -1 or +1, and the input adds a random displacement.

    The reward is the total change of the position.

    :param n_steps: The number of steps per episode. In Mao et al. (2019), the horizon is infinite.
    :param input_size: The magnitude of the random displacement.
    :param observe_input: Whether to append the input of the next step to the observed position.
    :param split: Whether to sample the ``"train"`` or the ``"test"`` sequences.
    """

    def __init__(
        self, n_steps: int = 100, input_size: float = 1.0, observe_input: bool = False, split: str = "train"
    ) -> None:
        self.n_steps = check_integer("n_steps", n_steps)
        displacements = GeneratedProcess(
            partial(_sample_displacements, self.n_steps, check_number("input_size", input_size))
        )
        self._init_input_process(displacements, observe_input, split)
        self.action_space = spaces.Discrete(2)
        self.observation_space = create_unbounded_box(1 + self._observe_input, np.float32)

    def create_initial_state(self) -> dict[str, ArrayLike]:
        return {"position": 0.0}

    def step_batch(self, state: TaskState, env_indices: np.ndarray, actions: np.ndarray) -> TaskStepResult:
        displacements = 2.0 * actions - 1.0 + get_current_inputs(state, env_indices)[:, 0]
        state.position[env_indices] += displacements
        info = advance_input_index(state, env_indices)
        return TaskStepResult(displacements, state.input_index[env_indices] >= self.n_steps, info)

    def get_observations(self, state: TaskState, env_indices: np.ndarray) -> np.ndarray:
        columns = [state.position[env_indices, None]]
        if self._observe_input:
            columns.append(get_current_inputs(state, env_indices))
        return np.concatenate(columns, axis=1, dtype=np.float32)


def _sample_displacements(n_steps: int, magnitude: float, rng: np.random.Generator) -> np.ndarray:
    return magnitude * (2.0 * rng.integers(2, size=n_steps) - 1.0)
