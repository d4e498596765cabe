import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger

from sb3_robust import PPO
from tests.support.random_env import RandomEnv

ACTION_SPACES = [
    spaces.Box(-1, 1, (3,)),
    spaces.Box(-1, 1, (1,), np.float64),
    spaces.Box(-1, 1, (2, 2)),
    spaces.Discrete(4),
    spaces.MultiDiscrete([2, 1, 5]),
    spaces.MultiBinary(3),
]
DICT_SPACE = spaces.Dict([("velocity", spaces.Box(-2, 2, (3,))), ("mode", spaces.Discrete(3))])
OBSERVATION_SPACES = [
    spaces.Box(-2, 2, (5,)),
    spaces.Box(-2, 2, (2, 3), np.float64),
    spaces.Discrete(5),
    spaces.MultiDiscrete([2, 3]),
    spaces.MultiBinary(4),
    DICT_SPACE,
]
#: The reference implementation, and the implementation under test.
ALGORITHMS = sb3.PPO, PPO


def create_model(algorithm=PPO, policy="MlpPolicy", env=None, env_kwargs=None, **kwargs):
    env = env or make_vec_env(RandomEnv, 3, env_kwargs=env_kwargs)
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else policy
    defaults = {"n_steps": 8, "batch_size": 12, "n_epochs": 2, "seed": 0, "device": "cpu"}
    model = algorithm(policy, env, **defaults | kwargs)
    model.set_logger(Logger(None, []))
    return model


def assert_models_close(model, expected_model):
    """Compare the weights, Adam's state and the values that the last update logged."""
    th.testing.assert_close(model.policy.state_dict(), expected_model.policy.state_dict(), rtol=1e-4, atol=2e-5)
    state, expected_state = (each.policy.optimizer.state_dict()["state"] for each in (model, expected_model))
    th.testing.assert_close(state, expected_state, rtol=1e-3, atol=1e-5)
    expected_values = pytest.approx(dict(expected_model.logger.name_to_value), rel=1e-4, abs=1e-5)
    assert dict(model.logger.name_to_value) == expected_values
    assert model.logger.name_to_excluded == expected_model.logger.name_to_excluded
