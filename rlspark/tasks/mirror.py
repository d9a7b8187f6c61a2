"""A robot's left-right symmetry: the reflection in the plane y = 0 of its base."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import mujoco
import numpy as np

from rlspark.errors import InputError, unknown_name
from rlspark.robots.robot import Robot
from rlspark.sim.description import HINGE
from rlspark.sim.simulation import Array

_REFLECTION = np.array([1, -1, 1])
# Makers' left and right parts differ a little. This is a share of the distance from the base to the furthest joint.
_TOLERANCE = 0.1
_PARALLEL = 0.95


@dataclass(frozen=True)
class Mirror:
    """The image of a row `x` is `x[order] * signs`."""

    order: tuple[int, ...]
    signs: tuple[int, ...]

    def __call__(self, rows: Array) -> Array:
        return np.asarray(rows[..., self.order] * np.array(self.signs, rows.dtype))

    @classmethod
    def of_signs(cls, *signs: int) -> Self:
        """Each element stays in its place."""
        return cls(tuple(range(len(signs))), signs)

    @classmethod
    def joined(cls, parts: Sequence["Mirror"]) -> Self:
        """For rows that are laid side by side."""
        order: list[int] = []
        for part in parts:
            order += [len(order) + place for place in part.order]
        return cls(tuple(order), tuple(sign for part in parts for sign in part.signs))

    @classmethod
    def named(cls, joints: Sequence[str], images: Sequence[str]) -> Self:
        """From the name of each joint's image, with a minus before one that turns the other way."""
        names = [image.removeprefix("-") for image in images]
        for name in set(names) - set(joints):
            raise unknown_name("joint in mirror", name, joints)
        mirror = cls(tuple(map(joints.index, names)), tuple(-1 if image[0] == "-" else 1 for image in images))
        if len(images) != len(joints) or not mirror.undoes_itself:
            raise InputError(
                f"mirror must name the image of each of these joints, in pairs that name each other with the same "
                f"sign: {', '.join(joints)}. It is {', '.join(images)}."
            )
        return mirror

    def of_some(self, places: Sequence[int]) -> "Mirror":
        """For rows of only these elements."""
        if {self.order[place] for place in places} != set(places):
            raise InputError(f"The elements {list(places)} are not the same on the left and on the right.")
        return Mirror(tuple(places.index(self.order[at]) for at in places), tuple(self.signs[at] for at in places))

    def names(self, joints: Sequence[str]) -> list[str]:
        """What `named` takes."""
        return ["-" * (sign < 0) + joints[place] for place, sign in zip(self.order, self.signs, strict=True)]

    @property
    def undoes_itself(self) -> bool:
        row = np.arange(1, len(self.order) + 1)
        return bool((self(self(row)) == row).all())


VECTOR = Mirror.of_signs(1, -1, 1)
ROTATION = Mirror.of_signs(-1, 1, -1)


def find_mirror(robot: Robot) -> Mirror:
    """Pairs the joints by where they are in the start pose. Raises `InputError` if that pose is not symmetric."""
    model, joints = robot.description.model, list(robot.description.joints)
    data = mujoco.MjData(model)
    data.qpos[:] = robot.description.start_qpos
    mujoco.mj_kinematics(model, data)
    base = data.body(robot.description.links[0])
    rotation, bodies = base.xmat.reshape(3, 3), model.jnt_bodyid[joints]
    # Joints may share an anchor, as at a hip, so the centre of the link that each one moves counts too.
    points = (np.stack([data.xanchor[joints], data.xipos[bodies]], axis=1) - base.xpos) @ rotation
    axes = data.xaxis[joints] @ rotation
    handedness = np.where(model.jnt_type[joints] == HINGE, -1, 1)[:, None]
    cosines = (handedness * axes * _REFLECTION) @ axes.T
    gaps = np.linalg.norm(points[:, None] * _REFLECTION - points, axis=-1).mean(axis=-1)
    gaps[np.abs(cosines) < _PARALLEL] = np.inf
    order, rows = gaps.argmin(axis=1), np.arange(len(joints))
    is_paired = (gaps[rows, order] <= _TOLERANCE * np.linalg.norm(points, axis=-1).max()) & (order[order] == rows)
    if not is_paired.all():
        alone = ", ".join(np.array(robot.joint_names)[~is_paired])
        raise InputError(
            f"In the start pose of {robot.name}, these joints have no mirror image: {alone}. Give mirror=."
        )
    return Mirror(tuple(order.tolist()), tuple(np.sign(cosines[rows, order]).astype(int).tolist()))
