<!-- A 2.9 kg quadruped with a position servo in each hip and knee, and an IMU. -->
<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast"/>

  <default>
    <!-- The robot's geoms collide with the floor, but not with each other. -->
    <geom contype="1" conaffinity="0" friction="0.8" rgba="0.3 0.5 0.8 1"/>
    <joint axis="0 1 0" damping="0.05" armature="0.005" frictionloss="0.02"/>
    <position kp="15" kv="0.3" forcerange="-4 4"/>
    <default class="hip">
      <joint range="-0.5 1.8"/>
    </default>
    <default class="knee">
      <joint range="-2.5 -0.3"/>
    </default>
    <default class="link">
      <geom type="capsule" fromto="0 0 0 0 0 -0.1" size="0.012" contype="0"/>
    </default>
    <default class="foot">
      <geom type="sphere" pos="0 0 -0.1" size="0.018" mass="0.015" rgba="0.1 0.1 0.1 1"/>
    </default>
  </default>

  <worldbody>
    <light pos="0 0 3" directional="true"/>
    <geom name="floor" type="plane" size="0 0 0.1" conaffinity="1" rgba="0.8 0.8 0.8 1"/>
    <body name="trunk" pos="0 0 0.22">
      <freejoint/>
      <camera name="track" mode="trackcom" pos="0 -1 0.3" xyaxes="1 0 0 0 0.3 1"/>
      <geom type="box" size="0.15 0.08 0.03" mass="2"/>
      <site name="imu"/>
      <body name="front_left_thigh" pos="0.12 0.1 0">
        <joint name="front_left_hip" class="hip"/>
        <geom class="link" mass="0.15"/>
        <body name="front_left_shank" pos="0 0 -0.1">
          <joint name="front_left_knee" class="knee"/>
          <geom class="link" mass="0.06"/>
          <geom name="front_left_foot" class="foot"/>
        </body>
      </body>
      <body name="front_right_thigh" pos="0.12 -0.1 0">
        <joint name="front_right_hip" class="hip"/>
        <geom class="link" mass="0.15"/>
        <body name="front_right_shank" pos="0 0 -0.1">
          <joint name="front_right_knee" class="knee"/>
          <geom class="link" mass="0.06"/>
          <geom name="front_right_foot" class="foot"/>
        </body>
      </body>
      <body name="rear_left_thigh" pos="-0.12 0.1 0">
        <joint name="rear_left_hip" class="hip"/>
        <geom class="link" mass="0.15"/>
        <body name="rear_left_shank" pos="0 0 -0.1">
          <joint name="rear_left_knee" class="knee"/>
          <geom class="link" mass="0.06"/>
          <geom name="rear_left_foot" class="foot"/>
        </body>
      </body>
      <body name="rear_right_thigh" pos="-0.12 -0.1 0">
        <joint name="rear_right_hip" class="hip"/>
        <geom class="link" mass="0.15"/>
        <body name="rear_right_shank" pos="0 0 -0.1">
          <joint name="rear_right_knee" class="knee"/>
          <geom class="link" mass="0.06"/>
          <geom name="rear_right_foot" class="foot"/>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position name="front_left_hip" joint="front_left_hip"/>
    <position name="front_left_knee" joint="front_left_knee"/>
    <position name="front_right_hip" joint="front_right_hip"/>
    <position name="front_right_knee" joint="front_right_knee"/>
    <position name="rear_left_hip" joint="rear_left_hip"/>
    <position name="rear_left_knee" joint="rear_left_knee"/>
    <position name="rear_right_hip" joint="rear_right_hip"/>
    <position name="rear_right_knee" joint="rear_right_knee"/>
  </actuator>

  <sensor>
    <velocimeter name="velocity" site="imu"/>
    <gyro name="gyro" site="imu"/>
  </sensor>

  <keyframe>
    <key name="stand" qpos="0 0 0.175  1 0 0 0  0.7 -1.4  0.7 -1.4  0.7 -1.4  0.7 -1.4"/>
  </keyframe>
</mujoco>
