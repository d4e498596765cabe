"""MuJoCo envs that are written as users write them, on models that are given as strings."""

import gymnasium as gym
import mujoco
import numpy as np

#: A free torso with one two-joint leg, position servos and an IMU.
LEG_XML = """
<mujoco>
  <option integrator="{integrator}"/>
  <default><joint damping="0.5" armature="0.01"/><position kp="30"/></default>
  <worldbody>
    <geom type="plane" size="5 5 0.1"/>
    <body name="crate" pos="3 0 0.2"><freejoint/><geom type="box" size="0.2 0.2 0.2" mass="9"/></body>
    <body name="base" pos="0 0 0.55">
      <freejoint name="root"/><geom type="box" size="0.15 0.1 0.05" mass="3"/><site name="imu"/>
      <body name="thigh">
        <joint name="hip" axis="0 1 0" range="-60 60"/>
        <geom type="capsule" fromto="0 0 0 0 0 -0.25" size="0.02" mass="0.6"/>
        <body name="calf" pos="0 0 -0.25">
          <joint name="knee" axis="0 1 0"/><geom type="capsule" fromto="0 0 0 0 0 -0.25" size="0.02" mass="0.4"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator><position joint="hip"/><position joint="knee"/></actuator>
  <sensor><gyro name="gyro" site="imu"/><velocimeter name="speed" site="imu"/></sensor>
</mujoco>
"""
#: A mass of 2 kg on a horizontal rail, whose action is a force in newtons.
SLIDER_XML = """
<mujoco>
  <worldbody>
    <body name="cart"><joint name="rail" type="slide" axis="1 0 0"/><geom size="0.1" mass="2"/></body>
  </worldbody>
  <actuator><motor joint="rail"/></actuator>
</mujoco>
"""


class PlainEnv(gym.Env):
    """Holds a MuJoCo model without subclassing ``MujocoEnv``, and observes ``qpos``, ``qvel`` and ``sensordata``."""

    frame_skip = 10

    def __init__(self, xml=SLIDER_XML):
        self.xml = xml
        self.model = mujoco.MjModel.from_xml_string(xml)
        self.data = mujoco.MjData(self.model)
        self.action_space = gym.spaces.Box(-1, 1, (self.model.nu,), np.float32)
        observation, _ = self.reset()
        boxes = {
            key: gym.spaces.Box(-np.inf, np.inf, value.shape, value.dtype)
            for key, value in (observation if isinstance(observation, dict) else {"": observation}).items()
        }
        self.observation_space = boxes.get("") or gym.spaces.Dict(boxes)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.reset_task()
        mujoco.mj_forward(self.model, self.data)
        return self._get_obs(), {}

    def reset_task(self):
        pass

    def step(self, action):
        self.simulate(action)
        return self._get_obs(), 0.0, False, False, {}

    def simulate(self, action):
        self.data.ctrl[:] = action
        mujoco.mj_step(self.model, self.data, self.frame_skip)

    def _get_obs(self):
        return np.concatenate([self.data.qpos, self.data.qvel, self.data.sensordata])


class LegEnv(PlainEnv):
    """Observes a scaled gyro, gravity, a command, offset joint angles, scaled joint speeds and the last action."""

    def __init__(self, integrator="Euler"):
        super().__init__(LEG_XML.format(integrator=integrator))

    def reset_task(self):
        self.data.qpos[-2:] = self.np_random.uniform(-0.1, 0.1, 2)
        self.command, self.previous_action = self.np_random.uniform(0, 1, 1), np.zeros(2)

    def step(self, action):
        start_position = self.data.body("base").xpos[0]
        self.simulate(action)
        self.previous_action = np.array(action, dtype=float)
        progress, is_fallen = self.data.body("base").xpos[0] - start_position, self.data.body("base").xpos[2] < 0.3
        return self._get_obs(), progress, bool(is_fallen), False, {"height": self.data.body("base").xpos[2:].copy()}

    def _get_obs(self):
        data = self.data
        sensors = [0.25 * data.sensor("gyro").data, -data.body("base").xmat[6:]]
        return np.concatenate(
            [*sensors, self.command, data.qpos[-2:] - 0.3, 0.05 * data.qvel[-2:], self.previous_action]
        )


class HistoryLegEnv(LegEnv):
    """``_get_obs`` adds noise, and keeps the last three frames, newest first."""

    def reset_task(self):
        super().reset_task()
        self.history = np.zeros((3, 13))

    def _get_obs(self):
        self.history[1:] = self.history[:-1].copy()
        self.history[0] = super()._get_obs() + self.np_random.normal(0, 0.01, 13)
        return self.history.ravel().copy()


class DictLegEnv(LegEnv):
    def _get_obs(self):
        observation = super()._get_obs().astype(np.float32)
        return {"proprioception": observation[7:], "imu": observation[:7]}


class TorqueLegEnv(LegEnv):
    """Runs its own PD controller at every physics step."""

    def simulate(self, action):
        for _ in range(self.frame_skip):
            self.data.qfrc_applied[-2:] = 5 * (action - self.data.qpos[-2:])
            mujoco.mj_step(self.model, self.data)


class RecompilingLegEnv(LegEnv):
    def reset(self, *, seed=None, options=None):
        self.model = mujoco.MjModel.from_xml_string(self.xml)
        self.data = mujoco.MjData(self.model)
        return super().reset(seed=seed, options=options)


LEG_ENV_CLASSES = [LegEnv, HistoryLegEnv, DictLegEnv, TorqueLegEnv, RecompilingLegEnv]


def run_steps(env, actions, seed=0):
    """Reset ``env``, apply ``actions``, and return the observations, starting with the initial one."""
    return [env.reset(seed=seed)[0], *(env.step(np.asarray(action, np.float32))[0] for action in actions)]
