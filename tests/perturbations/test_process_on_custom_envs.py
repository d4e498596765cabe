"""``ProcessNoise`` on models and observations that Gymnasium's tasks do not have."""

import copy
import itertools
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import pytest

from sb3_robust import DynamicsNoise, ProcessNoise
from sb3_robust.common.spaces import flatten_observation
from sb3_robust.simulators import SINGLE_ENV_INDEX, create_simulator
from tests.support.xml_envs import LEG_ENV_CLASSES, HistoryLegEnv, LegEnv, PlainEnv, run_steps

ARM_XML = """
<mujoco>
  <worldbody><body><joint name="joint" {}/><geom size="0.1" pos="0 0 -0.3"/><site name="tip"/></body></worldbody>
  <actuator><motor joint="joint"/></actuator>
  {}
</mujoco>
"""
ACTIONS = np.random.default_rng(0).uniform(-0.5, 0.5, (5, 2))


@pytest.mark.parametrize("env_class", LEG_ENV_CLASSES)
def test_noise_moves_every_robot_coordinate_except_horizontal_position(env_class):
    clean_env, noisy_env = env_class(), ProcessNoise(env_class(), 0.01)
    for env in (clean_env, noisy_env):
        run_steps(env, ACTIONS[:1])
    data = noisy_env.unwrapped.data
    # The first 7 positions and 6 velocities belong to the crate.
    assert np.flatnonzero(data.qpos != clean_env.data.qpos).tolist() == list(range(9, 16))
    assert np.flatnonzero(data.qvel != clean_env.data.qvel).tolist() == list(range(6, 14))


@pytest.mark.parametrize("integrator", ["Euler", "RK4", "implicitfast"])
@pytest.mark.parametrize("env_class", LEG_ENV_CLASSES[:3])
def test_negligible_noise_changes_neither_observations_nor_rewards(env_class, integrator):
    clean_env, noisy_env = env_class(integrator), ProcessNoise(env_class(integrator), 1e-12)
    for env in (clean_env, noisy_env):
        env.reset(seed=0)
    for action in ACTIONS:
        expected, actual = clean_env.step(action), noisy_env.step(action)
        np.testing.assert_allclose(flatten_observation(actual[0]), flatten_observation(expected[0]), atol=1e-7)
        assert actual[1] == pytest.approx(expected[1], abs=1e-9)


@pytest.mark.parametrize("integrator", ["Euler", "RK4", "implicitfast"])
def test_negligible_noise_preserves_forward_reward_of_ant(integrator, tmp_path):
    path = tmp_path / "ant.xml"
    path.write_text(Path(gym.make("Ant-v5").unwrapped.fullpath).read_text().replace("RK4", integrator))
    env = ProcessNoise(gym.make("Ant-v5", xml_file=str(path), reset_noise_scale=0.0), 1e-12)
    env.reset(seed=0)
    ant = env.unwrapped
    ant.model.opt.gravity[:] = 0.0
    ant.set_state(np.array([0, 0, 1, 1, 0, 0, 0, 0, 1, 0, -1, 0, -1, 0, 1.0]), np.eye(ant.model.nv)[0])
    speeds = [env.step(np.zeros(8))[4]["reward_forward"] for _ in range(5)]
    assert speeds[1:] == pytest.approx([1.0] * 4)


def test_position_and_velocity_sensors_show_moved_state():
    sensors = """<tendon><fixed name="tendon"><joint joint="joint" coef="2"/></fixed></tendon>
    <sensor><jointpos joint="joint"/><tendonpos tendon="tendon"/><jointvel joint="joint"/><tendonvel tendon="tendon"/>
    <subtreeangmom body="world"/><gyro site="tip"/></sensor>"""
    env = ProcessNoise(PlainEnv(ARM_XML.format("", sensors)), 0.1)
    observation = run_steps(env, [[0.0]])[-1]
    reference = copy.copy(env.unwrapped.data)
    mujoco.mj_forward(env.unwrapped.model, reference)
    assert observation[:2].all()
    np.testing.assert_allclose(observation[2:], reference.sensordata, atol=1e-15)


