"""A URDF's meshes: their formats, and where they are found."""

import numpy as np
import pytest

from rlspark import InputError
from tests.sim.files.parts import FACES, bounds, corners, link, load, mesh, stl, urdf, write

BOX = corners(0.1, 0.2, 0.05)


def ascii_stl(points):
    vertices = ("".join("vertex {} {} {}\n".format(*point) for point in points[face]) for face in FACES)
    facets = "".join(f"facet normal 0 0 0\nouter loop\n{each}endloop\nendfacet\n" for each in vertices)
    return f"solid pi\xe8ce\n{facets}endsolid\n".replace("\n", "\r\n").encode("latin-1")


def obj(*boxes):
    lines = []
    for number, points in enumerate(boxes):
        lines += [f"o part{number}", *("v {} {} {}".format(*point) for point in points)]
        lines += ["f {} {} {}".format(*face) for face in FACES + 1 + 8 * number]
    return "\n".join(lines)


def collada(points, unit=1, node="", inside=""):
    numbers, indices = (" ".join(map(str, each.ravel())) for each in (points, FACES))
    axes = "".join(f'<param name="{axis}" type="float"/>' for axis in "XYZ")
    return f"""<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
    <asset><unit name="unit" meter="{unit}"/><up_axis>Y_UP</up_axis></asset>
    <library_geometries><geometry id="box"><mesh>
      <source id="points"><float_array id="numbers" count="24">{numbers}</float_array>
        <technique_common><accessor source="#numbers" count="8" stride="3">{axes}</accessor></technique_common></source>
      <vertices id="corners"><input semantic="POSITION" source="#points"/></vertices>
      <polylist count="12"><input semantic="VERTEX" source="#corners" offset="0"/>
        <vcount>{"3 " * 12}</vcount><p>{indices}</p></polylist></mesh></geometry></library_geometries>
    <library_visual_scenes><visual_scene id="scene">
      <node>{node}<instance_geometry url="#box">{inside}</instance_geometry></node>
    </visual_scene></library_visual_scenes><scene><instance_visual_scene url="#scene"/></scene></COLLADA>"""


LOST_MATERIAL = """<bind_material><technique_common><instance_material symbol="paint" target="#gone"/>
</technique_common></bind_material>"""
MOVED = "<translate>1000 0 0</translate><rotate>1 0 0 90</rotate>"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("box.STL", stl(BOX)),
        ("box.stl", b"solid" + stl(BOX)[5:]),
        ("box.stl", ascii_stl(BOX)),
        ("my box.obj", obj(BOX)),
        ("box.dae", collada(BOX, inside=LOST_MATERIAL)),
        ("box.dae", collada(corners(100, 50, 200, centre=(-1000, 0, 0)), unit=0.001, node=MOVED)),
    ],
    ids=["binary", "binary that says solid", "ascii", "obj", "collada", "collada with a unit and a node"],
)
def test_each_format_gives_the_same_box(name, content, tmp_path):
    write(tmp_path / name, content)
    _, model = load(urdf(tmp_path, link("part", shape=f'<mesh filename="{name}" scale="1 -1 2"/>')))
    assert bounds(model) == pytest.approx(np.outer([-1, 1], [0.1, 0.2, 0.1]), abs=1e-6)


def test_each_object_is_a_convex_part_even_if_it_is_flat(tmp_path):
    write(tmp_path / "fork.obj", obj(BOX, corners(0.1, 0.2, 0, centre=(1, 0, 0))))
    _, model = load(urdf(tmp_path, link("fork", shape=mesh("fork.obj"))))
    found = sorted(bounds(model, geom)[1].tolist() for geom in range(model.ngeom))
    assert np.array(found) == pytest.approx(np.array([[0.1, 0.2, 0.05], [1.1, 0.2, 0]]), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("gone.stl", None, "no file"),
        ("empty.stl", "solid nothing", "no triangles"),
        ("large.stl", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("cut.dae", collada(BOX)[:500], "cannot be read as a mesh"),
        ("part.step", "ISO-10303-21;", "cannot be read as a mesh"),
    ],
    ids=["missing", "empty", "not fetched", "cut short", "unknown format"],
)
def test_a_broken_mesh_stops_loading_only_if_it_collides(name, content, message, tmp_path):
    if content:
        write(tmp_path / name, content)
    with pytest.raises(InputError, match=f"{name} of link part .*{message}"):
        load(urdf(tmp_path, link("part", shape=mesh(name))))
    seen = link("part", shape='<sphere radius="1"/>', more=f"<visual><geometry>{mesh(name)}</geometry></visual>")
    _, model = load(urdf(tmp_path, seen), visual=True)
    assert model.geom_group.tolist() == [0]


