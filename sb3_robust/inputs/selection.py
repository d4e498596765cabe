"""Selection of the input sequence for each episode."""

import zlib
from collections.abc import Sequence
from typing import Any

import cloudpickle
import numpy as np

from sb3_robust.common.validation import SPLITS, check_choice, check_integer
from sb3_robust.inputs.processes import InputProcess

#: The ``info`` key of a list with the sequence ID, the input index before the step, and the input index after it.
INPUT_POSITION_KEY = "input_place"

_MAX_SEQUENCE_ID = 2**62
_SEED_SALT = zlib.crc32(b"inputs")


class SequenceSelector:
    """Selects the input sequences of one env. It uses a separate generator, so other sampling does not affect it."""

    def __init__(self, process: InputProcess, split: str = "train") -> None:
        self.process = process
        self.split = check_choice("split", split, SPLITS)
        #: If not empty, the only sequence IDs to sample from.
        self.allowed_sequence_ids: list[int] = []
        self._rng = np.random.default_rng()
        #: Replaces ``_rng`` while the env is synchronized with other envs.
        self._synchronized_rng: np.random.Generator | None = None
        self._next_sequence_id: int | None = None

    def set_next_sequence(self, sequence_id: int) -> None:
        """Select ``sequence_id`` at the next reset, and use it to seed the generator for later selections."""
        self._next_sequence_id = _check_sequence_id("sequence_id", sequence_id)
        self._synchronized_rng = np.random.default_rng([abs(sequence_id), _SEED_SALT, 1])

    def clear_synchronization(self) -> None:
        """Undo :meth:`set_next_sequence`."""
        self._synchronized_rng = self._next_sequence_id = None

    def select_sequence(self, seed: int | None, options: dict[str, Any] | None) -> int:
        """Return the sequence ID for ``reset(seed=seed, options=options)``."""
        if seed is not None:
            self._rng = np.random.default_rng([seed, _SEED_SALT])
            self.clear_synchronization()
        if options and "input_sequence" in options:
            return _check_sequence_id("options['input_sequence']", options["input_sequence"])
        if self._next_sequence_id is not None:
            sequence_id, self._next_sequence_id = self._next_sequence_id, None
            return sequence_id
        rng = self._synchronized_rng or self._rng
        if self.allowed_sequence_ids:
            return self.allowed_sequence_ids[rng.integers(len(self.allowed_sequence_ids))]
        sequence_id = int(rng.integers(_MAX_SEQUENCE_ID))
        return sequence_id if self.split == "train" else -1 - sequence_id


class InputDrivenMixin:
    """The interface of input-driven envs and wrappers. A ``VecEnv`` exposes it through ``env_method``."""

    sequence_selector: SequenceSelector

    @property
    def input_process(self) -> InputProcess:
        """The source of the input sequences."""
        return self.sequence_selector.process

    def use_split(self, split: str) -> None:
        """
        Sample the sequences of later episodes from ``split``.

        :param split: ``"train"`` or ``"test"``.
        """
        self.sequence_selector.split = check_choice("split", split, SPLITS)

    def synchronize_input_sequences(self, sequence_id: int) -> None:
        """
        Use the same sequences, in the same order, as every other env that receives the same ``sequence_id``.

        :param sequence_id: The ID of the next episode's sequence. It also seeds the selection of later sequences.
        """
        self.sequence_selector.set_next_sequence(sequence_id)

    def desynchronize_input_sequences(self) -> None:
        """Undo :meth:`synchronize_input_sequences`, so that the env samples its sequences independently."""
        self.sequence_selector.clear_synchronization()

    def get_allowed_input_sequences(self) -> list[int]:
        """Return the sequence IDs of the last call of :meth:`restrict_input_sequences`."""
        return self.sequence_selector.allowed_sequence_ids

    def restrict_input_sequences(self, sequence_ids: Sequence[int]) -> None:
        """
        Sample the sequences of later episodes only from ``sequence_ids``.

        :param sequence_ids: The IDs of the allowed sequences. An empty list removes the restriction.
        """
        self.sequence_selector.allowed_sequence_ids = [
            _check_sequence_id("Each element of sequence_ids", sequence_id) for sequence_id in sequence_ids
        ]

    def serialize_input_process(self) -> bytes:
        """
        Serialize :attr:`input_process` for a ``SubprocVecEnv``, whose pipes cannot pickle lambdas or functions that
        are defined in ``__main__``.

        :return: The ``cloudpickle`` serialization of :attr:`input_process`.
        """
        return cloudpickle.dumps(self.input_process)


def sample_training_sequence_ids(n_sequences: int) -> list[int]:
    """Sample ``n_sequences`` IDs of training sequences from NumPy's global generator, which an SB3 model seeds."""
    return np.random.randint(_MAX_SEQUENCE_ID, size=n_sequences, dtype=np.int64).tolist()


def _check_sequence_id(name: str, value: object) -> int:
    return check_integer(name, value, low=-_MAX_SEQUENCE_ID, high=_MAX_SEQUENCE_ID)
