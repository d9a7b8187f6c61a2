"""What a file says acts in both Bullet engines as it does in MuJoCo, or is refused by name."""

import numpy as np
import pytest

from rlspark import InputError, Robot
from rlspark.sim.bullet.client import Body, import_pybullet
from tests.robots.files import everything, joint, link, urdf

ENGINES = pytest.mark.parametrize("engine", ["compiled", "stock"])
BALL = '<geom size=".1"/>'

ARM = """
<default><default class="rod"><geom type="capsule" size=".03" fromto="0 0 0 .3 0 .05" contype="0" conaffinity="0"/>
</default></default>
<worldbody><body name="a" pos="0 0 2" euler="0 90 20" childclass="rod">
  <joint name="slide" type="slide" axis="1 1 0" ref=".2" stiffness="40" springref=".3" damping="9"/>
  <joint name="yaw" pos=".1 0 0" ref="30" armature=".02" frictionloss=".8" solimpfriction=".9999 .9999 .001"/><geom/>
  <body name="b" pos=".3 0 0">
    <joint name="pitch" axis="0 1 0" pos="0 0 .1" actuatorfrcrange="-9 2" damping=".1"/><geom/>
    <body name="c" pos=".3 0 0"><joint name="left" axis="0 1 0" armature=".2"/><geom/></body>
    <body name="d" pos=".3 .1 0"><joint name="right" axis="0 1 1" ref="10"/><geom/></body>
  </body>
</body></worldbody>
<tendon><fixed name="both"><joint joint="left" coef=".5"/><joint joint="pitch" coef="-.2"/></fixed></tendon>
<equality>
  <joint joint1="right" joint2="left" polycoef="0 -.5 0 0 0" solref=".001 1" solimp=".999 .999 .001"/>
</equality>
<actuator>
  <motor joint="yaw" gear="3" ctrlrange="-.5 .5"/><position joint="pitch" kp="20" kv=".5"/>
  <velocity joint="slide" kv="9" forcerange="-30 4"/><position tendon="both" kp="15"/>
</actuator>"""


def mjcf(folder, text, timestep=0.002, **settings):
    (path := folder / "robot.xml").write_text(f'<mujoco><option timestep="{timestep}"/>{text}</mujoco>')
    return Robot(path, **{"simulator": "pybullet"} | settings)


def one_body(inside, after="", before=""):
    return f'<worldbody>{before}<body name="b" pos="0 0 .1">{inside}</body></worldbody>{after}'


def after(steps, worlds, commands=0, **start):
    worlds.reset(**start)
    return [worlds.step(commands) for _ in range(steps)][-1]


def wheel(folder, inside="", **settings):
    ends = f'<joint name="axle" type="continuous"><parent link="a"/><child link="b"/>{inside}</joint>'
    path = urdf(folder, link("a", None), link("b", None, centre="0 0 0"), ends)
    return Robot(path, simulator="pybullet", fixed_base=True, **settings)


@ENGINES
def test_joints_actuators_and_their_variations_act_as_in_mujoco(engine, tmp_path):
    robot = mjcf(tmp_path, ARM, timestep=0.001, substeps=50)
    scales = ("mass_scale", "motor_strength", "kp_scale", "kd_scale", "armature_scale", "damping_scale")
    scales = dict(zip((*scales, "joint_friction_scale"), 1 + np.eye(8)[:7, :, None], strict=True))
    ours, theirs = (
        after(5, worlds, [1, 0.4, -0.5, 0.3], **scales)
        for worlds in (robot.worlds(8, engine), robot.with_settings(simulator="mujoco").worlds(8, "stock"))
    )
    # Each of the first seven worlds differs from the last in one scale, and by far more than the engines do.
    assert abs(theirs.joint_positions[:7] - theirs.joint_positions[7]).max(axis=1).min() > 0.02
    for name in ("joint_positions", "link_positions"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=3e-3, err_msg=name)
    for name in ("joint_velocities", "base_velocity", "base_angular_velocity", "torques"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=0.05, err_msg=name)


@ENGINES
def test_a_flywheel_meets_no_drag_and_no_limit_of_pybullets_own(engine, tmp_path):
    state = after(60, wheel(tmp_path).worlds(2, engine), joint_velocities=[50, 300])
    assert state.joint_velocities[:, 0] == pytest.approx([50, 300], rel=1e-4)


@ENGINES
def test_a_motor_stops_at_its_speed_limit_and_gives_its_whole_effort_under_load(engine, tmp_path):
    robot = wheel(tmp_path, '<limit effort="30" velocity="2"/><dynamics friction="1"/>')
    state = after(30, robot.worlds(2, engine), 99, joint_friction_scale=[0, 31])
    assert state.joint_velocities[:, 0] == pytest.approx([2, 0], abs=0.01) and state.torques[1] == pytest.approx(30)


