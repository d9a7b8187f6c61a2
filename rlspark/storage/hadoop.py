"""HDFS through Spark's JVM, which has the cluster's settings and credentials, and needs no native library."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from fsspec import AbstractFileSystem
from py4j.java_gateway import JavaObject

from rlspark.jvm.gateway import jvm, reason_for

_ERRORS = {"FileNotFoundException": FileNotFoundError, "AccessControlException": PermissionError}


def url_to_fs(url: str) -> tuple["HadoopFileSystem", str]:
    """The file system of `hdfs://[user@][host[:port]]/path`, and the path in it."""
    scheme, _, rest = url.partition("://")
    authority, _, path = rest.partition("/")
    user = urlsplit(f"//{authority}").username
    return HadoopFileSystem(f"{scheme}://{authority.rpartition('@')[2]}/", user), posixpath.normpath(f"/{path}")


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        thrown = getattr(error, "java_exception", None)
        kind = _ERRORS.get(thrown.getClass().getSimpleName() if thrown else "", OSError)
        raise kind(reason_for(error)) from None


class HadoopFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """As much of fsspec's interface as `RemotePath` uses."""

    cachable = False  # Hadoop keeps its own cache, which ends with the JVM
    root_marker = "/"

    def __init__(self, root: str, user: str | None) -> None:
        from pyspark import SparkContext

        super().__init__()
        java, active = jvm(), SparkContext._active_spark_context
        hadoop, spark = java.org.apache.hadoop.fs, java.org.apache.spark
        self._path = hadoop.Path
        with _as_os_errors():
            if active is None:
                settings = spark.deploy.SparkHadoopUtil.get().newConfiguration(spark.SparkConf())
            else:
                settings = active._jsc.hadoopConfiguration()
            self._files = hadoop.FileSystem.get(java.java.net.URI(root), settings, *([user] if user else []))

    @_as_os_errors()
    def info(self, path: str, **_: object) -> dict[str, object]:
        return _described(self._files.getFileStatus(self._path(path)))

    @_as_os_errors()
    def ls(self, path: str, detail: bool = True, **_: object) -> Sequence[object]:
        entries = [_described(status) for status in self._files.listStatus(self._path(path))]
        return entries if detail else [entry["name"] for entry in entries]

    @_as_os_errors()
    def cat_file(self, path: str) -> bytes:
        with closing(self._files.open(self._path(path))) as stream:
            return bytes(stream.readAllBytes())

    @_as_os_errors()
    def pipe_file(self, path: str, value: bytes) -> None:
        with closing(self._files.create(self._path(path))) as stream:
            stream.write(value)

    @_as_os_errors()
    def makedirs(self, path: str, exist_ok: bool = True) -> None:
        self._files.mkdirs(self._path(path))

    @_as_os_errors()
    def rm_file(self, path: str) -> None:
        self._files.delete(self._path(path), False)

    @_as_os_errors()
    def mv(self, source: str, target: str) -> None:
        if not self._files.rename(self._path(source), self._path(target)):
            raise OSError(f"the store did not rename {posixpath.basename(source)}")


def _described(status: JavaObject) -> dict[str, object]:
    kind = "directory" if status.isDirectory() else "file"
    return {"name": status.getPath().toUri().getPath(), "size": status.getLen(), "type": kind}
