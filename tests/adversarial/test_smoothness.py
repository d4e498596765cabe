from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import TRPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch.distributions import kl_divergence

import sb3_robust
from sb3_robust import InputBaselineCallback, MlpPolicy, SmoothnessCallback
from sb3_robust.zoo.configs import get_config_path, load_config, select_hyperparams
from sb3_robust.zoo.perturbations import resolve_perturbations
from tests.support.random_env import RandomEnv


def run_single_update(algorithm, env_id, callback, policy="MlpPolicy"):
    """Return a model after one update with a learning rate of 0, so the gradients belong to its current weights."""
    env, policy_kwargs = VecNormalize(make_vec_env(env_id, 2)), {"ortho_init": False, "log_std_init": -1}
    model = algorithm(
        policy, env, 0.0, n_steps=16, ent_coef=0.1, max_grad_norm=1e9, policy_kwargs=policy_kwargs, seed=0
    )
    return model.learn(32, callback)


def make_multi_discrete_env():
    return RandomEnv(action_space=spaces.MultiDiscrete([2, 3]))


def make_multi_binary_env():
    return RandomEnv(action_space=spaces.MultiBinary(3))


ALGORITHMS = {
    "sb3-ppo": partial(PPO, n_epochs=1, batch_size=32),
    "a2c": A2C,
    "ppo": partial(sb3_robust.PPO, n_epochs=1, batch_size=32),
}


@pytest.mark.parametrize("env_id", ["Hopper-v5", "CartPole-v1", make_multi_discrete_env, make_multi_binary_env])
@pytest.mark.parametrize("algorithm", ALGORITHMS.values(), ids=ALGORITHMS)
def test_gradient_adds_weighted_kl_to_sb3_loss(algorithm, env_id):
    callback = SmoothnessCallback(0.2, weight=3.0, ramp=0)
    reference_model, model = run_single_update(algorithm, env_id, None), run_single_update(algorithm, env_id, callback)
    reference_policy, (clean_inputs, perturbed_inputs) = reference_model.policy, th.tensor(callback._observation_pairs)
    assert (perturbed_inputs - clean_inputs).abs().max() == pytest.approx(0.2, abs=1e-5)
    distributions = [
        reference_policy.get_distribution(batch).distribution for batch in (clean_inputs, perturbed_inputs)
    ]
    pairs = zip(*distributions, strict=True) if isinstance(distributions[0], list) else [distributions]
    penalty = sum(kl_divergence(*pair).sum() for pair in pairs) / 32
    penalized_parameters = [parameter for name, parameter in reference_policy.named_parameters() if name != "log_std"]
    (3.0 * penalty).backward(inputs=penalized_parameters)
    for actual, expected in zip(model.policy.parameters(), reference_policy.parameters(), strict=True):
        th.testing.assert_close(actual.grad, expected.grad, rtol=1e-3, atol=1e-6)
    metrics, reference_metrics = model.logger.name_to_value, reference_model.logger.name_to_value
    assert metrics["train/smoothness_kl"] == pytest.approx(penalty.item(), rel=1e-3)
    assert metrics["train/entropy_loss"] == pytest.approx(reference_metrics["train/entropy_loss"])


def test_perturbations_change_actions_more_than_random_noise():
    callback = SmoothnessCallback(0.2, ramp=0)
    policy = run_single_update(A2C, "Hopper-v5", callback, MlpPolicy).policy
    clean_inputs, perturbed_inputs = th.tensor(callback._observation_pairs)

    def compute_action_change(inputs):
        return (policy.get_distribution(inputs).mode() - policy.get_distribution(clean_inputs).mode()).square().mean()

    random_inputs = clean_inputs + 0.2 * th.randn_like(clean_inputs).sign()
    assert compute_action_change(perturbed_inputs) > 2 * compute_action_change(random_inputs)


def train_on_pendulum(callback):
    env = VecNormalize(make_vec_env("Pendulum-v1", 4))
    return PPO(MlpPolicy, env, 3e-3, n_steps=32, n_epochs=4, seed=0).learn(1024, callback)


@pytest.fixture(scope="module")
def smoothed_model():
    return train_on_pendulum(SmoothnessCallback(0.5, weight=30.0))


def test_penalty_reduces_action_variation(smoothed_model):
    observations = np.random.default_rng(0).normal(size=(99, 3))
    smoothed_std, reference_std = (
        model.predict(observations, deterministic=True)[0].std() for model in (smoothed_model, train_on_pendulum(None))
    )
    assert smoothed_std < 0.3 * reference_std


def test_warmup_progress_is_stored_on_model(smoothed_model):
    assert smoothed_model.smoothness_ramp == {"steps": 1024, "ramp_steps": 614}


def test_gradient_hook_is_removed_after_training(smoothed_model):
    assert not smoothed_model.policy.action_net.weight._post_accumulate_grad_hooks


@pytest.mark.parametrize("callback_order", [1, -1])
def test_penalty_supports_input_baseline(callback_order):
    callbacks = [SmoothnessCallback(0.1), InputBaselineCallback()][::callback_order]
    model = run_single_update(A2C, "sb3_robust/Walker2dWind-v0", callbacks)
    assert model.logger.name_to_value["train/smoothness_kl"] > 0


@pytest.mark.parametrize(
    ("algorithm", "message"), [(partial(PPO, use_sde=True), "use_sde=False"), (TRPO, "requires PPO or A2C, got TRPO")]
)
def test_unsupported_algorithm_is_rejected(algorithm, message):
    with pytest.raises(ValueError, match=message):
        algorithm("MlpPolicy", "Pendulum-v1").learn(1, SmoothnessCallback(0.1))


@pytest.mark.parametrize("algorithm", [A2C, partial(sb3_robust.PPO, batch_size=5)], ids=["a2c", "ppo"])
def test_interrupted_learn_removes_penalty(algorithm):
    model = algorithm("MlpPolicy", "Pendulum-v1", n_steps=5, seed=0)

    def raise_interrupt():
        raise KeyboardInterrupt

    model.train = raise_interrupt
    with pytest.raises(KeyboardInterrupt):
        model.learn(5, SmoothnessCallback(0.2, ramp=0))
    del model.train
    assert not model.policy.action_net.weight._post_accumulate_grad_hooks
    assert "train/smoothness_kl" not in model.learn(5).logger.name_to_value


def test_zero_ramp_does_not_override_ramp_of_later_learn_call():
    model = A2C("MlpPolicy", "Pendulum-v1", seed=0).learn(5, SmoothnessCallback(0.2, ramp=0))
    assert model.learn(20, SmoothnessCallback(0.2, ramp=0.5)).smoothness_ramp["ramp_steps"] == 10


@pytest.mark.parametrize("n_frames", [1, 2])
def test_smooth_method_perturbs_only_sensors_of_config(n_frames):
    config = sb3_robust.load_perturbations({"sensors": {"pole": {"indices": "2:4"}}})
    hyperparams = select_hyperparams(load_config(get_config_path("smooth", "ppo")), "CartPole-v1")
    hyperparams = resolve_perturbations(
        hyperparams | {"frame_stack": n_frames}, config, partial(gym.make, "CartPole-v1")
    )
    callback = SmoothnessCallback(**hyperparams["callback"][0]["sb3_robust.SmoothnessCallback"])
    A2C("MlpPolicy", VecFrameStack(make_vec_env("CartPole-v1"), n_frames), seed=0).learn(5, callback)
    is_perturbed = np.not_equal(*callback._observation_pairs).any(axis=0)
    assert is_perturbed.tolist() == [False, False, True, True] * n_frames
