"""Vanilla policy gradients, and the gradient steps that adapt an actor to one input sequence."""

from typing import cast

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_robust.agents import Agent
from sb3_robust.common.rng import seed_torch_temporarily
from sb3_robust.common.spaces import is_flat_box
from sb3_robust.vec_env.episode_runner import (
    ActionFunction,
    EpisodeRunner,
    EpisodeSpec,
    ObservationBatch,
    TrajectoryBatch,
)

DEFAULT_ADAPTATION_RATE = 0.02

type _Array = np.ndarray | th.Tensor


def get_actor_parameters(policy: ActorCriticPolicy) -> list[th.nn.Parameter]:
    """Return the parameters of ``policy`` whose names do not contain "value", as TRPO does to select the actor."""
    return [parameter for name, parameter in policy.named_parameters() if "value" not in name]


def compute_policy_gradient(
    policy: ActorCriticPolicy, observations: th.Tensor, actions: _Array, weights: _Array
) -> list[th.Tensor]:
    """Return the gradient of ``sum(weights * log_prob(actions))`` with respect to each actor parameter."""
    objective = (th.as_tensor(weights) * _compute_log_probs(policy, observations, th.as_tensor(actions))).sum()
    return list(th.autograd.grad(objective, get_actor_parameters(policy), allow_unused=True, materialize_grads=True))


