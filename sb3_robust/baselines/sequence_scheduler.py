"""Control of the input sequences that the envs of a model run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import cloudpickle
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_robust.common.sb3_internals import get_episode_starts, reset_training_env
from sb3_robust.inputs import InputDrivenMixin, InputProcess, sample_training_sequence_ids
from sb3_robust.jobs import WORKER_DISCONNECT_ERRORS


def get_input_process(env: VecEnv) -> InputProcess:
    """Return the input process of ``env``. Raise ``ValueError`` unless all of its envs have the same process."""
    method_name = InputDrivenMixin.serialize_input_process.__name__
    if not env.has_attr(method_name):
        raise ValueError(
            "env must be input-driven, got an env with no input process. Use an input-driven sb3_robust task, "
            "or wrap the env in sb3_robust.InputDriven."
        )
    processes = [cloudpickle.loads(payload) for payload in env.env_method(method_name)]
    expected_sequence = processes[0].get_sequence(0)
    for env_index, process in enumerate(processes[1:], start=1):
        if not np.array_equal(process.get_sequence(0), expected_sequence):
            raise ValueError(
                f"All envs must have the same input process, got different input processes in envs 0 and {env_index}"
            )
    return processes[0]


@contextmanager
def preserve_sequence_selection(env: VecEnv) -> Iterator[None]:
    """On exit, undo the assignments that a :class:`SequenceScheduler` has made to ``env``."""
    allowed_ids_per_env = env.env_method(InputDrivenMixin.get_allowed_input_sequences.__name__)
    try:
        yield
    finally:
        with suppress(*WORKER_DISCONNECT_ERRORS):
            env.env_method(InputDrivenMixin.desynchronize_input_sequences.__name__)
            for env_index, allowed_ids in enumerate(allowed_ids_per_env):
                env.env_method(InputDrivenMixin.restrict_input_sequences.__name__, allowed_ids, indices=env_index)


class SequenceScheduler:
    """
    Assigns input sequences to the envs of a model.

    Call its methods only between rollouts. An assignment during a rollout would bias the policy gradient.
    """

    def __init__(self, model: BaseAlgorithm) -> None:
        assert model.env is not None
        self._model, self._env = model, model.env
        #: The indices of the envs in each group.
        self.groups: list[np.ndarray] = []
        #: For each env, whether it has started the sequence that was last assigned to its group.
        self._has_started_assignment = np.ones(model.n_envs, dtype=bool)

    def restrict_sequences(self, sequence_ids: Sequence[int]) -> None:
        """Make each episode sample from ``sequence_ids``, or sample a new sequence if ``sequence_ids`` is empty."""
        self._env.env_method(InputDrivenMixin.restrict_input_sequences.__name__, sequence_ids)

    def create_groups(self, group_size: int) -> None:
        """
        Divide the envs into groups of at least ``group_size`` envs, or into one group if ``n_envs < group_size``.

        All envs of a group run the same sequences, each sequence once. Repeating a sequence until the next assignment
        would overweight short episodes.
        """
        n_envs = self._model.n_envs
        if n_envs < 2:
            raise ValueError(
                f"n_envs must be at least 2 for the meta and replay baselines, got {n_envs}. "
                "Use the lookahead baseline with a single env."
            )
        self.groups = np.array_split(np.arange(n_envs), max(1, n_envs // group_size))
        self.reassign_sequences(self._has_started_assignment)

    def reassign_sequences(self, has_started_episode: np.ndarray) -> None:
        """
        Assign new sequences to each group whose envs have all started an episode since the group's last assignment.

        ``has_started_episode`` indicates, for each env, whether it has started an episode since the previous call.
        """
        self._has_started_assignment |= has_started_episode
        for env_indices in self.groups:
            if self._has_started_assignment[env_indices].all():
                (sequence_id,) = sample_training_sequence_ids(1)
                self._env.env_method(
                    InputDrivenMixin.synchronize_input_sequences.__name__, sequence_id, indices=env_indices.tolist()
                )
                self._has_started_assignment[env_indices] = False

    def reset_envs(self) -> None:
        """Start a new episode in each env."""
        reset_training_env(self._model)
        self.reassign_sequences(get_episode_starts(self._model))
