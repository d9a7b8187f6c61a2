"""Copies a run to MLflow from a thread, so that a server that is down or slow never holds training up."""

import hashlib
import logging
import math
import re
import sys
import tempfile
import threading
import time
import uuid
from collections import defaultdict
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rlspark.errors import InputError
from rlspark.runs.reports import mlflow_model
from rlspark.runs.reports.mlflow_content import MAX_NAME_LENGTH, Names, parameters_of, save_model
from rlspark.runs.store.manifest import Manifest
from rlspark.runs.store.metrics import Record
from rlspark.storage.files import LocalPath, RemotePath
from rlspark.storage.secrets import without_credentials

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run as MlflowRun

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 30.0
_LOCAL_PATIENCE_SECONDS = 600.0
"""Importing MLflow and making a database on the disk can take minutes on a busy machine, and neither can be down."""
_SEND_SECONDS = 5.0
_KEY, _FOLDER, _ENDED_AT = "rlspark.key", "rlspark.folder", "rlspark.ended_at"
_BATCH = 1000
_STATUS = {"error": "FAILED", "interrupted": "KILLED", "pruned": "KILLED"}
# The runs of a sweep would otherwise each create the experiment and their parent on their server.
_creating: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
# Models that the first release logged name this module as their loader.
_load_pyfunc = mlflow_model._load_pyfunc


class _Ending(NamedTuple):
    reason: str | None
    policy: bytes | None
    curve: bytes


def new_keys(experiment: str | bool, sweep: dict[str, str | bool] | None = None) -> dict[str, str | bool]:
    """What run.json keeps to find its MLflow run again. Keys are our own, since the server may be down at the start."""
    if find_spec("mlflow") is None:
        raise InputError("Logging to MLflow needs an extra package: pip install 'rlspark[mlflow]'")
    active = sys.modules["mlflow"].active_run() if "mlflow" in sys.modules else None
    parent = sweep or ({"parent_id": active.info.run_id} if active else {})
    return {"experiment": experiment, **parent, "key": uuid.uuid4().hex}


