import pickle

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import FilterObservation
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_robust import MlpPolicy, load_agent
from sb3_robust.agents import Agent, AttackObjective, ObservationNormalizer
from tests.support.dict_env import DictEnv
from tests.support.pendulum import ALGORITHM_KWARGS, OBSERVATIONS, predict_actions, train_on_pendulum

SPACES = spaces.Box(-9, 9, (5,)), spaces.Box(-1, 1, (2,))


@pytest.mark.filterwarnings("ignore:.*does not record whether")
@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("algorithm", ALGORITHM_KWARGS)
def test_copied_pickled_and_loaded_agents_match_model(algorithm, normalize, tmp_path):
    model = train_on_pendulum(algorithm, normalize)
    model.save(tmp_path / "model")
    if normalize:
        model.env.save(tmp_path / "vecnormalize.pkl")
    expected = predict_actions(model, model.env.normalize_obs(OBSERVATIONS) if normalize else OBSERVATIONS)
    copied_agent = Agent.from_model(model)
    for agent in (load_agent(tmp_path / "model"), copied_agent, pickle.loads(pickle.dumps(copied_agent))):
        np.testing.assert_allclose(predict_actions(agent), expected, atol=1e-6)
        assert agent.predict(OBSERVATIONS[0])[0].shape == (1,)
        assert agent.gradient(agent.value, OBSERVATIONS).any()


def test_predict_rejects_wrong_observation_shape():
    with pytest.raises(ValueError, match=r"shape \(3,\) .*got \(1,\)"):
        Agent.from_model(train_on_pendulum()).predict(np.zeros(1))


def test_further_training_does_not_change_agent():
    model = train_on_pendulum()
    agent = Agent.from_model(model)
    initial_actions = predict_actions(agent)
    model.learn(50)
    assert np.array_equal(predict_actions(agent), initial_actions)
    assert not np.array_equal(predict_actions(Agent.from_model(model)), initial_actions)


def test_from_model_rejects_normalized_model_without_env(tmp_path):
    model = train_on_pendulum()
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="no env that provides the statistics"):
        Agent.from_model(model.load(tmp_path / "model"))


@pytest.mark.parametrize("activation", [th.nn.Tanh, th.nn.ReLU])
def test_objective_gradient_in_numpy_matches_torch(activation):
    th.manual_seed(0)
    policy = ActorCriticPolicy(*SPACES, lambda _: 0.0, activation_fn=activation, ortho_init=False)
    agent = Agent(policy, ObservationNormalizer(np.arange(5.0) / 9, np.arange(1.0, 6.0), clip=0.8))
    observations = np.random.default_rng(0).normal(size=(7, 5))

    def compute_score(inputs):
        return agent.mean_action(inputs).square().sum(1) - 3 * agent.value(inputs)

    expected = agent.gradient(compute_score, observations)
    assert (np.abs(expected) < 1e-6).any(), "some observations must be clipped"
    actual = agent.gradient(AttackObjective(lambda actions: 2 * actions, -3.0), observations)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("policy_class", [ActorCriticPolicy, MlpPolicy])
def test_builtin_policy_is_evaluated_in_numpy(policy_class):
    assert all(Agent(policy_class(*SPACES, lambda _: 0.0)).policy_adapter.create_numpy_networks())


class NegatedInputMixin:
    def get_distribution(self, obs):
        return super().get_distribution(-obs)


class NegatedSb3Policy(NegatedInputMixin, ActorCriticPolicy):
    pass


class NegatedMlpPolicy(NegatedInputMixin, MlpPolicy):
    pass


@pytest.mark.parametrize("policy_class", [NegatedSb3Policy, NegatedMlpPolicy])
def test_agent_uses_overridden_get_distribution(policy_class):
    policy, observations = policy_class(*SPACES, lambda _: 0.0), np.eye(5)
    np.testing.assert_allclose(predict_actions(Agent(policy), observations), predict_actions(policy, observations))


@pytest.mark.parametrize("is_stack_outside", [True, False])
def test_predict_matches_model_for_stacked_dict_with_normalized_integers(is_stack_outside):
    base_env = make_vec_env(lambda: FilterObservation(DictEnv(), ["count", "position", "velocity"]), 2)
    venv = VecFrameStack(VecNormalize(base_env), 2) if is_stack_outside else VecNormalize(VecFrameStack(base_env, 2))
    model = A2C("MultiInputPolicy", venv, seed=0, policy_kwargs={"ortho_init": False}).learn(20)
    model.get_vec_normalize_env().training = False
    agent, observations, state = Agent.from_model(model), venv.reset(), None
    for _ in range(3):
        actual, state = agent.predict(base_env.buf_obs, state, deterministic=True)
        np.testing.assert_allclose(actual, model.predict(observations, deterministic=True)[0], atol=1e-6)
        observations = venv.step(actual)[0]
