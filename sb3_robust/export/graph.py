"""The export of an agent and the wrappers of its run as one checked graph."""

import copy
import warnings
from itertools import takewhile
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_robust.agents import Agent
from sb3_robust.agents.dict_observations import get_shape
from sb3_robust.common.rng import preserve_rng_state
from sb3_robust.common.spaces import get_flat_size, get_subspaces
from sb3_robust.common.wrapper_utils import iter_wrappers
from sb3_robust.evaluation.agent_spec import AgentSpec, flatten_dict_observations
from sb3_robust.evaluation.run_wrappers import apply_run_wrappers, load_recorded_perturbations
from sb3_robust.export.agent_stages import create_agent_stages
from sb3_robust.export.checking import check_graph, record_rollout
from sb3_robust.export.controller import Controller
from sb3_robust.export.formats import GraphFormat, trace_controller
from sb3_robust.export.metadata import encode_metadata
from sb3_robust.export.probing import Recorder
from sb3_robust.export.wrapper_stages import ObservedParameters, create_wrapper_stages, remove_privileged_inputs
from sb3_robust.serialization import SavedRun
from sb3_robust.simulators import get_control_period
from sb3_robust.simulators.batching import StepResult
from sb3_robust.simulators.mujoco.warnings import redirect_mujoco_warnings

#: The accepted rounding error of a float32 observation, in standard deviations.
_MAX_ROUNDING_ERROR = 0.02


@preserve_rng_state()
@redirect_mujoco_warnings()
def create_checked_graph(spec: AgentSpec, run: SavedRun, graph_format: GraphFormat) -> bytes:
    """Return the content of the exported file. Raise ``ValueError`` if it does not reproduce the agent of ``run``."""
    agent, task_env = _load_agent_and_env(spec, run)
    with task_env:
        # The graph's input is float32, so the agent receives rounded observations too.
        recorder = Recorder(task_env, lambda values: values.astype(np.float32))
        # Some wrappers modify the space of the env that they wrap.
        observation_space, recorder.observation_space = (
            task_env.observation_space,
            copy.deepcopy(task_env.observation_space),
        )
        _check_observation_space(observation_space)
        _check_input_precision(observation_space, agent)
        env = apply_run_wrappers(recorder, run)
        agent.check_spaces(flatten_dict_observations(env, agent), str(run.archive))
        wrappers = list(takewhile(lambda wrapper: wrapper is not recorder, iter_wrappers(env)))
        stages, n_omitted = remove_privileged_inputs(create_wrapper_stages(wrappers[::-1]), agent)
        stages += create_agent_stages(agent, env.observation_space)
        controller = Controller(stages, get_shape(task_env.action_space)).eval()
        is_flattened = n_omitted or isinstance(observation_space, spaces.Dict)
        input_shape = (get_flat_size(observation_space) - n_omitted,) if is_flattened else get_shape(observation_space)
        rollout = record_rollout(controller, agent, env, recorder, input_shape)
        perturbations = load_recorded_perturbations(run, preserves_observation=True)
        metadata = {
            "env_id": spec.env_id,
            "env_kwargs": spec.env_kwargs,
            "observation_space": observation_space,
            "action_space": task_env.action_space,
            "control_period": get_control_period(task_env.unwrapped),
            "perturbations": perturbations and perturbations.to_dict(),
            "parameters": next(
                (stage.nominal_values for stage in stages if isinstance(stage, ObservedParameters)), None
            ),
            "state_size": controller.state_size,
            "notes": agent.notes,
        }
    try:
        program = trace_controller(controller, {name: values[:2] for name, values in rollout.inputs.items()})
        content = graph_format.serialize_program(program, encode_metadata(metadata))
    except RuntimeError as error:
        raise RuntimeError(
            f"torch cannot convert the {type(agent.policy).__name__} of {run.archive} to a graph. A custom layer must "
            "not branch on tensor values or on the batch size, or call NumPy. "
            f"The cause is: {str(error).strip().partition('\n')[0]}"
        ) from error
    check_graph(graph_format.load_function(content), rollout, task_env.action_space)
    return content


def _load_agent_and_env(spec: AgentSpec, run: SavedRun) -> tuple[Agent, gym.Env]:
    if spec.env_id is not None:
        return spec.agent, spec.make_task_env()
    agent = run.load_agent()
    warnings.warn(
        f"{run.archive} does not record its env, so the graph is checked on sampled observations and its metadata "
        "names no env. Pass --env or env_id to check it in closed loop.",
        stacklevel=6,
    )
    return agent, _SamplingEnv(agent)


def _check_observation_space(space: spaces.Space) -> None:
    if any(subspace.shape is None for subspace in get_subspaces(space)):
        raise ValueError(f"The graph's observation must be an array or a Dict of arrays, got {space}")


def _check_input_precision(space: spaces.Space, agent: Agent) -> None:
    """Raise ``ValueError`` if ``VecNormalize``, which computes in float64, resolves more than the graph's input."""
    if agent.statistics is None or all(subspace.dtype != np.float64 for subspace in get_subspaces(space)):
        return
    mean, std = agent.statistics.mean.ravel(), agent.statistics.std.ravel()
    errors = np.spacing(np.abs(mean).astype(np.float32)) / 2 / std
    if errors[index := errors.argmax()] > _MAX_ROUNDING_ERROR:
        raise ValueError(
            f"The graph's input is float32, which cannot resolve observation element {index} with mean "
            f"{mean[index]:.6g} and standard deviation {std[index]:.3g}. Subtract its offset in the env, or export "
            "to .zip."
        )


class _SamplingEnv(gym.Env):
    """Replaces an unknown env. Its observations follow the statistics of ``agent``, or else its observation space."""

    def __init__(self, agent: Agent) -> None:
        self.observation_space, self.action_space = agent.frame_space, agent.policy.action_space
        self.observation_space.seed(0)
        self._statistics = agent.statistics

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._sample_observation(), {}

    def step(self, action: Any) -> StepResult:
        return self._sample_observation(), 0.0, False, False, {}

    def _sample_observation(self) -> Any:
        if self._statistics is not None and self._statistics.mean.shape == self.observation_space.shape:
            return self.np_random.normal(self._statistics.mean, self._statistics.std)
        return self.observation_space.sample()
