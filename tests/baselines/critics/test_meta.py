import copy

import numpy as np
import pytest
import torch as th
from stable_baselines3 import A2C

from sb3_robust import BatchVecEnv, InputBaselineCallback
from sb3_robust.baselines import get_input_process
from sb3_robust.baselines.critics import CriticBatch
from sb3_robust.envs.input_driven.grid_world import GridWorldEnv
from tests.baselines.helpers import GAMMA, RolloutRecorder, measure_advantage_variance

N_ENVS, N_STEPS, N_ROLLOUTS = 16, 20, 6


@pytest.fixture(scope="module")
def training_run():
    env = BatchVecEnv([lambda: GridWorldEnv(n_steps=N_STEPS, input_size=5.0)] * N_ENVS)
    model, recorder = A2C("MlpPolicy", env, n_steps=N_STEPS, gae_lambda=1.0, gamma=GAMMA, seed=0), RolloutRecorder()
    model.learn(N_ENVS * N_STEPS * N_ROLLOUTS, callback=[InputBaselineCallback("meta"), recorder])
    return model, recorder


def test_env_groups_share_new_sequence_in_each_rollout(training_run):
    _, recorder = training_run
    sequence_ids = recorder.get_input_positions()[::N_STEPS, :, 0].reshape(N_ROLLOUTS, 2, N_ENVS // 2)
    assert (sequence_ids == sequence_ids[..., :1]).all()
    assert len(np.unique(sequence_ids)) == 2 * N_ROLLOUTS


def test_adapted_critic_has_high_explained_variance(training_run):
    model, _ = training_run
    assert model.logger.name_to_value["train/explained_variance"] > 0.6


def test_fold_values_depend_only_on_other_fold_returns(training_run):
    model, _ = training_run
    critic, fold_indices = model.policy.value_net, np.arange(40) % 2
    feature_cache = critic.bind_input_process(get_input_process(model.env))

    def compute_values(returns):
        batch = CriticBatch(th.ones(40, 1), np.zeros(40, dtype=int), np.arange(40) // 2, fold_indices, returns)
        critic_copy = copy.deepcopy(critic)
        return critic_copy(batch.observations, critic_copy.compute_context(batch, feature_cache))

    old_values, new_values = compute_values(np.zeros(40)), compute_values(10.0 * fold_indices)
    assert th.equal(new_values[1::2], old_values[1::2])
    assert (new_values[::2] > old_values[::2] + 1).all()


def test_critic_adds_little_variance_if_inputs_have_no_effect():
    assert measure_advantage_variance("meta", input_size=0.0) < 1.15 * measure_advantage_variance(
        "clock", input_size=0.0
    )