def test_visual_shapes_are_built_only_to_be_drawn_and_neither_collide_nor_weigh(tmp_path):
    write(tmp_path / "skin.dae", collada(BOX))
    visual = f'<visual><geometry>{mesh("skin.dae")}</geometry><material name="red"/></visual>'
    red = '<material name="red"><color rgba="1 0 0 1"/></material>'
    path = urdf(tmp_path, red, link("part", shape='<sphere radius="1"/>', more=visual))
    assert load(path)[1].nmesh == 0
    _, model = load(path, visual=True)
    assert bounds(model)[1] == pytest.approx([0.1, 0.2, 0.05]) and model.geom_rgba[0].tolist() == [1, 0, 0, 1]
    assert (model.geom_contype + model.geom_conaffinity).tolist() == [0, 2] and model.body_mass.sum() == 1


def test_a_visual_triangle_is_drawn_and_one_with_no_area_is_left_out(tmp_path):
    write(tmp_path / "skin.obj", "v 0 0 0\nv 1 0 0\nv 2 0 0\nv 0 1 0\no line\nf 1 2 3\no triangle\nf 1 2 4")
    path = urdf(tmp_path, link("part", more=f"<visual><geometry>{mesh('skin.obj')}</geometry></visual>"))
    assert load(path, visual=True)[1].mesh_facenum.tolist() == [1]


def package(folder, name, half):
    if name:
        write(folder / "package.xml", f"<package><name>{name}</name></package>")
    write(folder / "meshes/base.stl", stl(corners(half, half, half)))


def size_of(folder, reference):
    return bounds(load(urdf(folder / "urdf", link("part", shape=mesh(reference))))[1])[1, 0]


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("src/vendor/hand-1.2", "gripper"),
        ("src/gripper", None),
        ("src/gripper/gripper", "gripper"),
        ("install/share/gripper", "gripper"),
    ],
)
def test_a_package_is_its_own_and_never_anothers(folder, name, tmp_path, monkeypatch):
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path / "install"))
    package(arm := tmp_path / "src/renamed", "arm", 0.5)
    assert size_of(arm, "package://arm/meshes/base.stl") == 0.5
    with pytest.raises(InputError, match="The package gripper is not"):
        size_of(arm, "package://gripper/meshes/base.stl")
    package(tmp_path / folder, name, 0.25)
    assert size_of(arm, "package://gripper/meshes/base.stl") == 0.25


def test_two_copies_of_a_package_are_refused_until_one_is_chosen(tmp_path, monkeypatch):
    package(tmp_path / "src/old", "gripper", 0.5)
    package(tmp_path / "src/new", "gripper", 0.25)
    with pytest.raises(InputError, match="gripper is in both"):
        size_of(tmp_path / "src/arm", "package://gripper/meshes/base.stl")
    monkeypatch.setenv("ROS_PACKAGE_PATH", str(tmp_path / "src/new"))
    assert size_of(tmp_path / "src/arm", "package://gripper/meshes/base.stl") == 0.25


def test_a_robot_that_was_copied_out_of_its_package(tmp_path):
    package(tmp_path, None, 0.5)
    ways = "package://toy_description/meshes/base.stl", "..\\meshes\\base.stl", f"file://{tmp_path}/meshes/base.stl"
    assert [size_of(tmp_path, way) for way in (*ways, "meshes/base.stl", "../meshes/BASE.STL")] == [0.5] * 5
    with pytest.raises(InputError, match="The package gripper is not"):
        size_of(tmp_path, "package://gripper/meshes/base.stl")
