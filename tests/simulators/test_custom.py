"""The custom simulator and the custom MuJoCo model from the examples."""

import runpy
from functools import partial

import numpy as np
import pytest

from sb3_robust import DynamicsNoise, ProcessNoise, Push, Wind, connect
from tests.support.agents import make_agent
from tests.support.envs import collect_trajectory
from tests.support.paths import REPOSITORY_ROOT

Spring = runpy.run_path(REPOSITORY_ROOT / "examples/own_simulator.py")["Spring"]
Crane = runpy.run_path(REPOSITORY_ROOT / "examples/own_mujoco_env.py")["Crane"]


@pytest.mark.parametrize("kind", ["process", "dynamics", "force"])
@pytest.mark.parametrize(
    ("env_class", "body", "parameter"), [(Spring, "block", "stiffness"), (Crane, "load", "mass:load")]
)
def test_custom_env_supports_noise(env_class, body, parameter, kind):
    agent = make_agent(env_class())

    def collect_noisy_trajectory(magnitude):
        if kind == "process":
            env = ProcessNoise(env_class(), 0.01 * magnitude, attack="mad", units="normalized")
        elif kind == "dynamics":
            env = DynamicsNoise(env_class(), {parameter: (1, 1 + magnitude)}, 0.5, attack="critic", epsilon=0.1)
        else:
            env = Push(Wind(env_class(), body, magnitude), body, 0.1 * magnitude, probability=0.5, units="weight")
        connect(env, agent)
        return collect_trajectory(env)

    clean_trajectory = collect_trajectory(env_class())
    np.testing.assert_array_equal(collect_noisy_trajectory(0), clean_trajectory)
    assert np.abs(collect_noisy_trajectory(1) - clean_trajectory).max() > 1e-3


@pytest.mark.parametrize(
    ("wrapper", "setter_name"),
    [
        (partial(ProcessNoise, epsilon=0.1), "set_sim_state"),
        (partial(DynamicsNoise, parameters={"mass": (2, 3)}), "set_parameters"),
    ],
)
def test_noop_setter_raises_runtime_error(wrapper, setter_name):
    class ReadOnlySpring(Spring):
        def set_sim_state(self, state):
            pass

        def set_parameters(self, parameters):
            pass

    env = wrapper(ReadOnlySpring())
    with pytest.raises(RuntimeError, match=rf"ReadOnlySpring\.{setter_name}"):
        collect_trajectory(env)
