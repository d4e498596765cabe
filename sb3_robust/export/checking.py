"""The comparison of an exported graph with ``Agent.predict`` and the run's wrappers."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy

from sb3_robust.agents import Agent
from sb3_robust.export.controller import Controller, StepData
from sb3_robust.export.formats import Arrays
from sb3_robust.export.probing import Recorder, get_action_mask
from sb3_robust.export.wrapper_stages import LastStep, ObservedParameters

_N_STEPS, _MAX_EPISODE_STEPS = 200, 150
#: The accepted error, relative to the expected value or to half the range of the action.
_TOLERANCE = 1e-3
#: Rounding errors can break a near tie between discrete actions in either direction.
_MAX_DISCRETE_MISMATCH_RATE = 0.01


class Rollout(NamedTuple):
    """The inputs and the expected outputs of a graph, with one row per step."""

    inputs: Arrays
    outputs: Arrays


@th.no_grad()
def record_rollout(
    controller: Controller, agent: Agent, env: gym.Env, recorder: Recorder, input_shape: tuple[int, ...]
) -> Rollout:
    """
    Run ``controller`` in ``env``, and raise ``ValueError`` if it acts differently than ``agent``.

    ``controller`` receives the observations at ``recorder``, which is inside the run's wrappers, and ``agent`` those of
    ``env``. The env follows ``controller``, since rounding errors could grow in an action history that is not fed back.
    """
    rows: list[tuple[Arrays, Arrays, Arrays]] = []
    rng, space, is_done = np.random.default_rng(0), env.action_space, True
    for step_index in range(_N_STEPS):
        if is_done:
            observation, agent_state = env.reset(seed=step_index)[0], None
            state = np.zeros(controller.state_size, np.float32)
        inputs = _collect_inputs(controller, recorder, input_shape, state)
        kwargs: dict[str, Any] = {}
        if isinstance(agent.policy, MaskableActorCriticPolicy):
            mask = get_action_mask(env)
            mask = rng.random(agent.n_outputs) < 0.8 if mask is None else mask
            inputs["action_mask"] = kwargs["action_masks"] = mask
        expected_action, agent_state = agent.predict(observation, agent_state, deterministic=True, **kwargs)
        tensors = {name: th.tensor(values[None]) for name, values in inputs.items()}
        step = StepData(tensors)
        results = controller.compute_outputs(tensors["observation"], tensors.get("state"), step)
        outputs = {name: values[0].numpy() for name, values in results.items()}
        action = np.asarray(step.policy_action, space.dtype).reshape(space.shape or ())
        observation, _, terminated, truncated, _ = env.step(action.copy()[()])
        is_done = terminated or truncated or recorder.step_count >= _MAX_EPISODE_STEPS
        state = outputs.get("next_state", state)
        outputs["action"] = recorder.last_action.reshape(controller.action_shape)
        rows.append((inputs, outputs, {"actual": action, "expected": expected_action}))
    inputs, outputs, actions = (_stack_rows(column) for column in zip(*rows, strict=True))
    _check_close("action", actions["actual"], actions["expected"], space)
    return Rollout(inputs, outputs)


def check_graph(run_graph: Callable[[Arrays], list[np.ndarray]], rollout: Rollout, action_space: spaces.Space) -> None:
    """Raise ``ValueError`` unless ``run_graph`` reproduces ``rollout``, as one batch and for a batch of one row."""
    for rows in (slice(None), slice(1)):
        results = run_graph({name: values[rows] for name, values in rollout.inputs.items()})
        for (name, expected), actual in zip(rollout.outputs.items(), results, strict=True):
            _check_close(name, actual, expected[rows], action_space if name == "action" else None)


def _collect_inputs(
    controller: Controller, recorder: Recorder, input_shape: tuple[int, ...], state: np.ndarray
) -> Arrays:
    inputs: dict[str, Any] = {"observation": np.resize(recorder.last_observation, input_shape)}
    if controller.state_size:
        inputs["state"] = state
    for stage in controller.stages:
        if isinstance(stage, LastStep):
            inputs["reward"] = recorder.last_reward
        elif isinstance(stage, ObservedParameters):
            inputs["parameters"] = list(stage.nominal_values.values())
    return {name: np.asarray(values, np.float32) for name, values in inputs.items()}


def _stack_rows(rows: tuple[Mapping[str, np.ndarray], ...]) -> Arrays:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def _check_close(name: str, actual: np.ndarray, expected: np.ndarray, space: spaces.Space | None) -> None:
    scale = np.maximum(np.abs(expected), 1.0)
    if isinstance(space, spaces.Box):
        scale = np.where(space.bounded_below & space.bounded_above, space.high / 2 - space.low / 2, scale)
    is_discrete = space is not None and not isinstance(space, spaces.Box)
    errors = np.abs(actual.astype(float) - expected)
    # The comparison is false for NaN.
    is_close = errors == 0 if is_discrete else errors <= _TOLERANCE * scale
    mismatch_count = int((~is_close).reshape(len(errors), -1).any(axis=1).sum())
    if mismatch_count > is_discrete * _MAX_DISCRETE_MISMATCH_RATE * len(errors):
        raise ValueError(
            f"The exported graph does not reproduce the agent: its {name} differs in {mismatch_count} of {len(errors)} "
            f"steps, by up to {errors.max():.3g}. Possible causes are NaN weights or statistics, and a custom policy "
            "that overrides predict. No file was written."
        )
