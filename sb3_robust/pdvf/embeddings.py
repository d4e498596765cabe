"""Phase 2: the policy and dynamics autoencoders, whose losses do not use rewards."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np
import torch as th
from torch import nn
from torch.nn.functional import normalize

from sb3_robust.agents import Agent
from sb3_robust.pdvf.experience import ExperienceCollector, ProbeBatch, ValueDataset, concatenate_batches
from sb3_robust.pdvf.optimization import run_adamw
from sb3_robust.pdvf.policy import MIN_SQUARED_ERROR, PDVFPolicy
from sb3_robust.pdvf.population import create_interrupted_actor, create_per_episode_actor
from sb3_robust.vec_env.episode_runner import TrajectoryBatch

_SET_SIZE, _SETS_PER_BATCH, _TARGETS_PER_SET, _PROBES_PER_BATCH = 32, 24, 32, 64
#: The maximum scale of the noise on the policy decoder's training observations, in standard deviations.
_MAX_NOISE_SCALE = 0.15
#: The size of the policy decoder's training set, for one policy and in total.
_MAX_TARGETS_PER_POLICY, _MAX_TARGETS = 30_000, 1_000_000
#: An interruption can put the robot in a state that it never leaves, so the interrupted episodes are truncated.
_MAX_INTERRUPTED_LENGTH = 200
#: Multiplies the effective learning rate of the free dynamics embeddings.
_FREE_EMBEDDING_SCALE = 3.0


class EmbeddingResult(NamedTuple):
    """The outputs of ``learn_embeddings`` that the later phases require."""

    #: One embedding per policy of the population.
    policy_embeddings: th.Tensor
    #: The episodes of the population, sorted by policy and then by env.
    population_dataset: ValueDataset
    #: Shape: ``(n_training_envs, n_probes, context_size)``.
    probe_contexts: th.Tensor
    #: A sample of ``PDVFPolicy.compute_change_scores`` in episodes whose dynamics do not change.
    change_scores: th.Tensor


def learn_embeddings(
    collector: ExperienceCollector, agents: Sequence[Agent], n_updates: int, n_probes: int
) -> EmbeddingResult:
    """Run each of ``agents`` for one episode per training env, and train the autoencoders of ``collector.policy``."""
    policy, device, n_members = collector.policy, collector.policy.device, len(collector.training_members)
    agent_indices = np.repeat(np.arange(len(agents)), n_members)
    member_indices = np.tile(collector.training_members, len(agents))
    trajectories = collector.collect_trajectories(create_per_episode_actor(agents, agent_indices), member_indices)
    returns = np.bincount(trajectories.episode_indices, trajectories.rewards).reshape(len(agents), n_members)

    # In `trajectories`, only the policies that suit an env reach the states in which the agent will act.
    episode_length = min(len(trajectories.rewards) / returns.size, _MAX_INTERRUPTED_LENGTH)
    interrupted_members = np.repeat(collector.training_members, ceil(n_probes * policy.probe_steps / episode_length))
    best_indices = returns.argmax(axis=0)[interrupted_members]
    actor = create_interrupted_actor(agents, best_indices, policy.probe_steps, int(th.randint(2**31, ())))
    interrupted_trajectories = collector.collect_trajectories(actor, interrupted_members, _MAX_INTERRUPTED_LENGTH)

    episode_embeddings = _train_policy_autoencoder(
        policy, agents, trajectories, interrupted_trajectories.observations, n_updates
    )
    policy_embeddings = _average_embeddings_per_policy(episode_embeddings, len(agents))
    policy.probe_embedding.copy_(policy_embeddings[returns.mean(axis=1).argmax()])

    sample_probes = partial(ProbeBatch.sample_from_trajectories, n_steps=policy.probe_steps, probes_per_env=n_probes)
    probes = collector.collect_probes(n_probes).to_device(device)
    population_probes = ProbeBatch.from_trajectories(trajectories, member_indices, policy.probe_steps).to_device(device)
    later_probes = sample_probes(interrupted_trajectories, interrupted_members).to_device(device)
    other_probes = sample_probes(trajectories, member_indices).to_device(device)
    all_probes = concatenate_batches([probes, population_probes, later_probes, other_probes])
    _train_dynamics_autoencoder(policy, all_probes, n_updates)
    with th.no_grad():
        probe_contexts, population_contexts, later_contexts = (
            policy.compute_contexts(batch.transitions, batch.mask)
            for batch in (probes, population_probes, later_probes)
        )
        change_scores = policy.compute_change_scores(later_probes.transitions, probe_contexts, later_contexts)
    probe_contexts = probe_contexts.reshape(n_members, n_probes, -1)
    labels = th.tensor(np.column_stack([agent_indices, member_indices]), device=device)
    policy.samples = th.cat([labels, episode_embeddings, population_contexts[:, policy.observation_size :]], dim=1)
    policy.training_contexts = probe_contexts.mean(dim=1)
    flat_returns = th.tensor(returns.ravel(), dtype=th.float32, device=device)
    dataset = ValueDataset(labels[:, 1], population_contexts, policy_embeddings[labels[:, 0]], flat_returns)
    return EmbeddingResult(policy_embeddings, dataset, probe_contexts, change_scores)


def _train_policy_autoencoder(
    policy: PDVFPolicy,
    agents: Sequence[Agent],
    trajectories: TrajectoryBatch,
    shared_observations: np.ndarray,
    n_updates: int,
) -> th.Tensor:
    """
    Train the policy autoencoder, and return the policy embedding of each episode in ``trajectories``.

    The decoder imitates each of ``agents`` on its own ``trajectories``, and on a sample of ``shared_observations``.
    """
    device, n_policies = policy.device, len(agents)
    observations = th.from_numpy(trajectories.observations).float().to(device)
    actions = th.from_numpy(trajectories.actions).float().to(device)
    episode_bounds = th.tensor(trajectories.get_episode_bounds(), device=device)
    n_episodes = len(episode_bounds) - 1
    episodes_per_policy = n_episodes // n_policies

    # Axis 0 of `inputs` is the policy. Its rows span all episodes of a policy, so episode-specific features in an
    # embedding do not reduce the loss.
    n_samples = min(_MAX_TARGETS_PER_POLICY, _MAX_TARGETS // n_policies) // 2
    policy_bounds, all_policies = episode_bounds[::episodes_per_policy], th.arange(n_policies, device=device)
    shared_indices = th.randint(len(shared_observations), (n_policies, n_samples))
    own_inputs = observations[_sample_segment_indices(policy_bounds, all_policies, n_samples)]
    inputs = th.cat([own_inputs, th.from_numpy(shared_observations).float()[shared_indices].to(device)], dim=1)
    policy.scale_observations.fit_statistics(inputs.flatten(0, 1))
    policy.scale_actions.fit_statistics(actions)
    inputs += _MAX_NOISE_SCALE * policy.scale_observations.std * th.randn_like(inputs) * th.rand_like(inputs[..., :1])
    targets = [
        agent.predict(rows, deterministic=True)[0] for agent, rows in zip(agents, inputs.cpu().numpy(), strict=True)
    ]
    target_actions = th.tensor(np.array(targets), dtype=th.float32, device=device)
    low, high = (th.tensor(bound, device=device) for bound in (policy.action_space.low, policy.action_space.high))
    observation_action_pairs = th.cat([policy.scale_observations(observations), policy.scale_actions(actions)], dim=1)

    def encode_episodes(episode_indices: th.Tensor, set_size: int) -> th.Tensor:
        step_indices = _sample_segment_indices(episode_bounds, episode_indices, set_size)
        return policy.policy_encoder(observation_action_pairs[step_indices])

    def compute_action_loss(policy_indices: th.Tensor, embeddings: th.Tensor) -> th.Tensor:
        indices = policy_indices[:, None], th.randint(inputs.shape[1], (len(policy_indices), _TARGETS_PER_SET))
        predictions, targets = policy.decode_actions(inputs[indices], embeddings[:, None]), target_actions[indices]
        # A prediction beyond a saturated target is clipped to that target, so it has no error.
        is_clipped = ((targets >= high) & (predictions > high)) | ((targets <= low) & (predictions < low))
        return ((predictions - targets).masked_fill(is_clipped, 0.0) / policy.scale_actions.std).square().mean()

    def compute_autoencoder_loss() -> th.Tensor:
        episode_indices = th.randint(n_episodes, (_SETS_PER_BATCH,), device=device)
        return compute_action_loss(episode_indices // episodes_per_policy, encode_episodes(episode_indices, _SET_SIZE))

    run_adamw([policy.policy_encoder, policy.policy_decoder], compute_autoencoder_loss, n_updates, learning_rate=3e-3)
    with th.no_grad():
        chunks = th.arange(n_episodes, device=device).split(64)
        episode_embeddings = th.cat([encode_episodes(chunk, 4 * _SET_SIZE) for chunk in chunks])
    policy_embeddings = _average_embeddings_per_policy(episode_embeddings, n_policies)

    def compute_decoder_loss() -> th.Tensor:
        policy_indices = th.randint(n_policies, (_SETS_PER_BATCH,), device=device)
        return compute_action_loss(policy_indices, policy_embeddings[policy_indices])

    # Action errors accumulate over an episode, so `policy_decoder` is fine-tuned on the frozen `policy_embeddings`.
    run_adamw([policy.policy_decoder], compute_decoder_loss, 2 * n_updates, learning_rate=5e-3)
    return episode_embeddings


def _sample_segment_indices(bounds: th.Tensor, segment_indices: th.Tensor, n_samples: int) -> th.Tensor:
    """Sample ``n_samples`` integers from ``[bounds[i], bounds[i + 1])`` for each ``i`` in ``segment_indices``."""
    starts, lengths = bounds[segment_indices, None], bounds.diff()[segment_indices, None]
    return starts + (th.rand(len(segment_indices), n_samples, dtype=th.float64, device=bounds.device) * lengths).long()


def _average_embeddings_per_policy(episode_embeddings: th.Tensor, n_policies: int) -> th.Tensor:
    """Return the mean of each policy's rows of ``episode_embeddings``, normalized to unit length."""
    return normalize(episode_embeddings.reshape(n_policies, -1, episode_embeddings.shape[1]).mean(dim=1), dim=1)


