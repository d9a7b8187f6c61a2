"""What a run has reached so far, which is what its checkpoint holds."""

import warnings
from dataclasses import dataclass, field
from typing import Self

from rlspark.policy.files import policy_from_bytes
from rlspark.policy.policy import Policy
from rlspark.runs import selection
from rlspark.runs.spec import RunSpec
from rlspark.runs.store.folder import BEST_POLICY, METRICS, Checkpoint, RunFolder
from rlspark.runs.store.manifest import Manifest
from rlspark.runs.store.metrics import MetricsTable, Record, parse_metrics
from rlspark.storage.files import inside
from rlspark.tasks.batch import Options as ResetOptions


@dataclass
class History:
    """The state after the last whole iteration, each iteration's record, and the best policy.

    Attributes:
        reset_options: The curriculum's, for the next iteration.
        is_best_trusted: Whether this process made the best policy. One from a checkpoint is not trusted.
        saved: How many iterations the stored checkpoint has.
    """

    state: object = None
    table: MetricsTable = field(default_factory=MetricsTable)
    reset_options: ResetOptions = None
    best: bytes | None = None
    best_rating: tuple[float, float, float] = selection.UNRATED
    is_best_trusted: bool = False
    saved: int = 0

    @classmethod
    def read(cls, folder: RunFolder, stored: Manifest, spec: RunSpec) -> Self:
        checkpoint = folder.read_checkpoint(stored, spec.env)
        spec.algorithm.policy(checkpoint.state)  # lets it refuse the state before Spark starts or a file is written
        records = parse_metrics(checkpoint.metrics, inside(folder.name, METRICS))
        history = cls(checkpoint.state, MetricsTable(records), checkpoint.reset_options, checkpoint.best_policy)
        history.saved = len(records)
        if stored["options"].get("best_by") == spec.options.best_by:
            history.best_rating = max(selection.rating(record, spec.options.best_by) for record in records)
        return history

    @property
    def records(self) -> list[Record]:
        return self.table.records

    @property
    def best_policy(self) -> Policy | None:
        return None if self.best is None else policy_from_bytes(self.best, BEST_POLICY, self.is_best_trusted)

    def add(self, spec: RunSpec, state: object, record: Record) -> None:
        if (rating := selection.rating(record, spec.options.best_by)) > self.best_rating:
            self.best, self.best_rating, self.is_best_trusted = policy_bytes(spec, state), rating, True
        self.state = state
        self.table.append(record)

    def save(self, folder: RunFolder, spec: RunSpec) -> None:
        checkpoint = Checkpoint(self.state, self.table.to_csv(), self.best, self.reset_options)
        policy = policy_bytes(spec, self.state)
        if self.saved == len(self.records):
            folder.write_copies(checkpoint, policy)
        else:
            folder.save(checkpoint, policy, spec.env)
            self.saved = len(self.records)


def policy_bytes(spec: RunSpec, state: object) -> bytes | None:
    policy = spec.algorithm.policy(state)
    if hasattr(policy, "to_bytes"):
        return bytes(policy.to_bytes())
    warnings.warn("The algorithm's policy is not an rlspark.Policy, so no policy file is kept.", stacklevel=1)
    return None
