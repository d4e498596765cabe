"""The stages that reproduce ``Agent.predict``."""

from typing import Any, cast

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import maybe_transpose
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_robust.agents import Agent
from sb3_robust.agents.dict_observations import flatten_dict, get_shape, unflatten_dict
from sb3_robust.agents.frame_stack import compute_stack_order
from sb3_robust.agents.normalization import ObservationNormalizer
from sb3_robust.common.sb3_internals import predict_action_tensor, select_mode_action
from sb3_robust.common.spaces import get_flat_size
from sb3_robust.export.controller import ActionFunction, Stage, StepData, convert_to_tensor
from sb3_robust.export.pdvf_stage import PdvfStage
from sb3_robust.pdvf.policy import PDVFPolicy


def create_agent_stages(agent: Agent, space: spaces.Space) -> list[Stage]:
    """Return the stages that compute the actions of ``agent`` for flattened observations of ``space``."""
    frame_size, statistics = get_flat_size(agent.frame_space), agent.statistics
    stages = create_reordering(_compute_channel_order(space, agent.frame_space))
    if agent.placement is not None:
        stages.append(_Projection(agent.placement))
    if statistics is not None and statistics.mean.size == frame_size:
        stages.append(_Normalization(statistics))
    if agent.n_frames > 1:
        stages.append(FrameStack(agent.n_frames, frame_size))
        stages += create_reordering(compute_stack_order(agent.frame_space, agent.n_frames).ravel())
    if statistics is not None and statistics.mean.size != frame_size:
        stages.append(_Normalization(statistics))
    match agent.policy:
        case PDVFPolicy():
            return [*stages, PdvfStage(agent.policy)]
        case RecurrentActorCriticPolicy():
            return [*stages, _RecurrentPolicyStage(agent.policy)]
    return [*stages, _PolicyStage(agent.policy)]


def _compute_channel_order(space: spaces.Space, frame_space: spaces.Space) -> np.ndarray:
    """Return the permutation of a flat observation of ``space`` that puts the channels of its images first."""
    indices = np.arange(get_flat_size(space))
    if isinstance(space, spaces.Dict) and isinstance(frame_space, spaces.Dict):
        return flatten_dict(frame_space, unflatten_dict(space, indices)).astype(int)
    return maybe_transpose(indices.reshape(get_shape(space)), frame_space).ravel()


def create_reordering(indices: np.ndarray) -> list[Stage]:
    """Return a stage that permutes the observation by ``indices``, or no stage for the identity."""
    return [] if np.array_equal(indices, np.arange(len(indices))) else [_Reordering(indices)]


class _Reordering(Stage):
    def __init__(self, indices: np.ndarray) -> None:
        super().__init__()
        self.indices = nn.Buffer(th.tensor(indices))

    def forward(self, observation: th.Tensor, step: StepData, compute_action: ActionFunction) -> th.Tensor:
        return compute_action(observation.index_select(1, self.indices))


class _Projection(Stage):
    def __init__(self, matrix: np.ndarray) -> None:
        super().__init__()
        self.matrix = nn.Buffer(th.tensor(matrix, dtype=th.float32))

    def forward(self, observation: th.Tensor, step: StepData, compute_action: ActionFunction) -> th.Tensor:
        return compute_action(observation @ self.matrix)


class _Normalization(Stage):
    def __init__(self, statistics: ObservationNormalizer) -> None:
        super().__init__()
        mean, std, clip = statistics.to_tuple()
        self.mean, self.std = nn.Buffer(convert_to_tensor(mean)), nn.Buffer(convert_to_tensor(std))
        # For a nearly constant dimension, the rounding error of a float32 `mean` is not negligible against `std`.
        self.mean_residual = nn.Buffer(convert_to_tensor(mean - mean.astype(np.float32)))
        self.low, self.high = nn.Buffer(-convert_to_tensor(clip)), nn.Buffer(convert_to_tensor(clip))

    def forward(self, observation: th.Tensor, step: StepData, compute_action: ActionFunction) -> th.Tensor:
        standardized = (observation - self.mean - self.mean_residual) / self.std
        return compute_action(standardized.clamp(self.low, self.high))


class FrameStack(Stage):
    """Concatenates the last ``n_frames`` observations, oldest first. Frames before the episode are zero."""

    def __init__(self, n_frames: int, frame_size: int) -> None:
        super().__init__()
        self.frame_size, self.state_size = frame_size, (n_frames - 1) * frame_size

    def forward(self, observation: th.Tensor, step: StepData, compute_action: ActionFunction) -> th.Tensor:
        frames = th.cat([step.states[self], observation], dim=1)
        step.states[self] = frames[:, self.frame_size :]
        return compute_action(frames)


class _PolicyStage[Policy: BasePolicy](Stage):
    """Computes the deterministic action, and rescales or clips it as ``BasePolicy.predict`` does."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy
        if isinstance(space := policy.action_space, spaces.Box):
            self.low, self.high = nn.Buffer(convert_to_tensor(space.low)), nn.Buffer(convert_to_tensor(space.high))

    def forward(self, observation: th.Tensor, step: StepData, compute_action: ActionFunction) -> th.Tensor:
        inputs: PyTorchObs
        if isinstance(space := self.policy.observation_space, spaces.Dict):
            inputs = unflatten_dict(space, observation)
        else:
            inputs = observation.reshape(-1, *get_shape(space))
        action = self._predict_action(inputs, step).reshape(observation.shape[0], -1)
        if not isinstance(self.policy.action_space, spaces.Box):
            action = action.long()
        elif self.policy.squash_output:
            # The sum can exceed `high` by a rounding error.
            action = (self.low + 0.5 * (action + 1.0) * (self.high - self.low)).minimum(self.high)
        else:
            action = action.clamp(self.low, self.high)
        step.policy_action = action
        return action

    def _predict_action(self, inputs: PyTorchObs, step: StepData) -> th.Tensor:
        is_maskable = isinstance(self.policy, MaskableActorCriticPolicy)
        kwargs: dict[str, Any] = {"action_masks": step.get_input("action_mask")} if is_maskable else {}
        return predict_action_tensor(self.policy, inputs, **kwargs)


class _RecurrentPolicyStage(_PolicyStage[RecurrentActorCriticPolicy]):
    """The state holds the hidden state and then the cell state of each layer of the actor's LSTM."""

    def __init__(self, policy: RecurrentActorCriticPolicy) -> None:
        super().__init__(policy)
        self.state_size = 2 * policy.lstm_actor.num_layers * policy.lstm_actor.hidden_size

    def _predict_action(self, inputs: PyTorchObs, step: StepData) -> th.Tensor:
        # The policy's own step branches on the values of `episode_starts`, so it cannot be traced.
        policy, lstm = self.policy, self.policy.lstm_actor
        features = BasePolicy.extract_features(policy, inputs, policy.pi_features_extractor)
        states, next_states = step.states[self].split(lstm.hidden_size, dim=1), []
        for hidden, cell, weights in zip(states[::2], states[1::2], lstm.all_weights, strict=True):
            features, cell = th.lstm_cell(features, [hidden, cell], *cast(list[th.Tensor], weights))
            next_states += [features, cell]
        step.states[self] = th.cat(next_states, dim=1)
        return select_mode_action(policy, policy.mlp_extractor.forward_actor(features))
