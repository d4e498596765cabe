from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from sb3_contrib import TQC, TRPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_robust import Agent, EpisodeSampler, ObservationActionHistory, ObservationNoise
from sb3_robust.hardening.distillation import distill_agent
from sb3_robust.hardening.initial_model import add_history_inputs, create_initial_model, normalize_env
from tests.support.dict_env import DictEnv


def make_envs(make_env, wrap_env=lambda env: env):
    return make_vec_env(make_env, 4, 0, wrapper_class=lambda env: EpisodeSampler(ObservationNoise(wrap_env(env), 0.01)))


def create_model_for(source, make_env="Pendulum-v1"):
    """Return the agent of the untrained model ``source``, and the result of ``create_initial_model`` for it."""
    source.env.reset()
    for _ in range(20):
        source.env.step(np.array([source.action_space.sample() for _ in range(source.n_envs)]))
    if hasattr(source.policy, "action_net"):
        source.policy.action_net.weight.data *= 50
    agent = Agent.from_model(source)
    env = normalize_env(make_envs(make_env), agent, source.get_vec_normalize_env(), 0.9)
    return agent, *create_initial_model(agent, env, copies_critic=True, seed=0)


def predict_sequence(agent, observations):
    state, actions = None, []
    for index, observation in enumerate(observations):
        action, state = agent.predict(observation, state, np.array([index == 0]), deterministic=True)
        actions.append(action)
    return np.array(actions)


def sample_pendulum_observations():
    angles, velocities = np.random.default_rng(0).uniform(-3, 3, (2, 50))
    return np.column_stack([np.cos(angles), np.sin(angles), velocities])


@pytest.mark.parametrize(
    ("algorithm", "wrap_env"),
    [
        (PPO, VecNormalize),
        (PPO, lambda env: env),
        (partial(PPO, use_sde=True), VecNormalize),
        (A2C, lambda env: VecFrameStack(VecNormalize(env), 3)),
        (TRPO, partial(VecNormalize, norm_obs=False)),
    ],
    ids=["normalized", "raw", "sde", "stacked", "normalized_reward"],
)
def test_on_policy_actor_is_copied_exactly(algorithm, wrap_env):
    agent, model, is_copy = create_model_for(
        algorithm("MlpPolicy", wrap_env(make_envs("Pendulum-v1")), policy_kwargs={"net_arch": [16]}, seed=0)
    )
    expected = predict_sequence(agent, observations := sample_pendulum_observations())
    assert is_copy
    assert expected.std() > 0.05
    np.testing.assert_allclose(predict_sequence(Agent.from_model(model), observations), expected, atol=1e-5)


def test_dict_observation_is_kept():
    env = VecNormalize(make_envs(DictEnv), norm_obs_keys=["velocity"])
    agent, model, is_copy = create_model_for(
        PPO("MultiInputPolicy", env, policy_kwargs={"net_arch": [16]}, seed=0), DictEnv
    )
    observations = [DictEnv().observation_space.sample()]
    assert is_copy
    np.testing.assert_allclose(
        *(predict_sequence(each, observations) for each in (agent, Agent.from_model(model))), atol=1e-5
    )


def test_history_starts_from_zero_weights():
    agent, model, _ = create_model_for(
        PPO("MlpPolicy", VecNormalize(make_envs("Pendulum-v1")), policy_kwargs={"net_arch": [16]}, seed=0)
    )
    history_env = make_envs("Pendulum-v1", partial(ObservationActionHistory, history_length=2))
    history_agent, observations = (
        Agent.from_model(add_history_inputs(model, history_env, 2)),
        sample_pendulum_observations(),
    )
    inputs = np.hstack([observations, np.random.default_rng(1).normal(size=(50, 8))])
    np.testing.assert_allclose(
        predict_sequence(history_agent, inputs), predict_sequence(agent, observations), atol=1e-5
    )
    th.testing.assert_close(history_agent.value(th.tensor(inputs)), agent.value(th.tensor(observations)))


@pytest.mark.parametrize("algorithm", [SAC, TD3, TQC])
def test_off_policy_actor_is_distilled(algorithm):
    agent, model, is_copy = create_model_for(
        algorithm("MlpPolicy", make_envs("Pendulum-v1"), buffer_size=8, policy_kwargs={"net_arch": [16]}, seed=0)
    )
    distill_agent(agent, model, 3000)
    expected = predict_sequence(agent, observations := sample_pendulum_observations())
    assert not is_copy
    assert np.abs(predict_sequence(Agent.from_model(model), observations) - expected).mean() < 0.2 * expected.std()


def test_discrete_actions_are_distilled():
    make_env = partial(gym.make, "CartPole-v1")
    source = DQN("MlpPolicy", make_envs(make_env), buffer_size=8, policy_kwargs={"net_arch": []})
    layer = source.q_net.q_net[0]
    layer.weight.data, layer.bias.data = th.tensor([[0.0, 0, -1, -1], [0, 0, 1, 1]]), th.zeros(2)
    agent, model, _ = create_model_for(source, make_env)
    distill_agent(agent, model, 3000)
    observations = np.random.default_rng(0).uniform(-0.2, 0.2, (100, 4))
    expected = observations[:, 2:].sum(axis=1) > 0
    assert np.mean(Agent.from_model(model).predict(observations, deterministic=True)[0] == expected) > 0.9
