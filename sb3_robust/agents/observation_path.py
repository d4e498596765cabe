"""The rearrangement of observations between a noise wrapper and an agent, such as a frame stack."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class ObservationPath:
    """
    A map from the frames of an episode to an output. Each output element is a copy of one element of one frame.

    A *frame* is one flattened observation. The arrays have one element per element of the flattened output.

    :param indices: The index of the copied element in its frame.
    :param lags: The age of the copied frame in steps, which is 0 for the newest frame.
    :param padding: The values that replace the frames before the start of the episode.
    :param shape: The shape of the output.
    :param repeats_first_frame: Whether the first frame of the episode is used instead of ``padding``.
    """

    indices: np.ndarray
    lags: np.ndarray
    padding: np.ndarray
    shape: tuple[int, ...]
    repeats_first_frame: bool = False

    @classmethod
    def create_identity(cls, shape: tuple[int, ...]) -> Self:
        """Return the path that reshapes the newest frame to ``shape``."""
        size = math.prod(shape)
        return cls(np.arange(size), np.zeros(size, dtype=int), np.zeros(size), shape)

    @cached_property
    def frame_size(self) -> int:
        return int(self.indices.max()) + 1

    @cached_property
    def max_lag(self) -> int:
        return int(self.lags.max())

    @cached_property
    def is_identity(self) -> bool:
        return not self.max_lag and np.array_equal(self.indices, np.arange(len(self.indices)))

    @cached_property
    def key(self) -> int:
        """A hash that is equal for two paths that compute the same flattened output."""
        return hash((self.indices.tobytes(), self.lags.tobytes(), self.padding.tobytes(), self.repeats_first_frame))

    @cached_property
    def newest_positions(self) -> np.ndarray:
        """For each element of the newest frame, its index in the flattened output."""
        positions = np.flatnonzero(self.lags == 0)
        return positions[np.unique(self.indices[positions], return_index=True)[1]]

    def compose(self, outer_path: ObservationPath) -> ObservationPath:
        """Return the path that applies ``outer_path`` to the output of this path."""
        if self.max_lag and outer_path.max_lag:
            raise ValueError("The observation passes through two frame stacks, but only one is supported")
        selection = outer_path.indices
        path = replace(outer_path, indices=self.indices[selection], lags=self.lags[selection] + outer_path.lags)
        if self.max_lag:
            return replace(path, padding=self.padding[selection], repeats_first_frame=self.repeats_first_frame)
        return path

    def get_newest_mask(self, is_first_frame: bool) -> np.ndarray:
        """Return, for each output element, whether it is a copy from the newest frame."""
        return (self.lags == 0) | (is_first_frame and self.repeats_first_frame)

    def gather_previous_values(self, previous_frames: Sequence[np.ndarray]) -> np.ndarray:
        """
        Return the flattened output, with arbitrary values where :meth:`get_newest_mask` is true.

        :param previous_frames: The frames of the episode before the newest one, oldest first. Only the last
            ``max_lag`` frames are required.
        """
        if not (n_frames := len(previous_frames)):
            return self.padding
        values = np.array(previous_frames)[np.maximum(n_frames - np.maximum(self.lags, 1), 0), self.indices]
        return values if self.repeats_first_frame else np.where(self.lags > n_frames, self.padding, values)
