"""Latency of the actions and of the sensors."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import mujoco
import numpy as np

from sb3_robust.common.validation import check_integer, check_number
from sb3_robust.perturbations.base import NoiseBatch, NoiseWrapper
from sb3_robust.perturbations.budget import MaskSetting, check_mask
from sb3_robust.perturbations.inner_path import InnerPath
from sb3_robust.perturbations.observation import SensorNoise
from sb3_robust.perturbations.requirements import Stage
from sb3_robust.perturbations.settings import Setting, create_choice_validator, declare_setting
from sb3_robust.simulators import get_control_period
from sb3_robust.simulators.batching import (
    BatchValues,
    ResetFunction,
    ResetResult,
    StepContext,
    StepFunction,
    StepResults,
    call_in_contexts,
)
from sb3_robust.simulators.mujoco.access import MujocoHost, is_mujoco_env
from sb3_robust.simulators.mujoco.batch import BatchSimulator
from sb3_robust.simulators.mujoco.hooks import PhysicsHook, StepPhysics, intercept_physics
from sb3_robust.simulators.mujoco.observation_reader import ObservationReader
from sb3_robust.simulators.mujoco.step_behavior import get_step_behavior
from sb3_robust.simulators.mujoco.substeps import ControlSequence, run_control_sequence

type _DelaySetting = Setting[float | Sequence[float], float | tuple[float, float]]


def _check_delay(name: str, value: Any) -> float | tuple[float, float]:
    bounds = [value, value] if np.ndim(value) == 0 else list(value)
    if len(bounds) != 2:
        raise ValueError(f"{name} must be a number or a pair (low, high), got {value!r}")
    low, high = (int(number) if number.is_integer() else number for number in map(partial(check_number, name), bounds))
    if low > high:
        raise ValueError(f"{name} must satisfy low <= high, got low={low:g}, high={high:g}")
    return low if np.ndim(value) == 0 else (low, high)


def _delay_sequence(queue: list[np.ndarray], values: list[np.ndarray], delay: int) -> list[np.ndarray]:
    """Append ``values`` to ``queue``, and return the element ``delay`` positions before each, or else the oldest."""
    start = len(queue) - delay
    queue += values
    delayed_values = queue[start : start + len(values)] if start >= 0 else ([queue[0]] * -start + queue)[: len(values)]
    del queue[: -delay - 1]
    return delayed_values


class _ControlDelay(PhysicsHook):
    """Replaces the env's controls with those of ``n_delay_steps`` physics steps earlier while the physics run."""

    splits_steps = True

    def __init__(self, env: MujocoHost, queue: list[np.ndarray]) -> None:
        self.env, self.n_delay_steps = env, 0
        #: The controls of each physics step, starting with the last one that was applied.
        self._queue = queue

    def start_step(self, n_delay_steps: int) -> Self:
        """Prepare the hook for the next env step, and return it."""
        self.n_delay_steps = n_delay_steps
        return self

    def run_steps(self, step: StepPhysics, n_steps: int) -> None:
        controls = (ctrl := self.env.data.ctrl).copy()
        run_control_sequence(step, ctrl, _delay_sequence(self._queue, [controls] * n_steps, self.n_delay_steps))
        ctrl[:] = controls

    def run_forward(self, forward: Callable[[], None]) -> None:
        controls = (ctrl := self.env.data.ctrl).copy()
        ctrl[:] = self._queue[0] if self._queue else controls
        forward()
        ctrl[:] = controls


