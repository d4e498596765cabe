import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_robust import BatchVecEnv, ObservationActionHistory


@pytest.mark.parametrize("vec_env_class", [DummyVecEnv, BatchVecEnv])
@pytest.mark.parametrize("history_length", [1, 3])
def test_observation_lists_previous_observations_and_clipped_actions(vec_env_class, history_length):
    def make_env():
        return ObservationActionHistory(gym.make("Hopper-v5", max_episode_steps=5), history_length)

    env = make_vec_env(make_env, 2, seed=0, vec_env_cls=vec_env_class)
    observation, steps = env.reset()[1], []
    for actions in np.random.default_rng(0).uniform(-2, 2, (12, 2, 3)).astype(np.float32):
        steps.insert(0, np.concatenate([observation[:11], actions[1].clip(-1, 1)]))
        observations, _, dones, _ = env.step(actions)
        observation, steps = observations[1], [] if dones[1] else steps
        expected = np.concatenate([*steps, np.zeros(14 * history_length)])[: 14 * history_length]
        np.testing.assert_array_equal(observation[11:], expected)


def test_discrete_action_space_raises_value_error():
    with pytest.raises(ValueError, match=r"requires flat Box spaces of floats, got (?s:.*) action_space=Discrete"):
        ObservationActionHistory(gym.make("CartPole-v1"), 2)
