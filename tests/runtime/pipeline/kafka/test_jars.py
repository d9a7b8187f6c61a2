"""The download runs real Ivy against a Maven repository in a folder."""

import zipfile
from pathlib import Path

import pytest

from rlspark.errors import PipelineError
from rlspark.runtime.pipeline.kafka import jars
from rlspark.runtime.pipeline.kafka.jars import KAFKA_VERSION, LOG4J_VERSION, broker_classpath


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.delenv("KAFKA_HOME", raising=False)
    monkeypatch.setenv("DEFAULT_ARTIFACT_REPOSITORY", (tmp_path / "mirror").as_uri())
    monkeypatch.setattr(jars, "user_cache_path", lambda name: tmp_path / "a user's cache")
    return tmp_path / "a user's cache"


def publish(mirror, group, name, version):
    folder = mirror.joinpath(*group.split("."), name, version)
    folder.mkdir(parents=True)
    (folder / f"{name}-{version}.pom").write_text(
        f"<project><groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version></project>"
    )
    zipfile.ZipFile(folder / f"{name}-{version}.jar", "w").close()


def test_a_broken_download_leaves_no_cache_and_the_next_fills_it_once(tmp_path, cache, capsys, monkeypatch):
    publish(tmp_path / "mirror", "org.apache.kafka", "kafka_2.13", KAFKA_VERSION)
    with pytest.raises(PipelineError, match=r"(?s)Could not download.*log4j-slf4j-impl.*KAFKA_HOME"):
        broker_classpath()
    assert not [path for path in cache.iterdir() if path.is_dir()]

    publish(tmp_path / "mirror", "org.apache.logging.log4j", "log4j-slf4j-impl", LOG4J_VERSION)
    (cache / "kafka-download-killed").mkdir()
    folder = Path(broker_classpath()).parent
    assert [path for path in cache.iterdir() if path.is_dir()] == [folder]
    assert len(list(folder.glob("*.jar"))) == 2
    assert "Downloading Apache Kafka" in capsys.readouterr().err

    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "no java"))
    assert Path(broker_classpath()).parent == folder
    assert capsys.readouterr().err == ""


def test_kafka_home_wins_and_must_hold_a_broker(tmp_path, cache, monkeypatch):
    monkeypatch.setenv("KAFKA_HOME", str(tmp_path))
    with pytest.raises(PipelineError, match=r"KAFKA_HOME.*holds no kafka_"):
        broker_classpath()
    (tmp_path / "libs").mkdir()
    (tmp_path / "libs" / "kafka_2.13-4.1.0.jar").touch()
    assert broker_classpath() == str(tmp_path / "libs" / "*")
    assert not cache.exists()