class _ObservationCapture(PhysicsHook):
    """Reads the observation between two physics steps."""

    splits_steps = True

    def __init__(self, env: MujocoHost, reader: ObservationReader) -> None:
        self.env, self._reader, self._behavior = env, reader, get_step_behavior(env)
        self.observation: np.ndarray | None = None
        self.start_step(0)

    def start_step(self, capture_index: int) -> Self:
        """Prepare the hook to read after ``capture_index`` physics steps of the next env step, and return it."""
        self._capture_index, self._step_count = capture_index, 0
        return self

    def run_steps(self, step: StepPhysics, n_steps: int) -> None:
        n_leading_steps = self._capture_index - self._step_count
        self._step_count += n_steps
        if self._step_count > self._behavior.n_physics_steps:
            raise ValueError(
                f"SensorDelay with units='seconds' requires {self._behavior.n_physics_steps} physics steps per step of "
                f"{type(self.env).__name__}, got {self._step_count}. Apply it before any wrapper that repeats actions, "
                "or use units='steps'."
            )
        if 0 < n_leading_steps <= n_steps:
            step(n_leading_steps)
            self._read_observation()
            n_steps -= n_leading_steps
        if n_steps:
            step(n_steps)

    def _read_observation(self) -> None:
        if self._behavior.ends_with_forward:
            mujoco.mj_forward(self.env.model, self.env.data)
        # Gymnasium's envs compute the contact forces only after their last physics step.
        mujoco.mj_rnePostConstraint(self.env.model, self.env.data)
        if self._reader.is_stateful:
            self._reader.record_call()
        self.observation = self._reader.read().copy()


