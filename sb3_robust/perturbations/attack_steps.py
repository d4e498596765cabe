"""The computation of attack steps for a batch of noise wrappers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np

from sb3_robust.agents import Agent
from sb3_robust.agents.agent_view import AgentView
from sb3_robust.perturbations.attacks import AttackScore, Target, UniformAttack
from sb3_robust.perturbations.base import NoiseWrapper
from sb3_robust.perturbations.connection import collect_appended_values
from sb3_robust.perturbations.requirements import Stage


class Linearization(NamedTuple):
    """
    The observations of a batch of envs, and their Jacobian with respect to the coordinates that an attack perturbs.

    The coordinates are in the units of ``epsilon``.
    """

    observations: np.ndarray
    #: The derivatives of the leading observation dimensions, of shape
    #: ``(n_envs, n_leading_dimensions, n_coordinates)``. A diagonal Jacobian is stored with shape ``(n_coordinates,)``.
    jacobian: np.ndarray


class AttackSteps(NamedTuple):
    """The result of an attack, in the units of ``epsilon`` and with one row per env."""

    steps: np.ndarray
    #: An upper bound on the absolute change of each coordinate.
    bounds: np.ndarray


def compute_attack_steps(
    wrappers: Sequence[NoiseWrapper], linearize: Callable[[], Linearization] | None = None
) -> AttackSteps:
    """
    Run the attack that ``wrappers`` share, and project its steps onto their budgets.

    :param wrappers: The wrappers of one ``NoiseBatch``.
    :param linearize: Returns the observations and their Jacobian. It is called at most once, and only if the attack
        uses the observations or a gradient.
    """
    first_wrapper, inputs = wrappers[0], _AttackInputs(wrappers, linearize)
    attack, epsilon = first_wrapper.attack, np.array([wrapper.scaled_epsilon for wrapper in wrappers])[:, None]
    target = Target(
        epsilon,
        first_wrapper.n_coordinates,
        [wrapper.noise_rng for wrapper in wrappers],
        first_wrapper.norm,
        first_wrapper.get_coordinate_mask(),
        cast(Agent, inputs.agent),
        inputs.get_observations,
        inputs.compute_gradient,
        inputs.get_episode_samples,
        first_wrapper.noise_stage is not Stage.OBSERVATION,
    )
    steps = attack(target)
    # `UniformAttack` samples within the budget, and validating and projecting `steps` would dominate its run time.
    if type(attack) is not UniformAttack:
        expected_shape = len(wrappers), first_wrapper.n_coordinates
        if np.shape(steps) != expected_shape or not np.isfinite(steps).all():
            raise RuntimeError(
                f"The attack {type(attack).__name__} must return finite steps of shape {expected_shape}, got {steps!r}"
            )
        steps = target.project(steps) if attack.is_bounded else target.apply_mask(steps)
    is_linf_ball = attack.is_bounded and first_wrapper.norm == "linf"
    return AttackSteps(steps, target.apply_mask(epsilon) if is_linf_ball else np.abs(steps))


def predict_actions(wrappers: Sequence[NoiseWrapper], observations: np.ndarray) -> np.ndarray:
    """Return the deterministic actions of the connected agent, if ``wrappers`` emitted the packed ``observations``."""
    return _create_agent_view(wrappers).predict(append_outer_values(wrappers, observations), deterministic=True)[0]


def _create_agent_view(wrappers: Sequence[NoiseWrapper]) -> Agent:
    """Return the connected agent as a function of the result of :func:`append_outer_values`."""
    connection, shape = wrappers[0].connection, wrappers[0].observation_layout.space.shape
    path = connection.input_path
    if path.is_identity and (shape == path.shape or (wrappers[0].appending_wrappers and len(path.shape) == 1)):
        return connection.agent
    return AgentView(connection.agent, path, [wrapper.connection.previous_frames for wrapper in wrappers])


def append_outer_values(wrappers: Sequence[NoiseWrapper], observations: np.ndarray) -> np.ndarray:
    """Append to each row of ``observations`` the parameter factors from its wrapper's ``appending_wrappers``."""
    if not wrappers[0].appending_wrappers:
        return observations
    appended_values = [collect_appended_values(wrapper.appending_wrappers) for wrapper in wrappers]
    return np.hstack([observations.reshape(len(observations), -1), appended_values])


class _AttackInputs:
    """Implements the ``observe``, ``gradient`` and ``episode_draws`` callables of a :class:`Target`."""

    def __init__(self, wrappers: Sequence[NoiseWrapper], linearize: Callable[[], Linearization] | None) -> None:
        self._wrappers, self._linearize = wrappers, linearize
        self._linearization: Linearization | None = None
        self.agent = _create_agent_view(wrappers) if wrappers[0].attack.needs_agent else wrappers[0].connected_agent

    def _get_linearization(self) -> Linearization:
        if self._linearization is None:
            if self._linearize is None:
                raise RuntimeError(f"{type(self._wrappers[0]).__name__} provides no observations to its attack")
            self._linearization = self._linearize()
        return self._linearization

    def get_observations(self) -> np.ndarray:
        return append_outer_values(self._wrappers, self._get_linearization().observations)

    def compute_gradient(self, score: AttackScore, steps: np.ndarray | None = None) -> np.ndarray:
        observations, jacobian = self.get_observations(), self._get_linearization().jacobian
        is_diagonal = jacobian.ndim == 1
        if steps is not None:
            observation_offsets = steps * jacobian if is_diagonal else (jacobian @ steps[..., None])[..., 0]
            observation_offsets = np.pad(
                observation_offsets, ((0, 0), (0, observations[0].size - observation_offsets.shape[1]))
            )
            observations = observations + observation_offsets.reshape(observations.shape)
        gradient = cast(Agent, self.agent).gradient(score, observations).reshape(len(observations), -1)
        if is_diagonal:
            return gradient[:, : len(jacobian)] * jacobian
        return (gradient[:, None, : jacobian.shape[1]] @ jacobian)[:, 0]

    def get_episode_samples(self, n_samples: int) -> np.ndarray:
        for wrapper in self._wrappers:
            if len(wrapper.episode_samples) != n_samples:
                wrapper.episode_samples = wrapper.noise_rng.standard_normal(n_samples)
        return np.array([wrapper.episode_samples for wrapper in self._wrappers])
