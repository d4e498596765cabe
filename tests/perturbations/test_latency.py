import gymnasium as gym
import mujoco
import numpy as np
import pytest

from sb3_robust import ActionDelay, ObservationNoise, ProcessNoise, SensorDelay, Wind
from tests.support.xml_envs import SLIDER_XML, DictLegEnv, HistoryLegEnv, LegEnv, PlainEnv, TorqueLegEnv, run_steps

ACTIONS = np.random.default_rng(0).uniform(-1, 1, (6, 2)).astype(np.float32)
TIMESTEP = 0.002


def simulate_physics_steps(env, controls):
    """Return the observation of ``env`` after each physics step, starting with the initial observation."""
    observations = [env.reset(seed=0)[0]]
    for control in controls:
        env.data.ctrl[:] = control
        mujoco.mj_step(env.model, env.data)
        observations.append(env._get_obs())
    return np.array(observations)


@pytest.mark.parametrize("n_physics_steps", [0, 1, 7, 10, 23])
def test_action_delay_in_seconds_shifts_controls_by_physics_steps(n_physics_steps):
    controls = ACTIONS.repeat(10, axis=0)[np.maximum(np.arange(60) - n_physics_steps, 0)]
    expected = simulate_physics_steps(LegEnv(), controls)[::10]
    env = ActionDelay(LegEnv(), n_physics_steps * TIMESTEP, units="seconds")
    actual = np.array(run_steps(env, ACTIONS))
    np.testing.assert_array_equal(actual[:, :-2], expected[:, :-2])
    # The env observes the action that the agent chose, and not the delayed one.
    np.testing.assert_array_equal(actual[1:, -2:], ACTIONS)
    np.testing.assert_array_equal(env.unwrapped.data.ctrl, ACTIONS[-1])


@pytest.mark.parametrize("n_physics_steps", [0, 1, 7, 10, 23])
def test_sensor_delay_in_seconds_returns_observation_of_earlier_physics_step(n_physics_steps):
    observations = simulate_physics_steps(LegEnv(), ACTIONS.repeat(10, axis=0))
    expected = observations[np.maximum(np.arange(0, 61, 10) - n_physics_steps, 0)]
    env = SensorDelay(LegEnv(), n_physics_steps * TIMESTEP, units="seconds", mask=np.arange(13) < 11)
    actual = np.array(run_steps(env, ACTIONS))
    np.testing.assert_array_equal(actual[:, :-2], expected[:, :-2])
    np.testing.assert_array_equal(actual[1:, -2:], ACTIONS)


def test_sensor_delay_applies_only_to_masked_keys():
    clean_observations = run_steps(DictLegEnv(), ACTIONS)
    observations = run_steps(SensorDelay(DictLegEnv(), 1, mask={"imu": True}), ACTIONS)
    for step_index, observation in enumerate(observations):
        expected = clean_observations[step_index] | {"imu": clean_observations[max(step_index - 1, 0)]["imu"]}
        np.testing.assert_equal(observation, expected)


@pytest.mark.parametrize(
    ("delay", "units", "expected"),
    [((0, 2), "steps", [0, 1, 2]), ((0.004, 0.01), "seconds", [0.004, 0.006, 0.008, 0.01])],
)
def test_each_episode_samples_and_applies_its_delay(delay, units, expected):
    env, delays = ActionDelay(PlainEnv(), delay, units=units), []
    for seed in range(30):
        velocity = run_steps(env, [[0.0], [1.0], [1.0], [1.0]], seed)[-1][1]
        delays.append(env.current_delay)
        # A force of 1 N acts on 2 kg for three steps minus the delay.
        assert velocity == pytest.approx((0.06 - env.current_delay * (0.02 if units == "steps" else 1)) / 2)
    assert sorted(set(delays)) == pytest.approx(expected)


def test_whole_steps_in_seconds_work_without_mujoco():
    actions = np.linspace(-1, 1, 5)[:, None]
    expected = run_steps(ActionDelay(gym.make("Pendulum-v1"), 2), actions)
    np.testing.assert_array_equal(run_steps(ActionDelay(gym.make("Pendulum-v1"), 0.1, "seconds"), actions), expected)


