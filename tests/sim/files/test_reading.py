"""From a path to a bundle that can travel."""

import pickle
import shutil

import pytest

from rlspark import InputError
from rlspark.sim.files import build_spec, documents, read_files
from tests.sim.files.parts import bounds, corners, joint, link, mesh, stl, urdf, write


@pytest.fixture
def path(tmp_path):
    write(tmp_path / "robot/meshes/shin.stl", stl(corners(0.5, 0.5, 0.5)))
    parts = link("h\xfcfte"), link("shin", shape=mesh("../meshes/shin.stl")), joint("h\xfcfte", "shin")
    return urdf(tmp_path / "robot/urdf", *parts)


def test_any_way_to_write_the_path_gives_one_bundle_that_needs_no_folder(path, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(path.parent)
    (tmp_path / "link.urdf").symlink_to(path)
    shutil.copytree(tmp_path / "robot", tmp_path / "copy")
    ways = path, "toy.urdf", "~/robot/urdf/toy.urdf", "../../link.urdf", "~/copy/urdf/toy.urdf"
    bundles = [pickle.loads(pickle.dumps(read_files(way))) for way in ways]
    shutil.rmtree(tmp_path / "robot/meshes")
    assert len({files.digest for files in bundles}) == 1
    assert bounds(build_spec(bundles[1]).spec.compile())[1] == pytest.approx([0.5] * 3)


def test_a_path_may_be_in_pybullet_data():
    assert build_spec(read_files("a1/a1.urdf")).spec.compile().body_mass.sum() == pytest.approx(12.458)
    with pytest.raises(InputError, match=r"no robot file a2\.urdf"):
        read_files("a2.urdf")


def test_an_edit_to_the_file_or_to_a_mesh_changes_the_digest(path):
    digests = {read_files(path).digest}
    write(path.parent / "../meshes/shin.stl", stl(corners(0.5, 0.5, 0.4)))
    digests.add(read_files(path).digest)
    path.write_bytes(path.read_bytes().replace(b'effort="5"', b'effort="6"'))
    assert len(digests | {read_files(path).digest}) == 3


@pytest.mark.parametrize(
    "change",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        lambda text: text + b"\n\0",
        lambda text: text.decode().encode("utf-16"),
        lambda text: text.decode().replace('"1.0"', '"1.0" encoding="ISO-8859-1"').encode("latin-1"),
        lambda text: b"\n<!-- A licence -- with dashes, \xa9 -->\n" + text,
        lambda text: text.replace(b"</robot>", b"<gazebo><sensor:camera/></gazebo></robot>"),
    ],
)
def test_a_file_as_it_is_saved_gives_the_same_robot(change, path):
    clean = read_files(path)
    path.write_bytes(change(path.read_bytes()))
    assert read_files(path).digest == clean.digest


def test_a_file_past_the_limit_of_size_is_refused(path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_BYTES", path.stat().st_size - 1)
    with pytest.raises(InputError, match="larger than the limit"):
        read_files(path)
