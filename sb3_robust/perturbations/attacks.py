"""Attacks, which choose the direction of a perturbation. Each supports process, observation and dynamics noise."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch as th
from numpy.typing import ArrayLike

from sb3_robust.agents import Agent, AttackObjective
from sb3_robust.agents.saturation import SATURATED_SLOPE
from sb3_robust.common.validation import check_choice, check_integer
from sb3_robust.perturbations.budget import PerturbationBudget
from sb3_robust.perturbations.settings import Setting

#: A function that maps a tensor of raw observations to one score per env, or an ``AttackObjective``.
type AttackScore = Callable[[th.Tensor], th.Tensor] | AttackObjective

#: A smaller gradient consists only of the terms with ``SATURATED_SLOPE``.
_MIN_UNMASKED_GRADIENT = 10 * SATURATED_SLOPE


@dataclass(slots=True)
class Target(PerturbationBudget):
    """
    The input of an attack: the envs that are perturbed at one env step, and their budgets. Arrays have one row per env.

    An attack returns one perturbation per env, with one value per coordinate. Arguments named ``steps`` contain such
    perturbations. The *budget* is the set of perturbations with norm at most ``epsilon``.

    :param epsilon: The radius of each env's budget, of shape ``(n_envs, 1)``.
    :param n_coordinates: The number of values that the attack chooses for each env.
    :param generators: The random number generator of each env. Sampling from these generators keeps a run reproducible.
    :param norm: ``"linf"`` or ``"l2"``.
    :param mask: For each coordinate, whether it may change. ``None`` allows all coordinates.
    :param agent: The agent that ``connect`` attached to the noise wrapper. Behind a frame stack, its methods take the
        newest frame of each env, and complete it with the previous frames.
    :param observe: Returns the raw observations that the agent would receive without the attack.
    :param gradient: Called as ``gradient(score, steps=None)``. ``score`` maps a tensor of raw observations to one score
        per env. Returns the gradient of ``score`` with respect to the coordinates, in the units of ``epsilon``. If
        ``steps`` is given, the gradient is evaluated at the observations that result from applying ``steps``.
    :param episode_draws: Takes ``n_samples``, and returns standard normal samples of shape ``(n_envs, n_samples)``.
        The samples of an env are cached until that env resets.
    :param moves_world: ``False`` if a perturbation changes only the observation, and ``True`` if it affects the
        simulation.
    """

    agent: Agent
    observe: Callable[[], np.ndarray]
    gradient: Callable[..., np.ndarray]
    episode_draws: Callable[[int], np.ndarray]
    moves_world: bool

    def get_true_observations(self) -> np.ndarray | None:
        """Return ``None`` if ``moves_world`` is true, and otherwise the unperturbed observations from ``observe``."""
        return None if self.moves_world else self.observe()

    def replace_zeros(self, gradient: np.ndarray, steps: np.ndarray | None = None) -> np.ndarray:
        """
        Return a direction in which ``along`` reaches the boundary of the budget, even if the gradient is zero.

        :param gradient: An array of shape ``(n_envs, n_coordinates)``. With ``norm="linf"``, each zero is replaced.
            With ``norm="l2"``, each row of zeros is replaced.
        :param steps: The replacement values. By default, they are random.
        :return: ``gradient`` with the replacements.
        """
        is_zero = gradient == 0
        if self.mask is not None:
            is_zero = is_zero & self.mask if self.norm == "linf" else is_zero | ~self.mask
        if self.norm == "l2":
            is_zero = is_zero.all(axis=1, keepdims=True)
        if not is_zero.any():
            return gradient
        replacements = np.zeros(gradient.shape) if steps is None else steps.copy()
        # Only the affected envs sample, so that the result of an env does not depend on the other envs of the batch.
        for index in np.flatnonzero(is_zero.any(axis=1) & ~replacements.any(axis=1)).tolist():
            self.generators[index].standard_normal(out=replacements[index])
        return np.where(is_zero, replacements, gradient)

    def ascend(self, score: AttackScore, n_steps: int, start: np.ndarray | None = None) -> np.ndarray:
        """
        Maximize ``score`` within the budget by projected gradient ascent, with :meth:`replace_zeros`.

        :param score: Maps a tensor of raw observations to one score per env.
        :param n_steps: The number of iterations.
        :param start: The initial perturbations. By default, zero.
        :return: The perturbations, of shape ``(n_envs, n_coordinates)``.
        """
        steps = start
        for _ in range(n_steps):
            # For `n_steps > 2`, the step sizes sum to `2.5 * epsilon`, which exceeds the diameter of the budget.
            update = min(1.0, 2.5 / n_steps) * self.along(self.replace_zeros(self.gradient(score, steps), steps))
            steps = update if steps is None else self.project(steps + update)
        assert steps is not None
        return steps


class Attack(ABC):
    """The base class of attacks. Pass an instance of a subclass as the ``attack`` of a noise wrapper."""

    #: Whether the attack uses ``target.agent`` or ``target.gradient``.
    needs_agent = True
    #: Whether the attack uses the agent's critic.
    needs_critic = False
    #: Whether the wrapper projects the result onto the budget.
    is_bounded = True

    @abstractmethod
    def __call__(self, target: Target) -> np.ndarray:
        """
        Choose the perturbation of each env.

        :param target: The envs and their budget.
        :return: The perturbations, of shape ``(n_envs, n_coordinates)``, in the units of ``epsilon``.
        """


class UniformAttack(Attack):
    """Samples steps uniformly from the budget."""

    needs_agent = False

    def __call__(self, target: Target) -> np.ndarray:
        return target.random()


class GaussianAttack(Attack):
    """Samples each coordinate from a normal distribution with mean zero and standard deviation ``epsilon``."""

    needs_agent = False
    is_bounded = False

    def __call__(self, target: Target) -> np.ndarray:
        return target.epsilon * [generator.standard_normal(target.n_coordinates) for generator in target.generators]


class Constant(Attack):
    """
    Takes the step within the budget that has the largest inner product with ``direction``.

    :param direction: The direction, which is broadcast to one value per coordinate. By default, each call samples a new
        direction.
    """

    needs_agent = False

    def __init__(self, direction: ArrayLike | None = None) -> None:
        self.direction = direction

    def __call__(self, target: Target) -> np.ndarray:
        shape = len(target.epsilon), target.n_coordinates
        return target.along(target.random() if self.direction is None else np.broadcast_to(self.direction, shape))

    def __repr__(self) -> str:
        return f"Constant({self.direction!s})"


class ActionNormAttack(Attack):
    """Increases the norm of the mean action with one gradient step to the boundary of the budget."""

    def __call__(self, target: Target) -> np.ndarray:
        return target.ascend(AttackObjective(lambda actions: actions), 1)


class FullGradient(Attack):
    """
    The attack of ARPL (Mandlekar et al., 2017): ``epsilon`` times the gradient of the action norm.

    ``epsilon`` does not bound the result. If saturation masks the gradient, the result has norm ``epsilon``.

    :param squared: Whether to use the squared norm, as the ARPL paper does. The code of its authors uses the unsquared
        norm.
    """

    is_bounded = False

    def __init__(self, squared: bool = False) -> None:
        self.squared = squared

    def __call__(self, target: Target) -> np.ndarray:
        gradient = target.apply_mask(target.gradient(AttackObjective(self._compute_action_gradient)))
        is_masked = np.abs(gradient).max(axis=1, keepdims=True) < _MIN_UNMASKED_GRADIENT
        if not is_masked.any():
            return target.epsilon * gradient
        direction = target.replace_zeros(np.where(is_masked, gradient, 1.0))
        return np.where(is_masked, target.along(direction), target.epsilon * gradient)

    def _compute_action_gradient(self, actions: np.ndarray) -> np.ndarray:
        if self.squared:
            return 2.0 * actions
        # The norm is not differentiable at zero, so a row of `actions` with norm 0 has the subgradient 0.
        norms = np.linalg.norm(actions, axis=1, keepdims=True)
        return actions / np.where(norms > 0, norms, 1.0)


class CriticAttack(Attack):
    """Decreases the critic's value with one gradient step to the boundary of the budget."""

    needs_critic = True

    def __call__(self, target: Target) -> np.ndarray:
        return target.ascend(AttackObjective(value_weight=-1.0, true_observations=target.get_true_observations()), 1)


