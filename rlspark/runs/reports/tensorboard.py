"""Writes a run's records as TensorBoard scalars."""

import math
import os

from rlspark.errors import InputError
from rlspark.runs.store.metrics import Record
from rlspark.storage.files import Location, as_location
from rlspark.storage.secrets import without_credentials


class TensorBoardLog:
    def __init__(self, location: Location) -> None:
        try:
            from tensorboardX import SummaryWriter
        except ImportError as error:
            raise InputError("TensorBoard logs need an extra package: pip install 'rlspark[tensorboard]'") from error
        self._folder = os.path.expanduser(as_location(location))
        if "://" in self._folder:
            raise InputError(
                f"TensorBoard logs go to a local folder, not {without_credentials(self._folder)}. "
                "Name one with --tensorboard DIR (tensorboard='DIR')."
            )
        self._open = SummaryWriter
        self._writer: SummaryWriter | None = None

    def make_folder(self) -> None:
        try:
            os.makedirs(self._folder, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot use {self._folder} as a folder for TensorBoard logs: {error}") from error

    def write(self, record: Record) -> None:
        step = int(record["steps"])
        if self._writer is None:
            # A killed run may have logged past its checkpoint. purge_step makes TensorBoard drop those points.
            self._writer = self._open(self._folder, purge_step=step, flush_secs=5, filename_suffix=f".{step}")
        for name, value in record.items():
            if name != "steps" and math.isfinite(value):
                self._writer.add_scalar(name, value, step)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
