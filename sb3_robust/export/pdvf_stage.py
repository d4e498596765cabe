"""PD-VF's inference without branches on tensor values, so that it can be traced."""

import torch as th
from torch import nn

from sb3_robust.export.controller import ActionFunction, Stage, StepData, convert_to_tensor
from sb3_robust.pdvf.policy import PDVFPolicy, create_transitions

#: After this many squarings, only eigenvalues that float32 cannot distinguish from the largest one remain.
_N_SQUARINGS = 26


class PdvfStage(Stage):
    """
    The state holds the step count, the policy embedding, the context, and the latest observations and actions, oldest
    first.
    """

    def __init__(self, policy: PDVFPolicy) -> None:
        super().__init__()
        self.policy, space = policy, policy.action_space
        self.low, self.high = nn.Buffer(convert_to_tensor(space.low)), nn.Buffer(convert_to_tensor(space.high))
        probe_sizes = (policy.probe_steps * size for size in (policy.observation_size, policy.action_size))
        self._state_sizes = [1, policy.n_embedding, policy.context_size, *probe_sizes]
        self.state_size = sum(self._state_sizes)

    def forward(self, observation: th.Tensor, step: StepData, compute_action: ActionFunction) -> th.Tensor:
        policy, probe_steps = self.policy, self.policy.probe_steps
        step_count, embedding, context, observations, actions = step.states[self].split(self._state_sizes, dim=1)
        next_observations = th.cat([observations[:, policy.observation_size :], observation], dim=1)
        probe = (values.unflatten(1, (probe_steps, -1)) for values in (observations, actions, next_observations))
        context, is_updated = policy.update_contexts(create_transitions(*probe), context, step_count)
        embedding = th.where(is_updated, self._select_embedding(context), embedding)
        embedding = th.where(step_count == 0, policy.probe_embedding, embedding)
        action = step.policy_action = policy.decode_actions(observation, embedding).clamp(self.low, self.high)
        step_count = (step_count + 1).clamp(max=probe_steps + 1)
        step.states[self] = th.cat(
            [step_count, embedding, context, next_observations, actions[:, policy.action_size :], action], dim=1
        )
        return action

    def _select_embedding(self, contexts: th.Tensor) -> th.Tensor:
        policy = self.policy
        if policy.selection_rule != "closed form":
            return policy.select_embeddings(contexts, policy.selection_rule)[0]
        factors = policy.quadratic_value.compute_factors(contexts)
        return compute_top_eigenvectors(factors @ factors.mT, policy.general_value.center)


def compute_top_eigenvectors(matrices: th.Tensor, reference: th.Tensor) -> th.Tensor:
    """
    Return the unit eigenvector ``v`` of the largest eigenvalue of each matrix, with ``v @ reference >= 0``.

    ONNX has no eigendecomposition. The powers of a positive semidefinite matrix converge to a multiple of ``v v^T``.
    """
    for _ in range(_N_SQUARINGS):
        matrices = matrices / matrices.abs().amax(dim=(1, 2), keepdim=True).clamp(min=1e-30)
        matrices = matrices @ matrices
    largest_rows = matrices.square().sum(dim=2, keepdim=True).argmax(dim=1, keepdim=True)
    vectors = nn.functional.normalize(matrices.gather(1, largest_rows.expand(-1, 1, matrices.shape[2]))[:, 0], dim=1)
    return th.where((vectors @ reference)[:, None] < 0.0, -vectors, vectors)
