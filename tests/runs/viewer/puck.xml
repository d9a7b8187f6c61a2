<mujoco>
  <option timestep="0.01"/>
  <worldbody>
    <geom type="plane" size="0 0 1" condim="1"/>
    <body name="puck" pos="0 0 0.05">
      <freejoint/>
      <geom type="box" size="0.2 0.2 0.05" mass="1" condim="1"/>
      <site name="centre"/>
      <body name="flag" pos="0 0 0.1">
        <joint name="&lt;img src=x id=injected&gt;" axis="0 0 1" range="-90 90" damping="0.1" armature="0.01"/>
        <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.02" mass="0.01"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="thrust" site="centre" gear="1 0 0 0 0 0" ctrlrange="-10 10"/>
  </actuator>
</mujoco>
