import pytest

from rlspark import InputError
from rlspark.runtime.driver.py_files import pack


def test_paths_keep_their_place_and_hidden_files_stay_behind(tmp_path, monkeypatch):
    for name in ["work/src/robot/__init__.py", "work/src/robot/leg.urdf", "work/src/robot/.env", "other/tool.py"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path / "work")
    bundle = pack(["src/robot", tmp_path / "other/tool.py"])
    roots = bundle.unpack(str(node := tmp_path / "node"))
    names = [str(file.relative_to(node)) for file in node.rglob("*") if file.is_file()]
    assert sorted(names) == ["src/robot/__init__.py", "src/robot/leg.urdf", "tool.py"]
    assert roots == [str(node / "src"), str(node)]


def test_a_missing_file_and_a_clash_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"robto\.py"):
        pack("robto.py")
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "tool.py").touch()
    with pytest.raises(InputError, match="Rename one"):
        pack([tmp_path / "a/tool.py", tmp_path / "b/tool.py"])
