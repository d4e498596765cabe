import gymnasium as gym
import numpy as np
import pytest

from sb3_robust import ActionDelay, ActuatorFaultFamily, DynamicsNoise
from sb3_robust.families import get_family
from tests.support.builtin_envs import make_builtin_env
from tests.support.envs import sample_actions


class EchoEnv(gym.Env):
    """The observation is the action that the env received."""

    def __init__(self, low=(-1, -1, -1), high=(1, 1, 1)):
        self.observation_space = self.action_space = gym.spaces.Box(np.float32(low), np.float32(high))

    def reset(self, *, seed=None, options=None):
        return self.action_space.low, {}

    def step(self, action):
        return action, 0.0, False, False, {}


def create_family(settings, env=None, **kwargs):
    env = env or EchoEnv()
    return ActuatorFaultFamily(env, [settings], [{"gains": np.full(env.action_space.shape, 7)}], **kwargs)


@pytest.mark.parametrize(
    ("settings", "bounds", "action", "expected"),
    [
        ({"gains": [-1, 0, 0.5]}, (), [0.2, 0.4, 0.6], [-0.2, 0, 0.3]),
        ({"gains": [3, 0.5, 1]}, (), [0.5, 4.0, 0.6], [1, 0.5, 0.6]),
        ({"gains": [0.5, 0.5, 0.5]}, (), [1, 0, -1], [0.5, 0, -0.5]),
        ({"degrees": 90}, (), [0.2, 0.4, 0.6], [-0.4, 0.2, 0.6]),
        ({"degrees": 90, "gains": [0, 1, 1]}, (), [0.2, 0.4, 0.6], [0, 0.2, 0.6]),
        ({"degrees": 30}, ([-1] * 4, [1] * 4), [1.0, 0, 0, 0], [0.75**0.5, 0, 0.5, 0]),
        ({"gains": [-1, 0]}, ([0, 0], [1, 4]), [0.25, 1.0], [0.75, 2]),
        ({"degrees": 90}, ([0, -10], [2, 10]), [1.5, 2.0], [0.8, 5]),
    ],
)
def test_env_receives_faulty_action(settings, bounds, action, expected):
    env = create_family(settings, EchoEnv(*bounds))
    env.reset(seed=0)
    original_action = np.array(action)
    np.testing.assert_allclose(env.step(original_action)[0], expected, atol=1e-12)
    assert original_action.tolist() == action


@pytest.mark.parametrize("name", ["HalfCheetahRotation", "HalfCheetahInversion"])
def test_first_member_is_bit_identical_to_gymnasium_env(name):
    env, reference_env = make_builtin_env(name, member=0), gym.make("HalfCheetah-v5")
    np.testing.assert_array_equal(env.reset(seed=0)[0], reference_env.reset(seed=0)[0])
    for action in sample_actions(env, 10):
        np.testing.assert_equal(env.step(2 * action)[:2], reference_env.step(2 * action)[:2])


@pytest.mark.parametrize(
    "wrap_env", [lambda env: env, lambda env: ActionDelay(env, 0), lambda env: DynamicsNoise(env, {"mass": (1, 2)})]
)
def test_fault_starts_at_onset_step_of_each_episode(wrap_env):
    env = wrap_env(create_family({"gains": [-1, 1, 1]}, gym.make("Hopper-v5"), onset_step=2))
    for seed in (0, None):
        env.reset(seed=seed)
        controls = []
        for _ in range(4):
            env.step(np.full(3, 0.5, np.float32))
            controls.append(env.unwrapped.data.ctrl[0])
        assert controls == [0.5, 0.5, -0.5, -0.5]


@pytest.mark.parametrize(
    ("held_out", "expected_degrees"),
    [("interleaved", [36, 108, 180, 252, 324]), ("quarter", [270, 288, 306, 324, 342])],
)
def test_rotation_family_holds_out_five_of_twenty_angles(held_out, expected_degrees):
    family = get_family(make_builtin_env("HalfCheetahRotation", held_out=held_out))
    degrees = [settings["degrees"] for settings in family.settings]
    assert sorted(degrees) == list(range(0, 360, 18))
    assert [degrees[member] for member in family.test] == expected_degrees


def test_training_members_invert_actuators_independently_in_half_of_envs():
    family = get_family(make_builtin_env("HalfCheetahInversion"))
    gains = np.array([[1, *family.settings[member]["gains"]] for member in family.train])
    np.testing.assert_array_equal(gains.T @ gains, 16 * np.eye(7))


def test_spec_recreates_env():
    env = gym.make(make_builtin_env("HalfCheetahRotation", held_out="quarter", member=17).spec)
    assert get_family(env).format_member(get_family(env).fixed_member) == "degrees=306.0"


@pytest.mark.parametrize(
    ("create_env", "message"),
    [
        (lambda: create_family({"gain": [1, 1, 1]}), "Did you mean 'gains'"),
        (lambda: create_family({"gains": -1}), r"one factor per actuator \(3\), got -1"),
        (lambda: create_family({"gains": [1, np.nan, 1]}), "gains must be a finite number"),
        (lambda: create_family({"degrees": 90}, EchoEnv([-1], [1])), "at least 2 actuators, got 1"),
        (lambda: create_family({}, EchoEnv([-np.inf], [1])), "bounded, flat Box"),
        (lambda: create_family({}, onset_step=-1), "onset_step must be"),
        (lambda: ActuatorFaultFamily(EchoEnv(), [{}], [{"degrees": 360}]), "must be disjoint"),
        (lambda: make_builtin_env("HalfCheetahRotation", held_out="quater"), "Did you mean 'quarter'"),
    ],
)
def test_invalid_argument_raises_value_error(create_env, message):
    with pytest.raises(ValueError, match=message):
        create_env()
