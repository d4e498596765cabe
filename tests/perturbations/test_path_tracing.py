"""``connect`` accounts for or rejects each wrapper between the noise and the agent."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
)

from sb3_robust import BatchVecEnv, ObservationNoise, connect
from sb3_robust.wrappers import ObserveLastStep
from tests.support.agents import make_agent
from tests.support.envs import collect_trajectory


class ScaleReset(gym.Wrapper):
    def reset(self, **kwargs):
        observation, info = self.env.reset(**kwargs)
        return 0.1 * observation, info


class ScaleStepInPlace(gym.Wrapper):
    def step(self, action):
        observation, *results = self.env.step(action)
        observation *= 0.1
        return observation, *results


class RepeatAction(gym.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


class RecordVelocity(gym.Wrapper):
    """Requires the ``info`` of the real env. From step ``offset_start`` on, it changes the observation."""

    def __init__(self, env, offset_start=np.inf):
        super().__init__(env)
        self.velocities, self.offset_start = [], offset_start

    def step(self, action):
        observation, *results, info = self.env.step(action)
        self.velocities.append(info["x_velocity"])
        return observation + (len(self.velocities) >= self.offset_start), *results, info


class VecScale(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        observations, *results = self.venv.step_wait()
        return 0.1 * observations, *results


class VecScaleByInfo(VecScale):
    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        return observations * infos[0]["x_velocity"], rewards, dones, infos


class VecNormalizeTwice(VecNormalize):
    def normalize_obs(self, obs):
        return 2 * super().normalize_obs(obs)


def transform_env(env, function):
    return wrappers.TransformObservation(env, function, None)


def make_noisy_env():
    return ObservationNoise(gym.make("Hopper-v5"), 0.3, attack="critic", units="normalized")


@pytest.fixture(scope="module")
def agent():
    return make_agent(gym.make("Hopper-v5"))


@pytest.mark.parametrize(
    "wrapper",
    [
        ScaleReset,
        ScaleStepInPlace,
        wrappers.NormalizeObservation,
        partial(wrappers.DelayObservation, delay=1),
        partial(transform_env, function=lambda observation: observation.clip(-10, 10)),
        lambda env: Monitor(ScaleReset(env)),
    ],
)
def test_wrapper_that_changes_observation_is_rejected_by_name(wrapper, agent):
    env = wrapper(make_noisy_env())
    with pytest.raises(ValueError, match=r"^(Scale\w+|\w+Observation) changes the observation"):
        connect(env, agent)


def test_wrapper_that_appends_values_is_rejected():
    env = ObserveLastStep(make_noisy_env())
    with pytest.raises(ValueError, match=r"^ObserveLastStep changes"):
        connect(env, make_agent(env))


@pytest.mark.parametrize("vec_class", [DummyVecEnv, BatchVecEnv, pytest.param(SubprocVecEnv, marks=pytest.mark.slow)])
def test_wrapper_in_second_env_is_rejected(vec_class, agent):
    venv = vec_class([make_noisy_env, lambda: Monitor(ScaleReset(make_noisy_env()))])
    with pytest.raises(ValueError, match=r"^ScaleReset changes"):
        connect(venv, agent)
    assert venv.reset().shape == (2, 11)
    venv.close()


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        (VecScale, "^VecScale changes"),
        (lambda venv: VecScale(VecNormalize(venv)), "^VecScale changes"),
        (VecNormalizeTwice, "^VecNormalizeTwice changes"),
        (lambda venv: VecNormalize(VecNormalize(venv)), "^VecNormalize normalizes"),
        (partial(VecFrameStack, n_stack=2), r"shape \(22,\)"),
    ],
)
def test_vec_env_wrapper_that_changes_observation_is_rejected(wrapper, message, agent):
    with pytest.raises(ValueError, match=message):
        connect(wrapper(DummyVecEnv([make_noisy_env])), agent)


def test_skipped_frames_are_rejected_inside_frame_stack():
    venv = VecFrameStack(DummyVecEnv([lambda: RepeatAction(make_noisy_env())]), 2)
    with pytest.raises(ValueError, match=r"^RepeatAction changes"):
        connect(venv, make_agent(venv))


@pytest.mark.parametrize(
    "wrapper",
    [
        RecordVelocity,
        RepeatAction,
        wrappers.ClipAction,
        wrappers.FlattenObservation,
        wrappers.NormalizeReward,
        wrappers.RecordEpisodeStatistics,
        partial(transform_env, function=np.copy),
    ],
)
def test_wrapper_that_preserves_observation_is_accepted_without_side_effects(wrapper, agent):
    env, reference_env = wrapper(make_noisy_env()), wrapper(make_noisy_env())
    connect(env, agent)
    reference_env.env.attach_agent(agent)
    np.testing.assert_array_equal(collect_trajectory(env, 110), collect_trajectory(reference_env, 110))
    assert "step" not in vars(env)
    assert not {"reset", "step"} & vars(env.env).keys()


@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
def test_connect_does_not_disturb_running_episode(agent, tmp_path):
    def run_episodes(name, should_connect):
        venv = DummyVecEnv([lambda: Monitor(RecordVelocity(ObservationNoise(gym.make("Hopper-v5"), 0.1)))])
        venv = VecNormalize(VecMonitor(venv, str(tmp_path / name)))
        venv.seed(0)
        observations = [venv.reset()]
        for step_index in range(60):
            if should_connect and step_index == 5:
                connect(venv, agent)
            observations.append(venv.step(np.ones((1, 3)))[0])
        venv.close()
        rows = (tmp_path / f"{name}.monitor.csv").read_text().splitlines()[2:]
        assert rows
        return np.array(observations).tolist(), [row.split(",")[:2] for row in rows], venv.get_attr("velocities")

    assert run_episodes("connected", True) == run_episodes("reference", False)


def test_change_that_requires_real_env_raises_error_in_step(agent):
    env = RecordVelocity(make_noisy_env(), offset_start=2)
    venv = VecScaleByInfo(DummyVecEnv([make_noisy_env]))
    for connected_env in (env, venv):
        connect(connected_env, agent)
        connected_env.reset()
    env.step(np.zeros(3))
    with pytest.raises(ValueError, match=r"^RecordVelocity changes"):
        env.step(np.zeros(3))
    with pytest.raises(ValueError, match=r"^VecScaleByInfo changes"):
        venv.step(np.zeros((1, 3)))


def test_permutation_is_accounted_for(agent):
    reverse_values = partial(transform_env, function=np.flip)
    noise = partial(ObservationNoise, epsilon=0.3, attack="critic", units="normalized")
    envs = reverse_values(noise(gym.make("Hopper-v5"))), noise(reverse_values(gym.make("Hopper-v5")))
    for env in envs:
        connect(env, agent)
    np.testing.assert_array_equal(*map(collect_trajectory, envs))


def test_attack_that_is_enabled_after_connect_requires_verified_path(agent):
    env = ScaleStepInPlace(ObservationNoise(gym.make("Hopper-v5"), 0.1))
    connect(env, agent)
    env.env.attack = "critic"
    env.reset()
    with pytest.raises(RuntimeError, match="no agent is connected"):
        env.step(np.zeros(3))
