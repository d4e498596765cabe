"""The connection of a noise wrapper to an agent."""

from collections import deque
from collections.abc import Sequence
from typing import NoReturn

import numpy as np
from gymnasium import spaces

from sb3_robust.agents import Agent
from sb3_robust.agents.dict_observations import flatten_dict, unflatten_dict
from sb3_robust.agents.frame_stack import compute_stack_order
from sb3_robust.agents.observation_path import ObservationPath
from sb3_robust.perturbations.settings import ConfigurableWrapper


class AgentConnection:
    """
    An agent, and the path on which the observations of a noise wrapper reach it.

    :param agent: The agent.
    :param path: The path from the wrapper's observations, with all appended values, to the argument of
        ``agent.predict``.
    :param previous_frames: The frames that entered ``path`` in the current episode, oldest first.
    """

    def __init__(self, agent: Agent, path: ObservationPath, previous_frames: deque[np.ndarray]) -> None:
        self.agent, self.previous_frames, self._path = agent, previous_frames, path
        #: ``path``, followed by the agent's own frame stack.
        self.input_path = path if agent.n_frames == 1 else path.compose(_create_stack_path(agent, path.shape))

    def get_observation_std(self) -> np.ndarray:
        """Return the agent's standard deviation of each element of the wrapper's flattened observation."""
        assert self.agent.observation_std is not None
        std = self.agent.observation_std.ravel()
        return std if self._path.is_identity else std[self._path.newest_positions]

    def arrange_as_inputs(self, values: np.ndarray) -> np.ndarray:
        """Return, for each flattened input of the policy, the element of the frame ``values`` that it derives from."""
        path, agent = self.input_path, self.agent
        inputs = np.pad(values, (0, path.frame_size - len(values)))[path.indices]
        if agent.n_frames > 1:
            return inputs[compute_stack_order(agent.frame_space, agent.n_frames)].ravel()
        return inputs


class ConnectableWrapper(ConfigurableWrapper):
    """A wrapper that can hold an :class:`AgentConnection`, and that records the frames which the connection needs."""

    def _finish_initialization(self) -> None:
        #: The wrappers that append physical parameters to the observation, among this wrapper and the outer wrappers.
        self.appending_wrappers: list[ConnectableWrapper] = []
        self.connected_agent: Agent | None = None
        self._connection: AgentConnection | None = None
        self._previous_frames: deque[np.ndarray] = deque()
        self._records_frames = False

    def get_appended_values(self) -> list[float]:
        """Return the values that this wrapper appends to the observation."""
        return []

    def attach_agent(
        self, agent: Agent | None, path: ObservationPath | None = None, recorder: ConnectableWrapper | None = None
    ) -> None:
        """
        Set ``connected_agent`` to ``agent``. Unlike ``connect``, skip validation and the inner wrappers.

        :param path: The path from the observations of this wrapper to ``agent``. By default, they arrive unchanged.
        :param recorder: The wrapper that emits the frames that enter ``path``. By default, this wrapper.
        """
        self.connected_agent, self._connection, self._records_frames = agent, None, False
        if agent is not None:
            path = path or create_input_path(self.observation_space, agent)
            path = path or ObservationPath.create_identity(agent.observation_shape)
            recorder, n_previous_frames = recorder or self, path.max_lag + agent.n_frames - 1
            if recorder is self and n_previous_frames:
                self._previous_frames, self._records_frames = deque(self._previous_frames, n_previous_frames), True
            self._connection = AgentConnection(agent, path, recorder._previous_frames)
        self._on_connection_changed()

    @property
    def connection(self) -> AgentConnection:
        """The connected agent, and the path on which the observations of this wrapper reach it."""
        if self._connection is None:
            self._raise_missing_agent()
        return self._connection

    def _on_connection_changed(self) -> None:
        """Recompute the attributes that derive from the connection."""

    def _record_frame(self, values: np.ndarray) -> None:
        """Store ``values``, a packed observation without appended values, for the gradient through a frame stack."""
        self._previous_frames.append(np.concatenate([values.ravel(), collect_appended_values(self.appending_wrappers)]))

    def _raise_missing_agent(self) -> NoReturn:
        raise RuntimeError(
            f"{type(self).__name__} requires the agent's policy or statistics, but no agent is connected. "
            "Pass callback=AdversaryCallback() to learn(), or call sb3_robust.connect(env, agent). "
            "With rl-zoo3, add --gym-packages sb3_robust.zoo."
        )


def collect_appended_values(wrappers: Sequence[ConnectableWrapper]) -> list[float]:
    """Return the values that ``wrappers`` append to the observation, in order."""
    return [value for wrapper in wrappers for value in wrapper.get_appended_values()]


def create_input_path(space: spaces.Space, agent: Agent) -> ObservationPath | None:
    """Return the path from observations of ``space`` to ``agent``, or ``None`` if ``agent`` does not accept them."""
    if not isinstance(space, spaces.Dict):
        return ObservationPath.create_identity(space.shape or ()) if agent.accepts_shape(space.shape) else None
    agent_space, path = agent.frame_space, ObservationPath.create_identity(agent.observation_shape)
    if not isinstance(agent_space, spaces.Dict) or _get_entry_sizes(space) != _get_entry_sizes(agent_space):
        return None
    # The order of the elements differs if SB3 transposed an image.
    indices = flatten_dict(agent_space, unflatten_dict(space, path.indices)).astype(int)
    return ObservationPath(indices, path.lags, path.padding, path.shape)


def _get_entry_sizes(space: spaces.Dict) -> dict[str, int]:
    return {key: spaces.flatdim(subspace) for key, subspace in space.items()}


def _create_stack_path(agent: Agent, frame_shape: tuple[int, ...]) -> ObservationPath:
    padding, n_frames = agent.get_padding_frame().ravel(), agent.n_frames
    return ObservationPath(
        np.tile(np.arange(len(padding)), n_frames),
        np.arange(n_frames)[::-1].repeat(len(padding)),
        np.tile(padding, n_frames),
        (n_frames, *frame_shape),
    )
