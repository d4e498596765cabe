<mujoco model="crane">
  <option timestep="0.01"/>
  <worldbody>
    <body name="trolley" pos="0 0 1">
      <joint name="rail" type="slide" axis="1 0 0" damping="2"/>
      <geom type="box" size="0.1 0.05 0.03" mass="2"/>
      <body name="load">
        <joint name="rope" type="hinge" axis="0 1 0" damping="0.01"/>
        <geom type="sphere" pos="0 0 -0.7" size="0.06" mass="1"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="rail" gear="10" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
