"""The latest and the best policy of a run, which may still be training."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.policy.files import load_policy
from rlspark.rollout.solo import PolicyFunction
from rlspark.runs.run import as_policy
from rlspark.runs.store.folder import BEST_POLICY, MANIFEST, METRICS, POLICY, RunFolder
from rlspark.runs.store.manifest import Manifest
from rlspark.runs.store.metrics import parse_metrics
from rlspark.storage.files import Location, inside
from rlspark.storage.lease import LOCK

log = logging.getLogger(__name__)

LATEST, BEST = "latest", "best"
_FILES = {LATEST: POLICY, BEST: BEST_POLICY}
_START_SECONDS, _POLL_SECONDS = 120, 1.0


class Policies(NamedTuple):
    """Those that there are to choose from, by name, and a sentence about their run."""

    by_name: dict[str, PolicyFunction]
    progress: str = ""


class RunFollower:
    """It only reads, so the training goes on undisturbed."""

    def __init__(self, location: Location, env: Simulator, trust: bool) -> None:
        self._location, self._env, self._trust = location, env, trust
        self._folder = RunFolder(location)
        self._contents: dict[str, bytes] = {}
        self._policies: dict[str, PolicyFunction] = {}

    def read(self) -> Policies:
        """A policy whose file is unchanged is the same object as before."""
        for name, file in _FILES.items():
            content = self._folder.read(file)
            if content is not None and content != self._contents.get(name):
                policy = load_policy(inside(self._location, file), trust=self._trust)
                self._policies[name], self._contents[name] = as_policy(policy, self._env), content
        return Policies(dict(self._policies), self._progress())

    def _progress(self) -> str:
        if LATEST not in self._policies:
            return "Waiting for the run's first checkpoint."
        manifest, metrics = self._folder.read_manifest(), self._folder.read(METRICS)
        if not (manifest and metrics):
            return ""
        # A long run has many rows, and parsing them all would make the robot stutter.
        header, *rows = metrics.splitlines(keepends=True)
        records = parse_metrics(b"".join([header, *rows[-1:]]), METRICS)
        steps = records[-1]["steps"] if records else 0
        return f"Trained for {steps:,} steps" + ("." if manifest["stop_reason"] else " so far.")


def wait_for_manifest(location: Location) -> Manifest:
    """A run locks its folder some seconds before it writes run.json."""
    folder, deadline = RunFolder(location), time.monotonic() + _START_SECONDS
    manifest = folder.read_manifest()
    if manifest is None and folder.read(LOCK) is not None:
        log.info("Waiting up to %d s for the run in %s to start.", _START_SECONDS, folder.name)
        while (manifest := folder.read_manifest()) is None and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    if manifest is None:
        raise InputError(
            f"{folder.name} is not a run folder: it has no {MANIFEST}. "
            "Give the --out of a training run, or a robot's URDF, xacro or MJCF file."
        )
    return manifest


@contextmanager
def watching(follower: RunFollower, known: Policies, on_change: Callable[[Policies], object]) -> Iterator[None]:
    """Reads the run in a thread of its own, since a store may be slow. What cannot be read leaves the old policies."""
    done = threading.Event()

    def watch(known: Policies) -> None:
        while not done.wait(_POLL_SECONDS):
            try:
                policies = follower.read()
            except InputError as error:
                policies = known._replace(progress=str(error))
            if policies != known:
                on_change(known := policies)

    threading.Thread(target=watch, args=(known,), name="rlspark-follow", daemon=True).start()
    try:
        yield
    finally:
        done.set()
