import gc
import weakref

import gymnasium as gym
import pytest

from sb3_robust.evaluation import EvaluationConfig, run_suites
from sb3_robust.evaluation.entries import create_entries
from tests.support.agents import make_agent


@pytest.fixture
def _disable_garbage_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("_disable_garbage_collector")
@pytest.mark.parametrize("env_id", ["Hopper-v5", "Pendulum-v1"])
def test_finished_envs_are_released_without_garbage_collector(env_id):
    live_envs = weakref.WeakSet()

    def make_env():
        env = gym.make(env_id, max_episode_steps=2)
        live_envs.add(env.unwrapped)
        return env

    entries = create_entries(make_agent(gym.make(env_id)), make_env)
    run_suites(entries, EvaluationConfig(episodes=1, budget_only=True), None, 1)
    assert len(live_envs) == 0
