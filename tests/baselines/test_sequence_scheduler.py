from contextlib import nullcontext

import numpy as np
import pytest
from stable_baselines3 import A2C
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.env_util import make_vec_env

from sb3_robust import InputBaselineCallback, MetaA2C
from sb3_robust.envs.input_driven.grid_world import GridWorldEnv
from sb3_robust.inputs import INPUT_POSITION_KEY
from tests.baselines.helpers import BASELINE_NAMES, RolloutRecorder, make_cartpole_vec_env


class VariableLengthGridWorld(GridWorldEnv):
    """An episode terminates after one step if its first input is positive, which holds for half of the sequences."""

    def step_batch(self, state, env_indices, actions):
        result = super().step_batch(state, env_indices, actions)
        return result._replace(terminated=result.terminated | (state.inputs[env_indices, 0, 0] > 0))


@pytest.mark.slow
@pytest.mark.parametrize("n_steps", [8, 64])
def test_replay_does_not_overweight_short_episodes(n_steps):
    env = make_vec_env(VariableLengthGridWorld, 8, seed=0, env_kwargs={"n_steps": 12})
    model, recorder = A2C("MlpPolicy", env, n_steps=n_steps, policy_kwargs={"net_arch": []}, seed=0), RolloutRecorder()
    model.learn(8 * 640, callback=[InputBaselineCallback("meta", rollouts_per_sequence=2), recorder])
    final_infos = recorder.get_final_infos()
    assert np.mean([info["episode"]["l"] == 1 for info in final_infos]) == pytest.approx(0.5, abs=0.06)
    assert len({info[INPUT_POSITION_KEY][0] for info in final_infos}) == len(final_infos) / 2


def sample_sequence_ids(env, n_resets):
    sequence_ids = []
    for _ in range(n_resets):
        env.reset()
        sequence_ids += [info[INPUT_POSITION_KEY][0] for info in env.step(np.zeros(env.num_envs, dtype=int))[3]]
    return sequence_ids


def raise_interrupt(*_):
    raise KeyboardInterrupt


def train_model(env, method, interrupted_phase):
    """Train for one rollout, and raise ``KeyboardInterrupt`` in ``interrupted_phase`` unless it is ``None``."""
    model = (MetaA2C if method == "meta-policy" else A2C)("MlpPolicy", env, n_steps=12, seed=0)
    callbacks = [] if method == "meta-policy" else [InputBaselineCallback(method)]
    if interrupted_phase == "rollout":
        callbacks.append(ConvertCallback(raise_interrupt))
    elif interrupted_phase == "update":
        model.train = raise_interrupt
    with pytest.raises(KeyboardInterrupt) if interrupted_phase else nullcontext():
        model.learn(1, callbacks)
    return model


@pytest.mark.parametrize("interrupted_phase", [None, "rollout", "update"])
@pytest.mark.parametrize("method", ["multi", "meta", "auto", "meta-policy"])
def test_envs_sample_independent_test_sequences_after_training(method, interrupted_phase):
    env = make_cartpole_vec_env()
    train_model(env, method, interrupted_phase)
    env.env_method("use_split", "test")
    sequence_ids = sample_sequence_ids(env, 25)
    assert len(set(sequence_ids)) == 100
    assert max(sequence_ids) < 0


@pytest.mark.parametrize("method", [*BASELINE_NAMES, "meta-policy"])
def test_interrupted_training_preserves_existing_restriction(method):
    env = make_cartpole_vec_env(n_envs=2)
    for env_index in range(2):
        env.env_method("restrict_input_sequences", [7 + env_index], indices=env_index)
    train_model(env, method, "rollout")
    assert sample_sequence_ids(env, 3) == [7, 8] * 3


def test_interrupted_training_detaches_buffer():
    assert not train_model(make_cartpole_vec_env(), "lookahead", "rollout").policy.is_buffer_attached
