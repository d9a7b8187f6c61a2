"""MuJoCo's step, compiled for one description. Importing this module loads llvmlite."""

import mujoco
import numpy as np

from rlspark.core.errors import InputError
from rlspark.sim.batch import Batch, Kernels
from rlspark.sim.compiler import Kernel, native_width
from rlspark.sim.description import Description
from rlspark.sim.mujoco.body_contacts import MAX_BODY_CONTACTS
from rlspark.sim.mujoco.kernels import World
from rlspark.sim.simulation import Array, Simulation


class CompiledMujoco(Simulation):
    """For a description against which `why_not_compiled` has nothing. `width` changes the speed alone."""

    def __init__(self, description: Description, size: int, width: int | None = None) -> None:
        self._description, self.world = description, World(description)
        self.width = width = width or native_width()
        key = _key(description)
        start, step = (Kernel(each, self.world.buffers, width, key) for each in (self.world.start, self.world.step))
        self.batch = Batch(Kernels(start, step, self.world.buffers, self.world.state_size, width), size)
        self.snapshot_size = self.batch.snapshot_size

    def start(self, rows: Array, poses: Array, variations: Array) -> Array:
        return self.batch.start(rows, np.hstack([poses, variations]))[:, :-1]

    def step(self, commands: Array) -> Array:
        outputs = self.batch.advance(commands)
        if outputs[:, -1].any():
            raise InputError(
                f"A world has {MAX_BODY_CONTACTS + outputs[:, -1].max():.0f} contacts between bodies, and the compiled "
                f'engine has room for {MAX_BODY_CONTACTS}. Exclude some pairs of links, or use engine="stock".'
            )
        return outputs[:, :-1]

    def push(self, rows: Array, velocities: Array) -> None:
        dof = self._description.model.jnt_dofadr[self._description.free_joint]
        self.batch.add(self.world.speeds, rows, velocities.astype(np.float32), int(dof))

    def snapshot(self, rows: Array) -> Array:
        return self.batch.snapshot(rows)

    def restore(self, rows: Array, snapshots: Array) -> None:
        self.batch.restore(rows, snapshots)


def _key(description: Description) -> bytes:
    """All that the kernels depend on."""
    model = np.zeros(mujoco.mj_sizeModel(description.model), np.uint8)
    mujoco.mj_saveModel(description.model, None, model)
    settings = {
        name: value.tolist() if isinstance(value, np.ndarray) else value
        for name, value in vars(description).items()
        if name != "model"
    }
    return repr((mujoco.__version__, settings)).encode() + model.tobytes()
