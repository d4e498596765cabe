import gymnasium as gym
import pytest
import torch as th
from sb3_contrib import TRPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import NatureCNN

from sb3_robust import MlpPolicy, PrivilegedPolicy

OBSERVATION_SPACE, ACTION_SPACE = gym.spaces.Box(-9, 9, (5,)), gym.spaces.Box(-1, 1, (2,))


def make_policy_pair(observation_space=OBSERVATION_SPACE, action_space=ACTION_SPACE, **kwargs):
    """Return SB3's policy and an ``MlpPolicy`` with the same weights."""
    sb3_policy, policy = (
        policy_class(observation_space, action_space, lambda _: 0.1, ortho_init=False, log_std_init=-0.7, **kwargs)
        for policy_class in (ActorCriticPolicy, MlpPolicy)
    )
    policy.load_state_dict(sb3_policy.state_dict())
    return sb3_policy, policy


@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [("Hopper-v5", {}), ("Hopper-v5", {"share_features_extractor": False}), ("CartPole-v1", {})],
)
def test_outputs_and_gradients_match_sb3_policy(env_id, kwargs):
    env = gym.make(env_id)
    observations = th.randn(9, *env.observation_space.shape)

    def compute_outputs(policy):
        th.manual_seed(0)
        sampled_outputs = policy(observations)
        values, log_probs, entropies = policy.evaluate_actions(observations, sampled_outputs[0].detach())
        (values.sum() + log_probs.sum() + 3 * entropies.sum()).backward()
        gradients = [parameter.grad for parameter in policy.parameters()]
        return sampled_outputs, policy(observations, deterministic=True), values, log_probs, entropies, gradients

    expected, actual = map(compute_outputs, make_policy_pair(env.observation_space, env.action_space, **kwargs))
    th.testing.assert_close(actual, expected)


@pytest.mark.parametrize("algorithm", [PPO, A2C, TRPO])
def test_trained_and_reloaded_weights_match_sb3_policy(algorithm, tmp_path):
    sb3_model, model = (
        algorithm(policy, "Pendulum-v1", n_steps=128, seed=0).learn(128) for policy in ("MlpPolicy", MlpPolicy)
    )
    model.save(tmp_path / "model")
    loaded_model = algorithm.load(tmp_path / "model")
    th.testing.assert_close(loaded_model.policy.state_dict(), sb3_model.policy.state_dict(), atol=2e-3, rtol=0)


@pytest.mark.parametrize("activation", [th.nn.Tanh, th.nn.ReLU, th.nn.ELU])
def test_rollout_samples_match_sb3_policy(activation):
    observations, outputs = th.randn(32, 5, dtype=th.float64), []
    for policy in make_policy_pair(activation_fn=activation):
        th.manual_seed(0)
        with th.no_grad():
            outputs.append(policy(observations))
    th.testing.assert_close(*outputs)


def test_privileged_actor_ignores_privileged_dimensions():
    policy = PrivilegedPolicy(OBSERVATION_SPACE, ACTION_SPACE, lambda _: 0.0, n_privileged=2)
    observations = th.randn(4, 5, requires_grad=True)
    (actor_gradient,) = th.autograd.grad(policy.get_distribution(observations).mode().sum(), observations)
    (critic_gradient,) = th.autograd.grad(policy.predict_values(observations).sum(), observations)
    assert actor_gradient[:, :3].all()
    assert not actor_gradient[:, 3:].any()
    assert critic_gradient.all()


@pytest.mark.parametrize(
    ("observation_space", "kwargs", "message"),
    [
        (gym.spaces.Discrete(5), {}, "flat Box observation space, got Discrete"),
        (OBSERVATION_SPACE, {"features_extractor_class": NatureCNN}, "must be FlattenExtractor, got .*NatureCNN"),
    ],
)
def test_privileged_policy_rejects_unsupported_space_or_features_extractor(observation_space, kwargs, message):
    with pytest.raises(ValueError, match=message):
        PrivilegedPolicy(observation_space, ACTION_SPACE, lambda _: 0.0, n_privileged=2, **kwargs)
