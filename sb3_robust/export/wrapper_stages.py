"""The stages that reproduce the wrappers of a run."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_robust.agents import Agent
from sb3_robust.agents.dict_observations import unflatten_dict
from sb3_robust.common.protocols import HasPrivilegedInputs
from sb3_robust.common.sb3_internals import get_time_feature_decrement
from sb3_robust.common.spaces import flatten_observation, get_flat_size, get_subspaces
from sb3_robust.export.agent_stages import FrameStack, create_reordering
from sb3_robust.export.controller import ActionFunction, Stage, StepData, convert_to_tensor
from sb3_robust.export.probing import find_wrapper_effect
from sb3_robust.wrappers import ObserveLastStep


def create_wrapper_stages(wrappers: Sequence[gym.Wrapper]) -> list[Stage]:
    """Return the stages for ``wrappers``, innermost first. Raise ``ValueError`` if one cannot be reproduced."""
    stages: list[Stage] = []
    for index, wrapper in enumerate(wrappers):
        # Classes are identified by name, because a subclass may behave differently, and rl-zoo3 must not be imported.
        name = f"{type(wrapper).__module__.partition('.')[0]}.{type(wrapper).__name__}"
        is_reward_observed = any(isinstance(outer, ObserveLastStep) for outer in wrappers[index + 1 :])
        # Some wrappers overwrite the observation space of the env that they wrap, so the factories get an observation.
        factory = _STAGE_FACTORIES.get(name)
        if factory and (new_stages := factory(wrapper, wrapper.env.reset(seed=0)[0])) is not None:
            stages += new_stages
        elif effect := find_wrapper_effect(wrapper, is_reward_observed):
            raise ValueError(
                f"The run's wrapper {name} changes {effect}, and the exported graph cannot reproduce that. Export the "
                "archive without its run directory to get a graph for the observations and actions of the wrapped env, "
                "or export to .zip. In both cases, apply the wrapper yourself."
            )
    return stages


def remove_privileged_inputs(stages: Sequence[Stage], agent: Agent) -> tuple[list[Stage], int]:
    """
    Replace the inputs that only the critic of ``agent`` receives with zeros.

    :return: The new stages, and the number of trailing dimensions of the env's observation that they do not take.
    """
    policy, stages = agent.policy, list(stages)
    # In a frame stack, the actor receives these dimensions of all frames but the last.
    n_privileged = policy.n_privileged if isinstance(policy, HasPrivilegedInputs) and agent.n_frames == 1 else 0
    for index, stage in reversed(list(enumerate(stages))):
        if isinstance(stage, ObservedParameters) and len(stage.nominal_values) <= n_privileged:
            stages[index] = _Padding(len(stage.nominal_values))
            n_privileged -= len(stage.nominal_values)
        elif not isinstance(stage, _ActionMap):
            return stages, 0
    return [_Padding(n_privileged), *stages] if n_privileged else stages, n_privileged


class _Padding(Stage):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, observation: th.Tensor, step: StepData, compute_action: ActionFunction) -> th.Tensor:
        return compute_action(nn.functional.pad(observation, (0, self.size)))


class ObservedParameters(Stage):
    """``DynamicsNoise(observe_parameters=True)``. The parameters are an input of the graph."""

    def __init__(self, nominal_values: dict[str, float]) -> None:
        super().__init__()
        self.nominal_values = nominal_values

    def forward(self, observation: th.Tensor, step: StepData, compute_action: ActionFunction) -> th.Tensor:
        return compute_action(th.cat([observation, step.get_input("parameters")], dim=1))


class LastStep(Stage):
    """``ObserveLastStep``. The state is the previous action, and the previous reward is an input of the graph."""

    def __init__(self, action_size: int) -> None:
        super().__init__()
        self.state_size = action_size

    def forward(self, observation: th.Tensor, step: StepData, compute_action: ActionFunction) -> th.Tensor:
        inputs = th.cat([observation, step.states[self], step.get_input("reward")[:, None]], dim=1)
        action = step.states[self] = compute_action(inputs)
        return action


class _History(Stage):
    """``ObservationActionHistory``. The state holds pairs of an observation and an action, newest first."""

    def __init__(self, state_size: int) -> None:
        super().__init__()
        self.state_size = state_size

    def forward(self, observation: th.Tensor, step: StepData, compute_action: ActionFunction) -> th.Tensor:
        history = step.states[self]
        action = compute_action(th.cat([observation, history], dim=1))
        step.states[self] = th.cat([observation, action, history], dim=1)[:, : self.state_size]
        return action


class _ActionHistory(Stage):
    """Appends the last ``n_steps`` actions, oldest first."""

    def __init__(self, n_steps: int, action_size: int) -> None:
        super().__init__()
        self.state_size = n_steps * action_size

    def forward(self, observation: th.Tensor, step: StepData, compute_action: ActionFunction) -> th.Tensor:
        action = compute_action(th.cat([observation, step.states[self]], dim=1))
        step.states[self] = th.cat([step.states[self], action], dim=1)[:, -self.state_size :]
        return action


class _PaddedFrameStack(Stage):
    """
    Gymnasium's frame stack. Frames before the episode equal ``padding``, or the first observation if that is ``None``.

    The state holds a flag for a running episode, and the previous frames.
    """

    def __init__(self, n_frames: int, frame_size: int, padding: np.ndarray | None) -> None:
        super().__init__()
        self.n_frames, self.frame_size, self.state_size = n_frames, frame_size, 1 + (n_frames - 1) * frame_size
        self.padding = None if padding is None else nn.Buffer(convert_to_tensor(padding)[None])

    def forward(self, observation: th.Tensor, step: StepData, compute_action: ActionFunction) -> th.Tensor:
        is_running, frames = step.states[self][:, :1], step.states[self][:, 1:]
        padding = (observation if self.padding is None else self.padding).repeat(1, self.n_frames - 1)
        frames = th.cat([th.where(is_running > 0, frames, padding), observation], dim=1)
        step.states[self] = th.cat([th.ones_like(is_running), frames[:, self.frame_size :]], dim=1)
        return compute_action(frames)


class _TimeFeature(Stage):
    """Inserts the remaining fraction of the episode at ``index``. The state is the step count."""

    state_size = 1

    def __init__(self, index: int, decrement: float) -> None:
        super().__init__()
        self.index, self.decrement = index, decrement

    def forward(self, observation: th.Tensor, step: StepData, compute_action: ActionFunction) -> th.Tensor:
        feature = 1.0 - self.decrement * step.states[self]
        step.states[self] = step.states[self] + 1.0
        return compute_action(th.cat([observation[:, : self.index], feature, observation[:, self.index :]], dim=1))


class _ActionMap(Stage):
    """Applies the elementwise affine map of ``RescaleAction``, or the identity, and clips to the env's bounds."""

    def __init__(self, wrapper: Any, is_rescaled: bool) -> None:
        super().__init__()
        space = wrapper.env.action_space
        offset = wrapper.action(np.zeros(space.shape)) if is_rescaled else 0.0
        scale = wrapper.action(np.ones(space.shape)) - offset if is_rescaled else 1.0
        self.offset, self.scale = nn.Buffer(convert_to_tensor(offset)), nn.Buffer(convert_to_tensor(scale))
        self.low, self.high = nn.Buffer(convert_to_tensor(space.low)), nn.Buffer(convert_to_tensor(space.high))

    def forward(self, observation: th.Tensor, step: StepData, compute_action: ActionFunction) -> th.Tensor:
        return (self.offset + self.scale * compute_action(observation)).clamp(self.low, self.high)


