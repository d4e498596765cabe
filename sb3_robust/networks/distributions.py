"""
Action distributions as functions of the actor's outputs, which are means or logits with one row per observation.

They consume torch's random numbers as SB3's distributions do, so a seed gives the same actions.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np
import torch as th

from sb3_robust.networks.arrays import get_ones

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Evaluation(NamedTuple):
    """The result of :meth:`ActionDistribution.evaluate_actions`."""

    log_probs: np.ndarray
    compute_mean_entropy: Callable[[], float]
    #: Takes the derivatives of a loss with respect to ``log_probs`` and to the mean entropy. Returns the gradient of
    #: the actor's outputs, and overwrites the ``grad`` of each of the distribution's ``parameters``.
    backpropagate: Callable[[np.ndarray, float], np.ndarray]


class Divergence(NamedTuple):
    """The KL divergence KL(reference || other) of each row, and its gradients with respect to both actor outputs."""

    values: np.ndarray
    reference_gradient: np.ndarray
    gradient: np.ndarray


class ActionDistribution(ABC):
    """The base class of the distributions. Actions have the shape ``(batch_size, n_action_dimensions)``."""

    parameters: Sequence[th.Tensor] = ()

    @abstractmethod
    def sample_actions(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return an action for each row of ``outputs``, and its log probability."""

    @abstractmethod
    def evaluate_actions(self, outputs: np.ndarray, actions: np.ndarray) -> Evaluation: ...

    @abstractmethod
    def compute_divergence(self, reference_outputs: np.ndarray, outputs: np.ndarray) -> Divergence: ...


