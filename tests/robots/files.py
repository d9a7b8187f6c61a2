"""Small robot files."""

INERTIAL = """<inertial><origin xyz="{centre}" rpy="0.2 0 0.1"/><mass value="{mass}"/>
<inertia ixx="{moment}" iyy="{moment}" izz="{moment}" ixy="0" ixz="0" iyz="0"/></inertial>"""
TETRAHEDRON = "v 0 0 0\nv .2 0 0\nv 0 .2 0\nv 0 0 .2\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def link(name, shape='<box size=".2 .1 .1"/>', mass=1, moment=0.01, centre="0.02 0 0.01"):
    collision = f'<collision><origin rpy="0.3 0.2 0"/><geometry>{shape}</geometry></collision>' if shape else ""
    return f'<link name="{name}">{INERTIAL.format(centre=centre, mass=mass, moment=moment)}{collision}</link>'


def joint(parent, child, kind="revolute", effort=5, damping=0.02):
    ends = f'<parent link="{parent}"/><child link="{child}"/><origin xyz=".2 0 0" rpy="0 0 .3"/><axis xyz="0 1 0"/>'
    limit = f'<limit lower="-.3" upper=".3" effort="{effort}" velocity="9"/><dynamics damping="{damping}"/>'
    return f'<joint name="to_{child}" type="{kind}">{ends}{limit}</joint>'


def urdf(folder, *parts):
    (folder / "part.obj").write_text(TETRAHEDRON)
    (folder / "toy.urdf").write_text('<?xml version="1.0"?>\n<robot name="toy">\n' + "\n".join(parts) + "\n</robot>")
    return folder / "toy.urdf"


def everything(folder):
    """Each kind of joint and of shape."""
    shapes = {
        "revolute": '<cylinder radius=".06" length=".15"/>',
        "continuous": '<capsule radius=".04" length=".1"/>',
        "prismatic": '<mesh filename="package://toy_description/part.obj" scale="1 .5 1"/>',
        "fixed": '<sphere radius=".07"/>',
    }
    parents = ["base", *shapes]
    joints = (joint(parent, kind, kind) for parent, kind in zip(parents, shapes, strict=False))
    return urdf(folder, link("base"), *(link(*each) for each in shapes.items()), *joints)


# A floor below zero, an object that comes before the robot, and actuators that are not in their joints' order.
SCENE = """<option timestep=".004"/><default><geom mass="1"/><joint axis="0 1 0" damping=".1"/></default>
<worldbody><geom type="plane" size="0 0 1" pos="0 0 -.5"/><camera name="above" pos="0 0 2"/>
<body name="ball" pos="1 0 0"><freejoint/><geom size=".1" rgba="1 0 0 1"/></body>
<body name="trunk"><freejoint/><geom type="box" size=".2 .1 .1" mass="2" rgba="0 1 0 1"/>
<body name="left" pos="0 .1 0"><joint name="left"/><geom type="capsule" size=".03" fromto="0 0 0 .3 0 0"/></body>
<body name="right" pos="0 -.1 0"><joint name="right"/><geom type="capsule" size=".03" fromto="0 0 0 .3 0 0"/></body>
<body name="tail" pos="-.2 0 0"><joint name="tail"/><geom size=".05"/></body></body></worldbody>
<actuator><position name="right_servo" joint="right" kp="9" forcerange="-4 4"/>
<motor joint="left" gear="3" ctrlrange="-2 2"/></actuator><sensor><actuatorfrc actuator="right_servo"/></sensor>
<keyframe><key qpos="1 0 -.4 1 0 0 0  0 0 -.2 1 0 0 0  .1 -.2 0" qvel="-2 0 0 0 0 0  .1 0 0 0 0 1  1 0 0"
ctrl="-.2 .5"/></keyframe>"""


def mjcf(folder, inside):
    (folder / "toy.xml").write_text(f"<mujoco>{inside}</mujoco>")
    return folder / "toy.xml"


def play(robot, commands, steps):
    """The state in the real simulator after holding the commands."""
    with robot.worlds(1, "stock") as worlds:
        return [worlds.step(commands) for _ in range(steps)][-1]
