"""The shapes that the page gets, judged by MuJoCo's and PyBullet's own."""

from contextlib import closing

import mujoco
import numpy as np
import pytest
import trimesh

import rlspark
from rlspark.robots.rotations import rotate
from rlspark.runs.viewer.figures import Figure, Poses, figure_of, robot_figure
from rlspark.runs.viewer.framing import Framing
from rlspark.runs.viewer.shapes import collision_shapes, floor_height, visual_shapes
from tests.runs.viewer import puck

ASSETS = """<asset>
    <mesh name="dented" vertex="0 0 0  1 0 0  0 1 0  0 0 1  .2 .2 .2" face="0 2 1  0 1 3  0 3 2  1 2 4  2 3 4  3 1 4"/>
    <hfield name="hills" nrow="3" ncol="4" size="1 2 .5 .1" elevation="0 1 2 0  3 0 1 2  1 1 0 4"/>
    <material name="red" rgba="1 0 0 1"/>
</asset>"""


def model_of(geoms):
    return mujoco.MjModel.from_xml_string(f"<mujoco>{ASSETS}<worldbody>{geoms}</worldbody></mujoco>")


def placed(figure, shapes):
    poses = figure.poses()
    for each in shapes:
        yield poses.positions[each.body] + poses.scales[each.body] * rotate(
            poses.orientations[each.body], each.vertices
        )


@pytest.mark.parametrize(
    "geom",
    [
        'type="box" size=".1 .2 .3"',
        'type="sphere" size=".2"',
        'type="capsule" size=".1 .3"',
        'type="cylinder" size=".2 .3"',
        'type="ellipsoid" size=".1 .2 .3"',
        'type="mesh" mesh="dented"',
        'type="hfield" hfield="hills"',
    ],
)
def test_each_face_lies_on_the_geom_and_looks_outward(geom):
    model = model_of(f'<geom {geom} pos="1 2 3" euler="20 30 40"/>')
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    (shape,) = visual_shapes(model)
    mesh = trimesh.Trimesh(shape.vertices, shape.faces, process=False)
    for centre, normal in zip(mesh.triangles_center, mesh.face_normals, strict=True):
        distance = mujoco.mj_ray(model, data, centre + 0.02 * normal, -normal, None, True, -1, None)
        assert distance == pytest.approx(0.02, abs=0.003)


def test_what_is_seen_and_what_collides_differ():
    model = model_of(
        '<geom type="plane" size="0 0 1" pos="0 0 -1" contype="0" conaffinity="0"/>'
        '<geom type="mesh" mesh="dented" group="3"/>'
        '<geom size="1" material="red" contype="0" conaffinity="0"/>'
        '<geom size="2" material="red" contype="0" conaffinity="0"/>'
    )
    (both_spheres,), (hull,) = visual_shapes(model), collision_shapes(model, [0], (0, 0, 0, 1))
    assert both_spheres.colour == (1, 0, 0, 1) and floor_height(model) == -1
    assert trimesh.Trimesh(both_spheres.vertices, both_spheres.faces).volume == pytest.approx(12 * np.pi, rel=0.02)
    assert trimesh.Trimesh(hull.vertices, hull.faces).volume == pytest.approx(1 / 6, rel=0.01)


def test_links_and_resized_objects_are_where_the_state_has_them():
    robot = puck.Puck.robot.with_settings(objects=(rlspark.Object("cube", size=0.1, position=(1, 0)),))
    with robot.worlds(1, "stock") as worlds:
        cube = {"position": (2, 0, 1), "size_scale": 2}
        state = worlds.reset(base_position=(0, 5, 1), joint_positions=np.pi / 2, objects={"cube": cube})
    figure = robot_figure(robot, lambda: state)
    _, flag, cube = placed(figure, figure.shapes)
    assert flag.max(axis=0) == pytest.approx([0.02, 5.22, 1.12], abs=0.002)
    assert cube.min(axis=0) == pytest.approx([1.9, -0.1, 0.9], abs=0.002)


def test_a_pybullet_walker_has_the_shapes_that_pybullet_collides():
    env = rlspark.Simulator("HopperBulletEnv-v0")
    with closing(env.make()) as live:
        live.reset(seed=0)
        figure, inner = figure_of(env, live), live.unwrapped
        for _ in range(15):
            live.step(np.ones(3))
        assert len(figure.shapes) == 4
        for points in placed(figure, figure.shapes):
            # From the side, a ray meets a shape at its outermost point.
            outermost = points[points[:, 1].argmax()]
            (hit,) = inner._p.rayTest(outermost + np.array([0, 1, 0]), outermost - np.array([0, 1, 0]))
            assert hit[3] == pytest.approx(outermost, abs=0.02)


def test_the_view_trails_a_robot_and_jumps_to_a_new_episode():
    def at(x):
        return Poses(np.array([[x, 0, 1], [x, 0, 0]]), np.eye(4)[[3, 3]], np.ones(2))

    framing = Framing(Figure([], None, 0, framed=[0, 1], followed=0), at(0))
    framing.follow(at(0.5), seconds=0.02)
    assert 0 < framing.centre[0] < 0.1
    framing.follow(at(0.8), seconds=-3)
    assert framing.centre == pytest.approx([0.8, 0, 0.5])
