import zipfile

from rlspark.runtime import package


def test_the_build_follows_the_code_and_not_where_or_how_it_is_stored(tmp_path, monkeypatch):
    installed, sources = package.build_name(), dict(package.source_files())
    assert "rlspark/runtime/pipeline/kafka/chunks.py" in sources

    def build_of(files):
        with zipfile.ZipFile(tmp_path / "copy.zip", "w") as archive:
            for path, content in reversed(files.items()):
                archive.writestr(path, content)
        monkeypatch.setattr(package, "files", lambda name: zipfile.Path(tmp_path / "copy.zip", f"{name}/"))
        return package.build_name()

    litter = dict.fromkeys(
        ["rlspark/.#context.py", "rlspark/runtime/context.py~", "rlspark/__pycache__/context.pyc"], b""
    )
    assert build_of({path: content.replace(b"\n", b"\r\n") for path, content in sources.items()} | litter) == installed
    assert build_of(sources | {"rlspark/runtime/pipeline/kafka/chunks.py": b"edited"}) != installed