class MlflowLog:
    """Sends `records` as that list grows. The manifest's experiment is a name, or True for the default."""

    def __init__(
        self,
        manifest: Manifest,
        algorithm: object,
        records: list[Record],
        folder: LocalPath | RemotePath | None,
        label: str,
    ) -> None:
        """`label` is the run's name in its sweep, if it has one."""
        self._keys = manifest["mlflow"]
        self._records = records
        self._metric_names = Names()
        self._parameters = parameters_of(manifest, algorithm)
        self._name = label or (folder.name if folder else "{algorithm} on {environment}".format_map(self._parameters))
        self._public_name = _point_name(label, self._parameters) if label else _last_part(self._name)
        location = folder.path.resolve() if isinstance(folder, LocalPath) else folder and folder.name.rstrip("/")
        self._folder_digest = hashlib.sha256(f"{self._keys['key']} {str(location)!a}".encode()).hexdigest()[:32]
        self._run_id = ""
        self._sent = 0
        self._progress_at = time.monotonic()
        self._has_warned = False
        self._patience = _LOCAL_PATIENCE_SECONDS
        self._ending: _Ending | None = None
        self._wake = threading.Event()
        self._is_done = False
        self._thread = threading.Thread(target=self._serve, name="rlspark-mlflow", daemon=True)
        self._thread.start()

    def finish(self, reason: str | None, policy: bytes | None, curve: bytes) -> None:
        """Waits for the rest to be sent, for as long as the server keeps answering."""
        self._ending = _Ending(reason, policy, curve)
        self._wake.set()
        while self._thread.is_alive() and time.monotonic() - self._progress_at < self._patience:
            self._thread.join(0.2)
        if not self._is_done:
            log.warning(
                "MLflow lacks some of %s. To send the rest, resume the run with --mlflow (mlflow=True).", self._name
            )

    def _serve(self) -> None:
        while True:
            ending = self._ending
            try:
                self._send(ending)
            except Exception as error:
                if not self._has_warned:
                    log.warning("Training goes on without MLflow for now: %s", without_credentials(str(error))[:300])
                self._has_warned = True
            if ending is not None:
                return
            self._wake.wait(_SEND_SECONDS)

    @cached_property
    def _client(self) -> "MlflowClient":
        """Made once, so that a late retry goes to the run's server even if the program has since named another."""
        from mlflow import MlflowClient, get_tracking_uri

        if not re.match(r"sqlite:|file:|[./]", get_tracking_uri()):
            self._progress_at = time.monotonic()
            self._patience = PATIENCE_SECONDS
        return MlflowClient()

    def _send(self, ending: _Ending | None) -> None:
        from mlflow.entities import Metric

        client = self._client
        self._run_id = self._run_id or self._open(client)
        records, now = self._records[self._sent :], int(time.time() * 1000)
        names = self._metric_names
        values = [(names[name], value, int(each["steps"])) for each in records for name, value in each.items()]
        metrics = [Metric(name, value, now, step) for name, value, step in values if math.isfinite(value)]
        for start in range(0, len(metrics), _BATCH):
            client.log_batch(self._run_id, metrics[start : start + _BATCH])
            self._progress_at = time.monotonic()
        self._sent += len(records)
        self._progress_at = time.monotonic()
        if ending is not None:
            self._close(client, *ending)

    def _open(self, client: "MlflowClient") -> str:
        from mlflow.entities import Param

        with _creating[client.tracking_uri]:
            run = self._find_or_create(client)
        client.set_tag(run.info.run_id, _FOLDER, self._folder_digest)
        names = Names()
        parameters = [Param(names[name], text) for name, text in self._parameters.items()]
        client.log_batch(run.info.run_id, params=[each for each in parameters if each.key not in run.data.params])
        client.update_run(run.info.run_id, "RUNNING")
        # A killed run may have sent more than its checkpoint held, and it repeats those iterations exactly.
        self._sent = int(run.data.metrics.get("iteration", 0))
        for record in self._records[: self._sent]:
            self._metric_names.reserve(record)
        return str(run.info.run_id)

    def _find_or_create(self, client: "MlflowClient") -> "MlflowRun":
        keys, parent = self._keys, self._keys.get("parent_id")
        experiment = _experiment_id(client, keys["experiment"], parent)

        def find(key: str) -> list["MlflowRun"]:
            return list(client.search_runs([experiment], f"tags.`{_KEY}` = '{uuid.UUID(key).hex}'"))

        def create(name: str, tags: dict[str, str]) -> "MlflowRun":
            tags |= {"mlflow.parentRunId": parent} if parent else {}
            return client.create_run(experiment, run_name=name[:MAX_NAME_LENGTH], tags=tags)

        if "sweep" in keys:
            sweep = find(keys["sweep"]) or [create(_last_part(keys["sweep_name"]), {_KEY: keys["sweep"]})]
            parent = sweep[0].info.run_id
            client.set_terminated(parent)
        own = next(filter(self._is_own, find(keys["key"])), None)
        return own or create(self._public_name, {_KEY: keys["key"], _FOLDER: self._folder_digest})

    def _is_own(self, run: "MlflowRun") -> bool:
        """A copy of a run folder has the same key. It lies elsewhere or, on another machine, has another history."""
        tags = run.data.tags
        if _FOLDER not in tags:  # the first release named a run after its folder, and set no such tag
            return bool(run.info.run_name == self._name)
        has_history = _ENDED_AT not in tags or tags[_ENDED_AT] in map(_moment, self._records[:])
        return tags[_FOLDER] == self._folder_digest and has_history

    def _close(self, client: "MlflowClient", reason: str | None, policy: bytes | None, curve: bytes) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "curve.png").write_bytes(curve)
            if policy is not None:
                save_model(Path(scratch, "policy"), policy)
            self._progress_at = time.monotonic()
            client.log_artifacts(self._run_id, scratch)
        if self._records:
            client.set_tag(self._run_id, _ENDED_AT, _moment(self._records[-1]))
        client.set_tag(self._run_id, "rlspark.stop_reason", reason)
        client.set_terminated(self._run_id, _STATUS.get(reason or "", "FINISHED"))
        self._is_done = True


def _experiment_id(client: "MlflowClient", name: str | bool, parent: str | None) -> str:
    from mlflow.tracking.fluent import _get_experiment_id

    if not isinstance(name, str):
        current = client.get_run(parent).info.experiment_id if parent else _get_experiment_id()
        if current not in (None, "0"):
            return str(current)
        name = "rlspark"
    found = client.get_experiment_by_name(name)
    return str(found.experiment_id if found else client.create_experiment(name))


def _moment(record: Record) -> str:
    """Two runs of one seed differ in nothing but their times."""
    return f"iteration {record['iteration']:.0f}, {record['seconds']:.3f} s"


def _last_part(location: str) -> str:
    return location.partition("?")[0].rstrip("/").rpartition("/")[2]


def _point_name(label: str, parameters: dict[str, str]) -> str:
    """A sweep's label holds its point's values, so it is written anew from what may be sent."""
    names = [name for name in parameters if re.search(rf"(^|,){re.escape(name)}=", label)]
    point = ",".join(f"{name}={parameters[name]}" for name in names).replace('"', "")
    return f"{point}/seed-{parameters['seed']}".removeprefix("/")