class MaximalActionDifference(Attack):
    """
    MAD (Zhang et al., 2020): maximizes the divergence between the perturbed and the unperturbed action distribution.

    :param n_steps: The number of gradient ascent iterations.
    """

    def __init__(self, n_steps: int = 10) -> None:
        self.n_steps = check_integer("n_steps", n_steps, high=1000)

    def __call__(self, target: Target) -> np.ndarray:
        agent = target.agent
        with th.no_grad():
            unperturbed_actions = agent.mean_action(th.from_numpy(target.observe().astype(float))).numpy()
        # `start` is random, because the gradient of the divergence is zero at the unperturbed observation.
        start = 0.1 * target.along(target.random())
        objective = AttackObjective(agent.policy_adapter.create_divergence_gradient(unperturbed_actions))
        return target.ascend(objective, self.n_steps, start)


class RandomObjectiveAttack(Attack):
    """
    Takes one gradient step on an objective that is sampled for each episode.

    The objective is to decrease the critic's value, to increase or decrease the action norm, or to shift the action in
    a fixed direction. An agent that trains against only one objective learns to exploit the attack.
    """

    needs_critic = True

    def __call__(self, target: Target) -> np.ndarray:
        samples = target.episode_draws(4 + target.agent.n_outputs)
        is_larger, is_smaller, is_fixed, is_lower_value = np.eye(4)[samples[:, :4].argmax(axis=1)].T[..., None]
        objective = AttackObjective(
            lambda actions: (is_larger - is_smaller) * actions + is_fixed * samples[:, 4:],
            -is_lower_value,
            target.get_true_observations(),
        )
        return target.ascend(objective, 1)


ATTACKS = {
    "random": UniformAttack(),
    "gaussian": GaussianAttack(),
    "arpl": ActionNormAttack(),
    "arpl-gradient": FullGradient(),
    "critic": CriticAttack(),
    "mad": MaximalActionDifference(),
    "varied": RandomObjectiveAttack(),
}


type AttackSetting = Setting[str | Attack, Attack]


def check_attack(name: str, value: object) -> Attack:
    """Return the :class:`Attack` for ``value``, which is an ``Attack`` instance or a key of ``ATTACKS``."""
    if isinstance(value, Attack):
        return value
    if not isinstance(value, str):
        raise ValueError(f"{name} must be a name or an instance of sb3_robust.perturbations.Attack, got {value!r}")
    return ATTACKS[check_choice(name, value, ATTACKS)]