@ENGINES
@pytest.mark.parametrize("damping", [4, 100])
def test_a_damped_joint_does_not_ring_at_its_speed_limit(damping, engine, tmp_path):
    inside = f'<limit effort="3000" velocity="2"/><dynamics damping="{damping}"/>'
    worlds = wheel(tmp_path, inside, substeps=1).worlds(1, engine)
    speeds = [worlds.step(3000).joint_velocities[0, 0] for _ in range(60)]
    assert max(speeds) < 2.5 and speeds[-5:] == pytest.approx([2] * 5, abs=0.02)


@ENGINES
def test_stiff_gains_settle_at_the_default_timestep(engine, tmp_path):
    worlds = wheel(tmp_path, kp=20_000, kd=30).worlds(1, engine)
    state = after(5, worlds, 0.5)
    assert state.joint_positions == pytest.approx(0.5, abs=1e-3) and abs(state.joint_velocities) < 0.01
    with pytest.raises(InputError, match=r"kd_scale.* would shake"):
        worlds.reset(kd_scale=10)
    with pytest.raises(InputError, match="Leave com_offset out"):
        worlds.reset(com_offset=(0, 0, 0.01))
    with pytest.raises(InputError, match="joint axle is too light for its gains"):
        wheel(tmp_path, kp=1, kd=5000)


@ENGINES
def test_a_limit_stops_a_light_link_and_its_heavy_armature(engine, tmp_path):
    inside = '<joint name="j" range="-10 10" armature=".05"/><geom size=".03" contype="0" conaffinity="0"/>'
    robot = mjcf(tmp_path, one_body(inside, '<actuator><motor joint="j"/></actuator>'))
    # It arrives at 2.6 rad/s after 17 steps.
    state = after(30, robot.worlds(1, engine), 1)
    assert state.joint_positions == pytest.approx(np.radians(10), abs=2e-3) and abs(state.joint_velocities) < 0.01


@ENGINES
@pytest.mark.parametrize(("condim", "slows"), [(1, [0, 0]), (3, [0, 0]), (4, [1, 0]), (6, [1, 1])])
def test_spinning_and_rolling_friction_slow_a_ball_at_their_rates(engine, condim, slows, tmp_path):
    inside = f'<freejoint/><geom size=".1" condim="{condim}" friction=".7 .01 .02" priority="1"/>'
    start = {"base_angular_velocity": [(0, 0, 10), (0, 10, 0)], "base_velocity": [(0, 0, 0), (1, 0, 0)]}
    state = after(25, mjcf(tmp_path, one_body(inside)).worlds(2, engine), **start)
    lost = 0.2 * 9.81 * np.array([0.01 / 0.4, 0.02 / 1.4]) / 0.1**2
    assert 10 - state.base_angular_velocity[[0, 1], [2, 1]] == pytest.approx(lost * slows, abs=0.1)


@ENGINES
def test_each_geom_keeps_its_own_filter_and_friction_over_a_floor_of_any_height(engine, tmp_path):
    sled = '<freejoint/><geom type="box" size=".3 .3 .05" friction=".2" priority="1" mass="2"/>'
    sled += '<geom size=".2" contype="2" conaffinity="2" mass="0"/><geom size=".01" friction="9" mass="0"/>'
    floor = '<geom type="plane" size="0 0 1" pos="0 0 .05"/>'
    state = after(25, mjcf(tmp_path, one_body(sled, before=floor)).worlds(1, engine), base_velocity=(1, 0, 0))
    assert state.base_position[0, 2] == pytest.approx(0.1, abs=1e-3)
    assert state.base_velocity[0, 0] == pytest.approx(1 - 0.2 * 9.81 * 0.2, abs=0.02)


@ENGINES
@pytest.mark.parametrize("excluded", [False, True])
def test_links_hit_each_other_unless_they_are_excluded(engine, excluded, tmp_path):
    balls = "".join(
        f'<body name="{name}" pos="{x} 0 1"><joint name="{name}" type="slide" axis="1 0 0"/>{BALL}</body>'
        for name, x in (("c", 0), ("d", 0.3))
    )
    exclude = '<contact><exclude body1="c" body2="d"/></contact>' * excluded
    state = after(25, mjcf(tmp_path, one_body(balls, exclude)).worlds(1, engine), joint_velocities=(1, 0))
    assert state.joint_velocities[0] == pytest.approx([1, 0] if excluded else [0.5, 0.5], abs=0.05)


