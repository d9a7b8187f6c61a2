"""Files on the local disk or behind an fsspec URL, which are replaced whole or not at all.

Every location that a user gives goes through `open_path`. Local paths need only the standard library.
"""

import glob
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rlspark.errors import InputError
from rlspark.storage.secrets import without_credentials

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

Location = str | os.PathLike[str]

_ONE_SLASH = re.compile(r"((?:\w+::)*[a-zA-Z][a-zA-Z0-9+.-]+):/(?!/)(.*)", re.DOTALL)
_WITHOUT_HOST = {"hdfs", "dbfs"}
_ATOMIC_UPLOADS = {"s3", "gs", "gcs", "abfs"}


def as_location(location: Location) -> str:
    """A local path, or a URL with both its slashes."""
    text = os.fspath(location) if isinstance(location, str | os.PathLike) else None
    if not isinstance(text, str) or not text:
        raise InputError(f"A location must be a path or a URL such as s3://bucket/run, not {location!r}.")
    if re.match(r"file://(?!/|localhost/|[.~])", text):
        raise InputError(f"{without_credentials(text)} names a host. For a local folder, write file:///path or a path.")
    if not (short := _ONE_SLASH.fullmatch(text)):
        return re.sub(r"^file://(localhost(?=/))?", "", text)
    scheme, rest = short.groups()
    if scheme == "file":
        return f"/{rest}"
    # Hadoop and Databricks write hdfs:/data. In a Path, the same text may be what is left of hdfs://host/data.
    if scheme in _WITHOUT_HOST and isinstance(location, str) and not re.match(r"[^/]*[:@]", rest):
        return f"{scheme}:///{rest}"
    url = without_credentials(f"{scheme}://{rest}")
    raise InputError(
        f"{url.replace('://', ':/', 1)} looks like a URL that has lost a slash, as URLs do in a pathlib.Path. "
        f'Give it as text, such as "{url}". For a local folder of that name, give its absolute path.'
    )


def inside(location: Location, *parts: str) -> str:
    return "/".join([as_location(location).rstrip("/"), *parts])


@dataclass(frozen=True)
class LocalPath:
    """A file or a folder. `name` is how it appears in messages."""

    name: str
    path: Path

    def __truediv__(self, child: str) -> "LocalPath":
        return LocalPath(posixpath.join(self.name, child), self.path / child)

    def read(self) -> bytes | None:
        """The file's content, or None if it does not exist."""
        try:
            return self.path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, content: bytes) -> None:
        partial = self.path.parent / f".{self.path.name}.partial"
        with _naming(self.name):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("wb") as stream:
                    stream.write(content)
                    stream.flush()
                    os.fsync(stream.fileno())
                partial.replace(self.path)
            finally:
                partial.unlink(missing_ok=True)

    def rename(self, name: str) -> None:
        """Gives the file a name that no other in its folder has."""
        with _naming(self.name):
            self.path.rename(self.path.with_name(name))

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)

    def find(self, pattern: str) -> list[str]:
        """The relative paths that match a glob pattern, sorted."""
        return sorted(path.relative_to(self.path).as_posix() for path in self.path.glob(pattern))


