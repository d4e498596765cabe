import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import A2C
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.logger import configure
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_robust import PPO, BatchVecEnv, InputBaselineCallback
from sb3_robust.baselines.critic_selection import estimate_batch_variance, select_baseline
from sb3_robust.baselines.gradients import compute_output_layer_gradients, compute_policy_gradient
from sb3_robust.envs.input_driven.grid_world import GridWorldEnv
from sb3_robust.zoo.checkpoints import ResumeCheckpointCallback
from tests.baselines.helpers import FAST_TRAINING_KWARGS, GAMMA, RolloutRecorder

N_STEPS, N_MEASURED_ROLLOUTS = 10, 12


def create_model(input_size, n_envs=16, algorithm=PPO, **kwargs):
    env = BatchVecEnv([lambda: GridWorldEnv(N_STEPS, input_size)] * n_envs)
    kwargs |= {"batch_size": N_STEPS * n_envs, "n_epochs": 1} if algorithm is PPO else {}
    return algorithm("MlpPolicy", env, n_steps=N_STEPS, gamma=GAMMA, seed=0, policy_kwargs={"net_arch": [8]}, **kwargs)


def train_model(model, n_rollouts, *callbacks, **kwargs):
    """Return the number of different sequences in each rollout."""
    recorder = RolloutRecorder()
    model.learn(n_rollouts * N_STEPS * model.n_envs, [*callbacks, InputBaselineCallback("auto"), recorder], **kwargs)
    return [len(set(sequence_ids)) for sequence_ids in recorder.get_input_positions()[::N_STEPS, :, 0]]


@pytest.mark.parametrize("algorithm", FAST_TRAINING_KWARGS)
def test_dominant_inputs_select_replay_and_log_reason(algorithm, tmp_path):
    model = create_model(10.0, algorithm=algorithm, **FAST_TRAINING_KWARGS[algorithm])
    model.set_logger(configure(str(tmp_path), ["log"]))
    assert train_model(model, N_MEASURED_ROLLOUTS + 2) == [4] * (N_MEASURED_ROLLOUTS + 2)
    model.logger.close()
    reduction = model.critic_selection["reductions"]["replay"]
    assert reduction > 5
    assert "Selected the replay critic" in (log := (tmp_path / "log.txt").read_text())
    assert f"{reduction:.2f} times that with replay" in log
    assert {*model.policy.value_net.parameters()} < {*model.policy.optimizer.param_groups[0]["params"]}
    model.save(tmp_path / "model.zip")
    assert algorithm.load(tmp_path / "model.zip").policy.baseline == "replay"


def test_inputs_without_effect_select_state_critic_twice(caplog):
    model = create_model(0.0, algorithm=A2C, learning_rate=0.0)
    sequence_counts = train_model(model, 70, ConvertCallback(lambda *_: model.num_timesteps < 30 * 160))
    # The second measurement starts after 20% of 70 rollouts. The envs run their own sequences outside a measurement.
    assert sequence_counts[:12] == sequence_counts[14:26] == [4] * 12
    assert (sequence_counts[13], sequence_counts[-1]) == (16, 16)
    assert model.policy.baseline == model.critic_selection["baseline"] == "state"
    assert caplog.text.count("No input-dependent critic helps") == 2


@pytest.mark.parametrize(("n_envs", "allowed_ids"), [(1, []), (4, [7])])
def test_replay_is_no_candidate_for_single_env_or_restricted_sequences(n_envs, allowed_ids):
    model = create_model(10.0, n_envs, A2C)
    model.env.env_method("restrict_input_sequences", allowed_ids)
    assert set(train_model(model, N_MEASURED_ROLLOUTS)) == {1}
    assert list(model.critic_selection["reductions"]) == ["lookahead"]


def test_short_training_reports_missing_selection(caplog):
    train_model(create_model(10.0), 2)
    assert "selecting a critic requires 12 rollouts" in caplog.text


@pytest.mark.parametrize(("n_finished_rollouts", "selection_rollout"), [(3, 15), (12, None), (13, 12)])
def test_training_resumes_from_checkpoint(n_finished_rollouts, selection_rollout, tmp_path):
    model, checkpoints = create_model(10.0), ResumeCheckpointCallback(tmp_path, [], np.inf, None)
    train_model(
        model, 20, checkpoints, ConvertCallback(lambda *_: model.num_timesteps < n_finished_rollouts * 160 + 32)
    )
    checkpoints.save_checkpoint()
    resumed_model = checkpoints.load_checkpoint(create_model(10.0), trust=False)
    th.testing.assert_close(resumed_model.policy.state_dict(), model.policy.state_dict())
    assert set(train_model(resumed_model, 20 - n_finished_rollouts, reset_num_timesteps=False)) == {4}
    assert resumed_model.policy.baseline == "replay"
    if selection_rollout is not None:
        assert resumed_model.critic_selection["timestep"] == selection_rollout * 160


@pytest.mark.parametrize(
    ("replay", "lookahead", "expected"),
    [(1.2, 1.2, "state"), (2.0, 2.4, "replay"), (2.0, 2.6, "lookahead"), (0.5, 1.3, "lookahead")],
)
def test_more_expensive_critic_requires_margin(replay, lookahead, expected):
    assert select_baseline({"replay": replay, "lookahead": lookahead}) == expected


@pytest.mark.parametrize(("is_grouped", "expected"), [(True, 4 / 2 + 1 / 8), (False, (4 + 1) / 8)])
def test_batch_variance_matches_random_effects_model(is_grouped, expected):
    rng, n_columns = np.random.default_rng(0), 20_000
    gradients = 3.0 + rng.normal(0.0, 2.0, (2, n_columns)).repeat(4, axis=0) + rng.normal(size=(8, n_columns))
    variance = estimate_batch_variance(gradients, np.arange(8).reshape(2, 4).tolist(), is_grouped)
    assert variance / n_columns == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    "space", [gym.spaces.Discrete(3), gym.spaces.Box(-1, 1, (2,)), gym.spaces.MultiDiscrete([2, 3])]
)
def test_output_layer_gradients_match_autograd(space):
    policy, rng = ActorCriticPolicy(gym.spaces.Box(-1, 1, (3,)), space, lambda _: 0.0), np.random.default_rng(0)
    observations, weights = rng.normal(size=(5, 2, 3)).astype(np.float32), rng.normal(size=(3, 5, 2))
    actions = np.reshape([space.sample() for _ in range(10)], (5, 2, -1))
    gradients = compute_output_layer_gradients(policy, observations, actions, weights)
    *_, weight, bias = compute_policy_gradient(policy, th.tensor(observations[:, 1]), actions[:, 1], weights[2, :, 1])
    np.testing.assert_allclose(gradients[2, 1], np.column_stack([weight, bias]).ravel(), atol=1e-5)
