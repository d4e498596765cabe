"""Phase 3: the value functions, fitted to returns and refined by evaluating the embeddings that they select."""

from collections.abc import Sequence

import numpy as np
import torch as th
from torch import nn

from sb3_robust.pdvf.embeddings import EmbeddingResult
from sb3_robust.pdvf.experience import ExperienceCollector, ValueDataset, concatenate_batches
from sb3_robust.pdvf.optimization import run_adamw
from sb3_robust.pdvf.policy import FORMS

#: The selection rules whose embeddings ``explore_embeddings`` evaluates, in addition to the mutations.
PROPOSAL_RULES = (*FORMS, "fixed embedding")
_BATCH_SIZE = 128
#: The standard deviation of a mutation, relative to that of the population's embeddings.
_MUTATION_SCALE = 0.3
#: The fraction of a batch whose contexts are replaced by other contexts of the same env. The replacement prevents
#: overfitting to individual probes.
_RESAMPLED_FRACTION = 0.75


class ValueTrainer:
    """
    Trains the value functions of the ``"closed form"`` and of the ``"archive"`` form.

    A proposal is the policy embedding that a selection rule chooses for an env. The ``"closed form"`` is trained on the
    returns of the population and of the ``"closed form"`` proposals. The ``"archive"`` form is trained on the returns
    of the population's decoded embeddings, of the other proposals, and of random mutations of the ``"archive"``
    proposals.

    :param n_updates: The number of gradient steps per stage.
    :param datasets: The result of :meth:`get_datasets`, to continue the training of ``collector.policy``.
    """

    def __init__(
        self,
        collector: ExperienceCollector,
        embedding_result: EmbeddingResult,
        n_updates: int,
        datasets: Sequence[tuple[th.Tensor, ...]] = (),
    ) -> None:
        self._collector, self._policy, self._updates_per_stage = collector, collector.policy, n_updates
        policy_embeddings, population_dataset, self._probe_contexts, _ = embedding_result
        if datasets:
            self._closed_form_dataset, self._archive_dataset = (ValueDataset(*columns) for columns in datasets)
            return
        self._policy.archive = policy_embeddings
        self._policy.general_value.fit_whitening(policy_embeddings)
        self._closed_form_dataset = population_dataset
        self._archive_dataset = collector.evaluate_embeddings(
            population_dataset.member_indices.cpu().numpy(), population_dataset.embeddings
        )
        low, high = th.cat([self._archive_dataset.returns, population_dataset.returns]).aminmax()
        self._policy.return_range.copy_(th.stack([low, th.maximum(high, low + 1e-6)]))

    def get_datasets(self) -> list[tuple[th.Tensor, ...]]:
        return [tuple(self._closed_form_dataset), tuple(self._archive_dataset)]

    def fit_value_functions(self, member_indices: np.ndarray, update_multiplier: int = 1) -> None:
        """Fit both value functions to the data from ``member_indices``, which must be a prefix of the training envs."""
        policy, n_updates = self._policy, update_multiplier * self._updates_per_stage
        self._fit_value_function(policy.quadratic_value, self._closed_form_dataset, member_indices, n_updates)
        self._fit_value_function(policy.general_value, self._archive_dataset, member_indices, n_updates)
        policy.training_values = self._estimate_archive_values()[member_indices]

    @th.no_grad()
    def _estimate_archive_values(self) -> th.Tensor:
        """
        Return the value of each embedding of ``policy.archive`` in each training env.

        It is the mean of the measured returns and of the prediction of ``general_value``, which counts as one episode.
        The polynomial alone smooths out an embedding that is far better than all others in one env.
        """
        policy, dataset = self._policy, self._archive_dataset
        predictions = policy.general_value.compute_value_matrix(policy.training_contexts, policy.archive)
        is_member = nn.functional.one_hot(dataset.member_indices, len(predictions)).T.float()
        is_embedding = (th.cdist(dataset.embeddings, policy.archive, p=1) == 0).float()
        value_sums = (is_member * self._scale_returns(dataset.returns)) @ is_embedding
        return (predictions + value_sums) / (1.0 + is_member @ is_embedding)

    def _scale_returns(self, returns: th.Tensor) -> th.Tensor:
        low, high = self._policy.return_range
        # The result is clamped, because `QuadraticValue` cannot output negative values.
        return ((returns - low) / (high - low)).clamp(min=0.0)

    def explore_embeddings(self, member_indices: np.ndarray, n_mutations: int) -> None:
        """
        Evaluate the proposals of :data:`PROPOSAL_RULES` and ``n_mutations`` mutations in the envs ``member_indices``.

        For each env, the mutation with the highest return is appended to ``policy.archive`` if that return exceeds the
        return of the ``"archive"`` proposal.
        """
        policy, n_members, n_rules = self._policy, len(member_indices), len(PROPOSAL_RULES)
        proposals = [self._propose_embeddings(member_indices, selection_rule) for selection_rule in PROPOSAL_RULES]
        parent_index = PROPOSAL_RULES.index("archive")
        parents = proposals[parent_index]
        noise = th.randn(n_mutations, *parents.shape, device=policy.device) @ policy.general_value.spread
        mutations = nn.functional.normalize(parents + _MUTATION_SCALE * noise, dim=2)
        returns = self._evaluate_candidates(member_indices, [*proposals, *mutations])
        best_returns, best_indices = returns[n_rules:].max(dim=0)
        best_mutations = mutations[best_indices, th.arange(n_members)]
        policy.archive = th.cat([policy.archive, best_mutations[best_returns > returns[parent_index]]])

    def compare_forms(self, member_indices: np.ndarray, episodes_per_env: int) -> dict[str, float]:
        """Return the mean return of each form over ``episodes_per_env`` episodes in each env of ``member_indices``."""
        member_indices = np.repeat(member_indices, episodes_per_env)
        proposals = [self._propose_embeddings(member_indices, form) for form in FORMS]
        returns = self._evaluate_candidates(member_indices, proposals)
        return dict(zip(FORMS, returns.mean(dim=1).tolist(), strict=True))

    def _evaluate_candidates(self, member_indices: np.ndarray, candidates: list[th.Tensor]) -> th.Tensor:
        """
        Run one episode per embedding in ``candidates``, and add the episodes to the datasets.

        :param candidates: Tensors with one embedding per element of ``member_indices``. ``candidates[0]`` must contain
            the ``"closed form"`` proposals.
        :return: The episode returns, with shape ``(len(candidates), len(member_indices))``.
        """
        dataset = self._collector.evaluate_embeddings(np.tile(member_indices, len(candidates)), th.cat(candidates))
        # `candidates[0]` can contain outliers relative to `policy.archive`, which would bias the `general_value` fit.
        closed_form_rows = dataset.select_rows(slice(len(member_indices)))
        archive_rows = dataset.select_rows(slice(len(member_indices), None))
        self._closed_form_dataset = concatenate_batches([self._closed_form_dataset, closed_form_rows])
        self._archive_dataset = concatenate_batches([self._archive_dataset, archive_rows])
        return dataset.returns.reshape(len(candidates), -1)

    @th.no_grad()
    def _propose_embeddings(self, member_indices: np.ndarray, selection_rule: str) -> th.Tensor:
        return self._policy.select_embeddings(self._sample_contexts(th.as_tensor(member_indices)), selection_rule)[0]

    def _sample_contexts(self, member_indices: th.Tensor) -> th.Tensor:
        return self._probe_contexts[member_indices, th.randint(self._probe_contexts.shape[1], member_indices.shape)]

    def _fit_value_function(
        self, value_function: nn.Module, dataset: ValueDataset, member_indices: np.ndarray, n_updates: int
    ) -> None:
        is_selected = th.isin(dataset.member_indices, th.as_tensor(member_indices, device=self._policy.device))
        dataset = dataset.select_rows(is_selected)
        targets = self._scale_returns(dataset.returns)
        n_resampled = int(_RESAMPLED_FRACTION * _BATCH_SIZE)

        def compute_loss() -> th.Tensor:
            indices = th.randint(len(targets), (_BATCH_SIZE,))
            resampled_contexts = self._sample_contexts(dataset.member_indices[indices[:n_resampled]])
            contexts = th.cat([resampled_contexts, dataset.contexts[indices[n_resampled:]]])
            values = value_function(contexts, dataset.embeddings[indices])
            # The Huber loss prevents low outliers in `targets` from dominating small differences among high returns.
            return nn.functional.smooth_l1_loss(values, targets[indices], beta=0.05)

        run_adamw([value_function], compute_loss, n_updates, learning_rate=2e-3, weight_decay=0.01)