@pytest.mark.parametrize(
    ("create_env", "message"),
    [
        (
            lambda: ActionDelay(gym.make("Pendulum-v1"), 0.02, "seconds"),
            r"multiple .* 0\.05 s, because it is not a MuJoCo",
        ),
        (lambda: ActionDelay(TorqueLegEnv(), 0.01, "seconds"), "computes the controls from the state"),
        (lambda: SensorDelay(HistoryLegEnv(), 0.01, "seconds"), "keeps a history"),
        (lambda: SensorDelay(ObservationNoise(LegEnv(), 0.1), 0.01, "seconds"), "applied after another wrapper"),
        (lambda: ActionDelay(LegEnv(), 0.0005, "seconds"), r"round to a physics step, 0\.002 s"),
        (lambda: ActionDelay(gym.make("Taxi-v4"), 0.1, "seconds"), "requires the attribute dt"),
        (lambda: ActionDelay(LegEnv(), (2, 1)), "low <= high"),
        (lambda: ProcessNoise(SensorDelay(LegEnv(), 1), 0.1), "Apply ProcessNoise first"),
    ],
)
def test_delay_that_cannot_be_applied_is_rejected(create_env, message):
    with pytest.raises(ValueError, match=message):
        create_env()


def test_sensor_delay_in_physics_steps_rejects_inner_observation_wrapper():
    env = SensorDelay(gym.wrappers.TransformObservation(LegEnv(), np.negative, None), 0.01, "seconds")
    with pytest.raises(ValueError, match="TransformObservation changes the observation"):
        env.reset()


def test_mean_delay_is_proportional_to_magnitude_scale():
    env = ActionDelay(gym.make("CartPole-v1"), 1)
    env.magnitude_scale = 0.25
    delays = []
    for seed in range(400):
        env.reset(seed=seed)
        delays.append(env.current_delay)
    assert np.mean(delays) == pytest.approx(0.25, abs=0.06)
    env.magnitude_scale = 1.0
    assert env.current_delay == 1


class RepeatAction(gym.Wrapper):
    def step(self, action):
        return [self.env.step(action) for _ in range(3)][-1]


@pytest.mark.parametrize(
    ("wrap_env", "expected_duration"),
    [(RepeatAction, 0.18 - 0.026), (lambda env: ActionDelay(env, 0.004, units="seconds"), 0.06 - 0.03)],
)
def test_action_delay_in_seconds_composes_with_inner_wrappers(wrap_env, expected_duration):
    env = ActionDelay(wrap_env(PlainEnv()), 0.026, units="seconds")
    velocity = run_steps(env, [[0], [1], [1], [1]])[-1][1]
    assert velocity == pytest.approx(expected_duration / 2)


@pytest.mark.parametrize(
    ("wrapper_class", "env_class"), [(SensorDelay, LegEnv), (SensorDelay, HistoryLegEnv), (ActionDelay, TorqueLegEnv)]
)
def test_delay_in_seconds_rejects_inner_action_repeat_that_it_cannot_resolve(wrapper_class, env_class):
    with pytest.raises(ValueError, match=r"Apply (it before|\w+Delay first)"):
        run_steps(wrapper_class(RepeatAction(env_class()), 0.02, units="seconds"), ACTIONS)


class ForwardSliderEnv(PlainEnv):
    """Calls ``mj_forward`` after the physics. Observes the state, a velocimeter and an accelerometer."""

    def __init__(self):
        sensors = '<sensor><velocimeter site="imu"/><accelerometer site="imu"/></sensor></mujoco>'
        super().__init__(SLIDER_XML.replace("<geom", '<site name="imu"/><geom').replace("</mujoco>", sensors))

    def simulate(self, action):
        super().simulate(action)
        mujoco.mj_forward(self.model, self.data)


def test_forward_after_physics_uses_delayed_controls():
    observations = run_steps(ActionDelay(ForwardSliderEnv(), 0.024, units="seconds"), [[0], [1], [1]])
    assert [observation[5] for observation in observations] == [0, 0, 0, 0.5]


@pytest.mark.parametrize("is_wind_outside", [False, True])
@pytest.mark.parametrize("n_delay_steps", [0, 3])
def test_forward_after_physics_includes_forces_and_has_no_lag(n_delay_steps, is_wind_outside):
    env = ForwardSliderEnv() if is_wind_outside else Wind(ForwardSliderEnv(), "cart", 2)
    env = SensorDelay(env, n_delay_steps * TIMESTEP, units="seconds")
    observation = run_steps(Wind(env, "cart", 2) if is_wind_outside else env, [[0]])[-1]
    assert observation[1] != 0
    assert observation[2] == observation[1]
    assert observation[5] == pytest.approx(observation[1] / ((10 - n_delay_steps) * TIMESTEP))


def test_sensor_delay_does_not_change_effect_of_forces():
    envs = [Wind(LegEnv(), "base", 20), SensorDelay(Wind(LegEnv(), "base", 20), 3 * TIMESTEP, units="seconds")]
    for env in envs:
        run_steps(env, ACTIONS)
    np.testing.assert_array_equal(*(env.unwrapped.data.qpos for env in envs))
