"""A robot with closed-form dynamics and a command in its observation. Importing the module registers it."""

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

SLIDER = "EvaluationSlider-v0"
N_STEPS, TIMESTEP, FRAME_SKIP, VELOCITY_SCALE = 4, 0.01, 2, 0.1
_XML = f"""
<mujoco>
  <option timestep="{TIMESTEP}"/>
  <worldbody>
    <body name="trunk">
      <joint name="slide" type="slide" axis="1 0 0"/>
      <geom size="0.1" mass="2"/>
      <body name="left_pod"><geom size="0.1" mass="1" pos="0 0.3 0"/></body>
      <body name="right_pod"><geom size="0.1" mass="1" pos="0 -0.3 0"/></body>
    </body>
  </worldbody>
  <actuator><motor name="motor" joint="slide"/></actuator>
</mujoco>
"""


class SliderEnv(MujocoEnv):
    """
    A mass of 4 kg on a rail. The motor applies ``thrust + action`` newtons, and the reward is the velocity.

    The observation is the position, ``VELOCITY_SCALE`` times the velocity, and a command.
    """

    metadata = {"render_modes": ["human", "rgb_array", "depth_array"], "render_fps": 50}  # noqa: RUF012

    def __init__(self, thrust=100.0, reward_scale=1.0):
        super().__init__(__file__, FRAME_SKIP, gym.spaces.Box(-np.inf, np.inf, (3,), np.float64))
        self.action_space = gym.spaces.Box(-1, 1, (1,), np.float32)
        self.thrust, self.reward_scale, self.command = thrust, reward_scale, 0.0

    def _initialize_simulation(self):
        model = mujoco.MjModel.from_xml_string(_XML)
        return model, mujoco.MjData(model)

    def _get_obs(self):
        return np.array([self.data.qpos[0], VELOCITY_SCALE * self.data.qvel[0], self.command])

    def reset_model(self):
        self.command = self.np_random.uniform()
        return self._get_obs()

    def step(self, action):
        self.do_simulation(self.thrust + action, self.frame_skip)
        step_count = round(self.data.time / self.dt)
        info = {"step_count": step_count, "is_success": step_count == N_STEPS, "=<b>": 0.5, "text": "a"}
        return self._get_obs(), self.reward_scale * float(self.data.qvel[0]), False, False, info


def compute_passive_return(mass=4.0, force=100.0):
    """Return the episode return for the action zero."""
    return force / mass * TIMESTEP * FRAME_SKIP * sum(range(1, N_STEPS + 1))


gym.register(SLIDER, SliderEnv, max_episode_steps=N_STEPS)
