"""A robot and linear policies whose weaknesses have closed forms. Importing the module registers the env."""

import gymnasium as gym
import mujoco
import numpy as np
import torch as th
from gymnasium.envs.mujoco import MujocoEnv
from stable_baselines3 import A2C

HOIST, MASS, GRAVITY = "EvaluationHoist-v0", 10.0, 10.0
ELBOW_INDEX = 2
_XML = f"""
<mujoco>
  <option timestep="0.005" gravity="0 0 -{GRAVITY}"/>
  <worldbody>
    <body name="trunk">
      <joint name="rail" type="slide" axis="0 0 1"/>
      <geom size="0.1" mass="{MASS - 2}"/>
      <body name="upper_arm">
        <joint name="shoulder" axis="0 0 1"/><geom size="0.1" mass="1"/>
        <body name="forearm"><joint name="elbow" axis="0 0 1"/><geom size="0.1" mass="1"/></body>
      </body>
    </body>
  </worldbody>
  <actuator><motor name="winch" joint="rail"/></actuator>
</mujoco>
"""


class HoistEnv(MujocoEnv):
    """
    A winch lifts ``capacity`` kg, and the episode ends if the load sinks. The reward is ``command - action**2``.

    The observation is the height, and the angles of two passive joints, which stay zero.
    """

    metadata = {"render_modes": ["human", "rgb_array", "depth_array"], "render_fps": 100}  # noqa: RUF012

    def __init__(self, capacity=100.0, command_range=(1, 1)):
        super().__init__(__file__, 2, gym.spaces.Box(-np.inf, np.inf, (3,), np.float64))
        self.action_space = gym.spaces.Box(-10, 10, (1,), np.float32)
        self.capacity, self.command_range, self.command = capacity, command_range, 1.0

    def _initialize_simulation(self):
        model = mujoco.MjModel.from_xml_string(_XML)
        return model, mujoco.MjData(model)

    def _get_obs(self):
        return self.data.qpos.copy()

    def reset_model(self):
        self.command = self.np_random.uniform(*self.command_range)
        return self._get_obs()

    def step(self, action):
        self.do_simulation(np.array([GRAVITY * self.capacity]), self.frame_skip)
        is_sinking = bool(self.data.qvel[0] < 0)
        reward = 0.0 if is_sinking else self.command - float(action[0]) ** 2
        return self._get_obs(), reward, is_sinking, False, {"is_success": not is_sinking}


def create_linear_model(elbow_gain=0.0, shoulder_gain=0.0):
    """Return a model whose action is a weighted sum of the two joint angles."""
    model = A2C("MlpPolicy", HOIST, policy_kwargs={"net_arch": []}, seed=0)
    model.policy.action_net.weight.data = th.tensor([[0.0, shoulder_gain, elbow_gain]])
    return model


gym.register(HOIST, HoistEnv, max_episode_steps=3)
