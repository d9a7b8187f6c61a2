"""The one description of a robot in its scene, from which every engine is built."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import mujoco
import numpy as np
from numpy.typing import NDArray

from rlspark.sim.files import Contact
from rlspark.sim.objects import SceneObject
from rlspark.sim.simulation import Sizes
from rlspark.sim.terrain.ground import Ground

FREE = int(mujoco.mjtJoint.mjJNT_FREE)
BALL = int(mujoco.mjtJoint.mjJNT_BALL)
SLIDE = int(mujoco.mjtJoint.mjJNT_SLIDE)
HINGE = int(mujoco.mjtJoint.mjJNT_HINGE)


def model_bytes(model: mujoco.MjModel) -> bytes:
    saved = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, saved)
    return saved.tobytes()


class Mimic(NamedTuple):
    """A joint of a URDF that follows another. Both are places in `Description.joints`."""

    follower: int
    leader: int
    offset: float
    multiplier: float


@dataclass(frozen=True, eq=False)
class Description:
    """`model` has the floor, the scene's objects and the robot's settings. A command is its actuator's control."""

    model: mujoco.MjModel
    substeps: int
    links: tuple[int, ...]
    """The robot's bodies in the model. The first is its base."""
    joints: tuple[int, ...]
    """The robot's hinges and slides in the model."""
    start_qpos: NDArray[np.float64]
    """Where everything in the model starts."""
    speed_limits: NDArray[np.float64]
    """For each actuator, the speed at which it stops pushing. Infinite where it has none."""
    speed_slopes: NDArray[np.float64]
    """The most force that each actuator gives, beyond its load, for each unit of speed that it is short of its limit.

    The load is its force in the last substep, less this slope times the speed that it gained. A slope that is stable
    is gentle, so without the load a slow joint would never reach its full effort.
    """
    speed_droops: NDArray[np.float64] | float = 0.0
    """The top speed that each actuator loses for each unit of force, which makes a motor's torque-speed line."""
    compiled_contacts: tuple[int, ...] | None = None
    """If given, the only links that touch anything in MuJoCo's compiled step, and they touch only the scene."""
    compiled_pairs: tuple[tuple[int, int], ...] = ()
    """The pairs of links that touch each other all the same."""
    newton_iterations: int | None = None
    """Caps the solver of MuJoCo's compiled step, which otherwise converges."""
    contacts: Mapping[int, Contact] = field(default_factory=dict)
    """By body, what a URDF tells PyBullet about its contacts."""
    mimics: tuple[Mimic, ...] = ()
    """No leader is itself a follower."""
    repairs: tuple[str, ...] = ()
    """A sentence for each way in which the model departs from the file, or may surprise its author."""
    has_terrain: bool = False
    """Whether the boxes that cannot move are ground, which is scanned and which kernels look up by place."""
    objects: tuple[SceneObject, ...] = ()

    @cached_property
    def ground(self) -> Ground:
        return Ground(self.model, self.links, self.has_terrain)

    def load_shares(self, slopes: NDArray[np.float64]) -> NDArray[np.float64]:
        """The share of its load that each actuator keeps, with which its steady force lies on its torque-speed line."""
        return np.maximum(1 - self.speed_droops * slopes, 0)

    @property
    def masses(self) -> NDArray[np.float64]:
        return np.asarray(self.model.body_mass[list(self.links)])

    @cached_property
    def sizes(self) -> Sizes:
        object_joints = tuple(len(each.joints) for each in self.objects)
        return Sizes(len(self.joints), len(self.links), self.model.nu, object_joints)

    @property
    def object_bodies(self) -> list[int]:
        return [each.body for each in self.objects]

    @property
    def free_joint(self) -> int | None:
        """The joint of the base, if that floats."""
        joint = int(self.model.body_jntadr[self.links[0]])
        return joint if joint >= 0 and self.model.jnt_type[joint] == FREE else None
