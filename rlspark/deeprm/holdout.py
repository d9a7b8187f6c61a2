"""Keeps the jobs that a run trained on out of its test."""

import filecmp
import os
from typing import Any

from rlspark.deeprm.joblog.trace import Trace
from rlspark.errors import InputError
from rlspark.runs.run import Run
from rlspark.runs.store.folder import RunFolder
from rlspark.storage.json_values import decode_each


def require_unseen(trace: Trace, source: object) -> None:
    """Refuses a test on more of a log than `source` held out. Only a run or a run folder knows what it trained on."""
    manifest = source.manifest if isinstance(source, Run) else None
    if isinstance(source, str | os.PathLike) and not str(source).endswith(".npz"):
        manifest = RunFolder(source).read_manifest()
    trained = _options_of(manifest["environment"]["kwargs"].get("trace")) if manifest else {}
    holdout = trained.get("holdout", Trace.holdout)
    if "path" in trained and trace.holdout > holdout and _is_same_log(trained["path"], trace.path):
        raise InputError(
            f"The run held out {holdout:g} of {trace.path}, so a holdout of {trace.holdout:g} would test it on jobs "
            f"that it trained on. Give at most {holdout:g}, or another log. For the part that it trained on, use "
            "--training."
        )


def _options_of(recorded: object) -> dict[str, Any]:
    """run.json holds a trace as its path, a dict, or the parts of a `Trace`."""
    if isinstance(recorded, dict):
        return decode_each(recorded.get("parts", recorded))
    return {"path": recorded} if recorded else {}


def _is_same_log(trained: str, tested: str) -> bool:
    if os.path.isfile(trained := os.path.expanduser(trained)):
        return filecmp.cmp(trained, tested, shallow=False)
    return os.path.basename(trained) == os.path.basename(tested)  # it has moved
