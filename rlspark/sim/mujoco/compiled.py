"""MuJoCo's step, compiled for one description. Importing this module loads llvmlite."""

import mujoco
import numpy as np

from rlspark.errors import InputError
from rlspark.sim.batch import Batch, Kernels
from rlspark.sim.compiler import Kernel, native_width
from rlspark.sim.description import Description, model_bytes
from rlspark.sim.mujoco.body_contacts import MAX_BODY_CONTACTS
from rlspark.sim.mujoco.kernels import World
from rlspark.sim.simulation import Array, CompiledSimulation, Lag, with_lag


class CompiledMujoco(CompiledSimulation):
    """For a description against which `why_not_compiled` has nothing. `width` changes the speed alone."""

    def __init__(self, description: Description, size: int, width: int | None = None) -> None:
        self._description, self.world = description, World(description)
        self.width = width = width or native_width()
        key = _key(description)
        start, step = (Kernel(each, self.world.buffers, width, key) for each in (self.world.start, self.world.step))
        self._batch = Batch(Kernels(start, step, self.world.buffers, self.world.state_size, width), size)
        self.snapshot_size = self._batch.snapshot_size
        # Each world's row of the batch, and each row's world.
        self._seats, self._occupants = np.arange(size), np.arange(size)
        ground = description.ground
        self._field_bounds = ground.bounds_of(ground.height_fields) if ground.height_fields and ground.boxes else None

    def start(self, rows: Array, poses: Array, variations: Array) -> Array:
        return self._batch.start(self._seats[rows], np.hstack([poses, variations]))[:, :-1]

    def step(self, commands: Array, lag: Lag | None = None) -> Array:
        outputs = self._batch.advance(with_lag(commands, lag)[self._occupants])
        reports, contacts = outputs[self._seats, :-1], outputs[:, -1]
        if contacts.max() > MAX_BODY_CONTACTS:
            raise InputError(
                f"A world has {contacts.max():.0f} contacts between bodies, and the compiled engine has room for "
                f'{MAX_BODY_CONTACTS}. Exclude some pairs of links, or use engine="stock".'
            )
        self._seat_first((contacts > 0) | self._is_over_field(outputs))
        return reports

    def push(self, rows: Array, velocities: Array) -> None:
        dof = self._description.model.jnt_dofadr[self._description.free_joint]
        self._batch.add(self.world.speeds, self._seats[rows], velocities.astype(np.float32), int(dof))

    def snapshot(self, rows: Array) -> Array:
        return self._batch.snapshot(self._seats[rows])

    def restore(self, rows: Array, snapshots: Array) -> None:
        self._batch.restore(self._seats[rows], snapshots)

    def _is_over_field(self, outputs: Array) -> Array | bool:
        if self._field_bounds is None:
            return False
        (west, south, _), (east, north, _) = self._field_bounds
        x, y = outputs[:, self.world.base_position].T[:2]
        return np.asarray((x > west) & (x < east) & (y > south) & (y < north))

    def _seat_first(self, is_slow: Array) -> None:
        """A block runs all code that any lane needs, so worlds with contacts between bodies sit together.

        So do those over a height field, where others are on boxes.
        """
        count = np.count_nonzero(is_slow)
        if (vacated := np.flatnonzero(~is_slow[:count])).size:
            strays = count + np.flatnonzero(is_slow[count:])
            sources, targets = np.concatenate([strays, vacated]), np.concatenate([vacated, strays])
            self._batch.move(sources, targets)
            self._occupants[targets] = self._occupants[sources]
            self._seats[self._occupants[targets]] = targets


def _key(description: Description) -> bytes:
    """All that the kernels depend on."""
    settings = {
        name: value.tolist() if isinstance(value, np.ndarray) else value
        for name, value in vars(description).items()
        if name not in ("model", "ground", "sizes")
    }
    return repr((mujoco.__version__, settings)).encode() + model_bytes(description.model)
