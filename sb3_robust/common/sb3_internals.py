"""
The only module that accesses private attributes of Stable-Baselines3.

Subclasses in other modules may still override and call SB3's protected methods, such as ``_on_step`` and
``_setup_model``.
"""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import configure_logger
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs
lazy from sb3_contrib.common.wrappers import TimeFeatureWrapper

#: Keys of private model attributes in the ``data`` file of an archive.
LAST_OBSERVATIONS_KEY = "_last_obs"
LAST_RAW_OBSERVATIONS_KEY = "_last_original_obs"
PROGRESS_REMAINING_KEY = "_current_progress_remaining"
TOTAL_TIMESTEPS_KEY = "_total_timesteps"


def get_total_timesteps(model: BaseAlgorithm) -> int:
    """Return the value of ``model.num_timesteps`` at which the current ``learn`` call ends."""
    return model._total_timesteps


def get_update_count(model: BaseAlgorithm) -> int:
    """
    Return ``model._n_updates``: the number of training epochs for PPO, and of gradient steps for off-policy models.
    """
    return model._n_updates


def increase_update_count(model: BaseAlgorithm, count: int) -> None:
    """Add ``count`` to the result of :func:`get_update_count`."""
    model._n_updates += count


def get_remaining_progress(model: BaseAlgorithm) -> float:
    """Return the input of the schedules of ``model``, which falls from 1 to 0 during ``learn``."""
    return model._current_progress_remaining


def get_last_observations(model: BaseAlgorithm) -> np.ndarray:
    """Return the observations from which ``model`` computes its next actions. The array is not a copy."""
    return cast(np.ndarray, model._last_obs)


def set_last_observations(model: BaseAlgorithm, observations: VecEnvObs) -> None:
    """Store ``observations`` as the input from which ``model`` computes its next actions."""
    model._last_obs = cast(np.ndarray, observations)


def get_last_raw_observations(model: BaseAlgorithm) -> VecEnvObs | None:
    """
    Return the last unnormalized observations of ``model``.

    An on-policy model stores them only if its env is wrapped in ``VecNormalize``.
    """
    return model._last_original_obs


def get_episode_starts(model: BaseAlgorithm) -> np.ndarray:
    """Return, for each env of ``model``, whether the next step is the first of an episode."""
    return cast(np.ndarray, model._last_episode_starts)


def set_episode_starts(model: BaseAlgorithm, episode_starts: np.ndarray) -> None:
    """Store ``episode_starts``: for each env of ``model``, whether the next step is the first of an episode."""
    model._last_episode_starts = episode_starts


def reset_training_env(model: BaseAlgorithm) -> None:
    """Reset ``model.env`` between two rollouts, and update the last observations and the episode starts."""
    assert model.env is not None
    set_last_observations(model, model.env.reset())
    set_episode_starts(model, np.ones(model.n_envs, dtype=bool))
    if (normalizer := model.get_vec_normalize_env()) is not None:
        model._last_original_obs = normalizer.get_original_obs()


def update_progress(model: BaseAlgorithm, num_timesteps: int, total_timesteps: int) -> None:
    """
    Set the remaining progress, the input of the schedules of ``model``, to ``1 - num_timesteps / total_timesteps``.
    """
    model._update_current_progress_remaining(num_timesteps, total_timesteps)


def create_noop_callback(model: BaseAlgorithm) -> BaseCallback:
    """Return an initialized no-op callback for a direct call of ``model.collect_rollouts``."""
    return model._init_callback(None)


def prepare_learn(model: BaseAlgorithm, total_timesteps: int, tb_log_name: str) -> None:
    """Set ``total_timesteps`` and the default logger, as ``_setup_learn`` does, without resetting the envs."""
    model._total_timesteps = total_timesteps
    if not model._custom_logger:
        model._logger = configure_logger(model.verbose, model.tensorboard_log, tb_log_name)


def get_constructor_arguments(model: BaseAlgorithm, names: Iterable[str]) -> dict[str, object]:
    """Return the value of each constructor argument in ``names`` that ``model`` stores under the same name."""
    return {name: getattr(model, name) for name in names if hasattr(model, name)}


def copy_pending_seeds(source: VecEnv, destination: VecEnv) -> None:
    """Copy to ``destination`` the seeds that ``source`` would use at its next ``reset``."""
    destination._seeds = source._seeds


def predict_action_tensor(policy: BasePolicy, observations: PyTorchObs, **kwargs: Any) -> th.Tensor:
    """Return the deterministic actions of ``policy`` before ``predict`` rescales or clips them."""
    return policy._predict(observations, deterministic=True, **kwargs)


def select_mode_action(policy: ActorCriticPolicy, latent: th.Tensor) -> th.Tensor:
    """Return the mode of the action distribution of ``policy`` for the output ``latent`` of its actor network."""
    return policy._get_action_dist_from_latent(latent).mode()


def get_time_feature_decrement(wrapper: TimeFeatureWrapper) -> float:
    """Return the amount by which the feature that ``wrapper`` appends falls in each step."""
    return 0.0 if wrapper._test_mode else 1 / cast(int, wrapper._max_steps)
