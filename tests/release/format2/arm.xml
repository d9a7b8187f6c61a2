<mujoco>
  <worldbody>
    <body name="base" pos="0 0 1">
      <geom type="sphere" size=".05"/>
      <body name="upper" pos="0 .2 0">
        <joint name="shoulder" type="hinge" axis="0 1 0"/>
        <geom type="capsule" size=".03" fromto="0 0 0 .3 0 0"/>
        <body name="fore" pos=".3 0 0">
          <joint name="elbow" type="hinge" axis="0 1 0"/>
          <geom type="capsule" size=".03" fromto="0 0 0 .3 0 0"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="elbow" gear="10" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
