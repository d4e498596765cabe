"""Dynamics noise, based on ARPL (Mandlekar, Zhu, Garg, Fei-Fei and Savarese, IROS 2017)."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from sb3_robust.common.spaces import extend_box, flatten_observation, get_box_space
from sb3_robust.common.validation import check_bool, check_choice, check_fraction, check_number
from sb3_robust.perturbations.attack_steps import Linearization, compute_attack_steps, predict_actions
from sb3_robust.perturbations.attacks import AttackSetting, UniformAttack, check_attack
from sb3_robust.perturbations.base import NoiseBatch, NoiseWrapper
from sb3_robust.perturbations.connection import collect_appended_values
from sb3_robust.perturbations.inner_path import InnerPath
from sb3_robust.perturbations.parameter_entries import check_bounds, expand_entries, parse_ranges, resolve_operation
from sb3_robust.perturbations.parameter_range import ParameterRange
from sb3_robust.perturbations.requirements import Stage
from sb3_robust.perturbations.settings import Setting, declare_setting
from sb3_robust.simulators import SINGLE_ENV_INDEX, get_shared_parameters
from sb3_robust.simulators.batching import (
    BatchValues,
    ResetFunction,
    ResetResult,
    StepContext,
    StepFunction,
    StepResults,
    call_in_contexts,
)
from sb3_robust.simulators.operations import ParameterChange
from sb3_robust.simulators.parameters import run_composed_batch_step, write_changes_together

_FINITE_DIFFERENCE_STEP, _LOOKAHEAD_STEPS = 0.05, 3
type _RangesSetting = Setting[Mapping[str, Any], dict[str, ParameterRange]]


def _check_optional_number(name: str, value: object) -> float | None:
    return None if value is None else check_number(name, value)


class DynamicsNoise(NoiseWrapper, vectorized=True):
    """
    Changes physical parameters by values that are sampled at each reset. The values apply until they are resampled.

    A sampled value is called a factor for every operation. It applies on top of the value that the env itself sets.

    :param env: A MuJoCo env, CartPole, Pendulum, or an env with ``get_parameters`` and ``set_parameters``.
    :param parameters: A range for each name, such as ``{"mass:torso": (0.5, 1.5), "friction": (0.5, 1.5)}``. A name is
        ``<kind>``, ``<kind>:<element>`` or ``<kind>:<pattern>``. A range is ``(low, high)``, a :class:`ParameterRange`
        or ``{"range": (low, high), "operation": ..., "distribution": ...}``.
    :param probability: The probability of sampling new factors at each step.
    :param attack: The attack that shifts each sampled factor within its range.
    :param epsilon: The maximum shift of each factor by the attack.
    :param observe_parameters: Whether to append the factors to the observation, in the order of ``parameters``.
    """

    noise_kind = "dynamics"
    noise_stage = Stage.PARAMETERS

    parameters: _RangesSetting = declare_setting(parse_ranges, per_env=True)
    probability: float = declare_setting(check_fraction, default=0.0, per_env=True)
    attack: AttackSetting = declare_setting(check_attack, default="random")
    epsilon: float | None = declare_setting(_check_optional_number, default=None, per_env=True)
    observe_parameters: bool = declare_setting(check_bool, default=False, fixed=True)

    @property
    def factors(self) -> dict[str, float]:
        """
        The current factor for each key of ``parameters``, combined over all wrappers with that key and operation.

        The factor of the operation ``"set"`` is NaN while the parameter has its nominal value.
        """
        get_value = self.physical_parameters.get_combined_value
        return {key: get_value(key, str(bounds.operation)) for key, bounds in self.parameters.items()}

    def set_factors(self, factors: Mapping[str, float]) -> None:
        """
        Apply ``factors`` until the wrapper resamples its factors. The simulator state does not change.

        :param factors: New factors for a subset of the names in ``parameters``. A factor may be outside its range.
        """
        if not factors:
            raise ValueError(f"factors must contain at least one of {', '.join(self.parameters)}, got {factors!r}")
        new_factors = self._get_sampled_factors()
        for name, value in factors.items():
            factor = check_number(f"The factor for {name!r}", value, low=-math.inf)
            new_factors |= dict.fromkeys(self._find_keys(name), factor)
        self.physical_parameters.check_changes(self._create_changes(new_factors).values())
        self._write_factors(new_factors)

    def clear_factors(self) -> None:
        """Remove the factors of this wrapper until it resamples them."""
        self._write_factors({})

    def close(self) -> None:
        """Restore the nominal parameters, and close the env."""
        self.clear_factors()
        super().close()

    def setup_noise(self) -> None:
        self.physical_parameters = parameters = get_shared_parameters(self.env)
        ranges = {name: resolve_operation(parameters, name, bounds) for name, bounds in self.parameters.items()}
        self._entries = expand_entries(parameters, ranges)
        self.__dict__["parameters"] = {key: ranges[entry.pattern] for key, entry in self._entries.items()}
        check_bounds(parameters, self._entries, self.parameters)
        self._owner_id = parameters.add_owner()
        self.n_coordinates = len(self.parameters)
        #: If set, the next sample uses these cumulative probabilities, one per parameter, instead of random ones.
        self.next_quantiles: np.ndarray | None = None
        self._inner_path = InnerPath(self)
        if self.observe_parameters:
            space = get_box_space(self.env, type(self).__name__)
            if len(space.shape) != 1:
                raise ValueError(f"observe_parameters=True requires a flat observation space, got {space}")
            # The appended dimensions are unbounded, so that evaluation can use factors outside the training ranges.
            self.observation_space = extend_box(space, self.n_coordinates)

    def validate_settings(self) -> None:
        if self.attack.needs_agent and not isinstance(self.env.observation_space, spaces.Dict):
            get_box_space(self.env, type(self).__name__)
        if self.epsilon is None and not isinstance(self.attack, UniformAttack):
            raise ValueError(
                f"The attack {type(self.attack).__name__} requires epsilon, the maximum shift of each factor, got None"
            )

    def check_settings(self, **changes: object) -> dict[str, object]:
        if "parameters" in changes:
            # Omitted names keep their ranges.
            ranges = self.parameters | {
                key: resolve_operation(self.physical_parameters, self._entries[key].name, bounds)
                for name, bounds in parse_ranges("parameters", changes["parameters"]).items()
                for key in self._find_keys(name)
            }
            check_bounds(self.physical_parameters, self._entries, ranges)
            changes["parameters"] = ranges
        return super().check_settings(**changes)

    def _find_keys(self, name: str) -> list[str]:
        """Return the keys of ``parameters`` for ``name``, which is such a key or a pattern from the constructor."""
        if name in self._entries:
            return [name]
        if not (keys := [key for key, entry in self._entries.items() if entry.pattern == name]):
            check_choice("key of this wrapper's parameters", name, self._entries)
        return keys

    def _on_settings_changed(self, names: set[str]) -> None:
        if self.observe_parameters and self not in self.appending_wrappers:
            # Register after validation, so that a failed constructor leaves `appending_wrappers` unchanged.
            for wrapper in (self, *self._inner_noise):
                if not wrapper.noise_stage.is_before_step:
                    wrapper.appending_wrappers.append(self)
        super()._on_settings_changed(names)
        if not (names & {"enabled", "magnitude_scale", "parameters"}):
            return
        factors = self._get_sampled_factors() if self._has_magnitude() else {}
        if "magnitude_scale" in names:
            # `factors` may be outside the scaled ranges, because SB3 resets the env before any callback runs.
            factors = self._clip_factors(factors)
        if self._create_changes(factors) != self.physical_parameters.get_owner_changes(self._owner_id):
            self._write_factors(factors)

    def _has_magnitude(self) -> bool:
        return self.enabled and self.magnitude_scale > 0

    def _has_lookahead(self) -> bool:
        """Return whether the attack simulates the unwrapped env, so that the inner wrappers must be verified."""
        return self.attack.needs_agent and self.enabled and bool(self.epsilon) and not self.observe_parameters

    def _is_active(self) -> bool:
        return self.enabled

    def _has_curriculum(self) -> bool:
        return self.probability > 0 or bool(self.epsilon)

    def get_batch_signature(self) -> dict[str, object]:
        return super().get_batch_signature() | {"parameters": list(self.parameters)}

    def get_appended_values(self) -> list[float]:
        if not self.observe_parameters:
            return []
        return [self.parameters[key].center if math.isnan(value) else value for key, value in self.factors.items()]

    @classmethod
    def reset_batch(cls, wrappers: Sequence[Self], reset_wrapped_envs: ResetFunction) -> list[ResetResult]:
        parameters = [wrapper.physical_parameters for wrapper in wrappers]
        with ExitStack() as stack, ExitStack() as pending_writes:
            if any(wrapper._may_edit_model() for wrapper in wrappers):
                for env_parameters in parameters:
                    stack.enter_context(env_parameters.writer.compose_edits())
            else:
                pending_writes.enter_context(write_changes_together(parameters))

            def reset_with_factors() -> list[ResetResult]:
                pending_writes.close()
                checks = [wrapper._inner_path.check_calls("reset") for wrapper in wrappers if wrapper._has_lookahead()]
                return call_in_contexts(checks, reset_wrapped_envs)

            return super().reset_batch(wrappers, reset_with_factors)

    def reset_episode_state(self) -> None:
        # Sample the factors before the env resets, because the initial observation can depend on them, as in Humanoid.
        if self.enabled:
            self._sample_factors()

    def perturb_initial_observation(self, observation: Any) -> Any:
        # SB3 resets the env before a callback can connect an agent. If `_is_agent_missing` is true, the first
        # `step` therefore raises `RuntimeError`, and `reset` does not.
        can_attack = self._has_magnitude() and not self._is_agent_missing
        if can_attack and self._trigger_rng.random() < self.probability_scale and self.epsilon:
            self._attack_factors(NoiseBatch([self], np.asarray(observation)[None], None, SINGLE_ENV_INDEX))
        if self.observe_parameters:
            return np.concatenate([observation, self.get_appended_values()], dtype=np.asarray(observation).dtype)
        return observation

    @classmethod
    def step_batch(
        cls, wrappers: Sequence[Self], step_wrapped_envs: StepFunction, context: StepContext, actions: BatchValues
    ) -> StepResults:
        step_wrapped_envs = partial(
            run_composed_batch_step, wrappers, step_wrapped_envs, context, may_edit_model=cls._may_edit_model
        )
        if wrappers[0]._inner_path.wrappers:
            checks: list[AbstractContextManager] = []
            for path in (wrapper._inner_path for wrapper in wrappers if wrapper._has_lookahead()):
                checks += path.check_calls("step"), path.check_actions()
            step_wrapped_envs = partial(call_in_contexts, checks, step_wrapped_envs)
        results = super().step_batch(wrappers, step_wrapped_envs, context, actions)
        if wrappers[0].observe_parameters:
            observations = np.asarray(results.observations)
            factors = [wrapper.get_appended_values() for wrapper in wrappers]
            results.observations = np.concatenate([observations, factors], axis=1, dtype=observations.dtype)
        return results

    def _may_edit_model(self) -> bool:
        return self._inner_path.may_edit_model(self)

    def apply_noise(self, batch: NoiseBatch[Self]) -> np.ndarray:
        with write_changes_together([wrapper.physical_parameters for wrapper in batch.wrappers]):
            for wrapper in batch.wrappers:
                wrapper._sample_factors()
        if indices := [index for index, wrapper in enumerate(batch.wrappers) if wrapper.epsilon]:
            wrappers = [batch.wrappers[index] for index in indices]
            self._attack_factors(
                NoiseBatch(wrappers, batch.values[indices], batch.simulator, batch.env_indices[indices])
            )
        if batch.simulator is not None:
            batch.simulator.invalidate_models(batch.env_indices.tolist())
        return batch.values

    def _sample_factors(self) -> None:
        quantiles = self.noise_rng.random(self.n_coordinates) if self.next_quantiles is None else self.next_quantiles
        samples, self.next_quantiles = zip(self.parameters.items(), quantiles.tolist(), strict=True), None
        scale = self.magnitude_scale
        factors = {
            key: bounds.shrink_value(bounds.compute_quantile(sample), scale) for (key, bounds), sample in samples
        }
        self._write_factors(factors if scale else {})

    def _clip_factors(self, factors: Mapping[str, float]) -> dict[str, float]:
        return {key: self.parameters[key].clip_value(factor, self.magnitude_scale) for key, factor in factors.items()}

    def _attack_factors(self, batch: NoiseBatch[Self]) -> None:
        linearize = self._linearize_appended_factors if self.observe_parameters else self._linearize_lookahead
        steps = compute_attack_steps(batch.wrappers, partial(linearize, batch)).steps
        for wrapper, step in zip(batch.wrappers, steps, strict=True):
            wrapper._write_factors(wrapper._clip_factors(_shift_factors(wrapper._get_sampled_factors(), step)))

    def _linearize_appended_factors(self, batch: NoiseBatch[Self]) -> Linearization:
        n_envs, n_observation_dimensions = batch.values.shape
        jacobian = np.eye(n_observation_dimensions + self.n_coordinates)[:, n_observation_dimensions:]
        return Linearization(batch.values, np.broadcast_to(jacobian, (n_envs, *jacobian.shape)))

    def _linearize_lookahead(self, batch: NoiseBatch[Self]) -> Linearization:
        """
        Differentiate the observation ``_LOOKAHEAD_STEPS`` steps in the future with respect to the factors.

        The differentiated observation includes the values that other wrappers append.
        """
        actions = predict_actions(batch.wrappers, batch.values)
        observations, jacobians = [], []
        for wrapper, env_index, action in zip(batch.wrappers, batch.env_indices.tolist(), actions, strict=True):
            if batch.simulator is not None:
                batch.simulator.sync_to_env(env_index)
            factors, steps = wrapper._get_sampled_factors(), wrapper._get_finite_difference_steps()
            # The last offset is zero, which restores the factors.
            *shifted_observations, observation = (
                wrapper._simulate_lookahead(_shift_factors(factors, offsets), action)
                for offsets in (*np.diag(steps), 0.0 * steps)
            )
            observations.append(observation[: batch.values[0].size])
            jacobians.append((shifted_observations - observation).T / steps)
        return Linearization(np.array(observations), np.array(jacobians))

    def _get_finite_difference_steps(self) -> np.ndarray:
        """Return a step for each factor. For ``"add"`` and ``"set"``, the width of the range defines the unit."""
        widths = [
            1.0 if bounds.operation == "scale" else bounds.high - bounds.low for bounds in self.parameters.values()
        ]
        return _FINITE_DIFFERENCE_STEP * np.array([width or 1.0 for width in widths])

    def _simulate_lookahead(self, factors: Mapping[str, float], action: np.ndarray) -> np.ndarray:
        self._write_factors(factors)
        observation = self.physical_parameters.simulate_lookahead(
            self._inner_path.convert_action(action), _LOOKAHEAD_STEPS
        )
        appended_values = collect_appended_values([*reversed(self._inner_noise), *self.appending_wrappers])
        return np.concatenate([flatten_observation(observation), appended_values], dtype=float)

    def _get_sampled_factors(self) -> dict[str, float]:
        """Return the factors of this wrapper alone, except those that were sampled for another operation."""
        changes = self.physical_parameters.get_owner_changes(self._owner_id)
        return {
            key: value for key, (_, operation, value) in changes.items() if operation == self.parameters[key].operation
        }

    def _create_changes(self, factors: Mapping[str, float]) -> dict[str, ParameterChange]:
        return {
            key: ParameterChange(self._entries[key].name, str(self.parameters[key].operation), factor)
            for key, factor in factors.items()
        }

    def _write_factors(self, factors: Mapping[str, float]) -> None:
        self.physical_parameters.set_owner_changes(self._owner_id, self._create_changes(factors))


def _shift_factors(factors: Mapping[str, float], offsets: np.ndarray) -> dict[str, float]:
    return {key: factor + offset for (key, factor), offset in zip(factors.items(), offsets.tolist(), strict=True)}