@ENGINES
def test_a_mesh_lies_on_the_floor_and_not_on_pybullets_margin(engine, tmp_path):
    corners = " ".join(f"{x} {y} {z}" for x in (-0.2, 0.2) for y in (-0.3, 0.3) for z in (-0.1, 0.1))
    text = one_body('<freejoint/><geom type="mesh" mesh="m"/>', f'<asset><mesh name="m" vertex="{corners}"/></asset>')
    assert after(60, mjcf(tmp_path, text).worlds(1, engine)).base_position[0, 2] == pytest.approx(0.1, abs=2e-4)


def test_a_ball_joint_swings_as_in_mujoco(tmp_path):
    inside = '<joint type="ball" pos="0 0 .1" damping=".5"/><geom size=".1" pos=".3 .1 0" contype="0" conaffinity="0"/>'
    robot = mjcf(tmp_path, one_body(inside))
    ours, theirs = (after(50, each.worlds(1, "stock")) for each in (robot, robot.with_settings(simulator="mujoco")))
    assert theirs.base_position[0, 2] > 0.15
    np.testing.assert_allclose(ours.link_positions, theirs.link_positions, atol=2e-3)


def test_a_scenes_objects_are_there_and_start_afresh(tmp_path):
    table = '<geom type="box" size="1 1 .25" pos="0 0 .25"/>'
    crate = '<body name="crate" pos="0 0 .6"><freejoint/><geom type="box" size=".3 .3 .1"/></body>'
    robot = f'<body name="b" pos="0 0 .9"><joint name="j" type="slide"/>{BALL}</body>'
    worlds = mjcf(tmp_path, f"<worldbody>{table}{robot}{crate}</worldbody>").worlds(1)
    first, second = (after(60, worlds).link_positions for _ in range(2))
    assert worlds.engine == "stock" and first[0, 0, 2] == pytest.approx(0.8, abs=3e-3) and np.array_equal(first, second)


@pytest.mark.parametrize(
    ("inside", "rest", "cause"),
    [
        (f'<joint name="j"/><body name="c" gravcomp="1">{BALL}</body>', "", "gravity compensation, which body c"),
        ('<joint name="j"/><geom name="g" type="ellipsoid" size="1 2 3"/>', "", "ellipsoids, which geom g"),
        (f'<joint name="j" type="ball" stiffness="1"/>{BALL}', "", "on a ball or free joint, which joint j"),
        (f'<joint name="j"/>{BALL}', '<equality><connect name="e" body1="b" anchor="0 0 0"/></equality>', "equality e"),
        (f'<joint name="j"/>{BALL}', '<actuator><position joint="j" timeconst="1"/></actuator>', "actuator dynamics"),
        (f'<joint name="j"/>{BALL}', '<option viscosity="1"/>', "fluid forces"),
        (f'{BALL}<body name="c"><joint name="j"/>{BALL}</body>', "", r"exclude_collisions=\[\('b', 'c'\)\]"),
    ],
)
def test_what_pybullet_lacks_is_refused_by_name(inside, rest, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        mjcf(tmp_path, one_body(inside, rest))


@pytest.mark.parametrize(
    ("kind", "most", "cause"),
    [pytest.param("revolute", 121, "122 joints", marks=pytest.mark.slow), ("fixed", 127, "129 links")],
)
def test_pybullets_limits_of_size_are_the_true_ones(kind, most, cause, tmp_path):
    def star(count):
        parts = [link(f"l{n}", None) + joint("hub", f"l{n}", kind) for n in range(count)]
        return Robot(urdf(tmp_path, link("hub"), *parts), simulator="pybullet", base_position=(0, 0, 1))

    state = star(most).worlds(1, "stock").step(0)
    assert state.base_velocity[0, 2] == pytest.approx(-9.81 / 60, rel=1e-3) and np.isfinite(state.torques).all()
    with pytest.raises(InputError, match=cause):
        star(most + 1)


def test_setup_finds_links_by_name_and_what_it_adds_is_hit_and_drawn(tmp_path):
    names = []

    def add_table(client, body):
        pybullet, on = import_pybullet(), {"physicsClientId": client}
        names.extend(Body(client, body).getJointInfo(number)[12].decode() for number in range(4))
        shape = pybullet.createCollisionShape(pybullet.GEOM_BOX, halfExtents=(2, 2, 0.5), **on)
        Body(client, pybullet.createMultiBody(0, shape, **on)).changeVisualShape(-1, rgbaColor=(1, 0, 0, 1))

    robot = Robot(everything(tmp_path), setup=add_table, base_position=(0, 0, 0.7))
    with robot.worlds(1) as worlds:
        assert tuple(names) == robot.link_names[1:]
        red, green, _ = worlds.picture(state := after(60, worlds)).astype(int).transpose(2, 0, 1)
    assert 0.5 < state.base_position[0, 2] < 0.7 and 0.2 < (red > green + 50).mean() < 0.99
