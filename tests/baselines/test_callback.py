import gymnasium as gym
import numpy as np
import pytest
import torch as th
from sb3_contrib import RecurrentPPO
from stable_baselines3 import A2C, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from sb3_robust import BatchVecEnv, InputBaselineCallback, InputDriven, MetaA2C, load_agent
from sb3_robust.baselines import InputPolicy, InputRolloutBuffer
from sb3_robust.envs.input_driven.grid_world import GridWorldEnv
from tests.baselines.helpers import (
    BASELINE_NAMES,
    FAST_TRAINING_KWARGS,
    RolloutRecorder,
    collect_rollout,
    get_actor_parameter_vector,
    make_cartpole_vec_env,
    sample_gaussian_inputs,
)


@pytest.fixture(scope="module")
def walker_env():
    return make_vec_env("sb3_robust/Walker2dWind-v0", 4, seed=0, vec_env_cls=BatchVecEnv)


@pytest.mark.parametrize("algorithm", FAST_TRAINING_KWARGS)
@pytest.mark.parametrize("baseline", BASELINE_NAMES)
def test_model_trains_and_resumes_after_save_and_load(baseline, algorithm, walker_env, tmp_path):
    env = VecNormalize(walker_env)
    model = algorithm("MlpPolicy", env, n_steps=16, seed=0, **FAST_TRAINING_KWARGS[algorithm])
    model.learn(64, callback=InputBaselineCallback(baseline))
    old_parameters = {name: parameter.detach().clone() for name, parameter in model.policy.named_parameters()}
    model.learn(128, callback=InputBaselineCallback())
    assert not [name for name, value in model.policy.named_parameters() if th.equal(value, old_parameters[name])]
    assert np.isfinite(model.logger.name_to_value["train/explained_variance"])

    model.save(tmp_path / "model.zip")
    env.save(tmp_path / "vecnormalize.pkl")
    loaded_model, agent = algorithm.load(tmp_path / "model.zip", env), load_agent(tmp_path / "model.zip")
    raw_observations = walker_env.reset()
    observations = env.normalize_obs(raw_observations)
    expected_actions = model.predict(observations, deterministic=True)[0]
    np.testing.assert_array_equal(loaded_model.predict(observations, deterministic=True)[0], expected_actions)
    np.testing.assert_allclose(agent.predict(raw_observations, deterministic=True)[0], expected_actions, atol=1e-6)
    assert np.abs(agent.gradient(agent.value, raw_observations)).min() > 0

    loaded_policy = loaded_model.policy
    assert loaded_model.learn(64, callback=InputBaselineCallback(baseline)).policy is loaded_policy


def test_policy_replacement_preserves_actor_and_critic_architecture():
    policy_kwargs = {"net_arch": {"pi": [8], "vf": [5]}}
    model = PPO("MlpPolicy", make_cartpole_vec_env(), n_steps=16, learning_rate=0.0, policy_kwargs=policy_kwargs)
    expected_actor_vector = get_actor_parameter_vector(model)
    model.learn(1, callback=InputBaselineCallback("lookahead"))
    assert th.equal(get_actor_parameter_vector(model), expected_actor_vector)
    assert model.policy.value_net.network[0].out_features == 5


def test_explicit_input_policy_requires_callback_and_is_not_replaced():
    policy_kwargs = {"n_inputs": 2, "baseline": "lstm"}
    model = A2C(
        InputPolicy, make_cartpole_vec_env(), rollout_buffer_class=InputRolloutBuffer, policy_kwargs=policy_kwargs
    )
    policy = model.policy
    with pytest.raises(RuntimeError, match="InputBaselineCallback"):
        model.learn(1)
    assert model.learn(1, callback=InputBaselineCallback()).policy is policy


@pytest.mark.parametrize(
    ("baseline", "default_options"), [("meta", {"inner_steps": 2}), ("multi", {"n_sequences": 10})]
)
def test_repeated_learn_calls_continue_episodes(baseline, default_options):
    model, recorder = A2C("MlpPolicy", make_vec_env(GridWorldEnv, 2), seed=0), RolloutRecorder()
    # Passing `default_options` explicitly must not create a new critic, since a new critic would reset the envs.
    for options in ({}, {}, default_options):
        model.learn(10, [InputBaselineCallback(baseline, **options), recorder], reset_num_timesteps=False)
    assert recorder.get_input_positions()[:, 0, 1].tolist() == list(range(15))


@pytest.mark.slow
def test_subproc_vec_env_matches_dummy_vec_env():
    _, dummy_recorder = collect_rollout("meta", make_cartpole_vec_env(n_envs=2))
    # The standard pickle module cannot send a lambda from a worker.
    env = make_cartpole_vec_env(lambda rng: sample_gaussian_inputs(rng), SubprocVecEnv, n_envs=2)
    _, subproc_recorder = collect_rollout("meta", env)
    env.close()
    np.testing.assert_array_equal(subproc_recorder.buffers[0]["advantages"], dummy_recorder.buffers[0]["advantages"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"baseline": "lookahed"}, "Did you mean 'lookahead'"),
        ({"baseline": "multi", "n_sequence": 3}, "Did you mean 'n_sequences'"),
        ({"baseline": "lookahead", "n_scales": 0}, "n_scales must be"),
        ({"baseline": "atuo"}, "Did you mean 'auto'"),
        ({"baseline": "auto", "n_scales": 3}, "name a critic, got 'auto'"),
        ({"n_scales": 3}, "baseline must be specified with the options n_scales"),
    ],
)
def test_invalid_argument_raises_value_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        A2C("MlpPolicy", make_cartpole_vec_env()).learn(1, callback=InputBaselineCallback(**arguments))


@pytest.mark.parametrize(
    ("make_model", "baseline", "message"),
    [
        (lambda: PPO("MlpPolicy", "CartPole-v1"), None, "no input process"),
        (lambda: PPO("MlpPolicy", make_cartpole_vec_env(n_envs=1)), "meta", "n_envs must be at least 2"),
        (lambda: MetaA2C("MlpPolicy", make_cartpole_vec_env()), "auto", "for meta-policy optimization"),
        (lambda: SAC("MlpPolicy", "Pendulum-v1", buffer_size=1), None, "got SAC"),
        (lambda: RecurrentPPO("MlpLstmPolicy", make_cartpole_vec_env()), None, "got RecurrentPPO"),
        (
            lambda: PPO("MlpPolicy", InputDriven(gym.make("FrozenLake-v1"), sample_gaussian_inputs, print)),
            None,
            "flat Box",
        ),
        (lambda: A2C("MlpPolicy", DummyVecEnv([GridWorldEnv, lambda: GridWorldEnv(50)])), None, "different input"),
    ],
)
def test_unsupported_model_raises_value_error(make_model, baseline, message):
    with pytest.raises(ValueError, match=message):
        make_model().learn(1, callback=InputBaselineCallback(baseline))
