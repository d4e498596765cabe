"""Batched wrapper stacks give the same results as in ``DummyVecEnv``."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_robust import Agent, BatchVecEnv, DynamicsNoise, ObservationNoise, ProcessNoise, Push, connect
from sb3_robust.simulators.batching import BatchableWrapper
from tests.support.agents import make_agent
from tests.support.envs import sample_actions
from tests.support.noise_strategies import DETERMINISTIC_SETTINGS, ENV_IDS, WRAPPER_STACKS
from tests.support.noise_wrappers import FAULT_WRAPPERS, add_dynamics_noise, apply_wrappers
from tests.support.parity import assert_same_trajectories, make_vec_env_pair


@DETERMINISTIC_SETTINGS
@given(ENV_IDS, WRAPPER_STACKS, st.integers(1, 4))
def test_generated_stack_matches_dummy_vec_env(env_id, wrappers, n_envs):
    reference_env, batched_env = make_vec_env_pair(
        env_id, partial(apply_wrappers, wrappers), n_envs, max_episode_steps=12
    )
    assert_same_trajectories(reference_env, batched_env, n_steps=30)
    assert batched_env.is_batched


@pytest.mark.parametrize("env_id", ["Hopper-v5", "Ant-v5", "sb3_robust/Walker2dWind-v0", "sb3_robust/AntWind-v0"])
def test_stack_of_all_faults_matches_dummy_vec_env(env_id):
    wrappers = [
        partial(ProcessNoise, epsilon=0.01, probability=0.3),
        *(partial(wrapper, magnitude=1) for wrapper in FAULT_WRAPPERS.values()),
        partial(gym.wrappers.DelayObservation, delay=1),
    ]
    reference_env, batched_env = make_vec_env_pair(env_id, partial(apply_wrappers, wrappers), max_episode_steps=15)
    np.testing.assert_array_equal(batched_env.reset(), reference_env.reset())
    for step_index, actions in enumerate(np.reshape(sample_actions(reference_env, 120), (40, 3, -1))):
        original_actions = actions.copy()
        *expected_arrays, expected_infos = reference_env.step(actions)
        *actual_arrays, actual_infos = batched_env.step(actions)
        np.testing.assert_array_equal(actions, original_actions)
        np.testing.assert_equal(actual_arrays, expected_arrays)
        assert [info.keys() for info in actual_infos] == [info.keys() for info in expected_infos]
        if step_index % 7 == 0:
            # `get_attr` copies the batched state to the envs and back, possibly during a push.
            batched_env.get_attr("spec")
    assert batched_env.is_batched


@pytest.mark.parametrize("subclass_position", ["inner", "outer"])
@pytest.mark.parametrize("env_id", ["Hopper-v5", "Reacher-v5", "sb3_robust/AntWind-v0"])
@pytest.mark.parametrize(
    ("base_class", "settings"),
    [
        (ProcessNoise, {"epsilon": 0.01, "probability": 0.5}),
        (DynamicsNoise, {"parameters": {"gain": (0.5, 1.5)}, "probability": 0.5}),
    ],
)
def test_subclass_stacked_with_vectorized_force_matches_dummy_vec_env(base_class, settings, env_id, subclass_position):
    class CustomNoise(base_class):
        def __init__(self, env):
            super().__init__(env, **settings)

    def add_push(env):
        return Push(env, env.unwrapped.model.body(2).name, 5.0, probability=0.5)

    wrappers = [CustomNoise, add_push] if subclass_position == "inner" else [add_push, CustomNoise]
    reference_env, batched_env = make_vec_env_pair(env_id, partial(apply_wrappers, wrappers), max_episode_steps=8)
    assert_same_trajectories(reference_env, batched_env, n_steps=12)
    assert batched_env.is_batched


def test_per_env_settings_and_wrapper_order_match_dummy_vec_env():
    def make_env(epsilon, max_episode_steps, observed):
        env = ProcessNoise(gym.make("Hopper-v5"), epsilon, probability=0.5, observed=observed)
        return Monitor(gym.wrappers.TimeLimit(env, max_episode_steps), info_keywords=("x_position",))

    env_fns = [partial(make_env, 0.0, 9, True), partial(make_env, 0.01, 5, False), partial(make_env, 0.05, 50, True)]
    reference_env, batched_env = DummyVecEnv(env_fns), BatchVecEnv(env_fns)
    for venv in (reference_env, batched_env):
        venv.seed(0)
    assert_same_trajectories(reference_env, batched_env)
    assert batched_env.is_batched


@pytest.mark.parametrize(
    "wrapper",
    [
        partial(ProcessNoise, epsilon=0.01, probability=0.6, attack="arpl-gradient", units="normalized"),
        partial(ProcessNoise, epsilon=0.01, attack="critic"),
        partial(ObservationNoise, epsilon=0.01, probability=0.6, attack="arpl"),
        partial(add_dynamics_noise, probability=0.6, attack="arpl-gradient", epsilon=1.0),
    ],
)
@pytest.mark.parametrize("env_id", ["Hopper-v5", "Ant-v5", "Reacher-v5"])
def test_gradient_attack_matches_dummy_vec_env_within_float32_tolerance(env_id, wrapper):
    reference_env, batched_env = make_vec_env_pair(env_id, wrapper)
    agent = make_agent(reference_env)
    for venv in (reference_env, batched_env):
        connect(venv, agent)
    np.testing.assert_allclose(batched_env.reset(), reference_env.reset(), atol=1e-6)
    actions = np.full((3, *reference_env.action_space.shape), 0.3)
    for _ in range(6):
        np.testing.assert_allclose(batched_env.step(actions)[0], reference_env.step(actions)[0], atol=1e-5)


def test_attack_computes_one_gradient_for_all_envs(monkeypatch):
    venv = BatchVecEnv([lambda: ProcessNoise(gym.make("Hopper-v5"), 0.01, attack="arpl")] * 8)
    connect(venv, make_agent(venv))
    venv.reset()
    batch_sizes, compute_gradient = [], Agent.gradient

    def record_batch_size(agent, score, observations):
        batch_sizes.append(len(observations))
        return compute_gradient(agent, score, observations)

    monkeypatch.setattr(Agent, "gradient", record_batch_size)
    venv.step(np.zeros((8, 3)))
    assert batch_sizes == [8]


class MassOverwrite(BatchableWrapper):
    @classmethod
    def step_batch(cls, wrappers, step_wrapped_envs, context, actions):
        for wrapper in wrappers:
            wrapper.unwrapped.model.body_mass[1] = 5.0
        return step_wrapped_envs(actions)


@pytest.mark.parametrize("env_id", ["Hopper-v5", "Ant-v5"])
def test_inner_wrapper_that_overwrites_perturbed_parameter_in_vectorized_task_is_rejected(env_id):
    venv = BatchVecEnv([lambda: DynamicsNoise(MassOverwrite(gym.make(env_id)), {"mass": (1.2, 1.5)})])
    venv.reset()
    venv.step(actions := np.zeros((1, *venv.action_space.shape)))
    with pytest.raises(RuntimeError, match="overwrote the perturbed parameters"):
        venv.step(actions)
