"""PD-VF's inference. Archives store the module path of the policy, so this module cannot be renamed."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_robust.common.protocols import RecurrentState
from sb3_robust.common.spaces import is_flat_box
from sb3_robust.common.validation import check_choice, check_integer
from sb3_robust.pdvf.networks import (
    LeastSquaresEncoder,
    LinearDecoder,
    MlpDecoder,
    PolynomialValue,
    QuadraticValue,
    SetEncoder,
    Standardizer,
    solve_ridge_regression,
)

#: Version 2 added ``decoder`` and ``change_threshold``, whose defaults give the behavior of version 1.
FORMAT_VERSION = 2
MAX_PROBE_STEPS = 4
DECODERS = ("mlp", "linear")
#: The forms of the value function. Raileanu et al. (2020) use ``"closed form"``.
FORMS = ("closed form", "archive", "regression")
#: The rules for selecting a policy embedding: the forms and two ablations.
SELECTION_RULES = (*FORMS, "wrong env", "fixed embedding")
#: Prediction errors below this value, relative to the variance of an observation's change, count as equal.
MIN_SQUARED_ERROR = 1e-3
#: The exponent of the inverse distance weighting over the training envs.
_DISTANCE_EXPONENT = 4
_REGRESSION_PENALTY = 0.1

#: Maps the contexts and batch indices of the envs whose probe has ended to policy embeddings and predicted returns.
type EmbeddingSelector = Callable[[th.Tensor, np.ndarray], tuple[th.Tensor, th.Tensor]]


class PolicyState(NamedTuple):
    """The ``state`` of :meth:`PDVFPolicy.predict`. As in sb3-contrib, axis 1 of each array is the env."""

    #: The number of steps taken in the current episode.
    step_counts: np.ndarray
    #: The latest ``probe_steps + 1`` observations and ``probe_steps`` actions. Axis 0 is the step, oldest first.
    observations: np.ndarray
    actions: np.ndarray
    #: The policy embedding that is being decoded.
    embedding: np.ndarray
    #: The first observation of the episode, standardized, and the current dynamics embedding.
    context: np.ndarray
    predicted_return: np.ndarray


class PDVFPolicy(BasePolicy):
    """
    Decodes ``probe_embedding`` into actions for the first ``probe_steps`` steps of an episode, which are called the
    probe. It then selects a policy embedding, and decodes that embedding until the episode ends or the dynamics change.

    The names of the submodules and buffers are ``state_dict`` keys, and cannot change.

    :param observation_space: A one-dimensional ``Box``.
    :param action_space: A one-dimensional ``Box``.
    :param lr_schedule: Ignored. It is accepted for compatibility with SB3's policy constructors.
    :param probe_steps: The number of steps in the probe.
    :param n_embedding: The dimension of the policy embedding and of the dynamics embedding.
    :param form: The form of the value function: ``"closed form"``, ``"archive"`` or ``"regression"``.
    :param policy_paths: For each training env, the path of the population's policy with the highest return in that env,
        or ``None`` if that policy was not loaded from a file.
    :param format_version: The version of the archive format.
    :param decoder: How both decoders depend on their embedding: ``"mlp"`` or ``"linear"``.
    :param change_threshold: The value of :meth:`compute_change_scores` above which the policy infers the dynamics again
        and selects a new policy embedding. If it is ``None``, the policy infers the dynamics only after the probe.
    """

    action_space: spaces.Box
    #: The candidate policy embeddings of the ``"archive"`` form. Each was evaluated in a training env.
    archive: th.Tensor
    #: The mean context of each training env.
    training_contexts: th.Tensor
    #: ``general_value`` of ``archive`` at ``training_contexts``, with shape ``(n_training_envs, len(archive))``.
    training_values: th.Tensor
    #: One row per episode of the population: policy index, member index, policy embedding and dynamics embedding.
    samples: th.Tensor
    probe_embedding: th.Tensor
    #: The episode returns that correspond to the value function outputs 0 and 1.
    return_range: th.Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule | None = None,
        probe_steps: int = MAX_PROBE_STEPS,
        n_embedding: int = 8,
        form: str = "archive",
        policy_paths: list[str | None] | None = None,
        format_version: int = FORMAT_VERSION,
        decoder: str = "mlp",
        change_threshold: float | None = None,
    ) -> None:
        if format_version > FORMAT_VERSION:
            raise ValueError(
                f"format_version must be at most {FORMAT_VERSION}, got {format_version}. "
                "This PD-VF archive requires a later version of sb3-robust."
            )
        for name, space in {"observation_space": observation_space, "action_space": action_space}.items():
            if not is_flat_box(space):
                raise ValueError(f"{name} must be a flat Box for PD-VF, got {space}")
        super().__init__(observation_space, action_space)
        self.probe_steps = check_integer("probe_steps", probe_steps, high=MAX_PROBE_STEPS)
        self.n_embedding = check_integer("n_embedding", n_embedding, low=2, high=64)
        self.form = check_choice("form", form, FORMS)
        #: The element of :data:`SELECTION_RULES` that ``predict`` applies.
        self.selection_rule = self.form
        self.decoder = check_choice("decoder", decoder, DECODERS)
        self.change_threshold = change_threshold
        self.policy_paths = policy_paths or []
        self.observation_size, self.action_size = spaces.flatdim(observation_space), spaces.flatdim(action_space)
        self.context_size = self.observation_size + self.n_embedding
        self._build_networks()
        for name in ("archive", "training_contexts", "training_values", "samples"):
            self.register_buffer(name, th.zeros(0))
        self.register_buffer("probe_embedding", th.zeros(self.n_embedding))
        self.register_buffer("return_range", th.zeros(2))
        self._ablation_rng = np.random.default_rng(0)

    def _build_networks(self) -> None:
        pair_size = self.observation_size + self.action_size
        transition_size = pair_size + self.observation_size
        self.scale_observations = Standardizer(self.observation_size)
        self.scale_actions = Standardizer(self.action_size)
        self.scale_transitions = Standardizer(transition_size)
        self.policy_encoder = SetEncoder(pair_size, self.n_embedding)
        decoder_class = LinearDecoder if self.decoder == "linear" else MlpDecoder
        self.policy_decoder = decoder_class(self.observation_size, self.n_embedding, self.action_size)
        self.dynamics_decoder = decoder_class(pair_size, self.n_embedding, self.observation_size)
        self.dynamics_encoder = (
            LeastSquaresEncoder(self.dynamics_decoder, pair_size)
            if isinstance(self.dynamics_decoder, LinearDecoder)
            else SetEncoder(transition_size, self.n_embedding)
        )
        self.quadratic_value = QuadraticValue(self.context_size, self.n_embedding)
        self.general_value = PolynomialValue(self.context_size, self.n_embedding)

    @property
    def is_trained(self) -> bool:
        """Whether the value functions have been fitted."""
        return len(self.training_values) > 0

    @property
    def detects_changes(self) -> bool:
        """Whether ``predict`` infers the dynamics again in mid-episode. The ablations do not."""
        return self.change_threshold is not None and self.selection_rule in FORMS

    def load_state_dict(self, state_dict: Mapping[str, th.Tensor], *args: Any, **kwargs: Any) -> Any:
        # The shapes of `archive`, `training_contexts`, `training_values` and `samples` depend on the training run.
        for name, buffer in self.named_buffers(recurse=False):
            buffer.resize_(state_dict[name].shape)
        return super().load_state_dict(state_dict, *args, **kwargs)

    def decode_actions(self, observations: th.Tensor, embeddings: th.Tensor) -> th.Tensor:
        """Return the unclipped action for each row of ``observations``, given the same row of ``embeddings``."""
        outputs = self.policy_decoder(self.scale_observations(observations), embeddings)
        return outputs * self.scale_actions.std + self.scale_actions.mean

    def compute_contexts(self, transitions: th.Tensor, mask: th.Tensor | None = None) -> th.Tensor:
        """
        Return the context of each probe: its first observation and its dynamics embedding.

        Axis 1 of ``transitions`` and of ``mask`` is the step.
        """
        dynamics_embeddings = self.dynamics_encoder(self.scale_transitions(transitions), mask)
        first_observations = self.scale_observations(transitions[:, 0, : self.observation_size])
        return th.cat([first_observations, dynamics_embeddings], dim=1)

    def compute_squared_errors(self, transitions: th.Tensor, dynamics_embeddings: th.Tensor) -> th.Tensor:
        """Return the squared errors of the dynamics decoder for ``transitions``, with one embedding per probe."""
        scaled_transitions = self.scale_transitions(transitions)
        pairs, deltas = scaled_transitions.split([self.observation_size + self.action_size, self.observation_size], -1)
        return (self.dynamics_decoder(pairs, dynamics_embeddings[..., None, :]) - deltas).square()

    def compute_change_scores(self, transitions: th.Tensor, old_contexts: th.Tensor, contexts: th.Tensor) -> th.Tensor:
        """
        Return how much worse the decoder predicts ``transitions`` from ``old_contexts`` than from ``contexts``.

        The score is the logarithm of the ratio of the squared errors, averaged over the observation dimensions. It is
        low in unfamiliar states, where the decoder predicts poorly from any embedding.
        """
        dynamics_embeddings = th.stack([old_contexts, contexts])[..., self.observation_size :]
        squared_errors = self.compute_squared_errors(transitions, dynamics_embeddings).mean(dim=2)
        old_losses, losses = (squared_errors + MIN_SQUARED_ERROR).log().mean(dim=2)
        return old_losses - losses

    def update_contexts(
        self, transitions: th.Tensor, old_contexts: th.Tensor, step_counts: th.Tensor
    ) -> tuple[th.Tensor, th.Tensor]:
        """
        Return the context of each env for its next action, and whether it differs from ``old_contexts``.

        :param transitions: The latest ``probe_steps`` transitions of each env.
        :param old_contexts: The result of the previous step.
        :param step_counts: The number of steps taken in the episode, as a column.
        """
        contexts, is_updated = self.compute_contexts(transitions), step_counts == self.probe_steps
        if self.detects_changes:
            assert self.change_threshold is not None
            scores = self.compute_change_scores(transitions, old_contexts, contexts)[:, None]
            has_changed = (step_counts > self.probe_steps) & (scores > self.change_threshold)
            # The value functions were trained on the first observation of an episode, so the context keeps it.
            later_contexts = th.cat([old_contexts[:, : self.observation_size], contexts[:, self.observation_size :]], 1)
            contexts, is_updated = th.where(has_changed, later_contexts, contexts), is_updated | has_changed
        return th.where(is_updated, contexts, old_contexts), is_updated

    def compute_distances(self, contexts: th.Tensor) -> th.Tensor:
        """Return the Euclidean distances between the dynamics embeddings in ``contexts`` and ``training_contexts``."""
        return (contexts[:, None] - self.training_contexts)[..., self.observation_size :].norm(dim=2)

    def select_embeddings(self, contexts: th.Tensor, selection_rule: str) -> tuple[th.Tensor, th.Tensor]:
        """Return the policy embedding that ``selection_rule`` selects for each context, and its predicted return."""
        if selection_rule == "wrong env":
            member_indices = self._ablation_rng.integers(len(self.training_contexts), size=len(contexts))
            return self.select_embeddings(self.training_contexts[th.from_numpy(member_indices)], self.form)
        if selection_rule == "closed form":
            embeddings, values = self.quadratic_value.find_best_embeddings(contexts, self.general_value.center)
        else:
            # Inverse distance weighting of `training_values` is more accurate than extrapolating with `general_value`.
            distances = self.compute_distances(contexts)[:, : len(self.training_values)]
            weights = (-_DISTANCE_EXPONENT * (distances + 1e-6).log()).softmax(dim=1)
            archive_values = weights @ self.training_values
            if selection_rule == "fixed embedding":
                best_indices = self.training_values.mean(dim=0).argmax().expand(len(contexts))
            else:
                best_indices = archive_values.argmax(dim=1)
            embeddings, values = self.archive[best_indices], archive_values.gather(1, best_indices[:, None])[:, 0]
        if selection_rule == "regression":
            embeddings, values = self._regress_embeddings(contexts), weights @ self.training_values.amax(dim=1)
        low, high = self.return_range
        return embeddings, low + (high - low) * values

    def _regress_embeddings(self, contexts: th.Tensor) -> th.Tensor:
        """Apply the affine map that best predicts a training env's best policy embedding from a probe in that env."""
        # Envs without `training_values` are validation envs. Their rows of `samples` get the weight 0.
        is_member = self.samples[:, 1:2] == th.arange(len(self.training_values), device=contexts.device)
        weights, best_embeddings = is_member.float(), self.archive[self.training_values.argmax(dim=1)]
        inputs = nn.functional.pad(self.samples[:, -self.n_embedding :], (0, 1), value=1.0)
        coefficients = solve_ridge_regression(
            inputs * weights.sum(dim=1, keepdim=True), weights @ best_embeddings, _REGRESSION_PENALTY
        )
        return contexts[:, self.observation_size :] @ coefficients[:-1] + coefficients[-1]

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: RecurrentState = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = True,
        selector: EmbeddingSelector | None = None,
    ) -> tuple[np.ndarray, PolicyState]:
        """
        Compute the actions for one observation or a batch of observations.

        :param observation: The unnormalized observation, or one per env.
        :param state: The state that the previous call returned, or ``None`` to start a probe in each env.
        :param episode_start: For each env, whether ``observation`` is the first of an episode, which starts a probe.
        :param deterministic: Ignored. The actions are always deterministic.
        :param selector: A replacement for :meth:`select_embeddings`, used during training.
        :return: The actions, and the state for the next call.
        """
        if selector is None and not self.is_trained:
            raise RuntimeError("This PD-VF model is not trained. Call learn() before predict().")
        observations, observation_size = np.asarray(observation, dtype=np.float32), self.observation_size
        if observations.ndim > 2 or observations.shape[-1:] != (observation_size,):
            raise ValueError(
                f"observation must have shape ({observation_size},) or (n_envs, {observation_size}), "
                f"got {observations.shape}"
            )
        is_unbatched, observations = observations.ndim == 1, np.atleast_2d(observations)
        state = self._create_initial_state(len(observations)) if state is None else PolicyState(*map(np.array, state))
        step_counts = state.step_counts[0]
        if len(step_counts) != len(observations):
            raise ValueError(f"state must have one env per observation ({len(observations)}), got {len(step_counts)}")
        if episode_start is not None:
            step_counts[np.asarray(episode_start, dtype=bool).reshape(-1)] = 0

        state.observations[:-1], state.observations[-1] = state.observations[1:], observations
        state.embedding[0, step_counts == 0] = self.probe_embedding.cpu().numpy()
        may_change = self.detects_changes and selector is None
        is_inferring = step_counts >= self.probe_steps if may_change else step_counts == self.probe_steps
        with th.no_grad():
            if is_inferring.any():
                self._infer_dynamics(state, np.flatnonzero(is_inferring), selector)
            embeddings = self._to_tensor(state.embedding[0])
            actions = self.decode_actions(self._to_tensor(observations), embeddings).cpu().numpy()
        actions = np.minimum(np.maximum(actions, self.action_space.low), self.action_space.high)
        state.actions[:-1], state.actions[-1] = state.actions[1:], actions
        step_counts += 1
        return actions[0] if is_unbatched else actions, state

    def _infer_dynamics(self, state: PolicyState, env_indices: np.ndarray, selector: EmbeddingSelector | None) -> None:
        """Update the contexts of ``env_indices`` in ``state``, and select a policy embedding for each new context."""
        observations, actions, old_contexts, step_counts = (
            self._to_tensor(array[:, env_indices]).transpose(0, 1)
            for array in (state.observations, state.actions, state.context, state.step_counts)
        )
        transitions = create_transitions(observations[:, :-1], actions, observations[:, 1:])
        contexts, is_updated = self.update_contexts(transitions, old_contexts[:, 0], step_counts)
        if not is_updated.any():
            return
        contexts, env_indices = contexts[is_updated[:, 0]], env_indices[is_updated[:, 0].cpu().numpy()]
        embeddings, predicted_returns = (
            self.select_embeddings(contexts, self.selection_rule)
            if selector is None
            else selector(contexts, env_indices)
        )
        state.embedding[0, env_indices] = embeddings.cpu().numpy()
        state.predicted_return[0, env_indices] = predicted_returns.cpu().numpy()
        state.context[0, env_indices] = contexts.cpu().numpy()

    def _create_initial_state(self, n_envs: int) -> PolicyState:
        return PolicyState(
            step_counts=np.zeros((1, n_envs), dtype=int),
            observations=np.zeros((self.probe_steps + 1, n_envs, self.observation_size), np.float32),
            actions=np.zeros((self.probe_steps, n_envs, self.action_size), np.float32),
            embedding=np.zeros((1, n_envs, self.n_embedding), np.float32),
            context=np.zeros((1, n_envs, self.context_size), np.float32),
            predicted_return=np.zeros((1, n_envs)),
        )

    def _to_tensor(self, values: np.ndarray) -> th.Tensor:
        return th.as_tensor(values, device=self.probe_embedding.device)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        raise NotImplementedError("PDVFPolicy is stateful. Call predict() with the state from the previous call.")


def create_transitions(observations: th.Tensor, actions: th.Tensor, next_observations: th.Tensor) -> th.Tensor:
    """
    Concatenate ``observations``, ``actions`` and ``next_observations - observations`` as the input of the dynamics
    encoder. The difference makes small changes in the dynamics easier to detect.
    """
    return th.cat([observations, actions, next_observations - observations], dim=-1)
