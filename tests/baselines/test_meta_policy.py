import numpy as np
import pytest
import torch as th
from sb3_contrib import TRPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import CheckpointCallback

from sb3_robust import InputBaselineCallback, MetaA2C, MetaPPO, MetaTRPO
from tests.baselines.helpers import (
    FAST_TRAINING_KWARGS,
    RolloutRecorder,
    get_actor_parameter_vector,
    make_cartpole_vec_env,
)

N_STEPS = 16


@pytest.mark.parametrize("has_baseline", [False, True])
@pytest.mark.parametrize(("algorithm", "base_algorithm"), [(MetaPPO, PPO), (MetaA2C, A2C), (MetaTRPO, TRPO)])
def test_actor_retains_meta_updates_and_discards_adaptation_steps(
    algorithm, base_algorithm, has_baseline, monkeypatch, tmp_path
):
    parent_class = algorithm.__bases__[-1]
    original_train, meta_updates = parent_class.train, []

    def record_update(model):
        old_actor = get_actor_parameter_vector(model)
        original_train(model)
        meta_updates.append(get_actor_parameter_vector(model) - old_actor)

    monkeypatch.setattr(parent_class, "train", record_update)
    env, recorder = make_cartpole_vec_env(), RolloutRecorder()
    model = algorithm(
        "MlpPolicy", env, n_steps=N_STEPS, adaptation_steps=2, seed=0, **FAST_TRAINING_KWARGS[base_algorithm]
    )
    # The checkpoint is saved in the third rollout, while the actor has its adapted parameters.
    callbacks = [*([InputBaselineCallback()] if has_baseline else []), CheckpointCallback(40, tmp_path), recorder]
    model.learn(7 * N_STEPS * env.num_envs, callback=callbacks)

    initial_actor, once_adapted_actor, twice_adapted_actor, updated_actor, *_ = recorder.actor_vectors
    assert len(meta_updates) == 2
    assert (once_adapted_actor - initial_actor).norm() > 1e-4
    assert (twice_adapted_actor - once_adapted_actor).norm() > 1e-4
    th.testing.assert_close(updated_actor, initial_actor + meta_updates[0])
    th.testing.assert_close(get_actor_parameter_vector(model), initial_actor + meta_updates[0] + meta_updates[1])
    th.testing.assert_close(
        get_actor_parameter_vector(base_algorithm.load(tmp_path / "rl_model_160_steps.zip")), initial_actor
    )

    # Each sequence is used for three rollouts, which all start at position 0.
    sequence_ids, start_positions, _ = np.moveaxis(recorder.get_input_positions(), 2, 0)
    assert [len(np.unique(ids)) for ids in np.split(sequence_ids, [3 * N_STEPS, 6 * N_STEPS])] == [1, 1, 1]
    assert len(np.unique(sequence_ids)) == 3
    assert not start_positions[::N_STEPS].any()


def test_episode_longer_than_rollout_raises_value_error():
    with pytest.raises(ValueError, match="n_steps must be at least the length of the longest episode, got 5"):
        MetaA2C("MlpPolicy", make_cartpole_vec_env()).learn(1, callback=InputBaselineCallback())


@pytest.mark.parametrize("baseline", ["multi", "meta"])
def test_baseline_with_sequence_replay_raises_value_error(baseline):
    with pytest.raises(ValueError, match=f"baseline must not replay sequences.*got '{baseline}'"):
        MetaPPO("MlpPolicy", make_cartpole_vec_env()).learn(1, callback=InputBaselineCallback(baseline))
