"""Perturbation of a model, and measurements of its forces and contacts."""

import copy
from unittest import mock

import gymnasium as gym
import mujoco
import numpy as np

from sb3_robust import DynamicsNoise
from sb3_robust.simulators.mujoco.parameters import MujocoParameters


class ModelEnv(gym.Env):
    """An env that only holds a model, and is never stepped."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, model):
        self.model, self.data = model, mujoco.MjData(model)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}


def compile_model(xml):
    return mujoco.MjModel.from_xml_string(xml)


def perturb_model(model, *changes):
    """Return a copy of ``model`` to which ``DynamicsNoise`` has applied each ``(name, operation, value)``."""
    parameters = {name: {"range": (value, value), "operation": operation} for name, operation, value in changes}
    # Skip the rollout that rejects ineffective parameters. Those are valid inputs here, and the rollout is slow.
    with mock.patch.multiple(MujocoParameters, has_effect=lambda *_: True, find_step_edits=lambda _: ()):
        env = DynamicsNoise(ModelEnv(copy.copy(model)), parameters)
        env.reset(seed=0)
    return env.unwrapped.model


def run_forward(model, **state):
    """Return the ``MjData`` after ``mj_forward``. Each keyword sets the array with that name."""
    data = mujoco.MjData(model)
    for field, values in state.items():
        getattr(data, field)[:] = values
    mujoco.mj_forward(model, data)
    return data


def get_sliding_coefficients(model):
    """Map the sorted geom names of each contact, joined by a hyphen, to its sliding coefficient."""
    data = run_forward(model)
    return {
        "-".join(sorted(model.geom(geom_id).name for geom_id in contact.geom)): float(contact.friction[0])
        for contact in data.contact
    }


def assert_close(actual, expected, message=""):
    np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-9, err_msg=message)
