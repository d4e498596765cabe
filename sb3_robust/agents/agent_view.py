"""An agent as a function of the newest frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th

from sb3_robust.agents.agent import Agent
from sb3_robust.agents.observation_path import ObservationPath
from sb3_robust.common.protocols import RecurrentState


class AgentView(Agent):
    """
    An agent whose methods take the newest frame of each env of one batch, and complete it with the previous frames.

    :param agent: The agent that receives the output of ``path``.
    :param path: The path from the frames to the argument of :meth:`Agent.mean_action`.
    :param previous_frames: For each env, the argument of :meth:`ObservationPath.gather_previous_values`.
    """

    def __init__(self, agent: Agent, path: ObservationPath, previous_frames: Sequence[Sequence[np.ndarray]]) -> None:
        self.__dict__.update(agent.__dict__, n_outputs=agent.n_outputs, _numpy_networks=agent._numpy_networks)
        self._path = path
        self._previous_values = np.array([path.gather_previous_values(frames) for frames in previous_frames])
        self._is_newest = np.array([path.get_newest_mask(not frames) for frames in previous_frames])

    def predict(
        self,
        observation: Any,
        state: RecurrentState = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        **kwargs: Any,
    ) -> tuple[np.ndarray, RecurrentState]:
        return self._predict_actions(self._compute_inputs(observation), state, episode_start, deterministic, **kwargs)

    def _compute_inputs[Array: (np.ndarray, th.Tensor)](self, observations: Array) -> Array:
        values = observations.reshape(len(observations), -1)[:, self._path.indices]
        if isinstance(values, th.Tensor):
            values = th.where(th.from_numpy(self._is_newest), values, th.from_numpy(self._previous_values))
        else:
            values = np.where(self._is_newest, values, self._previous_values)
        return super()._compute_inputs(values.reshape(len(values), *self._path.shape))

    def _backpropagate_inputs(self, gradient: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        gradient = super()._backpropagate_inputs(gradient, inputs).reshape(self._is_newest.shape) * self._is_newest
        frame_gradient = np.zeros((len(gradient), self._path.frame_size))
        np.add.at(frame_gradient, (slice(None), self._path.indices), gradient)
        return frame_gradient
