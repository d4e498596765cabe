"""The behavior that the parameter adapters of all simulators have in common."""

import copy
import gc
import pickle
import weakref

import gymnasium as gym
import numpy as np
import pytest

from sb3_robust import DynamicsNoise
from sb3_robust.simulators import create_parameters
from tests.support.envs import CLASSIC_ENV_IDS, V5_ENV_IDS, collect_trajectory, sample_actions
from tests.support.noise_wrappers import make_scaled_env

PARAMETER_KINDS = {"mass", "friction", "damping", "gravity", "gain"}
INEFFECTIVE_KINDS = {
    "Swimmer-v5": {"friction", "damping", "gravity"},
    "InvertedPendulum-v5": {"friction"},
    "InvertedDoublePendulum-v5": {"friction"},
    "Reacher-v5": {"friction", "gravity"},
    "Pusher-v5": {"friction", "gravity"},
    "CartPole-v1": {"friction", "damping"},
    "Pendulum-v1": {"friction", "damping"},
}
COPY_FUNCTIONS = [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))]


def is_trajectory_changed(env_id, factors, clean_trajectory, n_steps):
    return not np.array_equal(collect_trajectory(make_scaled_env(env_id, factors), n_steps), clean_trajectory)


@pytest.mark.parametrize("env_id", V5_ENV_IDS + CLASSIC_ENV_IDS)
def test_effective_kind_changes_trajectory_unless_factor_is_one(env_id):
    clean_trajectory = collect_trajectory(gym.make(env_id), 60)
    for kind in sorted(PARAMETER_KINDS - INEFFECTIVE_KINDS.get(env_id, set())):
        for factor in (0.5, 1, 1.5):
            assert is_trajectory_changed(env_id, {kind: factor}, clean_trajectory, 60) == (factor != 1), (kind, factor)


@pytest.mark.parametrize("env_id", INEFFECTIVE_KINDS)
def test_ineffective_kind_is_rejected(env_id):
    for kind in sorted(INEFFECTIVE_KINDS[env_id]):
        with pytest.raises(ValueError, match=f"'{kind}' has no effect"):
            make_scaled_env(env_id, {kind: 0.5})


@pytest.mark.parametrize("env_id", ["Hopper-v5", "InvertedPendulum-v5", "Swimmer-v5", "Reacher-v5", *CLASSIC_ENV_IDS])
def test_each_effective_parameter_changes_trajectory(env_id):
    parameters = create_parameters(gym.make(env_id).unwrapped)
    clean_trajectory = collect_trajectory(gym.make(env_id), 150)
    effective_names = [name for name in parameters.names if parameters.has_effect(name)]
    assert len(effective_names) >= 4
    for name in effective_names:
        for factor in (0.5, 1.5):
            assert is_trajectory_changed(env_id, {name: factor}, clean_trajectory, 150), (name, factor)


@pytest.mark.parametrize(
    ("env_id", "name", "message"),
    [
        ("Hopper-v5", "mass:torsoo", "Did you mean 'mass:torso'"),
        ("CartPole-v1", "masspoel", "mass:cart, mass:pole"),
        ("Hopper-v5", "friction:torso", "has no effect"),
        ("Hopper-v5", "gain:torso", "has no effect"),
        ("Pusher-v5", "mass:goal", "Unknown parameter.*mass:object"),
    ],
)
def test_invalid_parameter_name_is_rejected(env_id, name, message):
    with pytest.raises(ValueError, match=message):
        make_scaled_env(env_id, {name: 2})


@pytest.mark.parametrize("env_id", ["Hopper-v5", "Pendulum-v1"])
def test_halving_gain_equals_halving_action(env_id):
    scaled_env, clean_env = make_scaled_env(env_id, {"gain": 0.5}), gym.make(env_id)
    for env in (scaled_env, clean_env):
        env.reset(seed=0)
    for action in sample_actions(clean_env, 10):
        np.testing.assert_allclose(scaled_env.step(action)[0], clean_env.step(action / 2)[0], atol=1e-6)


@pytest.mark.parametrize("env_id", ["InvertedPendulum-v5", "CartPole-v1"])
def test_separate_stacks_around_one_env_scale_nominal_values(env_id):
    def assert_same_trajectory(env, expected_env):
        np.testing.assert_array_equal(collect_trajectory(env), collect_trajectory(expected_env))

    shared_env = gym.make(env_id)
    first_stack = DynamicsNoise(shared_env, {"gravity": (2, 2)})
    for factor in (0.5, 1.0, 1.5):
        stack = DynamicsNoise(shared_env, {"mass:pole": (factor, factor)})
        assert_same_trajectory(stack, make_scaled_env(env_id, {"mass:pole": factor}))
    assert_same_trajectory(first_stack, make_scaled_env(env_id, {"gravity": 2}))
    first_stack.close()
    assert_same_trajectory(shared_env, gym.make(env_id))


@pytest.mark.parametrize("copy_env", COPY_FUNCTIONS)
def test_copied_stack_reverts_factors_of_separate_stack(copy_env):
    shared_env = gym.make("CartPole-v1")
    mass_stack, gravity_stack = (DynamicsNoise(shared_env, {name: (2, 2)}) for name in ("mass:pole", "gravity"))
    mass_stack.reset()
    gravity_stack.reset()
    copied_stack = copy_env(mass_stack)
    copied_stack.reset()
    assert (copied_stack.unwrapped.masspole, copied_stack.unwrapped.gravity) == (0.2, 9.8)
    assert (shared_env.unwrapped.masspole, shared_env.unwrapped.gravity) == (0.1, 19.6)


@pytest.mark.parametrize("env_id", ["InvertedPendulum-v5", "CartPole-v1"])
def test_scaled_env_is_garbage_collected(env_id):
    env = make_scaled_env(env_id, {"gravity": 2})
    env.reset()
    weak_reference = weakref.ref(env.unwrapped)
    del env
    gc.collect()
    assert weak_reference() is None
