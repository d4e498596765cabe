"""Collection of PD-VF's training data, from the training envs of a family only."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch as th

from sb3_robust.families import get_family
from sb3_robust.pdvf.policy import PDVFPolicy, create_transitions
from sb3_robust.vec_env.episode_runner import (
    ActionFunction,
    DeterministicActor,
    EpisodeRunner,
    EpisodeSpec,
    ObservationBatch,
    TrajectoryBatch,
)


class ProbeBatch(NamedTuple):
    """Sequences of ``probe_steps`` consecutive transitions. Axis 0 is the sequence, and axis 1 the step."""

    transitions: th.Tensor
    #: ``False`` for the steps of ``transitions`` that only pad an episode shorter than the probe.
    mask: th.Tensor
    member_indices: th.Tensor

    @classmethod
    def from_trajectories(
        cls, trajectories: TrajectoryBatch, member_indices: np.ndarray, n_steps: int, starts: np.ndarray | None = None
    ) -> ProbeBatch:
        """
        Return the ``n_steps`` transitions from each row in ``starts``, by default from the start of each episode.

        ``member_indices`` has one element per episode of ``trajectories``.
        """
        episode_bounds = trajectories.get_episode_bounds()
        starts = episode_bounds[:-1] if starts is None else starts
        episode_indices = trajectories.episode_indices[starts]
        indices, ends = starts[:, None] + np.arange(n_steps), episode_bounds[episode_indices + 1]
        clipped_indices = np.minimum(indices, ends[:, None] - 1)
        arrays = trajectories.observations, trajectories.actions, trajectories.next_observations
        transitions = create_transitions(*(th.from_numpy(array[clipped_indices]).float() for array in arrays))
        return cls(
            transitions, th.from_numpy(indices == clipped_indices), th.from_numpy(member_indices[episode_indices])
        )

    @classmethod
    def sample_from_trajectories(
        cls, trajectories: TrajectoryBatch, member_indices: np.ndarray, n_steps: int, probes_per_env: int
    ) -> ProbeBatch:
        """Return ``probes_per_env`` sequences per env that start at random steps of ``trajectories``."""
        row_members = member_indices[trajectories.episode_indices]
        rows_by_member = (np.flatnonzero(row_members == member) for member in np.unique(member_indices))
        starts = [rows[th.randint(len(rows), (probes_per_env,)).numpy()] for rows in rows_by_member]
        return cls.from_trajectories(trajectories, member_indices, n_steps, np.concatenate(starts))

    def to_device(self, device: th.device) -> ProbeBatch:
        return ProbeBatch(*(column.to(device) for column in self))


class ValueDataset(NamedTuple):
    """The training data of a value function, one row per episode. The phase cache stores the fields in this order."""

    member_indices: th.Tensor
    contexts: th.Tensor
    embeddings: th.Tensor
    returns: th.Tensor

    def select_rows(self, index: th.Tensor | slice) -> ValueDataset:
        return ValueDataset(*(column[index] for column in self))


def concatenate_batches[Batch: (ProbeBatch, ValueDataset)](batches: Sequence[Batch]) -> Batch:
    """Concatenate each field of ``batches`` along axis 0."""
    return type(batches[0])(*map(th.cat, zip(*batches, strict=True)))


class ExperienceCollector:
    """Runs episodes in the training envs of a family, and counts their steps."""

    def __init__(self, runner: EpisodeRunner, policy: PDVFPolicy) -> None:
        self._runner, self.policy = runner, policy
        self.training_members = np.array(get_family(runner.envs[0]).train)
        self.step_count = 0

    def collect_trajectories(
        self, actor: ActionFunction, member_indices: np.ndarray, max_steps: int | None = None
    ) -> TrajectoryBatch:
        """Run one episode for each element of ``member_indices``."""
        trajectories = self._runner.collect_trajectories(actor, self._create_episode_specs(member_indices), max_steps)
        self.step_count += len(trajectories.rewards)
        return trajectories

    def collect_probes(self, probes_per_env: int) -> ProbeBatch:
        """Run ``probes_per_env`` probes in each training env, decoding ``policy.probe_embedding`` as at test time."""
        policy, member_indices = self.policy, np.repeat(self.training_members, probes_per_env)
        embeddings = policy.probe_embedding.expand(len(member_indices), -1)
        contexts = embeddings.new_zeros(len(member_indices), policy.context_size)
        actor = _FixedEmbeddingActor(policy, embeddings, contexts, len(self._runner.envs))
        trajectories = self.collect_trajectories(actor, member_indices, policy.probe_steps)
        return ProbeBatch.from_trajectories(trajectories, member_indices, policy.probe_steps)

    def evaluate_embeddings(self, member_indices: np.ndarray, embeddings: th.Tensor) -> ValueDataset:
        """Run one episode in each env ``member_indices[i]``, decoding ``embeddings[i]`` after the probe."""
        # If an episode ends during its probe, `actor` leaves its row of `contexts` at the mean context of its env.
        contexts = self.policy.training_contexts[member_indices]
        actor = _FixedEmbeddingActor(self.policy, embeddings, contexts, len(self._runner.envs))
        results = self._runner.run_episodes(actor, self._create_episode_specs(member_indices))
        self.step_count += sum(result.length for result in results)
        returns = th.tensor([result.total_reward for result in results], device=embeddings.device)
        return ValueDataset(th.as_tensor(member_indices, device=embeddings.device), contexts, embeddings, returns)

    def _create_episode_specs(self, member_indices: np.ndarray) -> list[EpisodeSpec]:
        assert np.isin(member_indices, self.training_members).all()
        seeds = th.randint(2**31, 2**32, (len(member_indices),)).tolist()
        return [
            EpisodeSpec(seed, options={"member": member})
            for seed, member in zip(seeds, member_indices.tolist(), strict=True)
        ]


class _FixedEmbeddingActor:
    """
    Runs ``policy`` with predefined policy embeddings.

    After the probe of episode ``i``, it selects ``embeddings[i]`` and stores the probe's context in ``contexts[i]``.
    """

    def __init__(self, policy: PDVFPolicy, embeddings: th.Tensor, contexts: th.Tensor, n_envs: int) -> None:
        self._embeddings, self._contexts = embeddings, contexts
        self._compute_actions = DeterministicActor(partial(policy.predict, selector=self._select_embeddings), n_envs)

    def __call__(self, batch: ObservationBatch) -> np.ndarray:
        self._episode_indices = batch.episode_indices
        return self._compute_actions(batch)

    def _select_embeddings(self, contexts: th.Tensor, batch_indices: np.ndarray) -> tuple[th.Tensor, th.Tensor]:
        episode_indices = self._episode_indices[batch_indices]
        self._contexts[episode_indices] = contexts
        return self._embeddings[episode_indices], th.zeros(len(batch_indices))