@pytest.mark.parametrize(("attributes", "max_angle"), [("", np.pi), ('range="0 10"', np.radians(10))])
def test_ball_joint_rotates_within_its_limit(attributes, max_angle):
    env = ProcessNoise(PlainEnv(ARM_XML.format(f'type="ball" {attributes}', "")), 0.15)
    angles = [2 * np.arccos(run_steps(env, [[0.0]], seed)[-1][0]) for seed in range(20)]
    assert env.n_coordinates == 6
    assert 0.1 < max(angles) <= max_angle


def test_joint_that_damping_locks_is_not_perturbed():
    xml = ARM_XML.format('/><joint type="slide" damping="1e11"', "")
    observation = run_steps(ProcessNoise(PlainEnv(xml), 0.1), [[0.0]])[-1]
    assert (np.abs(observation) > 1e-6).tolist() == [True, False, True, False]


def test_history_advances_once_per_step_and_stores_perturbed_frame():
    clean_env, noisy_env = HistoryLegEnv(), ProcessNoise(HistoryLegEnv(), 0.1)
    clean_observations, observations = (
        np.reshape(run_steps(env, ACTIONS), (-1, 3, 13)) for env in (clean_env, noisy_env)
    )
    np.testing.assert_array_equal(observations[1:, 1:], observations[:-1, :2])
    # The env's own noise is unchanged, so the difference of the joint angles is the perturbation.
    reference_env = ProcessNoise(LegEnv(), 0.1)
    expected_change = run_steps(reference_env, ACTIONS[:1])[1] - run_steps(LegEnv(), ACTIONS[:1])[1]
    np.testing.assert_allclose(observations[1, 0] - clean_observations[1, 0], expected_change, atol=1e-12)
    assert noisy_env.np_random.random() == clean_env.np_random.random()


def test_observation_uses_attributes_as_of_the_envs_own_call():
    class LateActionEnv(LegEnv):
        def step(self, action):
            self.simulate(action)
            observation, self.previous_action = self._get_obs(), np.array(action)
            return observation, 0.0, False, False, {}

    observations = run_steps(ProcessNoise(LateActionEnv(), 0.01), ACTIONS)
    np.testing.assert_allclose([observation[-2:] for observation in observations[2:]], ACTIONS[:-1], rtol=1e-6)


class PostprocessingEnv(PlainEnv):
    def step(self, action):
        observation, *rest = super().step(action)
        self.model.body_mass[1] += 1.0
        return observation + 1, *rest


class CachingEnv(PlainEnv):
    def reset_task(self):
        self.state = np.zeros(2)

    def simulate(self, action):
        super().simulate(action)
        self.state = super()._get_obs() + 1

    def _get_obs(self):
        return self.state


class ArgumentEnv(PlainEnv):
    def step(self, action):
        self.simulate(action)
        return self._get_obs(self.data.qvel + 1), 0.0, False, False, {}

    def _get_obs(self, velocity=(0.0,)):
        return np.concatenate([self.data.qpos + 1, velocity])


@pytest.mark.parametrize("env_class", [PostprocessingEnv, CachingEnv, ArgumentEnv])
def test_observation_that_step_computes_shows_perturbed_state(env_class):
    env, clean_env = ProcessNoise(env_class(), 0.1), env_class()
    observation, clean_observation = (run_steps(each, np.ones((3, 1)))[-1] for each in (env, clean_env))
    data = env.unwrapped.data
    np.testing.assert_array_equal(observation, np.concatenate([data.qpos, data.qvel]) + 1)
    assert (observation != clean_observation).all()
    assert data.time == clean_env.data.time
    np.testing.assert_array_equal(env.unwrapped.model.body_mass, clean_env.model.body_mass)


