import pytest

from rlspark.envs import own_code


@pytest.mark.parametrize("folder", ["packages", "base/lib/python3.11/site-packages", "lib/dist-packages", "old.egg"])
def test_a_library_is_not_shipped_however_the_path_reaches_it(folder, tmp_path, monkeypatch):
    (tmp_path / folder / "gearbox").mkdir(parents=True)
    (tmp_path / folder / "gearbox/__init__.py").touch()
    (tmp_path / "packages/gearbox-1.0.dist-info").mkdir(parents=True)
    (tmp_path / "packages/gearbox-1.0.dist-info/RECORD").write_text("gearbox/__init__.py,sha256=47DEQ,0\n")
    (tmp_path / "packages/my_robot.py").write_text("import gearbox, json, numpy\n")
    monkeypatch.syspath_prepend(tmp_path / folder)
    monkeypatch.syspath_prepend(tmp_path / "packages")
    assert list(own_code.own_modules(["my_robot"])) == ["my_robot"]


def test_an_editable_install_is_the_users_own_code(tmp_path, monkeypatch):
    (tmp_path / "my_robot.egg-info").mkdir()
    (tmp_path / "my_robot.egg-info/SOURCES.txt").write_text("my_robot.py\n")
    (tmp_path / "my_robot.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert list(own_code.own_modules(["my_robot"])) == ["my_robot"]