def _create_flattening(wrapper: gym.Wrapper, observation: Any) -> list[Stage] | None:
    space = wrapper.env.observation_space
    if not all(isinstance(leaf, spaces.Box | spaces.MultiBinary) for leaf in get_subspaces(space)):
        return None
    if not isinstance(space, spaces.Dict):
        return []
    indices = unflatten_dict(space, np.arange(get_flat_size(space)))
    return create_reordering(np.concatenate([indices[key] for key in space], axis=None))


def _create_frame_stack(wrapper: Any, observation: Any) -> list[Stage] | None:
    if not isinstance(observation, np.ndarray):
        return None
    padding = None if wrapper.padding_type == "reset" else wrapper.padding_value
    return [_PaddedFrameStack(wrapper.stack_size, observation.size, padding)] if wrapper.stack_size > 1 else []


def _create_zoo_history(wrapper: Any, observation: Any) -> list[Stage]:
    frame_stages = [FrameStack(wrapper.horizon, observation.size)] if wrapper.horizon > 1 else []
    return [*frame_stages, _ActionHistory(wrapper.horizon, get_flat_size(wrapper.action_space))]


def _create_history(wrapper: gym.Wrapper, observation: Any) -> list[Stage]:
    state_size = wrapper.reset(seed=0)[0].size - observation.size
    return [_History(state_size)] if state_size else []


def _create_time_feature(wrapper: Any, observation: Any) -> list[Stage]:
    if isinstance(observation, dict):
        observation = {key: value for key, value in observation.items() if key <= "observation"}
    return [_TimeFeature(flatten_observation(observation).size, get_time_feature_decrement(wrapper))]


def _create_observed_parameters(wrapper: Any, observation: Any) -> list[Stage]:
    values = wrapper.get_appended_values()
    return [ObservedParameters(dict(zip(wrapper.factors, values, strict=True)))] if values else []


#: A factory takes a wrapper and an observation of the wrapped env. It returns ``None`` for an unsupported setting.
_STAGE_FACTORIES: dict[str, Callable[[Any, Any], Sequence[Stage] | None]] = {
    "gymnasium.ClipAction": lambda wrapper, _: [_ActionMap(wrapper, is_rescaled=False)],
    "gymnasium.FlattenObservation": _create_flattening,
    "gymnasium.FrameStackObservation": _create_frame_stack,
    "gymnasium.RescaleAction": lambda wrapper, _: [_ActionMap(wrapper, is_rescaled=True)],
    "rl_zoo3.HistoryWrapper": _create_zoo_history,
    "sb3_contrib.TimeFeatureWrapper": _create_time_feature,
    "sb3_robust.DynamicsNoise": _create_observed_parameters,
    "sb3_robust.ObservationActionHistory": _create_history,
    "sb3_robust.ObserveLastStep": lambda wrapper, _: [LastStep(get_flat_size(wrapper.action_space))],
}
