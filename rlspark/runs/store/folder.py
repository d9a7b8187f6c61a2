"""The run folder. Its checkpoint holds everything; the policy and metrics files are copies for other programs."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError, RLSparkError
from rlspark.learn import registry
from rlspark.learn.sac.ring import Ring
from rlspark.runs.store import pieces
from rlspark.runs.store.checkpoint import pack, unpack
from rlspark.runs.store.manifest import Manifest, parse_manifest
from rlspark.runs.store.migrations import current_format, migrate_state, require_readable
from rlspark.storage.files import Location, RemotePath, open_path
from rlspark.storage.lease import locked
from rlspark.storage.secrets import without_credentials
from rlspark.storage.states import typed
from rlspark.tasks.batch import Options

MANIFEST = "run.json"
CHECKPOINT = "checkpoint.npz"
METRICS = "metrics.csv"
POLICY = "policy.npz"
BEST_POLICY = "best_policy.npz"
CURVE = "curve.png"
KEPT_POLICY = "policy-{steps:010}.npz"


class Checkpoint(NamedTuple):
    state: object
    metrics: bytes
    best_policy: bytes | None
    reset_options: Options = None


class RunFolder:
    def __init__(self, location: Location) -> None:
        self.path = open_path(location)
        self.name = self.path.name
        self._confirm_lock: Callable[[], None] = lambda: None
        self._pieces: set[str] = set()

    @contextmanager
    def reachable(self) -> Iterator[None]:
        """Reports a store's own error, such as a denied permission or a missing bucket, as bad input."""
        try:
            yield
        except RLSparkError:
            raise
        except Exception as error:
            raise InputError(without_credentials(f"Cannot use {self.name} as a run folder: {error}")) from None

    @contextmanager
    def lock(self) -> Iterator[None]:
        with locked(self.path) as self._confirm_lock:
            if isinstance(self.path, RemotePath):
                for file in (MANIFEST, CHECKPOINT, METRICS, POLICY, BEST_POLICY, CURVE):
                    (self.path / file).recover()
            yield

    def read(self, file: str) -> bytes | None:
        with self.reachable():
            return (self.path / file).read()

    def write(self, file: str, content: bytes) -> None:
        self._confirm_lock()
        (self.path / file).write(content)

    def read_manifest(self) -> Manifest | None:
        content = self.read(MANIFEST)
        return None if content is None else parse_manifest(content, (self.path / MANIFEST).name)

    def started_run(self) -> Manifest | None:
        """The manifest of the run that is here, or None if no run got as far as a checkpoint."""
        started = any(self.read(file) is not None for file in (POLICY, METRICS, BEST_POLICY, CHECKPOINT))
        manifest = self.read_manifest()
        if started and manifest is None:
            raise self._lacks(MANIFEST)
        return manifest if started else None

    def read_checkpoint(self, manifest: Manifest, env: Simulator, with_rings: bool = True) -> Checkpoint:
        content, source = self.read(CHECKPOINT), (self.path / CHECKPOINT).name
        if content is None:
            raise self._lacks(CHECKPOINT)
        try:
            fields = unpack(content, env, self._read_piece if with_rings else None)
            require_readable(found := fields.pop("format"), source)
            checkpoint = Checkpoint(**fields)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{source} is damaged: {error}. Restore it, or start a new folder from this run's policy "
                "with --init-from (init_from=)."
            ) from error
        registry.import_all()
        return checkpoint._replace(state=typed(migrate_state(checkpoint.state, found, manifest, env, source)))

    def write_manifest(self, manifest: Manifest) -> None:
        self.write_if_changed(MANIFEST, (json.dumps(manifest, indent=2) + "\n").encode())

    def save(self, checkpoint: Checkpoint, policy: bytes | None, env: object) -> None:
        rings: list[Ring] = []
        content = pack({"format": current_format(), **checkpoint._asdict()}, env, rings)
        needed = {file: (ring, rows) for n, ring in enumerate(rings) for file, rows in pieces.pieces(ring, n).items()}
        for file in needed.keys() - self._pieces:
            ring, rows = needed[file]
            self.write(file, pack({"format": current_format(), "rows": ring.take(np.array(rows))}, None))
        self.write(CHECKPOINT, content)
        self._pieces = set(needed)
        self.write_copies(checkpoint, policy)

    def write_copies(self, checkpoint: Checkpoint, policy: bytes | None) -> None:
        """Brings the other files level with the checkpoint. A kill may have left them one save behind."""
        for file, content in ((POLICY, policy), (BEST_POLICY, checkpoint.best_policy), (METRICS, checkpoint.metrics)):
            if content is not None:
                self.write_if_changed(file, content)
        for file in set(self.path.find(f"{pieces.FOLDER}/[0-9]*.npz")) - self._pieces if self._pieces else ():
            (self.path / file).remove()

    def write_if_changed(self, file: str, content: bytes) -> None:
        if (self.path / file).read() != content:
            self.write(file, content)

    def _read_piece(self, file: str) -> Any:
        if (content := self.read(file)) is None:
            raise self._lacks(file)
        self._pieces.add(file)
        return unpack(content, None)["rows"]

    def _lacks(self, file: str) -> InputError:
        return InputError(
            f"{self.name} is damaged: it holds files of a run, but no {file}. "
            "Restore that file, or choose another folder."
        )
