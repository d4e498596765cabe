"""The wrapper that selects the perturbations of each episode, and reports them to the critic."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np

from sb3_robust.common.wrapper_utils import find_instances
from sb3_robust.perturbations.base import NoiseWrapper
from sb3_robust.perturbations.dynamics import DynamicsNoise
from sb3_robust.perturbations.forces import AdversarialPush, ForceNoise
from sb3_robust.perturbations.latency import ActionDelay, SensorDelay
from sb3_robust.simulators.batching import (
    BatchableWrapper,
    BatchValues,
    ResetFunction,
    ResetResult,
    StepContext,
    StepFunction,
    StepResults,
    skip_env_sync,
)

#: The ``info`` key of the vector that describes the perturbations of a step. It is zero for an unperturbed step.
PRIVILEGED_INPUTS_KEY = "privileged_inputs"
#: The ``info`` key of the :class:`SampledEpisode`, at the last step of an episode.
SAMPLED_EPISODE_KEY = "sampled_episode"

#: A magnitude is uniform between these bounds, clipped to [0, 1]. It is therefore often exactly 0 or 1.
_MAGNITUDE_BOUNDS = -0.4, 1.6
_ATTACK_MAGNITUDE_BOUNDS = -1.0, 1.0
_N_CANDIDATES = 8
#: The sampling weight of a candidate whose outcome is certain. That of the most uncertain outcome is 0.25 higher.
_MIN_WEIGHT = 0.05
#: A randomly truncated episode has the first fraction of the time limit, plus an exponential with the second as mean.
_MIN_LENGTH_FRACTION, _MEAN_EXTRA_LENGTH_FRACTION = 0.1, 0.3
_DEFAULT_TIME_LIMIT = 1000


@dataclass(frozen=True)
class EpisodeDistribution:
    """The distribution from which an :class:`EpisodeSampler` samples the perturbations of each episode."""

    #: The factor on all magnitudes.
    scale: float = 1.0
    #: The probability of an episode without perturbations.
    clean_probability: float = 0.0
    #: Whether perturbed episodes are truncated at random, which gives more initial states and parameter samples.
    truncates_episodes: bool = False
    #: The inner product with ``SampledEpisode.features`` estimates the probability that the agent fails.
    failure_coefficients: np.ndarray | None = None


class SampledEpisode(NamedTuple):
    """The perturbations and the outcome of a finished episode."""

    features: np.ndarray
    #: The value of each parameter and latency, and the magnitude of each other perturbation. Empty if unperturbed.
    values: dict[str, float]
    #: The return, divided by the number of steps that the episode would have had without a termination.
    reward_rate: float


class EpisodeSampler(BatchableWrapper, gym.utils.RecordConstructorArgs, vectorized=True):
    """
    Lets ``RobustCallback`` control the noise wrappers of ``env``. Without that callback, it changes nothing.

    For each episode, it samples a magnitude for each enabled noise wrapper, from 0 up to the wrapper's settings.

    :param env: An env with at least one noise wrapper.
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        if not (wrappers := find_instances(env, NoiseWrapper)):
            raise ValueError(f"EpisodeSampler requires a noise wrapper in env, got {env}")
        if any(isinstance(wrapper, AdversarialPush) for wrapper in wrappers):
            raise ValueError("EpisodeSampler does not support AdversarialPush, whose adversary acts only in training")
        self._distribution: EpisodeDistribution | None = None
        self._rng = np.random.default_rng()
        #: The vector for ``PRIVILEGED_INPUTS_KEY`` without the forces, or ``None`` if the episode was not sampled.
        self._inputs: np.ndarray | None = None

    @skip_env_sync
    def set_episode_distribution(self, distribution: EpisodeDistribution | None) -> int:
        """
        Sample from ``distribution`` at each reset. ``None`` restores the settings of the noise wrappers.

        :return: The length of ``info[PRIVILEGED_INPUTS_KEY]``.
        """
        if self._distribution is None:
            self._select_wrappers()
        elif distribution is None:
            self._inputs = None
            for wrapper, magnitude in zip(self._wrappers, self._max_magnitudes.tolist(), strict=True):
                wrapper.update_settings(enabled=True, magnitude_scale=magnitude)
        self._distribution = distribution
        return len(self._wrappers) + self._n_parameters + sum(wrapper.n_coordinates for wrapper in self._forces)

    def _select_wrappers(self) -> None:
        wrappers = [wrapper for wrapper in reversed(find_instances(self.env, NoiseWrapper)) if wrapper.enabled]
        self._wrappers, self._max_magnitudes = wrappers, np.array([wrapper.magnitude_scale for wrapper in wrappers])
        self._forces = [wrapper for wrapper in wrappers if isinstance(wrapper, ForceNoise)]
        self._dynamics = [wrapper for wrapper in wrappers if isinstance(wrapper, DynamicsNoise)]
        #: For each parameter, the index of its wrapper.
        self._owner_indices = [wrappers.index(wrapper) for wrapper in self._dynamics for _ in wrapper.parameters]
        self._n_parameters = len(self._owner_indices)
        self._force_keys = {f"{wrapper.noise_kind}_noise" for wrapper in self._forces}
        bounds = [_ATTACK_MAGNITUDE_BOUNDS if wrapper.attack.needs_agent else _MAGNITUDE_BOUNDS for wrapper in wrappers]
        self._magnitude_bounds = np.reshape(bounds, (-1, 2)).T

    def _seed_generators(self, seed: int) -> None:
        # The second element makes the generator independent of the env's.
        self._rng = np.random.default_rng([seed, 1])

    @classmethod
    def reset_batch(cls, wrappers: Sequence[Self], reset_wrapped_envs: ResetFunction) -> list[ResetResult]:
        pairs = [(wrapper, wrapper._distribution) for wrapper in wrappers if wrapper._distribution is not None]
        for wrapper, distribution in pairs:
            wrapper._configure_wrappers(distribution)
        results = reset_wrapped_envs()
        for wrapper, distribution in pairs:
            wrapper._start_episode(distribution)
        return results

    def _configure_wrappers(self, distribution: EpisodeDistribution) -> None:
        magnitudes, quantiles, self._features = self._sample_perturbations(distribution)
        for dynamics_noise in self._dynamics:
            # A new magnitude would otherwise recompute the model for factors that the reset replaces.
            dynamics_noise.clear_factors()
        for wrapper, magnitude in zip(self._wrappers, (magnitudes * self._max_magnitudes).tolist(), strict=True):
            wrapper.set_episode_magnitude(magnitude)
        for wrapper in self._dynamics:
            own_quantiles, quantiles = quantiles[: wrapper.n_coordinates], quantiles[wrapper.n_coordinates :]
            wrapper.next_quantiles = own_quantiles if wrapper.enabled else None

    def _start_episode(self, distribution: EpisodeDistribution) -> None:
        self._time_limit = (self.spec and self.spec.max_episode_steps) or _DEFAULT_TIME_LIMIT
        length_fraction = _MIN_LENGTH_FRACTION + self._rng.exponential(_MEAN_EXTRA_LENGTH_FRACTION)
        # A gait that accelerates fails late, so the clean return requires complete unperturbed episodes.
        is_truncated = distribution.truncates_episodes and any(wrapper.enabled for wrapper in self._wrappers)
        self._max_length = math.ceil(length_fraction * self._time_limit) if is_truncated else math.inf
        self._length, self._total_reward, self._inputs = 0, 0.0, self._compute_episode_inputs()

    def _sample_perturbations(self, distribution: EpisodeDistribution) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the magnitude of each wrapper, the quantile of each parameter, and the features of both."""
        rng, scale = self._rng, distribution.scale * (self._rng.random() >= distribution.clean_probability)
        low, high = self._magnitude_bounds
        magnitudes = scale * rng.uniform(low, high, (_N_CANDIDATES, len(self._wrappers))).clip(0.0, 1.0)
        quantiles = rng.random((_N_CANDIDATES, self._n_parameters))
        offsets = magnitudes[:, self._owner_indices] * (2.0 * quantiles - 1.0)
        features = np.hstack([np.ones((_N_CANDIDATES, 1)), magnitudes, offsets, offsets**2])
        index = 0
        if distribution.failure_coefficients is not None:
            # The variance of the outcome is highest where the agent fails, but can still succeed.
            probabilities = (features @ distribution.failure_coefficients).clip(0.0, 1.0)
            weights = _MIN_WEIGHT + probabilities * (1.0 - probabilities)
            index = rng.choice(_N_CANDIDATES, p=weights / weights.sum())
        return magnitudes[index], quantiles[index], features[index]

    def _compute_episode_inputs(self) -> np.ndarray:
        """Return the level of each wrapper, the offset of each parameter, and zeros for the forces."""
        levels = [_get_level(wrapper) for wrapper in self._wrappers]
        offsets = [
            (factor - bounds.center) / (max(bounds.high - bounds.center, bounds.center - bounds.low) or 1.0)
            for wrapper in self._dynamics
            for factor, bounds in zip(wrapper.factors.values(), wrapper.parameters.values(), strict=True)
        ]
        # The factor of the operation "set" is NaN for the nominal value.
        offsets = [0.0 if math.isnan(offset) else offset for offset in offsets]
        forces = [0.0] * sum(wrapper.n_coordinates for wrapper in self._forces)
        return np.array(levels + offsets + forces, dtype=np.float32)

    def _compute_step_inputs(self, info: dict[str, Any]) -> np.ndarray:
        assert self._inputs is not None
        forces = [
            wrapper.get_relative_forces() if f"{wrapper.noise_kind}_noise" in info else np.zeros(wrapper.n_coordinates)
            for wrapper in self._forces
        ]
        return np.concatenate([self._inputs[: len(self._wrappers) + self._n_parameters], *forces], dtype=np.float32)

    def _describe_episode(self, is_terminated: bool) -> SampledEpisode:
        values, counts = dict[str, float](), Counter[str]()
        for wrapper in self._wrappers if any(wrapper.enabled for wrapper in self._wrappers) else ():
            name = f"{wrapper.noise_kind} {'attack' if wrapper.attack.needs_agent else 'magnitude'}"
            if isinstance(wrapper, DynamicsNoise):
                values |= wrapper.factors
            elif isinstance(wrapper, ActionDelay | SensorDelay):
                values[f"{wrapper.noise_kind} in {wrapper.units}"] = wrapper.current_delay
            else:
                counts[name] += 1
                values[name if counts[name] == 1 else f"{name} {counts[name]}"] = wrapper.magnitude_scale
        planned_length = max(self._length, min(self._max_length, self._time_limit)) if is_terminated else self._length
        return SampledEpisode(self._features, values, self._total_reward / planned_length)

    @classmethod
    def step_batch(
        cls, wrappers: Sequence[Self], step_wrapped_envs: StepFunction, context: StepContext, actions: BatchValues
    ) -> StepResults:
        results = step_wrapped_envs(actions)
        for index, (wrapper, info) in enumerate(zip(wrappers, results.infos, strict=True)):
            if (inputs := wrapper._inputs) is None:
                continue
            has_force = not wrapper._force_keys.isdisjoint(info)
            info[PRIVILEGED_INPUTS_KEY] = wrapper._compute_step_inputs(info) if has_force else inputs
            if "dynamics_noise" in info:
                wrapper._inputs = wrapper._compute_episode_inputs()
            wrapper._length += 1
            wrapper._total_reward += float(results.rewards[index])
            if wrapper._length >= wrapper._max_length:
                results.truncated[index] = True
                # An inner `Monitor` misses this truncation, so SB3 would log the mean return of the failures alone.
                info.setdefault("episode", {"r": wrapper._total_reward, "l": wrapper._length})
            if results.terminated[index] or results.truncated[index]:
                info[SAMPLED_EPISODE_KEY] = wrapper._describe_episode(results.terminated[index])
        return results


def _get_level(wrapper: NoiseWrapper) -> float:
    """Return the size of the perturbation in the current episode, as a fraction of its maximum."""
    if isinstance(wrapper, ActionDelay | SensorDelay):
        return wrapper.current_delay / (
            (wrapper.delay[1] if isinstance(wrapper.delay, tuple) else wrapper.delay) or 1.0
        )
    return wrapper.magnitude_scale
