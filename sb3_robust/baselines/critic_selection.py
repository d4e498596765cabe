"""The selection of a critic by the variance of the policy gradient on the rollouts of the training."""

import logging
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import torch as th
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_robust.baselines.buffer import InputRolloutBuffer
from sb3_robust.baselines.critics import BASELINES, Critic
from sb3_robust.baselines.critics.base import MlpCritic
from sb3_robust.baselines.gradients import compute_output_layer_gradients
from sb3_robust.baselines.policy import InputPolicy
from sb3_robust.common.model_attributes import CRITIC_SELECTION
from sb3_robust.common.sb3_internals import get_total_timesteps
from sb3_robust.inputs import InputDrivenMixin, InputProcess

logger = logging.getLogger(__name__)

REFERENCE_BASELINE = "state"
#: A candidate replaces a cheaper one only if it divides the variance by at least this factor.
_MIN_REDUCTION = 1.25
#: A measurement lasts for this fraction of the training, within the two limits.
_MEASUREMENT_FRACTION, _MAX_STEPS, _MIN_ROLLOUTS = 0.05, 200_000, 12
#: The noise of an untrained policy can hide the effect of the inputs. If no candidate helps at the start, the
#: measurement is therefore repeated after this fraction of the training.
_REPETITION_FRACTION = 0.2
#: This fraction of a measurement only trains the candidates.
_WARM_UP_FRACTION = 1 / 3
#: Keeps the ratio of two variances finite if one is 0.
_MIN_VARIANCE = 1e-100
_N_EPOCHS, _MINIBATCH_SIZE, _LEARNING_RATE = 2, 512, 3e-3


def is_selection_due(model: OnPolicyAlgorithm) -> bool:
    """Return whether to start a measurement. The result depends only on what a checkpoint of ``model`` contains."""
    if cast(InputPolicy, model.policy).baseline != REFERENCE_BASELINE:
        return False
    if (record := CRITIC_SELECTION.get(model)) is None:
        return True
    return record["timestep"] < _REPETITION_FRACTION * get_total_timesteps(model) <= model.num_timesteps


class CriticSelector:
    """
    Trains the candidate critics identically on the rollouts of ``model``, without affecting its updates.

    Each candidate computes the advantages of a rollout before it is trained on that rollout.
    """

    def __init__(self, model: OnPolicyAlgorithm, process: InputProcess) -> None:
        self._model, self._policy = model, cast(InputPolicy, model.policy)
        self._candidate_options = _list_candidates(model)
        self.critics = {
            name: _create_candidate(cast(MlpCritic, self._policy.value_net), name, options)
            for name, options in self._candidate_options.items()
        }
        self._caches = [critic.bind_input_process(process) for critic in self.critics.values()]
        self._optimizers = [
            th.optim.Adam(critic.parameters(), _LEARNING_RATE, fused=True) for critic in self.critics.values()
        ]
        n_steps = min(_MEASUREMENT_FRACTION * get_total_timesteps(model), _MAX_STEPS)
        self.n_rollouts = max(round(n_steps / (model.n_steps * model.n_envs)), _MIN_ROLLOUTS)
        #: For each rollout so far, the variance with each candidate.
        self._variances: list[list[float]] = []

    @property
    def is_finished(self) -> bool:
        return len(self._variances) >= self.n_rollouts

    def measure_rollout(self, buffer: InputRolloutBuffer, groups: Sequence[np.ndarray]) -> None:
        """Measure and train each candidate. ``groups`` has the indices of the envs that run the same sequences."""
        critics = self.critics.values()
        buffers = [buffer.copy_with_critic(critic, cache) for critic, cache in zip(critics, self._caches, strict=True)]
        advantages = np.array([each.advantages - each.advantages.mean() for each in buffers])
        gradients = compute_output_layer_gradients(self._policy, buffer.observations, buffer.actions, advantages)
        self._variances.append(
            [
                estimate_batch_variance(env_gradients, groups, is_grouped=critic.requires_replay)
                for critic, env_gradients in zip(critics, gradients, strict=True)
            ]
        )
        for critic, optimizer, candidate_buffer in zip(critics, self._optimizers, buffers, strict=True):
            _train_critic(critic, optimizer, candidate_buffer)

    def install_best_critic(self) -> None:
        """Give the model's policy the best candidate with its trained weights, and report the measurement."""
        model, reductions = self._model, self._compute_reductions()
        baseline = select_baseline(reductions)
        CRITIC_SELECTION.set(model, {"baseline": baseline, "timestep": model.num_timesteps, "reductions": reductions})
        explanation = (
            f"In {self.n_rollouts} rollouts up to step {model.num_timesteps:,}, the variance of the policy gradient "
            "with the state critic was "
            + " and ".join(f"{reduction:.2f} times that with {name}" for name, reduction in reductions.items())
            + f". Replacing a cheaper critic requires a factor of {_MIN_REDUCTION:g}."
        )
        if baseline == REFERENCE_BASELINE:
            logger.warning("No input-dependent critic helps, so training uses the state critic. %s", explanation)
            return
        model.logger.info(f"Selected the {baseline} critic. {explanation}")
        options = self._candidate_options[baseline]
        self._policy.replace_critic(self.critics[baseline], baseline, options)
        model.policy_kwargs = model.policy_kwargs | {"baseline": baseline, "baseline_kwargs": options}

    def _compute_reductions(self) -> dict[str, float]:
        """Return the variance with the reference divided by the variance with each other candidate."""
        variances = np.array(self._variances[int(_WARM_UP_FRACTION * self.n_rollouts) :]) + _MIN_VARIANCE
        # With heavy-tailed returns, one rollout would determine the mean unless each is normalized. An estimate from a
        # few groups is too noisy to be part of the divisor: it would bias the result in favor of its own candidate.
        is_ungrouped = [not critic.requires_replay for critic in self.critics.values()]
        means = (variances / variances[:, is_ungrouped].sum(axis=1, keepdims=True)).mean(axis=0)
        return dict(zip(list(self.critics)[1:], (means[0] / means[1:]).tolist(), strict=True))


