"""The base class of the noise wrappers: seeding, selection of the perturbed steps, and batched stepping."""

import random
import zlib
from abc import ABCMeta, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self
from weakref import WeakValueDictionary

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_robust.common.validation import check_bool, check_choice, check_fraction
from sb3_robust.common.wrapper_utils import find_instances
from sb3_robust.perturbations.attacks import ATTACKS, GaussianAttack
from sb3_robust.perturbations.connection import ConnectableWrapper, collect_appended_values
from sb3_robust.perturbations.instability import add_instability_check
from sb3_robust.perturbations.layout import ObservationLayout, create_observation_layout
from sb3_robust.perturbations.requirements import NoiseRequirements, Stage
from sb3_robust.perturbations.settings import declare_constant, declare_setting
from sb3_robust.simulators.batching import (
    BatchValues,
    ResetFunction,
    ResetResult,
    StepContext,
    StepFunction,
    StepResults,
    skip_env_sync,
)
from sb3_robust.simulators.mujoco.batch import BatchSimulator


class _GroupKey:
    """The identity of the wrappers that can share a ``NoiseBatch``. It is faster to hash than their settings."""


_group_keys: WeakValueDictionary[Hashable, _GroupKey] = WeakValueDictionary()


@dataclass(slots=True)
class NoiseBatch[Wrapper: NoiseWrapper = NoiseWrapper]:
    """
    The envs that one call of ``apply_noise`` perturbs.

    The batch has exactly one env, unless the wrapper class is defined with ``vectorized=True``.

    :param wrappers: The wrapper of each env. ``apply_noise`` is called on the first wrapper.
    :param values: The actions or the observations, depending on ``noise_stage``, with one row per env. A ``Dict``
        observation is flattened in the order of its sorted keys, and changes to its non-float entries are discarded.
    :param simulator: The batch simulator that holds the state, or ``None`` if the envs hold it.
    :param env_indices: The index of each env in ``simulator``.
    """

    wrappers: Sequence[Wrapper]
    values: np.ndarray
    simulator: BatchSimulator | None
    env_indices: np.ndarray


