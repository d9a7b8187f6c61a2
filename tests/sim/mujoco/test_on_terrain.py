"""Contacts with a terrain's boxes and with height fields, against MuJoCo itself."""

import numpy as np
import pytest

from rlspark import Robot, Terrain
from rlspark.sim.mujoco.compiled import CompiledMujoco
from scripts.bench.mujoco_states import one_step_errors
from tests.sim.mujoco.scenes import ASSETS, SHAPES, contact_counts, described, wandered

ROD = 'type="cylinder" size=".015 .06"'
# The last step is turned, and has contacts of its own.
STAIRS = """<geom type="plane" size="0 0 1"/>
<geom type="box" size="1 4 .04" pos=".95 0 .04"/><geom type="box" size="1 4 .08" pos="1.1 0 .08"/>
<geom type="box" size=".1 .1 .05" pos="-.17 .05 .03" euler="15 10 30" friction=".3" priority="1"/>"""


def field(heights, size):
    rows, columns = heights.shape
    elevation = " ".join(map(str, heights.ravel()))
    return f'<asset><hfield name="h" nrow="{rows}" ncol="{columns}" size="{size}" elevation="{elevation}"/></asset>'


def test_spheres_capsules_and_boxes_tumble_down_stairs_as_in_mujoco():
    shapes = "".join(
        f'<geom {SHAPES[name]} pos="{x} {y} 0"/>'
        for name, x, y in (("sphere", 0.1, 0), ("capsule", -0.1, 0), ("box", 0, 0.1))
    )
    xml = f'<option timestep=".004"/><worldbody>{STAIRS}<body pos="0 0 .33"><freejoint/>{shapes}</body></worldbody>'
    description = described(xml, has_terrain=True)
    states = wandered(description.model, episodes=24, steps=200, spread=3)
    touching = contact_counts(description.model, states) > 0
    errors = one_step_errors(description, states)[0][touching]
    assert touching.sum() > 500 and np.median(errors) < 1e-5 and np.quantile(errors, 0.9) < 1e-3


def test_a_ball_meets_a_height_fields_faces_and_ridges_where_mujoco_has_them(tmp_path):
    heights = np.random.default_rng(0).random((9, 7))
    path = tmp_path / "ball.xml"
    path.write_text(
        f"""<mujoco><option gravity="0 0 0"/>{field(heights, ".45 .6 .12 .1")}<worldbody>
        <geom type="hfield" hfield="h" pos=".1 0 .2" euler="0 0 30"/>
        <body><freejoint/><geom size=".04" condim="1" priority="1"/></body></worldbody></mujoco>"""
    )
    robot, count = Robot(path, substeps=1, terrain=Terrain(kinds="scene")), 300
    with robot.worlds(count, "stock") as stock, robot.worlds(count, "compiled") as compiled:
        x, y = np.random.default_rng(1).uniform(-0.25, 0.25, (2, count))
        positions = np.column_stack([x, y, stock.reset().ground_at(x, y) + 0.0415])
        real, ours = (
            (each.reset(base_position=positions), each.step(np.zeros((count, 0))))[1] for each in (stock, compiled)
        )
    touches, touches_here = (state.contact_forces.any(axis=(1, 2)) for state in (real, ours))
    assert 0.3 < touches.mean() < 0.9 and (touches == touches_here).mean() > 0.98
    ways = [state.base_velocity[touches & touches_here] for state in (real, ours)]
    cosines = np.einsum("wi,wi->w", *(way / np.linalg.norm(way, axis=1, keepdims=True) for way in ways))
    assert np.median(cosines) > 0.999


def test_a_ball_that_is_wider_than_a_cell_slides_down_a_slope_as_on_a_plane(tmp_path):
    path = tmp_path / "ball.xml"
    path.write_text(
        f"""<mujoco>{field(np.tile(np.linspace(0, 1, 101), (21, 1)), ".5 .1 .5 .1")}<worldbody>
        <geom type="hfield" hfield="h"/>
        <body pos=".2 0 .4618"><freejoint/><geom size=".1" condim="1" priority="1"/></body></worldbody></mujoco>"""
    )
    with Robot(path, substeps=100).worlds(1, "compiled") as worlds:
        velocity = worlds.step(np.zeros((1, 0))).base_velocity[0]
    # After 0.2 s on a slope of one in two.
    np.testing.assert_allclose(velocity, -9.81 * 0.2 * np.array([0.4, 0, 0.2]), atol=0.02)


@pytest.mark.slow
def test_every_shape_rests_on_boxes_and_on_a_height_field_as_in_mujoco(tmp_path):
    """Each is a tripod's foot, and in one world the three are on different steps."""
    for shapes in (["rock", "cylinder", "ellipsoid"], ["prism", "box", "capsule"], ["sphere", "rod", "rod"]):
        places = (0.25, 0), (-0.2, 0.2), (-0.2, -0.2)
        feet = "".join(
            f'<geom {SHAPES.get(name, ROD)} pos="{x} {y} 0" euler="80 10 0"/>'
            for name, (x, y) in zip(shapes, places, strict=True)
        )
        path = tmp_path / "tripod.xml"
        path.write_text(
            f"""<mujoco>{ASSETS}{field(np.tile(np.linspace(0, 1, 9), (9, 1)), "1 1 .3 .1")}<worldbody>{STAIRS}
            <geom type="hfield" hfield="h" pos="-3 0 .1"/><body><freejoint/>{feet}</body></worldbody></mujoco>"""
        )
        robot, rests = Robot(path, terrain=Terrain(kinds="scene")), []
        for engine in ("stock", "compiled"):
            with robot.worlds(3, engine) as worlds:
                worlds.reset(base_position=[(1, 0, 0.25), (0.2, 2, 0.25), (-3, 0, 0.38)])
                rests.append([worlds.step(np.zeros((3, 0))) for _ in range(100)][-1])
        np.testing.assert_allclose(rests[1].link_heights, rests[0].link_heights, atol=0.004)
        np.testing.assert_allclose(rests[1].down, rests[0].down, atol=0.02)


def test_a_world_is_no_larger_on_a_larger_terrain(tmp_path):
    (path := tmp_path / "ball.xml").write_text(
        '<mujoco><worldbody><body><freejoint/><geom size=".1"/></body></worldbody></mujoco>'
    )
    sizes = set()
    for terrain in (None, Terrain(levels=1), Terrain(levels=3)):
        world = CompiledMujoco(Robot(path, terrain=terrain).description, 1).world
        sizes.add(tuple(buffer.size for buffer in world.buffers))
    assert len(sizes) == 1


def test_mujoco_still_finds_a_contact_after_a_centre_of_mass_has_moved(tmp_path):
    """Its midphase has bounding boxes that go with the centre."""
    (path := tmp_path / "pair.xml").write_text(
        f"""<mujoco><worldbody>{STAIRS}<body pos="1 0 .205"><freejoint/><geom size=".05" pos=".1 .1 0"/>
        <geom size=".05" pos="-.1 0 0"/><geom size=".05" pos="0 -.1 .02"/></body></worldbody></mujoco>"""
    )
    with Robot(path).worlds(1, "stock") as worlds:
        for offset in ((0, 0, 0), (0.1, -0.2, 0.3)):
            worlds.reset(com_offset=offset)
            assert worlds.simulation.data(0).ncon == 2
