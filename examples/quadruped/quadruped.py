"""A velocity-command task for quadruped.xml. Importing this module registers Quadruped-v0."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

XML_FILE = str(Path(__file__).resolve().with_name("quadruped.xml"))
#: The deviation of a servo target from the standing pose for an action of 1, in radians.
ACTION_SCALE = 0.4
JOINT_VELOCITY_SCALE = 0.1


class Quadruped(MujocoEnv):
    """Tracks a forward velocity and a yaw rate that are sampled for each episode. The env does not use sb3-robust."""

    metadata = {"render_modes": ["human", "rgb_array", "depth_array"], "render_fps": 50}  # noqa: RUF012

    def __init__(self, xml_file=XML_FILE, **kwargs):
        super().__init__(xml_file, 4, gym.spaces.Box(-np.inf, np.inf, (35,), np.float64), **kwargs)
        self.action_space = gym.spaces.Box(-1.0, 1.0, (8,), np.float32)
        self.standing_qpos = self.model.key("stand").qpos.copy()
        self.command, self.previous_action = np.zeros(2), np.zeros(8)

    def get_gravity_direction(self):
        return -self.data.site("imu").xmat[6:]

    def _get_obs(self):
        return np.concatenate(
            [
                self.data.sensor("velocity").data,
                self.data.sensor("gyro").data,
                self.get_gravity_direction(),
                self.data.qpos[7:] - self.standing_qpos[7:],
                JOINT_VELOCITY_SCALE * self.data.qvel[6:],
                self.command,
                self.previous_action,
            ]
        )

    def reset_model(self):
        qpos = self.standing_qpos.copy()
        qpos[7:] += self.np_random.uniform(-0.05, 0.05, 8)
        self.set_state(qpos, np.zeros(self.model.nv))
        self.command, self.previous_action = self.np_random.uniform([0.2, -0.4], [0.6, 0.4]), np.zeros(8)
        return self._get_obs()

    def step(self, action):
        self.do_simulation(self.standing_qpos[7:] + ACTION_SCALE * action, self.frame_skip)
        velocity_error = abs(self.data.sensor("velocity").data[0] - self.command[0])
        yaw_rate_error = abs(self.data.sensor("gyro").data[2] - self.command[1])
        action_rate_cost = 0.005 * np.sum((action - self.previous_action) ** 2)
        reward = np.exp(-(velocity_error**2) / 0.1) + 0.3 * np.exp(-(yaw_rate_error**2) / 0.25) - action_rate_cost
        self.previous_action = np.array(action, dtype=np.float64)
        has_fallen = bool(self.get_gravity_direction()[2] > -0.7 or self.data.qpos[2] < 0.08)
        info = {"velocity_error": velocity_error, "yaw_rate_error": yaw_rate_error}
        return self._get_obs(), float(reward), has_fallen, False, info


gym.register("Quadruped-v0", Quadruped, max_episode_steps=500)