@th.enable_grad()
def compute_output_layer_gradients(
    policy: ActorCriticPolicy, observations: np.ndarray, actions: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """
    For each env, return the gradient of ``sum(weights * log_prob(actions))`` for the actor's output layer.

    This takes one forward pass, whereas the gradients of all layers take a backward pass per env and set of weights.

    :param observations: The observations of a rollout, with the leading axes ``(n_steps, n_envs)`` as in ``actions``.
    :param weights: An array of shape ``(n_sets, n_steps, n_envs)``.
    :return: An array of shape ``(n_sets, n_envs, n_outputs * (n_latent_features + 1))``. The biases follow the weights
        of each output.
    """
    layer_calls: list[tuple[th.Tensor, th.Tensor]] = []
    observation_rows, action_rows = (
        th.as_tensor(array, device=policy.device).flatten(0, 1) for array in (observations, actions)
    )
    with policy.action_net.register_forward_hook(lambda _, inputs, outputs: layer_calls.append((inputs[0], outputs))):
        log_probs = _compute_log_probs(policy, observation_rows, action_rows)
    ((latent, outputs),) = layer_calls
    (scores,) = th.autograd.grad(log_probs.sum(), outputs)
    latent_array, score_array = (
        tensor.numpy(force=True).reshape(*weights.shape[1:], -1)
        for tensor in (th.nn.functional.pad(latent, (0, 1), value=1.0), scores)
    )
    weighted_scores = (weights[..., None] * score_array).transpose(0, 2, 3, 1)
    return (weighted_scores @ latent_array.swapaxes(0, 1)).reshape(len(weights), weights.shape[2], -1).astype(float)


def _compute_log_probs(policy: ActorCriticPolicy, observations: th.Tensor, actions: th.Tensor) -> th.Tensor:
    if isinstance(policy.action_space, spaces.Discrete):
        actions = actions.long().flatten()
    return policy.get_distribution(observations).log_prob(actions)


def adapt_actor(
    policy: ActorCriticPolicy, observations: th.Tensor, actions: _Array, advantages: _Array, learning_rate: float
) -> list[th.Tensor]:
    """Update ``policy`` by one vanilla policy-gradient step on the standardized ``advantages``. Return the deltas."""
    weights = learning_rate * (advantages - advantages.mean()) / (advantages.std() + 1e-8) / len(advantages)
    deltas = compute_policy_gradient(policy, observations, actions, weights)
    add_actor_deltas(policy, deltas)
    return deltas


@th.no_grad()
def add_actor_deltas(policy: ActorCriticPolicy, deltas: list[th.Tensor], scale: float = 1.0) -> None:
    """Add ``scale * deltas[i]`` to actor parameter ``i`` of ``policy``, for each ``i``."""
    for parameter, delta in zip(get_actor_parameters(policy), deltas, strict=True):
        parameter.add_(delta, alpha=scale)


def create_trainable_copy(agent: Agent) -> Agent:
    """Return a copy of ``agent`` whose parameters require gradients."""
    policy = agent.policy
    if not isinstance(policy, ActorCriticPolicy) or agent.is_stateful:
        raise ValueError(
            "agent must have a feed-forward policy of PPO, A2C or TRPO without frame stacking, "
            f"got {type(policy).__name__} with n_frames={agent.n_frames}"
        )
    if policy.use_sde:
        raise ValueError("agent must have a policy without gSDE, got use_sde=True")
    if not is_flat_box(policy.observation_space):
        raise ValueError(f"agent must have a flat Box observation space, got {policy.observation_space}")
    trainable_agent = Agent(policy, agent.statistics, placement=agent.placement)
    trainable_agent.policy.requires_grad_(True)
    return trainable_agent


def get_trainable_policy(agent: Agent) -> ActorCriticPolicy:
    """Return the policy of ``agent``, which must be a result of :func:`create_trainable_copy`."""
    return cast(ActorCriticPolicy, agent.policy)


def preprocess_observations(agent: Agent, observations: np.ndarray) -> th.Tensor:
    """Return the policy inputs for raw ``observations``. ``agent`` is a result of :func:`create_trainable_copy`."""
    return cast(th.Tensor, agent.preprocess_observations(th.from_numpy(observations)))


def create_stochastic_actor(agent: Agent) -> ActionFunction:
    """Return a function that samples the actions of ``agent`` with torch's global random number generator."""
    policy = get_trainable_policy(agent)

    @th.no_grad()
    def sample_actions(batch: ObservationBatch) -> np.ndarray:
        return policy.get_distribution(preprocess_observations(agent, batch.observations)).sample().numpy()

    return sample_actions


def adapt_agent_to_sequence(
    agent: Agent, runner: EpisodeRunner, sequence_id: int, n_steps: int, gamma: float, seed: int = 0
) -> Agent:
    """
    Return a copy of ``agent`` after ``n_steps`` vanilla policy-gradient steps on the sequence ``sequence_id``.

    Each update uses one episode per env of ``runner``. No critic is used, so all agents are adapted identically.
    """
    adapted_agent, rng = create_trainable_copy(agent), np.random.default_rng(seed)
    policy = get_trainable_policy(adapted_agent)
    with seed_torch_temporarily(seed):
        for _ in range(n_steps):
            episodes = [
                EpisodeSpec(episode_seed, options={"input_sequence": sequence_id})
                for episode_seed in rng.integers(2**32, size=len(runner.envs)).tolist()
            ]
            trajectories = runner.collect_trajectories(create_stochastic_actor(adapted_agent), episodes)
            observations = preprocess_observations(adapted_agent, trajectories.observations)
            advantages = _compute_leave_one_out_advantages(trajectories, gamma)
            adapt_actor(policy, observations, trajectories.actions, advantages, DEFAULT_ADAPTATION_RATE)
    return Agent(policy, agent.statistics, placement=agent.placement)


def _compute_leave_one_out_advantages(trajectories: TrajectoryBatch, gamma: float) -> np.ndarray:
    """
    For each step of ``trajectories``, subtract the mean discounted return of the other episodes at the same step index
    from the step's discounted return. The advantage is 0 if no other episode reaches that index.
    """
    returns = trajectories.compute_returns(gamma)
    step_indices = np.arange(len(returns)) - trajectories.get_episode_bounds()[trajectories.episode_indices]
    n_other_episodes = np.bincount(step_indices)[step_indices] - 1
    baselines = (np.bincount(step_indices, returns)[step_indices] - returns) / np.maximum(n_other_episodes, 1)
    return (returns - baselines) * (n_other_episodes > 0)
