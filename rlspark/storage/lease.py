"""One writer for a folder: by the system's lock or, where a store has none, a file that its holder keeps changing."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from rlspark.errors import InputError, RLSparkError
from rlspark.storage.files import LocalPath, RemotePath

log = logging.getLogger(__name__)

LOCK = ".lock"
RENEW_SECONDS = 2.0
EXPIRY_SECONDS = 12.0
SETTLE_SECONDS = 0.3


@contextmanager
def locked(folder: LocalPath | RemotePath) -> Iterator[Callable[[], None]]:
    """Excludes other writers, and yields what to call before a write. The lock of a killed process does not hold."""
    if isinstance(folder, RemotePath):
        with (lease := Lease(folder.name, folder / LOCK)):
            yield lease.confirm
        return
    folder.path.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder.path / LOCK, thread_local=False).acquire(blocking=False)
    except Timeout:
        raise in_use(folder.name) from None
    with held:
        yield lambda: None


class Lease:
    """A lease that stands still for `EXPIRY_SECONDS` is taken over. No two machines' clocks are compared.

    A holder that was only frozen learns of its loss in `confirm`, before it writes again.
    """

    def __init__(self, name: str, file: RemotePath) -> None:
        self._name, self._file = name, file
        self._renewing = threading.Lock()  # so that the holder never reads its own file in the middle of a write
        self._token = uuid.uuid4().hex.encode()
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, name="rlspark-lease", daemon=True)

    def __enter__(self) -> None:
        self._wait_until_free()
        self._file.write(self._token)
        time.sleep(SETTLE_SECONDS)  # of two runs that start together, the later write wins
        if not self._is_ours():
            raise in_use(self._name)
        self._renewer.start()

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._renewer.join()
        try:
            if self._is_ours():
                self._file.remove()
        except Exception as error:
            log.warning("Could not unlock %s (%s). The lock expires by itself.", self._name, error)

    def confirm(self) -> None:
        if not self._is_ours():
            raise RLSparkError(f"Another run has taken over {self._name}, so this one stops without writing.")

    def _wait_until_free(self) -> None:
        first = self._file.read()
        if first is None:
            return
        log.info("%s is locked. Watching for %d s to see whether its run is alive.", self._name, EXPIRY_SECONDS)
        deadline = time.monotonic() + EXPIRY_SECONDS
        while time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 4)
            now = self._file.read()
            if now is None:
                return
            if now != first:
                raise in_use(self._name)

    def _renew(self) -> None:
        renewals = 0
        while not self._released.wait(RENEW_SECONDS):
            renewals += 1
            try:
                if not self._is_ours():
                    return
                with self._renewing:
                    self._file.write(b"%s %d" % (self._token, renewals))
            except Exception as error:  # each store raises its own kinds, and the next renewal may get through
                log.warning("Could not renew the lock on %s: %s", self._name, error)

    def _is_ours(self) -> bool:
        with self._renewing:
            return (self._file.read() or b"").startswith(self._token)


def in_use(name: str) -> InputError:
    return InputError(f"Another run is writing to {name}. Stop it, or choose another folder.")
