"""What `Walk` asks of a biped alone: flat feet that point ahead, a quiet upper body, and limbs that stay apart."""

from collections.abc import Mapping

import numpy as np

from rlspark.robots.rotations import compose, inverse
from rlspark.robots.state import RobotState
from rlspark.sim.simulation import Array
from rlspark.tasks.legged.body import LeggedBody
from rlspark.tasks.legged.gait import squares

# Shares of the weight. Links that press on each other harder than the second are the solver's slow case.
_STRIKING, _TANGLED = 0.1, 2.0


class Upright:
    def __init__(self, body: LeggedBody) -> None:
        self._body, names = body, body.robot.link_names
        self._upper = np.flatnonzero(~body.is_in_leg)
        self._limbs = sorted({names.index(name) for pair in body.striking for name in pair} - set(body.feet))
        self._unturn = inverse(body.foot_orientations.astype(np.float32))

    def terms(self, state: RobotState) -> Mapping[str, Array]:
        body = self._body
        x, y, z, w = compose(state.link_orientations[:, body.feet], self._unturn).T
        _, _, base_z, base_w = state.base_orientation.T
        # Each is four times the squared sine of half an angle, which is near the square of that angle.
        tilts, turns = 4 * (x * x + y * y), 4 * np.square(z * base_w - w * base_z)
        return {
            "sole": -(tilts[0] + tilts[1]) - 0.3 * (turns[0] + turns[1]),
            "upper": -squares((state.joint_positions - body.pose)[:, self._upper]),
            "strike": -np.minimum(self._force_on_limbs(state) / _STRIKING, 1),
        }

    def is_tangled(self, state: RobotState) -> Array:
        """On a terrain, a shin may strike an edge, which is no fault of the robot's limbs."""
        return np.asarray((self._force_on_limbs(state) > _TANGLED) & (self._body.robot.terrain is None))

    def _force_on_limbs(self, state: RobotState) -> Array:
        forces = state.contact_forces[:, self._limbs].reshape(len(state), -1)
        return np.asarray(np.sqrt(squares(forces)) / self._body.weight)