class Gaussian(ActionDistribution):
    """A diagonal Gaussian with the log standard deviations ``log_std``, which do not depend on the observation."""

    def __init__(self, log_std: th.Tensor) -> None:
        self._log_std, self.parameters = log_std, [log_std]
        self._noise: np.ndarray = np.empty(0, np.float32)

    def sample_actions(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        std, log_normalizer = self._compute_scale()
        if self._noise.shape != outputs.shape:
            # Creating a tensor at each step would take longer than drawing its numbers.
            self._noise = np.empty(outputs.shape, np.float32)
            self._noise_tensor = th.from_numpy(self._noise)
        self._noise_tensor.normal_()
        return outputs + self._noise * std, -0.5 * np.vecdot(self._noise, self._noise) - log_normalizer

    def evaluate_actions(self, outputs: np.ndarray, actions: np.ndarray) -> Evaluation:
        std, log_normalizer = self._compute_scale()
        residuals = (actions - outputs) / std
        squares = residuals * residuals

        def backpropagate(log_prob_gradient: np.ndarray, entropy_gradient: float) -> np.ndarray:
            cast(th.Tensor, self._log_std.grad).numpy()[:] = log_prob_gradient.dot(squares - 1.0) + entropy_gradient
            return residuals * log_prob_gradient[:, None] / std

        log_probs = -0.5 * _sum_columns(squares) - log_normalizer
        return Evaluation(log_probs, lambda: log_normalizer + 0.5 * len(std), backpropagate)

    def compute_divergence(self, reference_outputs: np.ndarray, outputs: np.ndarray) -> Divergence:
        differences = outputs - reference_outputs
        gradient = differences / self._compute_scale()[0] ** 2
        return Divergence(0.5 * _sum_columns(differences * gradient), -gradient, gradient)

    def _compute_scale(self) -> tuple[np.ndarray, float]:
        """Return the standard deviations, and the logarithm of the density's normalizing constant."""
        log_std = self._log_std.tolist()
        return np.exp(log_std, dtype=np.float32), sum(log_std) + len(log_std) * LOG_SQRT_2PI


class Categorical(ActionDistribution):
    """Independent categorical distributions. Action dimension ``i`` has ``category_counts[i]`` consecutive logits."""

    def __init__(self, category_counts: Sequence[int]) -> None:
        self._category_counts = list(category_counts)
        self._first_columns = np.cumsum([0, *category_counts[:-1]])

    def sample_actions(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        probs = th.from_numpy(np.exp(self._compute_log_probs(outputs)))
        actions = np.hstack([th.multinomial(chunk, 1, True).numpy() for chunk in probs.split(self._category_counts, 1)])
        return actions, self.evaluate_actions(outputs, actions).log_probs

    def evaluate_actions(self, outputs: np.ndarray, actions: np.ndarray) -> Evaluation:
        log_probs = self._compute_log_probs(outputs)
        probs = np.exp(log_probs)
        action_indices = np.arange(len(actions))[:, None], self._first_columns + actions.astype(np.intp)

        def backpropagate(log_prob_gradient: np.ndarray, entropy_gradient: float) -> np.ndarray:
            gradient = -log_prob_gradient[:, None] * probs
            gradient[action_indices] += log_prob_gradient[:, None]
            if entropy_gradient:
                gradient -= entropy_gradient / len(probs) * self._differentiate_expectation(probs, log_probs)
            return gradient

        action_log_probs = _sum_columns(log_probs[action_indices])
        return Evaluation(action_log_probs, lambda: -float(np.vdot(probs, log_probs)) / len(probs), backpropagate)

    def compute_divergence(self, reference_outputs: np.ndarray, outputs: np.ndarray) -> Divergence:
        reference_log_probs, log_probs = self._compute_log_probs(reference_outputs), self._compute_log_probs(outputs)
        reference_probs, log_ratios = np.exp(reference_log_probs), reference_log_probs - log_probs
        return Divergence(
            _sum_columns(reference_probs * log_ratios),
            self._differentiate_expectation(reference_probs, log_ratios),
            np.exp(log_probs) - reference_probs,
        )

    def _compute_log_probs(self, logits: np.ndarray) -> np.ndarray:
        logits = logits - self._reduce_categories(np.maximum, logits)
        return logits - np.log(self._reduce_categories(np.add, np.exp(logits)))

    def _differentiate_expectation(self, probs: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the gradient of ``sum(probs * values)`` with respect to the logits, for constant ``values``."""
        return probs * (values - self._reduce_categories(np.add, probs * values))

    def _reduce_categories(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Reduce the columns of each action dimension with ``operation``, and broadcast the result to those columns."""
        return operation.reduceat(values, self._first_columns, axis=1).repeat(self._category_counts, axis=1)


class Bernoulli(ActionDistribution):
    """Independent binary actions, with one logit each."""

    def sample_actions(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        actions = th.from_numpy(outputs).sigmoid().bernoulli().numpy()
        return actions, self.evaluate_actions(outputs, actions).log_probs

    def evaluate_actions(self, outputs: np.ndarray, actions: np.ndarray) -> Evaluation:
        probs, log_normalizers = _normalize_binary_logits(outputs)

        def backpropagate(log_prob_gradient: np.ndarray, entropy_gradient: float) -> np.ndarray:
            entropy_term = entropy_gradient / len(probs) * outputs * probs * (probs - 1.0)
            return log_prob_gradient[:, None] * (actions - probs) + entropy_term

        log_probs = _sum_columns(actions * outputs - log_normalizers)
        return Evaluation(
            log_probs, lambda: float((log_normalizers - probs * outputs).sum()) / len(probs), backpropagate
        )

    def compute_divergence(self, reference_outputs: np.ndarray, outputs: np.ndarray) -> Divergence:
        reference_probs, reference_log_normalizers = _normalize_binary_logits(reference_outputs)
        probs, log_normalizers = _normalize_binary_logits(outputs)
        weighted_differences = reference_probs * (reference_outputs - outputs)
        return Divergence(
            _sum_columns(weighted_differences + (log_normalizers - reference_log_normalizers)),
            weighted_differences * (1.0 - reference_probs),
            probs - reference_probs,
        )


def _normalize_binary_logits(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities of the action 1, and ``log(1 + exp(logits))``."""
    log_normalizers = np.logaddexp(0.0, logits)
    return np.exp(logits - log_normalizers), log_normalizers


def _sum_columns(values: np.ndarray) -> np.ndarray:
    return values.dot(get_ones(values.shape[1]))