class NoiseWrapper(ConnectableWrapper, metaclass=ABCMeta):
    """
    The base class of the noise wrappers.

    A subclass sets :attr:`noise_kind` and :attr:`noise_stage`, declares its settings with :func:`declare_setting`, and
    implements :meth:`apply_noise`. Each perturbed step has ``info["<noise_kind>_noise"]`` set to ``True``.
    """

    #: The name of this kind of noise. It is part of the seed of :attr:`noise_rng`, so seeded results depend on it.
    noise_kind: ClassVar[str] = ""
    #: The quantity that the wrapper changes, which determines whether it runs before or after the step.
    noise_stage: ClassVar[Stage] = None  # type: ignore[assignment]

    env: gym.Env
    #: If ``False``, the wrapper applies no noise.
    enabled: bool = declare_setting(check_bool, default=True, init=False, per_env=True)
    #: The factor on ``probability`` that ``CurriculumCallback`` sets.
    probability_scale: float = declare_setting(check_fraction, default=1.0, init=False, per_env=True)
    #: The factor on ``epsilon``, or on the parameter ranges of ``DynamicsNoise``. ``EpisodeSampler`` sets it.
    magnitude_scale: float = declare_setting(check_fraction, default=1.0, init=False, per_env=True)

    epsilon = declare_constant("epsilon", 1.0)
    probability = declare_constant("probability", 1.0)
    attack = declare_constant("attack", ATTACKS["random"])
    units = declare_constant("units", "raw")
    norm = declare_constant("norm", "linf")
    mask = declare_constant("mask", None)

    def _finish_initialization(self) -> None:
        if not (self.noise_kind and isinstance(self.noise_stage, Stage)):
            raise TypeError(
                f"{type(self).__name__} must set noise_kind to a name and noise_stage to a Stage, "
                f"got noise_kind={self.noise_kind!r} and noise_stage={self.noise_stage!r}"
            )
        if self.noise_stage.is_before_step and self.action_space.shape is None:
            raise ValueError(
                f"{type(self).__name__} requires an action space of arrays, such as Box or Discrete, "
                f"got {self.action_space}"
            )
        super()._finish_initialization()
        self.env = add_instability_check(self.env)
        #: The noise wrappers in ``env``, outermost first.
        self._inner_noise = find_instances(self.env, NoiseWrapper)
        #: The outermost wrapper of the env, which is set only during ``call_on_envs``.
        self.outermost_env: gym.Env | None = None
        #: The number of values per env that an attack chooses, and the length of ``mask``.
        self.n_coordinates = 0
        #: The standard normal samples that ``Target.episode_draws`` caches until the next reset.
        self.episode_samples = np.empty(0)
        self._info_key = f"{self.noise_kind}_noise"
        self.setup_noise()
        self._create_generators(None)

    @cached_property
    def observation_layout(self) -> ObservationLayout:
        """Converts the observations of the wrapped env to the rows of ``NoiseBatch.values``, and back."""
        return create_observation_layout(self.env.observation_space)

    def _convert_setting(self, name: str, value: object) -> object:
        if name in ("mask", "scale") and isinstance(value, Mapping) and self.noise_stage is Stage.OBSERVATION:
            value = self.observation_layout.pack_setting(name, value, default=False if name == "mask" else None)
        return super()._convert_setting(name, value)

    def get_coordinate_mask(self) -> np.ndarray | None:
        """Return, for each coordinate, whether an attack may change it. ``None`` allows all coordinates."""
        return self.mask

    def setup_noise(self) -> None:
        """Initialize the attributes of the subclass. The constructor calls this method after it stores the settings."""

    @abstractmethod
    def apply_noise(self, batch: NoiseBatch[Self]) -> np.ndarray:
        """
        Perturb the envs for which :meth:`sample_trigger` returned ``True``. Sample only from ``noise_rng``.

        :param batch: The envs, and their actions or observations.
        :return: The new actions or observations, with the shape of ``batch.values``.
        """

    def sample_trigger(self) -> bool:
        """
        Sample whether to perturb the current env step. Called once per env step.

        :return: By default, ``True`` with probability ``probability``, scaled by the factor of any
            ``CurriculumCallback``.
        """
        if self._is_agent_missing:
            self._raise_missing_agent()
        return self._trigger_rng.random() < self._trigger_probability

    def reset_episode_state(self) -> None:
        """Clear the per-episode state. Called before the wrapped env resets."""

    def perturb_initial_observation(self, observation: Any) -> Any:
        """
        Perturb the initial ``observation`` of an episode. The default implementation returns it unchanged.

        :param observation: The observation that ``reset`` of the wrapped env returned. After-step stages receive a
            ``Dict`` observation flattened, as in ``NoiseBatch.values``.
        :return: The observation to return from ``reset``.
        """
        return observation

    def undo_noise(self, batch: NoiseBatch[Self]) -> None:
        """
        Revert the side effects of :meth:`apply_noise` after the env step.

        Called only if ``noise_stage`` is ``Stage.ACTION`` or ``Stage.FORCE``.

        :param batch: The argument of the preceding :meth:`apply_noise` call.
        """

    @property
    def edits_model_on_reset(self) -> bool:
        return self.noise_stage is Stage.PARAMETERS

    @classmethod
    def reset_batch(cls, wrappers: Sequence[Self], reset_wrapped_envs: ResetFunction) -> list[ResetResult]:
        for wrapper in wrappers:
            wrapper.episode_samples = np.empty(0)
            wrapper.reset_episode_state()
            wrapper._previous_frames.clear()
        observations, infos = map(list, zip(*reset_wrapped_envs(), strict=True))
        if cls.noise_stage.is_before_step or not isinstance(
            (layout := wrappers[0].observation_layout).space, spaces.Box
        ):
            return list(zip(cls._perturb_initial_observations(wrappers, observations), infos, strict=True))
        values = np.asarray(cls._perturb_initial_observations(wrappers, layout.pack_observations(observations)))
        # The frames are recorded even without an agent, because SB3 resets the env before a callback can connect one.
        for wrapper, frame in zip(wrappers, values, strict=True):
            wrapper._record_frame(frame.ravel()[: layout.space.low.size])
        return list(zip(layout.unpack_observations(values, observations), infos, strict=True))

    @classmethod
    def _perturb_initial_observations(cls, wrappers: Sequence[Self], observations: BatchValues) -> BatchValues:
        pairs = zip(wrappers, observations, strict=True)
        return [wrapper.perturb_initial_observation(observation) for wrapper, observation in pairs]

    @classmethod
    def step_batch(
        cls, wrappers: Sequence[Self], step_wrapped_envs: StepFunction, context: StepContext, actions: BatchValues
    ) -> StepResults:
        if cls.noise_stage.is_before_step:
            if not (groups := cls._sample_groups(wrappers)):
                return step_wrapped_envs(actions)
            actions = np.array(actions)
            if actions.dtype.kind != "f":
                actions = actions.astype(wrappers[0].action_space.dtype)
            batches = [cls._perturb_group(wrappers, indices, context, actions) for indices in groups]
            results = step_wrapped_envs(actions)
            for batch in batches:
                batch.wrappers[0].undo_noise(batch)
        else:
            results = step_wrapped_envs(actions)
            if not ((groups := cls._sample_groups(wrappers)) or wrappers[0]._records_frames):
                return results
            layout = wrappers[0].observation_layout
            values = layout.pack_observations(results.observations)
            for indices in groups:
                cls._perturb_group(wrappers, indices, context, values)
            if wrappers[0]._records_frames:
                for wrapper, frame in zip(wrappers, values, strict=True):
                    wrapper._record_frame(frame)
            results.observations = layout.unpack_observations(values, results.observations)
        infos, noise_info = results.infos, {wrappers[0]._info_key: True}
        for indices in groups:
            for index in indices:
                infos[index] = infos[index] | noise_info
        return results

    @classmethod
    def _sample_groups(cls, wrappers: Sequence[Self]) -> list[list[int]]:
        """Return the indices of the ``wrappers`` whose ``sample_trigger`` is true, one list per ``NoiseBatch``."""
        indices = [index for index, wrapper in enumerate(wrappers) if wrapper.sample_trigger()]
        return cls._group_indices(wrappers, indices) if indices else []

    @classmethod
    def _group_indices(cls, wrappers: Sequence[Self], indices: list[int]) -> list[list[int]]:
        if not cls.is_vectorized:
            return [[index] for index in indices]
        groups: dict[_GroupKey, list[int]] = defaultdict(list)
        for index in indices:
            groups[wrappers[index]._group_key].append(index)
        return list(groups.values())

    @classmethod
    def _perturb_group(
        cls, wrappers: Sequence[Self], indices: list[int], context: StepContext, values: np.ndarray
    ) -> NoiseBatch[Self]:
        """Replace the rows ``indices`` of ``values`` with the result of ``apply_noise``."""
        selection: slice | np.ndarray = slice(None)
        if len(indices) < len(wrappers):
            wrappers, selection = [wrappers[index] for index in indices], np.array(indices)
        batch = NoiseBatch(wrappers, values[selection], context.simulator, context.env_indices[selection])
        perturbed_values = wrappers[0].apply_noise(batch)
        if not isinstance(perturbed_values, np.ndarray) or perturbed_values.shape != batch.values.shape:
            raise RuntimeError(
                f"{cls.__name__}.apply_noise must return an array of shape {batch.values.shape}, "
                f"got {perturbed_values!r}"
            )
        values[selection] = perturbed_values
        return batch

    def seed_noise(self, seed: int) -> None:
        """Derive random number generators from ``seed``, independent of those of the env and other noise wrappers."""
        depth = sum(wrapper.noise_kind == self.noise_kind for wrapper in self._inner_noise)
        self._create_generators([seed, zlib.crc32(self.noise_kind.encode()), depth])

    def _seed_generators(self, seed: int) -> None:
        self.seed_noise(seed)

    def _create_generators(self, entropy: list[int] | None) -> None:
        self.noise_rng = np.random.default_rng(entropy)
        # `_trigger_rng` is separate from `noise_rng`, so that every attack perturbs the same env steps.
        # `random.Random` is faster than NumPy's generator for scalars.
        self._trigger_rng = random.Random(self.noise_rng.bytes(16))

    def validate_settings(self) -> None:
        """Raise ``ValueError`` if the settings are invalid in combination or for this env. Overrides call this too."""
        if self.noise_stage.is_before_step and self.attack.needs_agent:
            raise ValueError(
                f"{type(self).__name__} requires an attack that needs no agent, such as 'random', "
                f"got {type(self.attack).__name__}"
            )
        if isinstance(self.attack, GaussianAttack) and self.norm != "linf":
            raise ValueError(f"attack='gaussian' has no norm bound, so it requires norm='linf', got {self.norm!r}")
        if self.mask is not None and len(self.mask) != self.n_coordinates:
            raise ValueError(f"mask must have {self.n_coordinates} elements, one per coordinate, got {len(self.mask)}")

    def set_episode_magnitude(self, magnitude: float) -> None:
        """Set ``magnitude_scale`` to a ``magnitude`` in [0, 1], and disable the wrapper for 0, without validation."""
        if (self.enabled, self.magnitude_scale) != (magnitude > 0, magnitude):
            self.__dict__.update(enabled=magnitude > 0, magnitude_scale=magnitude)
            self._on_settings_changed({"enabled", "magnitude_scale"})

    def _on_settings_changed(self, names: set[str]) -> None:
        is_active = self._is_active() and self.magnitude_scale > 0
        self._trigger_probability = self.probability * self.probability_scale if is_active else 0.0
        #: The radius of the attack's budget.
        self.scaled_epsilon = (self.epsilon or 0.0) * self.magnitude_scale
        self._needs_agent = bool(self._is_active() and self.epsilon and self.get_requirements().needs_agent)
        if not (names and all(self.declared_settings[name].per_env for name in names)):
            self._settings_key = self._compute_settings_key()
        self._update_group_key()

    def _is_active(self) -> bool:
        """Return whether the settings allow noise. ``probability_scale`` and ``magnitude_scale`` are ignored."""
        return self.enabled and self.epsilon > 0 and self.probability > 0

    def _has_curriculum(self) -> bool:
        return self.probability > 0

    def _on_connection_changed(self) -> None:
        self._update_group_key()

    def _update_group_key(self) -> None:
        self._is_agent_missing = self._connection is None and self._needs_agent
        path_key = self._connection and self._connection.input_path.key
        self._group_key = _group_keys.setdefault((self._settings_key, id(self.connected_agent), path_key), _GroupKey())

    def get_requirements(self) -> NoiseRequirements:
        """Return the ``NoiseRequirements`` of this wrapper, excluding those of the inner noise wrappers."""
        return NoiseRequirements(
            kind=self.noise_kind,
            stage=self.noise_stage,
            needs_gradient=self.attack.needs_agent,
            needs_critic=self.attack.needs_critic,
            needs_statistics=self.units == "normalized",
            n_appended=len(collect_appended_values(self.appending_wrappers)),
            has_curriculum=self._has_curriculum(),
        )

    # `VecEnv.env_method` calls only the outermost noise wrapper, so the following methods also apply to the inner noise
    # wrappers.

    def configure_noise(self, kind: str | None = None, **settings: object) -> None:
        """
        Apply ``settings`` to this wrapper and to all inner noise wrappers. For a VecEnv, use ``env_method``.

        :param kind: The ``noise_kind`` of the wrappers to update, such as ``"process"``, ``"observation"`` or
            ``"push"``. ``None`` selects all wrappers.
        :param settings: Constructor arguments, such as ``epsilon`` and ``probability``, or ``enabled``.
        """
        wrappers = [self, *self._inner_noise]
        if kind is not None:
            check_choice("noise kind", kind, sorted({wrapper.noise_kind for wrapper in wrappers}))
            wrappers = [wrapper for wrapper in wrappers if wrapper.noise_kind == kind]
        # Validate `settings` before any update, so that an invalid value leaves all `wrappers` unchanged.
        for wrapper in wrappers[1:]:
            wrapper.check_settings(**settings)
        for wrapper in wrappers:
            wrapper.update_settings(**settings)

    @skip_env_sync
    def call_on_outermost_env[Result](self, function: Callable[[gym.Env], Result]) -> Result | ValueError:
        """Return ``function(outermost_env)``. A ``ValueError`` is returned too, since it would terminate a worker."""
        env, self.outermost_env = self.outermost_env or self, None
        try:
            return function(env)
        except ValueError as error:
            return error

    @skip_env_sync
    def get_stack_requirements(self) -> list[NoiseRequirements]:
        """Return the requirements of this wrapper and of all inner noise wrappers."""
        return [wrapper.get_requirements() for wrapper in (self, *self._inner_noise)]