def _train_dynamics_autoencoder(policy: PDVFPolicy, probes: ProbeBatch, n_updates: int) -> None:
    """
    Train ``policy.dynamics_encoder`` and ``policy.dynamics_decoder`` on ``probes`` for ``n_updates`` gradient steps.

    The encoder embeds one probe. From that embedding, the decoder predicts the observation changes in another probe of
    the same env.
    """
    policy.scale_transitions.fit_statistics(probes.transitions[probes.mask])
    # The reshape requires that `probes` has the same number of rows for each member index.
    n_members = int(probes.member_indices.max()) + 1
    probe_indices = probes.member_indices.argsort(stable=True).reshape(n_members, -1)

    def sample_probe_indices(member_indices: th.Tensor) -> th.Tensor:
        return probe_indices[member_indices, th.randint(probe_indices.shape[1], member_indices.shape)]

    def encode_probes(member_indices: th.Tensor) -> th.Tensor:
        indices = sample_probe_indices(member_indices)
        return policy.dynamics_encoder(policy.scale_transitions(probes.transitions[indices]), probes.mask[indices])

    def compute_loss(embed_members: Callable[[th.Tensor], th.Tensor]) -> th.Tensor:
        member_indices = th.randint(n_members, (_PROBES_PER_BATCH,), device=policy.device)
        indices = sample_probe_indices(member_indices)
        squared_errors = policy.compute_squared_errors(probes.transitions[indices], embed_members(member_indices))
        # The logarithm prevents observation dimensions with large `squared_errors` from dominating the gradient.
        return (squared_errors[probes.mask[indices]].mean(dim=0) + MIN_SQUARED_ERROR).log().mean()

    if policy.decoder == "linear":
        # A least-squares embedding ignores, and so gives no gradient to, a difference between envs that the decoder has
        # not learned yet. The decoder therefore first learns with a free embedding per env.
        free_embeddings = nn.Embedding(n_members, policy.n_embedding, device=policy.device)
        nn.init.normal_(free_embeddings.weight, std=0.1)
        compute_free_loss = partial(compute_loss, lambda indices: _FREE_EMBEDDING_SCALE * free_embeddings(indices))
        run_adamw([policy.dynamics_decoder, free_embeddings], compute_free_loss, n_updates, learning_rate=3e-3)
        n_updates = ceil(n_updates / 2)
    modules = [policy.dynamics_encoder, policy.dynamics_decoder]
    run_adamw(modules, partial(compute_loss, encode_probes), n_updates, learning_rate=3e-3)
