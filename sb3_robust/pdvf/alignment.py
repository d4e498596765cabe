"""Linear maps that translate the actions of one training env into actions with the same effect in the other ones."""

from typing import cast

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_robust.common.spaces import compute_center, compute_half_range
from sb3_robust.families import get_family
from sb3_robust.vec_env.episode_runner import EpisodeRunner, EpisodeSpec, TrajectoryBatch

_N_EPISODES, _EPISODE_LENGTH = 500, 4
#: The random actions span this fraction of the action space, so that few of them saturate a faulty actuator.
_ACTION_SCALE = 0.7
#: The weight of the identity map, which decides the directions in which actions have no measurable effect.
_RIDGE_WEIGHT = 1e-3


def measure_action_maps(runner: EpisodeRunner, seed: int) -> tuple[list[np.ndarray], int]:
    """
    Return one matrix ``M`` per training env, and the number of env steps that were used.

    In its env, the action ``M @ a`` changes the observation as ``a`` does in the first training env, in the
    least-squares sense. Both actions are relative to the center of the action space.
    """
    space = cast(spaces.Box, runner.venv.action_space)
    rng, identity = np.random.default_rng(seed), np.eye(len(space.low))
    # All envs receive the same seeds and actions, so that envs with equal dynamics get exactly the identity map.
    offsets = rng.uniform(-_ACTION_SCALE, _ACTION_SCALE, (_N_EPISODES, _EPISODE_LENGTH, len(identity)))
    actions = (compute_center(space) + compute_half_range(space) * offsets).astype(space.dtype)
    seeds = rng.integers(2**31, 2**32, _N_EPISODES).tolist()
    batches = [
        runner.collect_trajectories(
            lambda batch: actions[batch.episode_indices, batch.step_counts],
            [EpisodeSpec(episode_seed, options={"member": member}) for episode_seed in seeds],
            _EPISODE_LENGTH,
        )
        for member in get_family(runner.envs[0]).train
    ]
    # Each observation dimension is weighted by the inverse of its typical change in one step.
    change_stds = np.concatenate([batch.next_observations - batch.observations for batch in batches]).std(axis=0)
    weighted_effects = np.array(list(map(_fit_action_effects, batches))) / np.maximum(change_stds, 1e-6)[:, None]
    ridge = (_RIDGE_WEIGHT * np.square(weighted_effects[0]).sum(axis=0) + 1e-9) * identity
    maps = np.linalg.solve(
        weighted_effects.mT @ weighted_effects + ridge, weighted_effects.mT @ weighted_effects[0] + ridge
    )
    return list(maps), sum(len(batch.rewards) for batch in batches)


@th.no_grad()
def apply_action_map(policy: ActorCriticPolicy, action_map: np.ndarray) -> None:
    """Change the output layer of the Gaussian ``policy``, so that it applies ``action_map`` to its actions."""
    weight, bias = policy.action_net.parameters()
    center = th.tensor(compute_center(cast(spaces.Box, policy.action_space))).to(weight)
    matrix = th.tensor(action_map).to(weight)
    weight.copy_(matrix @ weight)
    bias.copy_(center + matrix @ (bias - center))
    policy.log_std.copy_((matrix.square() @ (2 * policy.log_std).exp()).log() / 2)


def _fit_action_effects(batch: TrajectoryBatch) -> np.ndarray:
    """Return the mean Jacobian of the next observation with respect to the action, by linear regression."""
    inputs = np.column_stack([batch.actions, batch.observations, np.ones(len(batch.actions))])
    return np.linalg.lstsq(inputs, batch.next_observations)[0][: batch.actions.shape[1]].T
