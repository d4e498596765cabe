"""The wrappers from the config of a saved run, applied with their training perturbations disabled."""

from dataclasses import replace
from itertools import takewhile
from types import FunctionType
from typing import Any, SupportsFloat

import gymnasium as gym

from sb3_robust.common.wrapper_utils import iter_wrappers
from sb3_robust.families import ActuatorFaultFamily, ParameterFamily
from sb3_robust.perturbations import (
    DynamicsNoise,
    NoiseWrapper,
    PerturbationConfig,
    get_config_argument,
    is_noise_factory,
    load_perturbations,
)
from sb3_robust.serialization import SavedRun
from sb3_robust.wrappers import InputDriven, ObservationActionHistory, ObserveLastStep

#: The package and the name of the ``VecEnv`` wrappers that change no observation, action or reward.
_TRANSPARENT_VEC_WRAPPERS = (
    ("sb3_robust", "batch_envs"),
    ("stable_baselines3", "VecMonitor"),
    ("stable_baselines3", "VecCheckNan"),
)
#: These wrappers do not change the reward. ``_RawRewardRecorder`` is omitted for them, since it prevents batching.
_REWARD_PRESERVING_WRAPPERS = (
    ActuatorFaultFamily,
    InputDriven,
    ObservationActionHistory,
    ObserveLastStep,
    ParameterFamily,
)
_AGENT_INDEPENDENT_SETTINGS = {"attack": "random", "units": "raw"}


def apply_run_wrappers(env: gym.Env, run: SavedRun) -> gym.Env:
    """Wrap ``env`` in the wrappers of ``run``. The observations match training, and the reward stays unmodified."""
    for wrapper_reference, _ in run.iter_wrappers("vec_env_wrapper"):
        if not _is_transparent_vec_wrapper(wrapper_reference):
            raise ValueError(
                f"sb3-robust cannot apply the run's vec_env_wrapper. "
                f"Expected one of batch_envs, VecMonitor, VecCheckNan, got {wrapper_reference}"
            )
    recorder = None
    for wrapper, kwargs in run.env_wrappers:
        if isinstance(wrapper, type) and issubclass(wrapper, DynamicsNoise) and kwargs.get("observe_parameters"):
            env = DynamicsNoise(env, kwargs["parameters"], observe_parameters=True)
            env.enabled = False
        elif not is_noise_factory(wrapper):
            if recorder is None and wrapper not in _REWARD_PRESERVING_WRAPPERS:
                env = recorder = _RawRewardRecorder(env)
            inner_env, env = env, wrapper(env, **kwargs)
            _disable_added_noise(env, inner_env)
    return env if recorder is None else gym.wrappers.TransformReward(env, recorder.pop_reward)


def load_recorded_perturbations(run: SavedRun, preserves_observation: bool) -> PerturbationConfig | None:
    """Return the perturbation config in the wrappers of ``run``, if its sensor indices refer to the task env."""
    for wrapper, kwargs in run.env_wrappers:
        if (argument := get_config_argument(wrapper)) and kwargs.get(argument) is not None:
            file_name = f"The perturbation config of {run.archive}"
            return replace(load_perturbations(kwargs[argument]), file_name=file_name)
        if not (preserves_observation or is_noise_factory(wrapper)):
            break
    return None


class _RawRewardRecorder(gym.Wrapper):
    """Accumulates the task's reward before outer wrappers change it. ``Monitor`` reports the same reward."""

    _total_reward = 0.0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._total_reward = 0.0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        self._total_reward += float(result[1])
        return result

    def pop_reward(self, transformed_reward: SupportsFloat) -> float:
        """Return the sum of the rewards since the last call, as the replacement for ``transformed_reward``."""
        total_reward, self._total_reward = self._total_reward, 0.0
        return total_reward


def _is_transparent_vec_wrapper(wrapper_reference: object) -> bool:
    """Return whether ``wrapper_reference`` is a known wrapper. A subclass or a namesake may change the observations."""
    if isinstance(wrapper_reference, FunctionType | type):
        path = f"{wrapper_reference.__module__}.{wrapper_reference.__name__}"
    else:
        path = str(wrapper_reference)
    # Paths are compared, because the module of `batch_envs` imports rl-zoo3, and that import patches Gymnasium.
    return (path.partition(".")[0], path.rpartition(".")[2]) in _TRANSPARENT_VEC_WRAPPERS


def _disable_added_noise(env: gym.Env, inner_env: gym.Env) -> None:
    """Disable the noise wrappers of ``env`` that a custom wrapper or function added around ``inner_env``."""
    for wrapper in takewhile(lambda wrapper: wrapper is not inner_env, iter_wrappers(env)):
        if isinstance(wrapper, NoiseWrapper):
            names = _AGENT_INDEPENDENT_SETTINGS.keys() & wrapper.declared_settings.keys()
            wrapper.update_settings(enabled=False, **{name: _AGENT_INDEPENDENT_SETTINGS[name] for name in names})