@dataclass(frozen=True, repr=False)
class RemotePath:
    """The same behind a URL.

    A rename onto an existing file may do nothing (WebHDFS), delete first (HDFS) or raise (DBFS), so none is made.
    New content goes to `.NAME.partial`, which is renamed `.NAME.new`. Only then is NAME deleted, and `.NAME.new`
    renamed NAME. A rename may be a copy and a delete, so `.NAME.new` counts as whole once `.NAME.partial` is gone.
    """

    name: str
    filesystem: "AbstractFileSystem"
    path: str

    def __truediv__(self, child: str) -> "RemotePath":
        return RemotePath(posixpath.join(self.name, child), self.filesystem, posixpath.join(self.path, child))

    def read(self) -> bytes | None:
        if self._uploads_whole:
            return self._read(self.path)
        for _ in range(2):  # a writer may take its last steps between any two of these calls
            waiting = self._read(self._new) if self._interrupted() else None
            if (content := self._read(self.path) if waiting is None else waiting) is not None:
                return content
        return self._read(self.path)

    def write(self, content: bytes) -> None:
        with _naming(self.name):
            if self._uploads_whole:
                self.filesystem.pipe_file(self.path, content)
                return
            self.filesystem.makedirs(self._folder, exist_ok=True)
            self.recover()
            self.filesystem.pipe_file(self._partial, content)
            if (size := self._size(self._partial)) != len(content):
                raise OSError(f"the store kept {size or 0:,} of {len(content):,} bytes")
            self._rename(self._partial, self._new)
            self._publish()

    def recover(self) -> None:
        """Finishes or undoes a write that was cut short. Only the one writer may call this."""
        if self._uploads_whole:
            return
        if self._interrupted():
            self._publish()
        elif self._exists(self._partial):
            self._delete(self._new)
            self._delete(self._partial)

    def rename(self, name: str) -> None:
        with _naming(self.name):
            self._rename(self.path, posixpath.join(self._folder, name))

    def remove(self) -> None:
        self.recover()
        self._delete(self.path)

    def find(self, pattern: str) -> list[str]:
        self.filesystem.invalidate_cache()
        found = self.filesystem.glob(f"{glob.escape(self.path)}/{pattern}")
        return sorted(path.removeprefix(f"{self.path}/") for path in found)

    @property
    def _uploads_whole(self) -> bool:
        protocols = self.filesystem.protocol
        return not _ATOMIC_UPLOADS.isdisjoint([protocols] if isinstance(protocols, str) else protocols)

    @property
    def _folder(self) -> str:
        return posixpath.dirname(self.path)

    @property
    def _partial(self) -> str:
        return posixpath.join(self._folder, f".{posixpath.basename(self.path)}.partial")

    @property
    def _new(self) -> str:
        return posixpath.join(self._folder, f".{posixpath.basename(self.path)}.new")

    def _interrupted(self) -> bool:
        """Whether whole content waits for its name."""
        return self._exists(self._new) and not self._exists(self._partial)

    def _publish(self) -> None:
        self._delete(self.path)
        self._rename(self._new, self.path)

    def _read(self, path: str) -> bytes | None:
        self.filesystem.invalidate_cache()
        with suppress(FileNotFoundError):
            return bytes(self.filesystem.cat_file(path))
        return None

    def _size(self, path: str) -> int | None:
        self.filesystem.invalidate_cache()
        with suppress(FileNotFoundError):
            return int(self.filesystem.info(path)["size"] or 0)
        return None

    def _exists(self, path: str) -> bool:
        return self._size(path) is not None  # fsspec's own `exists` answers False to any error

    def _delete(self, path: str) -> None:
        if self._exists(path):
            try:
                self.filesystem.rm_file(path)
            except NotImplementedError:  # DBFS has only `rm`, which elsewhere reads a path as a pattern
                self.filesystem.rm(path)

    def _rename(self, source: str, target: str) -> None:
        from fsspec import AbstractFileSystem

        # fsspec's own mv reads a path as a pattern, and so may an object store's, which only copies and deletes anyway.
        if self._uploads_whole or (glob.has_magic(source) and type(self.filesystem).mv is AbstractFileSystem.mv):
            self.filesystem.cp_file(source, target)
            self._delete(source)
        else:
            self.filesystem.mv(source, target)
        if self._exists(source):  # WebHDFS reports a refused rename in a reply that fsspec does not read
            raise OSError(f"the store did not rename {posixpath.basename(source)}")


def open_path(location: Location) -> LocalPath | RemotePath:
    text = as_location(location)
    if "://" not in text:
        # Absolute, because an environment or a callback may change the working directory.
        return LocalPath(text, Path(text).expanduser().absolute())
    is_hadoop = text.startswith(("hdfs://", "viewfs://"))
    try:
        if is_hadoop:
            from rlspark.storage.hadoop import url_to_fs
        else:
            from fsspec import url_to_fs  # type: ignore[no-redef]

        return RemotePath(without_credentials(text, text), *url_to_fs(text.rstrip("/")))
    except (ImportError, ValueError, TypeError, OSError) as error:
        advice = "URLs need fsspec and the store's package, such as s3fs for s3://."
        if is_hadoop:
            advice = "Set HADOOP_CONF_DIR to the cluster's settings, or name the NameNode: hdfs://host:8020/path."
        elif text.startswith("dbfs://"):
            advice = (
                f"On Databricks, give the path /dbfs/{text.removeprefix('dbfs:').lstrip('/')}. Elsewhere, "
                "install fsspec and set FSSPEC_DBFS_INSTANCE and FSSPEC_DBFS_TOKEN."
            )
        problem = f"Cannot open {text} ({error}). {advice}"
    raise InputError(without_credentials(problem, text))  # out here, so that no traceback shows the first error


def write_file(location: Location, content: bytes) -> None:
    try:
        open_path(location).write(content)
    except OSError as error:
        raise InputError(str(error)) from error


@contextmanager
def _naming(name: str) -> Iterator[None]:
    """Adds the file's name to a failed write. A full disk's error has none, and each store raises its own kinds."""
    try:
        yield
    except Exception as error:
        reason = getattr(error, "strerror", None) or error
        failure = OSError(without_credentials(f"Cannot write {name}: {reason}"))
        failure.errno = getattr(error, "errno", None)
        raise failure from None  # the first error may show credentials