def test_observation_that_cannot_be_reproduced_supports_only_unobserved_noise():
    counter = itertools.count()

    class CountingEnv(PlainEnv):
        def _get_obs(self):
            return np.append(self.data.qvel, next(counter))

    with pytest.raises(ValueError, match="reproduces the observation of CountingEnv"):
        ProcessNoise(CountingEnv(), 0.1)
    observations = run_steps(ProcessNoise(CountingEnv(), 0.1, observed=False), [[0.0], [0.0]])
    assert observations[1][0] == 0 != observations[2][0]


@pytest.mark.parametrize("env_class", [LegEnv, HistoryLegEnv])
def test_jacobian_matches_central_differences(env_class):
    simulator, reference_env = create_simulator(env := env_class()), LegEnv()
    with simulator.reader.record_calls():
        run_steps(env, ACTIONS)
    reference_env.reset(seed=0)
    model, columns = env.model, []
    # The height, the two joint angles, the three rotations, and the robot's velocities.
    for tangent_index in [8, 12, 13, 9, 10, 11, *range(20, 28)]:
        observations = []
        for offset in (1e-5, -1e-5):
            displacement, velocity_offset = offset * np.eye(28)[tangent_index].reshape(2, -1)
            reference_env.data.qpos[:], reference_env.data.qvel[:] = env.data.qpos, env.data.qvel + velocity_offset
            mujoco.mj_integratePos(model, reference_env.data.qpos, displacement, 1.0)
            mujoco.mj_forward(model, reference_env.data)
            observations.append(reference_env._get_obs())
        columns.append((observations[0] - observations[1]) / 2e-5)
    body_positions = env.data.xpos.copy()
    jacobian = simulator.compute_jacobian(SINGLE_ENV_INDEX)[0]
    np.testing.assert_allclose(jacobian[:13], np.transpose(columns), atol=1e-5)
    assert not jacobian[13:].any()
    np.testing.assert_array_equal(env.data.xpos, body_positions)


def test_normalized_units_undo_observation_scales():
    simulator = create_simulator(LegEnv())
    variances = simulator.get_variance_weights() @ np.ones(13)
    assert variances[[1, 2]] == pytest.approx(1)
    assert variances[-5:] == pytest.approx([1 / 0.25**2] * 3 + [1 / 0.05**2] * 2)
    assert (variances + simulator.get_fallback_variances() > 0).all()


def test_joint_limits_follow_joint_offset():
    env = DynamicsNoise(PlainEnv(ARM_XML.format('range="-1 1"', "")), {"joint_offset": (0.5, 0.5)})
    env = ProcessNoise(env, 5.0)
    positions = [run_steps(env, [[0.0]], seed)[-1][0] for seed in range(5)]
    assert positions == pytest.approx([0.5] * 5, abs=np.radians(1) + 1e-9)


class BufferViewEnv(LegEnv):
    """Writes each frame through a view of the history."""

    def __init__(self):
        self.history = np.zeros((2, 13))
        self.newest_frame = self.history[0]
        super().__init__()

    def _get_obs(self):
        self.history[1] = self.newest_frame
        self.newest_frame[:] = super()._get_obs()
        return self.history.ravel().copy()


class SharedStateEnv(LegEnv):
    """One dict holds the previous frame, and a counter that ``step`` increments after ``_get_obs``."""

    def reset_task(self):
        super().reset_task()
        self.state = {"frame": np.zeros(13), "step_count": 0}

    def step(self, action):
        *result, info = super().step(action)
        self.state["step_count"] += 1
        return *result, info

    def _get_obs(self):
        previous_frame, self.state["frame"] = self.state["frame"], super()._get_obs()
        return np.concatenate([self.state["frame"], previous_frame])


@pytest.mark.parametrize("env_class", [BufferViewEnv, SharedStateEnv])
def test_history_in_shared_objects_contains_perturbed_frames(env_class):
    env = ProcessNoise(task := env_class(), 0.01)
    *_, previous_observation, observation = run_steps(env, ACTIONS)
    np.testing.assert_array_equal(observation[7:9], task.data.qpos[-2:] - 0.3)
    np.testing.assert_array_equal(observation[13:], previous_observation[:13])
    assert env_class is BufferViewEnv or task.state["step_count"] == len(ACTIONS)
