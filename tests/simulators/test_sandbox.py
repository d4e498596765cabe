import random
import threading
from collections import Counter, deque
from dataclasses import dataclass

import numpy as np
import torch as th

from sb3_robust import DynamicsNoise, ProcessNoise, SensorDelay
from sb3_robust.simulators import get_observation_sources
from sb3_robust.simulators.mujoco.sandbox import get_env_fingerprint, iter_random_steps, sandbox
from tests.support.xml_envs import HistoryLegEnv, LegEnv, run_steps


class StatefulEnv(HistoryLegEnv):
    def __init__(self):
        self.log, self.lock = [], threading.Lock()
        super().__init__()
        self.joint_angles = self.data.qpos[-2:]

    def step(self, action):
        self.model.body_mass[2] *= 1.01
        self.model.opt.timestep *= 0.99
        self.log.append(self.joint_angles[0] + np.random.random())
        return super().step(action)


def test_sandbox_leaves_running_episode_unchanged():
    results = []
    for n_sandbox_steps in (0, 30):
        np.random.seed(0)
        run_steps(env := StatefulEnv(), np.zeros((3, 2)))
        with sandbox(env):
            assert len(list(iter_random_steps(env, n_sandbox_steps))) == n_sandbox_steps
            assert np.shares_memory(env.joint_angles, env.data.qpos)
        results.append((env.step(np.ones(2)), env.log))
    np.testing.assert_equal(*results)


def test_sandbox_restores_nested_env():
    env = HistoryLegEnv()
    generator = (nested_env := HistoryLegEnv()).np_random
    env.nested_env = nested_env
    with sandbox(env):
        env.nested_env.reset(seed=0)
    assert nested_env.np_random is generator


def test_fingerprint_depends_on_attributes_and_model():
    envs = [HistoryLegEnv() for _ in range(4)]
    for env in envs:
        env.reset(seed=0)
    envs[2].frame_skip = 3
    envs[3].model.body_mass[2] = 1.0
    fingerprints = list(map(get_env_fingerprint, envs))
    assert fingerprints[0] == fingerprints[1]
    assert len(set(fingerprints)) == 3


@dataclass(slots=True)
class Filter:
    value: float = 0.0


class Controller:
    """Holds a resource that cannot be copied."""

    def __init__(self):
        self.lock, self.filter, self.targets = threading.Lock(), Filter(), deque(maxlen=2)
        self.generators = [np.random.default_rng(0), np.random.RandomState(0), random.Random(0)]
        self.tensor, self.counts = th.zeros(2), Counter()
        self.weights = th.zeros(2, dtype=th.bfloat16)

    def update(self):
        self.filter.value += sum(generator.random() for generator in self.generators)
        self.targets.append(self.filter.value)
        self.tensor += 1
        self.counts["updates"] += 1
        return list(self.targets), self.tensor.tolist(), dict(self.counts)


def test_sandbox_restores_helper_objects_in_place():
    env, reference = HistoryLegEnv(), Controller()
    env.controller = controller = Controller()
    env.callbacks = {"update": controller.update}
    assert controller.update() == reference.update()
    with sandbox(env):
        env.callbacks["update"]()
        assert env.controller.counts["updates"] == 2
        env.new_attribute = 1
    assert not hasattr(env, "new_attribute")
    assert env.controller.update() == reference.update()


class StrictEnv(LegEnv):
    """Truncates its episodes after two steps, and rejects a further step."""

    def reset_task(self):
        super().reset_task()
        self.step_count = 0

    def step(self, action):
        assert self.step_count < 2
        self.step_count += 1
        observation, reward, terminated, _, info = super().step(action)
        return observation, reward, terminated, self.step_count == 2, info


def test_probes_support_env_that_rejects_steps_after_episode_end():
    def wrap_env(env):
        return SensorDelay(ProcessNoise(DynamicsNoise(env, {"mass": (1, 2)}), 0.01), 0.004, units="seconds")

    actions = np.ones((2, 2))
    np.testing.assert_equal(run_steps(wrap_env(StrictEnv()), actions), run_steps(wrap_env(LegEnv()), actions))
    assert get_observation_sources(StrictEnv()) == get_observation_sources(LegEnv())
