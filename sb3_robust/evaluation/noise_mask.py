"""The dimensions of an agent's observation that the suites treat as sensors."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_robust.agents import get_float_mask
from sb3_robust.evaluation.agent_spec import AgentSpec
from sb3_robust.evaluation.observation_tracing import propagate_mask
from sb3_robust.perturbations import PerturbationConfig
from sb3_robust.perturbations.sensor_detection import detect_sensor_mask


def compute_noise_mask(
    agent_spec: AgentSpec, task_env: gym.Env, agent_env: gym.Env, config: PerturbationConfig | None
) -> tuple[bool, ...] | None:
    """Return, for each observation dimension of ``agent_env``, whether noise may change it, or ``None`` if all may."""
    space = agent_spec.agent.frame_space
    mask = get_float_mask(space) if isinstance(space, spaces.Dict) else np.ones(1, dtype=bool)
    if config is not None and config.sensors:
        task_mask = config.compute_sensor_mask(task_env.observation_space)
    else:
        task_mask = detect_sensor_mask(task_env)
    if not task_mask.all():
        has_same_layout = agent_spec.preserves_observation and task_env.observation_space == agent_env.observation_space
        sensor_mask = task_mask if has_same_layout else propagate_mask(agent_spec.make_wrapped_env, task_mask)
        # If no sensor is detected, as in a rendered image, an empty mask would make every attack ineffective.
        if (mask & sensor_mask).any():
            mask = mask & sensor_mask
    return None if mask.all() else tuple(mask.tolist())
