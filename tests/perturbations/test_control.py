from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env

from sb3_robust import DynamicsNoise, ObservationNoise, ProcessNoise, connect
from sb3_robust.perturbations import configure_noise
from tests.support.agents import make_agent


@pytest.fixture
def attacked_env():
    return ProcessNoise(gym.make("Hopper-v5"), 0.1, attack="arpl", units="normalized")


@pytest.mark.parametrize(
    "wrapper",
    [
        partial(ProcessNoise, epsilon=0.1, probability=1e-9, attack="arpl"),
        partial(ProcessNoise, epsilon=0.1, units="normalized"),
        partial(ObservationNoise, epsilon=0.1, attack="critic"),
        partial(DynamicsNoise, parameters={"mass": (0.5, 2)}, attack="arpl", epsilon=0.1, observe_parameters=True),
    ],
)
def test_first_step_without_connected_agent_raises_runtime_error(wrapper):
    env = wrapper(gym.make("Pendulum-v1"))
    env.reset(seed=0)
    with pytest.raises(RuntimeError, match="AdversaryCallback"):
        env.step(np.zeros(1))


def test_connect_rejects_agent_without_statistics(attacked_env):
    with pytest.raises(ValueError, match="no observation statistics"):
        connect(attacked_env, make_agent(attacked_env, normalized=False))


def test_connect_rejects_agent_with_different_observation_shape(attacked_env):
    with pytest.raises(ValueError, match=r"shape \(11,\)"):
        connect(attacked_env, make_agent(gym.make("Pendulum-v1")))


def test_connect_rejects_env_without_noise():
    env = gym.make("Hopper-v5")
    with pytest.raises(ValueError, match="env must have a noise wrapper"):
        connect(env, make_agent(env))


def test_configure_noise_changes_selected_kind_in_all_envs():
    venv = make_vec_env("CartPole-v1", 2, wrapper_class=lambda env: ObservationNoise(ProcessNoise(env, 0.1), 0.1))
    configure_noise(venv, kind="process", epsilon=0.2)
    assert [(env.epsilon, env.env.epsilon) for env in venv.envs] == [(0.1, 0.2)] * 2