class _Delay(NoiseWrapper):
    """The base class of the delays. A delay is a whole number of *ticks*: physics steps, or else env steps."""

    delay: _DelaySetting = declare_setting(_check_delay, per_env=True)
    units: str = declare_setting(create_choice_validator("steps", "seconds"), default="steps", fixed=True)

    @property
    def current_delay(self) -> float:
        """The delay in the current episode, in ``units``."""
        return self._n_ticks * self._tick_length if self._is_active() else 0

    @property
    def resolution(self) -> float:
        """The smallest delay above zero, in ``units``. Every delay is a multiple of it."""
        return self._tick_length

    @property
    def intercepts_physics(self) -> bool:
        """Whether the wrapper acts between the physics steps of an env step."""
        return self._ticks_per_step > 1

    def supports_task(self, task_class: type) -> bool:
        # A class that is not vectorized has no access to the batch simulator.
        has_same_steps = self._ticks_per_step == getattr(self.unwrapped, "frame_skip", None)
        return not self.intercepts_physics or (self.is_vectorized and has_same_steps)

    def setup_noise(self) -> None:
        super().setup_noise()
        self._queue: list[np.ndarray] = []
        self._ticks_per_step, self._tick_length, self._n_ticks = 1, 1.0, 0
        self._resolution_limit: str | None = None
        self._inner_path = InnerPath(self)
        if self.units == "steps":
            return
        env = self.unwrapped
        if (period := get_control_period(env)) is None:
            raise ValueError(f"units='seconds' requires the attribute dt on {type(env).__name__}. Use units='steps'.")
        if not is_mujoco_env(env):
            self._resolution_limit = "it is not a MuJoCo env"
        elif not (n_physics_steps := get_step_behavior(env).n_physics_steps):
            self._resolution_limit = "it calls neither do_simulation nor mujoco.mj_step"
        elif (reason := self._create_hook(env)) is None:
            self._ticks_per_step = n_physics_steps
        else:
            self._resolution_limit = reason
        self._tick_length = period / self._ticks_per_step

    def _create_hook(self, env: MujocoHost) -> str | None:
        """Create the hook that delays by physics steps, or return the reason why ``env`` does not support it."""
        raise NotImplementedError

    def validate_settings(self) -> None:
        super().validate_settings()
        self._get_tick_range()

    def _get_tick_range(self) -> tuple[int, int]:
        low, high = self.delay if isinstance(self.delay, tuple) else (self.delay, self.delay)
        if self.units == "steps":
            name = "With units='steps', delay"
            return check_integer(name, low, low=0), check_integer(name, high, low=0)
        tick_length, ticks = self._tick_length, (low / self._tick_length, high / self._tick_length)
        if self._resolution_limit and not all(math.isclose(bound, round(bound), abs_tol=1e-6) for bound in ticks):
            raise ValueError(
                f"delay must be a multiple of the step of {type(self.unwrapped).__name__}, {tick_length:g} s, because "
                f"{self._resolution_limit}. Got {self.delay!r}."
            )
        if high > 0 and round(ticks[1]) == 0:
            raise ValueError(f"delay must be 0 or round to a physics step, {tick_length:g} s, got {self.delay!r}")
        return round(ticks[0]), round(ticks[1])

    def _is_active(self) -> bool:
        return self._has_delay

    def _has_curriculum(self) -> bool:
        return False

    def _on_settings_changed(self, names: set[str]) -> None:
        self._tick_range = self._get_tick_range()
        self._has_delay = self.enabled and self._tick_range[1] > 0
        super()._on_settings_changed(names)
        if "delay" in names or not names:
            self._sample_delay()
        elif "magnitude_scale" in names:
            self._scale_delay()
        # An inactive wrapper does not update the queue, so the queued values would be stale on reactivation.
        if not self._is_active():
            self._queue.clear()

    def sample_trigger(self) -> bool:
        return self._has_delay

    def reset_episode_state(self) -> None:
        self._queue.clear()
        self._sample_delay()

    def _sample_delay(self) -> None:
        self._n_sampled_ticks = self._trigger_rng.randint(*self._tick_range)
        self._rounding_offset = self._trigger_rng.random()
        self._scale_delay()

    def _scale_delay(self) -> None:
        # Random rounding makes the mean delay proportional to `magnitude_scale`, even for a delay of one tick.
        self._n_ticks = int(self.magnitude_scale * self._n_sampled_ticks + self._rounding_offset)

    @classmethod
    def step_batch(
        cls, wrappers: Sequence[Self], step_wrapped_envs: StepFunction, context: StepContext, actions: BatchValues
    ) -> StepResults:
        if wrappers[0].units == "seconds" and not wrappers[0].intercepts_physics:
            checks = [wrapper._inner_path.check_step_count() for wrapper in wrappers if wrapper._inner_path.wrappers]
            step_wrapped_envs = partial(call_in_contexts, checks, step_wrapped_envs)
        return super().step_batch(wrappers, step_wrapped_envs, context, actions)

    @staticmethod
    def _delay_rows(wrappers: Sequence[_Delay], rows: np.ndarray) -> np.ndarray:
        """Queue ``rows``, and return the rows of as many whole env steps earlier as each delay contains."""
        delayed_rows = rows.copy()
        for index, wrapper in enumerate(wrappers):
            (queue := wrapper._queue).append(rows[index])
            del queue[: -1 - wrapper._n_ticks // wrapper._ticks_per_step]
            if len(queue) > 1:
                delayed_rows[index] = queue[0]
        return delayed_rows

    def get_batch_signature(self) -> dict[str, object]:
        return super().get_batch_signature() | {"intercepts_physics": self.intercepts_physics}


class ActionDelay(_Delay, vectorized=True):
    """
    Delays the actions. The first action of an episode also applies during the initial delay.

    :param env: An env whose action space is not a ``Dict`` or a ``Tuple``.
    :param delay: The delay, or a range ``(low, high)`` from which each episode samples its delay uniformly.
    :param units: ``"steps"`` to delay the action that the env receives. With ``"seconds"``, a MuJoCo env receives the
        action at once, and its actuators receive their controls later, by the nearest number of physics steps.
    """

    noise_kind = "delay"
    noise_stage = Stage.ACTION

    def _create_hook(self, env: MujocoHost) -> str | None:
        self._hook = _ControlDelay(env, self._queue)
        if get_step_behavior(env).has_open_loop_controls:
            return None
        return "its step computes the controls from the state, or applies the action in another way"

    @classmethod
    def step_batch(
        cls, wrappers: Sequence[Self], step_wrapped_envs: StepFunction, context: StepContext, actions: BatchValues
    ) -> StepResults:
        if not wrappers[0].intercepts_physics:
            return super().step_batch(wrappers, step_wrapped_envs, context, actions)
        if context.simulator is None:
            hooks = [wrapper._hook.start_step(wrapper._n_ticks) for wrapper in wrappers if wrapper._has_delay]
            with intercept_physics(hooks):
                return super().step_batch(wrappers, step_wrapped_envs, context, actions)
        context.simulator.control_filters.append(partial(cls._delay_controls, wrappers))
        try:
            return super().step_batch(wrappers, step_wrapped_envs, context, actions)
        finally:
            context.simulator.control_filters.pop()

    @staticmethod
    def _delay_controls(wrappers: Sequence[_Delay], sequences: list[ControlSequence]) -> list[ControlSequence]:
        return [
            _delay_sequence(wrapper._queue, controls, wrapper._n_ticks) if wrapper._has_delay else controls
            for wrapper, controls in zip(wrappers, sequences, strict=True)
        ]

    def apply_noise(self, batch: NoiseBatch[Self]) -> np.ndarray:
        return batch.values if self.intercepts_physics else self._delay_rows(batch.wrappers, batch.values.copy())


class SensorDelay(_Delay, SensorNoise, vectorized=True):
    """
    Delays the observations. The first observation of an episode is repeated during the initial delay.

    :param env: An env with a ``Box`` or ``Dict`` observation space.
    :param delay: The delay, or a range ``(low, high)`` from which each episode samples its delay uniformly.
    :param units: ``"steps"`` or ``"seconds"``. In a MuJoCo env, a delay in seconds is rounded to the nearest number of
        physics steps, and the observation is computed from the simulator at that time.
    :param mask: For each observation dimension, whether it is delayed. For a ``Dict``, it may be given per key.
    """

    noise_kind = "sensor_delay"

    mask: MaskSetting = declare_setting(check_mask, default=None)

    def _create_hook(self, env: MujocoHost) -> str | None:
        reader = ObservationReader(env)
        self._hook = _ObservationCapture(env, reader)
        if any(wrapper.noise_stage is Stage.OBSERVATION for wrapper in self._inner_noise):
            return "SensorDelay is applied after another wrapper that perturbs the observation"
        if reader.behavior.history_names or reader.behavior.has_arguments:
            return "its observation keeps a history, or is not computed by _get_obs from the simulator alone"
        return reader.behavior.error

    def supports_task(self, task_class: type) -> bool:
        can_capture = issubclass(task_class, BatchSimulator) and task_class.can_capture_observations
        return super().supports_task(task_class) and (can_capture or not self.intercepts_physics)

    @classmethod
    def reset_batch(cls, wrappers: Sequence[Self], reset_wrapped_envs: ResetFunction) -> list[ResetResult]:
        checks = []
        for wrapper in wrappers if wrappers[0].intercepts_physics else ():
            wrapper._hook.observation = None
            if wrapper._inner_path.wrappers:
                checks.append(wrapper._inner_path.check_calls("reset"))
        return call_in_contexts(checks, super().reset_batch, wrappers, reset_wrapped_envs)

    @classmethod
    def step_batch(
        cls, wrappers: Sequence[Self], step_wrapped_envs: StepFunction, context: StepContext, actions: BatchValues
    ) -> StepResults:
        if wrappers[0].intercepts_physics and context.simulator is not None:
            context.simulator.capture_indices[context.env_indices] = [
                wrapper._get_capture_index() for wrapper in wrappers
            ]
        elif wrappers[0].intercepts_physics:
            hooks = [
                wrapper._hook.start_step(wrapper._get_capture_index()) for wrapper in wrappers if wrapper._has_delay
            ]
            checks = [wrapper._inner_path.check_calls("step") for wrapper in wrappers if wrapper._inner_path.wrappers]
            step_wrapped_envs = partial(call_in_contexts, [intercept_physics(hooks), *checks], step_wrapped_envs)
        return super().step_batch(wrappers, step_wrapped_envs, context, actions)

    def _get_capture_index(self) -> int:
        """Return the number of physics steps after which the observation is read, or 0 to use that of the env step."""
        return -self._n_ticks % self._ticks_per_step

    def _insert_captured_observations(self, batch: NoiseBatch[Self], observations: np.ndarray) -> None:
        """Overwrite the leading columns of ``observations``. The dimensions that inner wrappers append follow them."""
        if batch.simulator is None:
            for wrapper, observation in zip(batch.wrappers, observations, strict=True):
                if (captured := wrapper._hook.observation) is not None:
                    observation[: len(captured)], wrapper._hook.observation = captured, None
        elif len(rows := batch.simulator.capture_indices[batch.env_indices].nonzero()[0]):
            captured = batch.simulator.get_captured_observations(batch.env_indices[rows])
            observations[rows, : captured.shape[1]] = captured

    def apply_noise(self, batch: NoiseBatch[Self]) -> np.ndarray:
        observations = batch.values.copy()
        if self.intercepts_physics:
            self._insert_captured_observations(batch, observations.reshape(len(observations), -1))
        observations = self._delay_rows(batch.wrappers, observations)
        mask = self.get_coordinate_mask()
        return observations if mask is None else np.where(mask.reshape(self._space.shape), observations, batch.values)
