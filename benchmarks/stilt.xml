<mujoco model="stilt">
  <option timestep="0.002" integrator="implicitfast"/>
  <default>
    <joint type="hinge" axis="0 1 0" armature="0.5" damping="1"/>
    <geom type="capsule" size="0.05" contype="1" conaffinity="0"/>
    <motor gear="120" ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <geom type="plane" size="20 20 0.1" conaffinity="1"/>
    <body name="torso" pos="0 0 1.2">
      <joint name="x" type="slide" axis="1 0 0" armature="0" damping="0"/>
      <joint name="z" type="slide" axis="0 0 1" armature="0" damping="0" ref="1.2"/>
      <joint name="pitch" armature="0" damping="0"/>
      <geom fromto="0 0 0.2 0 0 -0.2"/>
      <body name="leg" pos="0 0 -0.2">
        <joint name="hip" range="-60 60"/>
        <geom fromto="0 0 0 0 0 -0.9"/>
        <body name="foot" pos="0 0 -0.9">
          <joint name="ankle" range="-45 45"/>
          <geom fromto="-0.2 0 0 0.3 0 0"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="hip"/>
    <motor joint="ankle"/>
  </actuator>
</mujoco>
