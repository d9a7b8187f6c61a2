"""What a user may say about a robot beyond its file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from rlspark.errors import InputError
from rlspark.settings import Finite, NonNegative, Positive, Settings, setting
from rlspark.sim.scene.objects import Object, checked_objects
from rlspark.sim.terrain.settings import Terrain

Gains = NonNegative | tuple[NonNegative, ...]
Iterations = Annotated[int, Meta(ge=1, le=1000)]


@dataclass(frozen=True, eq=False, kw_only=True)
class SceneSettings(Settings):
    """None leaves a choice to the file."""

    simulator: Literal["mujoco", "pybullet"] | None = setting(
        None, '"mujoco" or "pybullet". MuJoCo, unless `setup` or `solver_iterations` is given.'
    )
    fixed_base: bool | None = setting(
        None,
        "Bolts the base in place, or frees it. By default as the file says. A base on hinges or slides stays on them.",
    )
    base_position: tuple[Finite, Finite, Finite] | None = setting(
        None, "Where it starts. By default as an MJCF file has it, or on the floor."
    )
    base_orientation: tuple[Finite, Finite, Finite, Finite] | None = setting(None, "How it starts, as x, y, z, w.")
    joint_positions: Finite | tuple[Finite, ...] | None = setting(
        None, "The start pose, which is kept within the limits. By default an MJCF file's first keyframe, or 0."
    )
    timestep: Annotated[float, Meta(gt=0, le=0.1)] | None = setting(
        None, "Seconds in a substep. By default an MJCF file's own, or 1/240."
    )
    substeps: Iterations = setting(4, "Substeps in a step.")
    kp: Gains | None = setting(None, "Makes `step` take target positions: torque for each unit of error.")
    kd: Gains = setting(0.0, "With `kp`, torque against each unit of speed.")
    motor_on_each_joint: bool | None = setting(
        None,
        "Drives all joints, mimics too, in place of the file's actuators. A joint keeps its actuator's force limit.",
    )
    armature: Gains | None = setting(
        None,
        "Each motor's inertia at its joint. By default the file's. Where `kp` and `kd` would be unstable at a "
        "timestep h, up to 1.25 (kp h² / 4 + kd h / 2) is added.",
    )
    damping: Gains | None = setting(None, "Each joint's passive torque against a unit of speed. By default the file's.")
    joint_friction: Gains | None = setting(None, "Each joint's dry friction. By default the file's.")
    speed_limit: Positive | tuple[Positive, ...] | None = setting(
        None, "The speed at which each joint's motor stops pushing. By default a URDF's velocity limit."
    )
    corner_speed: Annotated[float, Meta(ge=0, le=1)] = setting(
        1.0, "The share of its speed limit from which a motor's torque falls, in a line, to zero at that limit."
    )
    friction: NonNegative | None = setting(
        None, "The sliding friction of every shape, the floor's too. By default the file's."
    )
    impratio: Annotated[float, Meta(ge=1, le=1000)] | None = setting(
        None, "Gives MuJoCo round friction cones that are so many times stiffer, so that held things do not creep."
    )
    self_collision: bool | None = setting(None, "Lets links hit each other. By default only an MJCF file's do.")
    exclude_collisions: tuple[tuple[str, str], ...] = setting(
        (), 'Pairs of links that pass through each other, as in `[("*_hand", "torso")]`. Welded links count as one.'
    )
    newton_iterations: Iterations | None = setting(None, "Caps the compiled MuJoCo solver, which otherwise converges.")
    compiled_contacts: tuple[str, ...] | None = setting(
        None, "On the compiled MuJoCo engine, only these links touch the scene, and no links touch each other."
    )
    compiled_pairs: tuple[tuple[str, str], ...] = setting((), "With `compiled_contacts`, links that still touch.")
    terrain: Terrain | None = setting(None, "Ground that is not flat, beside the place where it starts.")
    objects: Sequence[Object] = setting((), "Up to 64 things to add to its scene, such as a table and a cube.")

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["objects"] = checked_objects(self.objects)
        if not isinstance(self.terrain, Terrain | None):
            raise InputError(f"terrain must be an rlspark.Terrain(...), not {self.terrain!r}.")
        if self.compiled_pairs and self.compiled_contacts is None:
            raise InputError("compiled_pairs adds to compiled_contacts. Give that too, or leave both out.")
        if self.kp is None and np.any(self.kd):
            raise InputError("kd is a gain of position control. Give kp too.")
        if self.base_orientation is not None and not any(self.base_orientation):
            raise InputError("base_orientation is a quaternion, x, y, z, w. For no rotation, give (0, 0, 0, 1).")