def _list_candidates(model: OnPolicyAlgorithm) -> dict[str, dict[str, object]]:
    """Return the options of each candidate, in the order of increasing cost."""
    assert model.env is not None
    candidates: dict[str, dict[str, object]] = {REFERENCE_BASELINE: {}}
    # The measurement requires two groups of envs, and replaying would override a restriction of the sequences.
    if model.n_envs >= 4 and not any(model.env.env_method(InputDrivenMixin.get_allowed_input_sequences.__name__)):
        candidates["replay"] = {} if model.n_envs >= 8 else {"rollouts_per_sequence": 2}
    return candidates | {"lookahead": {}}


def _create_candidate(state_critic: MlpCritic, baseline: str, options: Mapping[str, object]) -> MlpCritic:
    """Return a critic for ``baseline`` that predicts the values of ``state_critic`` until it is trained."""
    architecture, weights = state_critic.architecture, state_critic.network.state_dict()
    critic = cast(MlpCritic, BASELINES[baseline](architecture, **options)).to(weights["0.weight"].device)
    observation_weights = weights["0.weight"][:, : architecture.observation_size]
    weights["0.weight"] = th.nn.functional.pad(observation_weights, (0, critic.context_size))
    critic.network.load_state_dict(weights)
    return critic


def select_baseline(reductions: Mapping[str, float]) -> str:
    """Return the reference, or a key of ``reductions``, which must be in the order of increasing cost."""
    baseline, best_reduction = REFERENCE_BASELINE, 1.0
    for name, reduction in reductions.items():
        if reduction >= _MIN_REDUCTION * best_reduction:
            baseline, best_reduction = name, reduction
    return baseline


def estimate_batch_variance(gradients: np.ndarray, groups: Sequence[np.ndarray], is_grouped: bool) -> float:
    """
    Return the variance of the mean of ``gradients``, which has one row per env, summed over the columns.

    :param groups: The row indices of each group of correlated rows. Without groups, all rows are independent.
    :param is_grouped: If ``False``, return the variance that the mean would have if each env ran its own sequences.
    """
    group_means = np.array([gradients[indices].mean(axis=0) for indices in groups]) if groups else gradients
    if len(group_means) == 1:
        # The variance of a single env cannot be separated from its mean.
        return float(np.square(gradients).sum())
    grouped_variance = group_means.var(axis=0, ddof=1).sum() / len(group_means)
    # The sample variance of the rows lacks the variance of their mean.
    return float(grouped_variance if is_grouped else (gradients.var(axis=0).sum() + grouped_variance) / len(gradients))


@th.enable_grad()
def _train_critic(critic: Critic, optimizer: th.optim.Optimizer, buffer: InputRolloutBuffer) -> None:
    inputs, returns = buffer.to_torch(buffer.observations).flatten(0, 1), buffer.to_torch(buffer.returns).flatten()
    for _ in range(_N_EPOCHS):
        for indices in th.randperm(len(returns)).split(_MINIBATCH_SIZE):
            values = critic(*inputs[indices].tensor_split([critic.architecture.observation_size], dim=1))
            th.nn.functional.mse_loss(values[:, 0], returns[indices]).backward()
            optimizer.step()
            optimizer.zero_grad()
