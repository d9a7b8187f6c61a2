"""The folder that `rollouts` writes. It shows one whole table, and holds no file that is not ours.

Workers write drafts, which Spark skips. Once all are there the driver gives them their names, and only then removes the
table that they replace. No store does that in one step, so `UNFINISHED` bars readers meanwhile.
"""

import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

from rlspark.data.folders import FINISHED, STEP_FILE, UNFINISHED, step_file
from rlspark.errors import InputError
from rlspark.storage.files import LocalPath, Location, inside, open_path
from rlspark.storage.lease import locked

# With the temporary names that a killed write of one leaves.
_DRAFT = re.compile(r"\.?_steps-[0-9a-f]{12}-[\d-]+\.(draft|parquet)(\.partial|\.new)?")
_REQUESTS_AT_ONCE = 16


def _draft_file(table: str, suffix: str, task: int, index: int) -> str:
    return f"_steps-{table}-{task:09}-{index:05}.{suffix}"


class StepFolder:
    """Raises `InputError` for a folder that may not be written to.

    Attributes:
        location: Where workers find it.
        table: A part of each new file's name, so that no other writer's files are taken for this one's.
        draft_file: Names a draft, from the numbers of its task and of the file.
    """

    def __init__(self, out: Location, overwrite: bool) -> None:
        self._path, self._overwrite = open_path(out), overwrite
        self.location = str(self._path.path) if isinstance(self._path, LocalPath) else inside(out)
        self.table = uuid.uuid4().hex[:12]
        # The first rows can be looked at as they come. Beside an old table, a reader of `*.parquet` would get both.
        self.draft_file = partial(_draft_file, self.table, "draft" if self._replaced_files() else "parquet")

    @contextmanager
    def writing(self) -> Iterator[list[str]]:
        """Yields a list for the names of the drafts, which become the table. After an error the old table stands."""
        with locked(self._path) as confirm_lock:
            was_unfinished = UNFINISHED in self._replaced_files()
            self._remove(_DRAFT.fullmatch)
            drafts: list[str] = []
            try:
                yield drafts
                confirm_lock()
                replaced = set(self._replaced_files()) - {UNFINISHED}
                self._publish(drafts)
            except BaseException:
                with suppress(Exception):  # the first error says more, and the next writer removes what is left
                    self._remove(lambda file: f"steps-{self.table}-" in file)
                    if not was_unfinished:
                        confirm_lock()
                        self._remove(UNFINISHED.__eq__)
                raise
            # A first attempt at a task may have cut its drafts otherwise.
            self._remove(lambda file: file in replaced or _DRAFT.fullmatch(file))
            (self._path / UNFINISHED).remove()
            (self._path / FINISHED).write(b"")

    def _replaced_files(self) -> list[str]:
        files, name = self._path.find("[!._]*"), self._path.name
        if others := [file for file in files if file != UNFINISHED and not STEP_FILE.fullmatch(file)]:
            raise InputError(f"{name} holds other files, such as {others[0]}. Choose another folder.")
        if files and not self._overwrite:
            raise InputError(f"{name} already holds steps. Choose another folder, or set overwrite=True.")
        return files

    def _publish(self, drafts: list[str]) -> None:
        if not set(drafts) <= set(self._path.find("_*")):
            raise InputError(
                f"The workers wrote to a {self._path.name} of their own. Give a folder that all machines share."
            )
        (self._path / UNFINISHED).write(b"rollouts has not finished naming the files of this folder.\n")
        names = {draft: step_file(self.table, index, len(drafts)) for index, draft in enumerate(drafts)}
        _for_each(lambda draft: (self._path / draft).rename(names[draft]), drafts)

    def _remove(self, is_wanted: Callable[[str], object]) -> None:
        _for_each(lambda file: (self._path / file).remove(), filter(is_wanted, self._path.find("*")))


def _for_each(action: Callable[[str], None], files: Iterable[str]) -> None:
    """Several at once, because an object store takes a request for each file, and renames by copying."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE, "rlspark-steps") as pool:
        list(pool.map(action, files))
