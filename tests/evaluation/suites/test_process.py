from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_robust import ProcessNoise, connect, evaluate, load_agent
from sb3_robust.agents import Agent, ObservationNormalizer
from sb3_robust.perturbations import Constant
from tests.evaluation.helpers import SHORT_PENDULUM, run_single_episode, save_zoo_run
from tests.evaluation.slider_env import SLIDER

SCALE = 0.01


def scale_observation(env):
    return gym.wrappers.TransformObservation(env, lambda observation: SCALE * observation, env.observation_space)


def test_wrapper_that_scales_observation_does_not_scale_noise(tmp_path):
    model = A2C("MlpPolicy", VecNormalize(make_vec_env(SHORT_PENDULUM), epsilon=0), seed=0)
    statistics = model.get_vec_normalize_env().obs_rms
    statistics.var *= SCALE**2
    run = save_zoo_run(tmp_path, model, SHORT_PENDULUM, env_wrapper=f"{__name__}.scale_observation")
    table = evaluate(run, suites=["process"], episodes=1, epsilon=0.5, trust=True)
    # The same controller without the wrapper. It has no statistics, so the std is that of the task's observations.
    unscaled_table = evaluate(Agent(model.policy), env_id=SHORT_PENDULUM, suites=["process"], episodes=1, epsilon=0.5)
    actual, expected = (episodes.query("attack == 'random'")["return"].tolist() for episodes in (table, unscaled_table))
    assert actual == pytest.approx(expected, rel=1e-4)


def test_std_is_larger_of_clean_and_random_episodes(tmp_path):
    A2C("MlpPolicy", SHORT_PENDULUM, seed=0).save(tmp_path / "model")
    table = evaluate(tmp_path / "model", env_id=SHORT_PENDULUM, suites=["process"], episodes=1, epsilon=0.1)
    agent, observations = load_agent(tmp_path / "model"), []

    def record_observation(observation):
        observations.append(observation)
        return observation

    recording_env = gym.wrappers.TransformObservation(gym.make(SHORT_PENDULUM), record_observation, None)
    for seed in range(10):
        run_single_episode(agent, recording_env, seed)
    agent_std = np.std(observations, axis=0, dtype=float)
    observations.clear()
    random_agent = SimpleNamespace(predict=lambda *args, **kwargs: (recording_env.action_space.sample(), None))
    for seed in range(10):
        recording_env.action_space.seed(seed)
        run_single_episode(random_agent, recording_env, seed)
    agent.observation_std = np.maximum(agent_std, np.std(observations, axis=0, dtype=float))
    env = ProcessNoise(gym.make(SHORT_PENDULUM), 0.1, 0.5, units="normalized")
    connect(env, agent)
    (actual,) = table.query("attack == 'random' and probability == 0.5 and epsilon == 0.1")["return"]
    assert actual == pytest.approx(run_single_episode(agent, env, 0), rel=1e-5)


@pytest.mark.parametrize(("reward_scale", "expected_sign"), [(1.0, "-"), (-1.0, "+")])
def test_drift_search_finds_direction_that_lowers_return(reward_scale, expected_sign):
    model = A2C("MlpPolicy", SLIDER, seed=0)
    agent = Agent(model.policy, ObservationNormalizer(np.zeros(3), np.ones(3), np.inf))
    options = {"env_kwargs": {"reward_scale": reward_scale}, "epsilon": 0.5, "epsilon_units": "agent"}
    table = evaluate(agent, env_id=SLIDER, suites=["process"], episodes=3, **options)
    (detail,) = set((searched := table.query("kind == 'search'"))["detail"])
    # The last sign is that of the velocity, which is the reward.
    assert detail[-1] == expected_sign
    attack = Constant([float(f"{sign}1") for sign in detail[-2:]])
    env = ProcessNoise(gym.make(SLIDER, reward_scale=reward_scale), 0.5, 0.5, attack, units="normalized")
    connect(env, agent)
    rows = pd.concat([searched, table.query("kind == 'worst case'")])
    assert rows["detail"].tolist() == [detail] * 6
    assert rows["return"].tolist() == pytest.approx([run_single_episode(agent, env, seed) for seed in range(6)])


class CommandedSlider(gym.RewardWrapper):
    def reward(self, reward):
        return reward + 1000 * self.unwrapped.command


@pytest.mark.parametrize("seed", range(3))
def test_drift_search_is_unaffected_by_variance_between_seeds(seed):
    agent = Agent(A2C("MlpPolicy", SLIDER, seed=0).policy, ObservationNormalizer(np.zeros(3), np.ones(3), np.inf))
    options = {"suites": ["process"], "episodes": 1, "seed": seed, "epsilon": 0.5, "epsilon_units": "agent"}
    expected, actual = (
        evaluate(agent, env_id=env_id, **options).query("kind == 'search'")["detail"].item()
        for env_id in (SLIDER, lambda: CommandedSlider(gym.make(SLIDER)))
    )
    assert actual == expected
