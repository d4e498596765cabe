"""The resets of the training env between two rollouts."""

from typing import cast

import numpy as np
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv

from sb3_robust.common.sb3_internals import reset_training_env
from sb3_robust.finetuning.weights import get_moments


def replace_first_reset(model: OnPolicyAlgorithm) -> None:
    """Reset the envs as if SB3 had not reset them at the start of ``learn``, when their noise was still enabled."""
    if model.seed is not None and not model.num_timesteps:
        cast(VecEnv, model.env).seed(model.seed)
    for moments in get_moments(model.get_vec_normalize_env()):
        if moments.count < model.n_envs + 1:
            vars(moments).update(vars(RunningMeanStd(shape=moments.mean.shape)))
    reset_training_env(model)


def reseed_training_env(model: OnPolicyAlgorithm) -> None:
    """Reset the envs with new seeds. They would otherwise repeat their episodes after each validation."""
    cast(VecEnv, model.env).seed(int(np.random.randint(2**29)))
    reset_training_env(model)
