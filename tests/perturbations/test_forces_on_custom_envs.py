"""External forces add to those of the env."""

import mujoco
import numpy as np
import pytest
from mujoco import mj_step

from sb3_robust import AdversarialPush, Push, Wind
from sb3_robust.perturbations import Constant
from sb3_robust.simulators import get_main_body, get_shared_bodies
from tests.support.xml_envs import LegEnv, PlainEnv, run_steps


class ConstantLoadEnv(PlainEnv):
    def reset_task(self):
        self.data.qfrc_applied[:] = 1.0


class AssigningEnv(PlainEnv):
    def simulate(self, action):
        for _ in range(self.frame_skip):
            self.data.qfrc_applied[:] = 1.0
            mujoco.mj_step(self.model, self.data)


class SplitStepEnv(PlainEnv):
    def simulate(self, action):
        for _ in range(self.frame_skip):
            mujoco.mj_step1(self.model, self.data)
            self.data.qfrc_applied[:] = 1.0
            mujoco.mj_step2(self.model, self.data)


class ImportedStepEnv(ConstantLoadEnv):
    def simulate(self, action):
        mj_step(self.model, self.data, self.frame_skip)


class RecompilingEnv(ConstantLoadEnv):
    def simulate(self, action):
        old_data, self.model = self.data, mujoco.MjModel.from_xml_string(self.xml)
        self.data = mujoco.MjData(self.model)
        mujoco.mj_copyData(self.data, self.model, old_data)
        super().simulate(action)


@pytest.mark.parametrize("env_class", [ConstantLoadEnv, AssigningEnv, SplitStepEnv, ImportedStepEnv, RecompilingEnv])
def test_forces_add_to_applied_force_of_env(env_class):
    env = Wind(Push(env_class(), "cart", 3.0, probability=1.0, attack=Constant(1)), "cart", 2.0, attack=Constant(1))
    velocity = run_steps(env, np.zeros((5, 1)))[-1][1]
    # 6 N act on 2 kg for 0.1 s.
    assert velocity == pytest.approx(0.3)
    assert env.unwrapped.data.qfrc_applied.tolist() == [1.0]
    assert mujoco.mj_step is mj_step


def test_env_that_would_discard_force_is_rejected():
    class DiscardingEnv(PlainEnv):
        def simulate(self, action):
            self.data.qfrc_applied[:] = action
            mj_step(self.model, self.data)

    with pytest.raises(ValueError, match="overwrites qfrc_applied"):
        Push(DiscardingEnv(), "cart", 1.0)


def test_main_body_and_weight_exclude_objects():
    bodies = get_shared_bodies(LegEnv())
    assert get_main_body(bodies) == "base"
    assert AdversarialPush(LegEnv()).bodies == ("base",)
    assert bodies.weight == pytest.approx(4 * 9.81)


def test_weight_is_that_of_pushed_robot():
    xml = """<mujoco><worldbody>
      <body name="table"><geom type="box" size="1 1 0.1" mass="50"/>
        <body name="light" pos="0 0 1"><joint name="a" type="slide" axis="1 0 0"/><geom size="0.1" mass="1"/></body>
      </body>
      <body name="heavy" pos="0 3 1"><joint name="b" type="slide" axis="1 0 0"/><geom size="0.1" mass="7"/></body>
    </worldbody><actuator><motor joint="a"/><motor joint="b"/></actuator></mujoco>"""
    env = Wind(PlainEnv(xml), ["light", "heavy"], 0.5, attack=Constant(1), units="weight")
    assert run_steps(env, np.zeros((1, 2)))[-1][2:] == pytest.approx([0.5 * 9.81 * 0.02] * 2)
