from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.env_util import make_vec_env

from sb3_robust import InputBaselineCallback
from sb3_robust.baselines import get_input_process
from sb3_robust.baselines.critics import CriticBatch
from tests.baselines.helpers import BASELINE_NAMES, GAMMA, RolloutRecorder, collect_rollout, make_cartpole_vec_env


class FrameSkip(gym.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


def create_value_function(model):
    """Return a function that evaluates the critic on a single step, without any data from the rest of its episode."""
    critic = model.policy.value_net
    feature_cache = critic.bind_input_process(get_input_process(model.env))

    @th.no_grad()
    def compute_value(observation, sequence_id, position):
        batch = CriticBatch(
            th.tensor(observation)[None], np.array([sequence_id]), np.array([position]), np.zeros(1), np.full(1, np.nan)
        )
        return critic(batch.observations, critic.compute_context(batch, feature_cache)).item()

    return compute_value


@pytest.mark.parametrize("baseline", ["lookahead", "lstm", "multi"])
def test_values_and_advantages_match_stepwise_gae(baseline):
    model, recorder = collect_rollout(baseline, make_cartpole_vec_env())
    buffer, input_positions = recorder.buffers[0], recorder.get_input_positions()
    assert len({info["episode"]["l"] for info in recorder.get_final_infos()}) > 2
    assert {info["TimeLimit.truncated"] for info in recorder.get_final_infos()} == {True, False}

    compute_value, advantages = create_value_function(model), np.zeros(model.n_envs)
    for step_index, step in reversed(list(enumerate(recorder.steps))):
        for env_index, (info, done) in enumerate(zip(step["infos"], step["dones"], strict=True)):
            sequence_id, position, next_position = input_positions[step_index, env_index]
            value = compute_value(buffer["observations"][step_index, env_index, :4], sequence_id, position)
            next_observation = info.get("terminal_observation", step["new_obs"][env_index])
            # A truncation occurs at position 12. The bootstrap uses the midpoints of eight equal parts of the episode.
            next_positions = [0, 2, 3, 5, 6, 8, 9, 11] if info["TimeLimit.truncated"] else [next_position]
            next_value = np.mean([compute_value(next_observation, sequence_id, index) for index in next_positions])
            terminated = done and not info["TimeLimit.truncated"]
            td_error = step["rewards"][env_index] + GAMMA * next_value * (not terminated) - value
            advantages[env_index] = td_error + GAMMA * model.gae_lambda * advantages[env_index] * (not done)
            assert buffer["values"][step_index, env_index] == pytest.approx(value, abs=1e-5)
        np.testing.assert_allclose(buffer["advantages"][step_index], advantages, atol=1e-4)


@pytest.mark.parametrize("baseline", BASELINE_NAMES)
def test_shuffled_samples_retain_their_context(baseline):
    model, _ = collect_rollout(baseline, make_cartpole_vec_env())
    for batch in model.rollout_buffer.get(16):
        th.testing.assert_close(model.policy.predict_values(batch.observations)[:, 0], batch.old_values)


def test_advantages_match_sb3_for_constant_inputs():
    make_env = partial(make_cartpole_vec_env, lambda rng: np.full((12, 2), 0.3))
    reference_model, model = (
        PPO("MlpPolicy", make_env(), n_steps=40, batch_size=160, n_epochs=1, learning_rate=0.0, seed=0)
        for _ in range(2)
    )
    model.learn(1, callback=InputBaselineCallback("lookahead"))
    # Copy SB3's critic, with zero weights for the time features and arbitrary weights for the moving averages.
    reference_layers = [*reference_model.policy.mlp_extractor.value_net, reference_model.policy.value_net]
    network = model.policy.value_net.network
    for reference_layer, layer in zip(reference_layers[::2], network[::2], strict=True):
        layer.weight.data[:, : reference_layer.in_features] = reference_layer.weight.data
        layer.bias.data = reference_layer.bias.data
    network[0].weight.data[:, 4:6] = 0.0

    reference_recorder, recorder = RolloutRecorder(), RolloutRecorder()
    reference_model.set_random_seed(1)
    reference_model.learn(1, callback=reference_recorder)
    model.set_random_seed(1)
    model.learn(1, callback=[InputBaselineCallback(), recorder])
    assert type(reference_model.rollout_buffer) is RolloutBuffer
    np.testing.assert_allclose(
        recorder.buffers[0]["advantages"], reference_recorder.buffers[0]["advantages"], atol=1e-4
    )


def test_value_uses_input_position_before_action_with_frame_skip():
    env = make_vec_env("sb3_robust/Bitrate-v0", 2, seed=0, wrapper_class=FrameSkip)
    model, recorder = collect_rollout("lookahead", env, n_steps=4)
    buffer, compute_value = recorder.buffers[0], create_value_function(model)
    sequence_ids, _, end_positions = recorder.get_input_positions()[:, 0].T
    for step_index, position in enumerate([0, *end_positions[:-1]]):
        expected = compute_value(buffer["observations"][step_index, 0, :11], sequence_ids[step_index], position)
        assert buffer["values"][step_index, 0] == pytest.approx(expected, abs=1e-5)


def test_feature_cache_evicts_finished_sequences():
    model = A2C("MlpPolicy", make_cartpole_vec_env(), seed=0).learn(400, callback=InputBaselineCallback("lookahead"))
    assert len(model.rollout_buffer._feature_cache._features) <= 2 * model.n_envs
