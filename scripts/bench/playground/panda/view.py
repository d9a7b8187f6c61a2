"""What the actor takes from the 66 numbers that EnvPool observes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

PARTS = {
    "joint_positions": slice(0, 8),
    "joint_velocities": slice(16, 24),
    "hand_axes": slice(34, 40),
    "cube_axes": slice(40, 46),
    "to_cube": slice(46, 49),
    "to_goal": slice(49, 52),
    "servo_errors": slice(58, 66),
}


def view(observations: NDArray[Any]) -> NDArray[np.float32]:
    return joined({name: observations[:, part] for name, part in PARTS.items()})


def joined(parts: dict[str, NDArray[Any]]) -> NDArray[np.float32]:
    """The last centimetres to the cube and to the goal are given again, since they are lost in the whole range."""
    nearby = parts["to_cube"].clip(-0.04, 0.04), parts["to_goal"].clip(-0.06, 0.06)
    return np.concatenate([*(parts[name] for name in PARTS), *nearby], axis=1, dtype=np.float32)
