"""Any legged robot follows commands of forward speed, sideways speed and turn, and stands still at zero."""

import os
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from rlspark.robots.robot import Robot
from rlspark.robots.state import RobotState
from rlspark.settings import Finite, checked
from rlspark.sim.simulation import Array
from rlspark.tasks.action_modes import SomeTargets
from rlspark.tasks.definition import Options, Sliders
from rlspark.tasks.disturbances import nearness
from rlspark.tasks.legged.body import LeggedBody
from rlspark.tasks.legged.footing import Footing, RoughFooting
from rlspark.tasks.legged.gait import Gait, squares
from rlspark.tasks.legged.settings import WalkSettings
from rlspark.tasks.legged.upright import Upright
from rlspark.tasks.randomness import Randomisation
from rlspark.tasks.sensors import Clock, Command, Gravity, Gyro, JointPositions, JointVelocities, LastAction, Sensors
from rlspark.tasks.task import RobotTask

LEAST_COMMAND = 0.05
MEAN_COMMAND_STEPS = 300
# With gentler pushes, a robot that stands does not learn to catch one of 1 m/s.
HARDEST_PUSH = 1.15
# Once in millions of steps, a solver that is cut short throws a robot. Its speeds, in m/s or rad/s, and its rewards
# would then set the scale of all others for the rest of the run.
THROWN_SPEED, WORST_TERM = 100, -1000
LENGTHS_ON_TERRAIN = {"training_steps": 18_000_000, "max_episode_steps": 500}


class Walk(RobotTask):
    """Any legged robot follows commands of forward speed, sideways speed and turn, and stands still at zero.

    Defaults follow the robot's size. Its mass is m, its hips are L above its feet, T is √(L / g), and V is L / T but at
    most 1.75 m/s. For Go2, L is 0.27 m, T is 0.16 s and V is 1.6 m/s.

    Training lasts 10 million steps. An episode lasts 1,000 steps, and a command about 6 s. The episode ends early if
    the base tilts by 53° or sinks by 0.45 L, or if the solver throws the robot. No reward term goes below -1,000, so
    that one such step cannot upset the scale of the rewards. The option `command` of a reset holds the command fixed.

    Beside the ranges in the settings, masses, motor strength and `kp` vary by a tenth, `kd` by a fifth, and the trunk's
    centre of mass by 0.1 L. The joints' damping and dry friction are together 0.6 to 1.1 times the file's, and vary a
    little more from joint to joint. A URDF's joints get armature and dry friction to suit the robot's size, and a
    damping from none to about 2 N m s/rad, or less for a small robot.

    On a terrain, training lasts 18 million steps and an episode 500. Pushes are 0.6 times as hard, and come every 4 s.

    A biped trains for 1.5 times as many steps, and stands on flat feet at 94% of its legs' length. V is at most
    1.35 m/s and the payload 10% of its mass. Pushes are 0.7 times as hard and come every 3.5 s, and it has fallen once
    it sinks by 0.25 L. `stride` aims at the capture point and counts 8 times, since the place where a foot lands
    decides the balance. `turn` counts 1.8 times and `tilt` 0.6 times.

    The keywords are `WalkSettings`. Each term of the reward has a weight, such as `alive_weight`.
    """

    training_steps = 10_000_000

    def __init__(self, robot: str | os.PathLike[str] | Robot = "a1/a1.urdf", **settings: object) -> None:
        self.settings = chosen = WalkSettings.of(settings)
        self.body = body = LeggedBody(robot if isinstance(robot, Robot) else Robot(robot), chosen)
        self.robot, terrain = body.robot, body.robot.terrain
        build = body.build
        self.speed_unit = speed = min(body.speed, build.top_speed)
        forward = chosen.forward or (-0.5 * speed, 0.75 * speed)
        sideways = chosen.sideways or (-0.35 * speed, 0.35 * speed)
        self.command_ranges = np.transpose([forward, sideways, chosen.turn]).astype(np.float32)
        noise, history = chosen.noise, chosen.history or _usual_history(body, chosen.scan)
        footing = RoughFooting(body, terrain, self.command_ranges, noise, chosen.scan) if terrain else Footing()
        self.footing = footing
        lengths = LENGTHS_ON_TERRAIN if terrain else {"training_steps": Walk.training_steps}
        for name, steps in (
            lengths | {"training_steps": round(lengths["training_steps"] * build.training_steps)}
        ).items():
            if getattr(self, name) == getattr(Walk, name):  # A subclass keeps a length of its own.
                setattr(self, name, steps)
        self.training = {"ppo": {**footing.ppo, **build.ppo, "symmetry": 1.0 if body.mirror else 0.0}}
        scale = np.where(body.strides, footing.joint_reach, 0.7)[body.driven] * chosen.action_scale * build.joint_reach
        seen = None
        if len(body.driven) == len(self.robot.actuator_names):
            self.action_scale = scale
        else:
            seen, names = tuple(body.driven), [self.robot.joint_names[joint] for joint in body.driven]
            self.action_mode = SomeTargets(self.robot, list(map(self.robot.actuator_names.index, names)), scale)
        # A large robot steps quicker and lower than its size suggests, which keeps it steadier.
        size = body.length / 0.28
        clock = Clock(seconds=chosen.stride_seconds or 0.44 * size**0.25)
        step_height = chosen.step_height or footing.step_height * build.step_height * size**0.5
        self.gait = Gait(body, clock.steps(self.robot), step_height)
        self.pose_weights = np.where(body.strides, 0.25, 0.7).astype(np.float32)
        self.upright = Upright(body) if body.is_biped else None
        self.sensors = Sensors(
            Gyro(noise=0.2 * noise, bias=0.02 * noise, history=history),
            Gravity(noise=0.05 * noise, bias=0.02 * noise, history=history),
            JointPositions(noise=0.01 * noise, bias=0.02 * noise, history=history, only=seen),
            JointVelocities(noise=0.7 * noise, history=history, only=seen),
            LastAction(history=history),
            Command(least=LEAST_COMMAND),
            clock,
            *footing.sensors,
            mirror=body.mirror,
        )
        usual_push = min(0.75 * speed, HARDEST_PUSH) * footing.push_share * build.push
        self.randomisation = Randomisation(
            mass=(0.9, 1.1),
            payload=chosen.payload or (0, build.payload * self.robot.mass),
            friction=chosen.friction,
            motor_strength=(0.9, 1.1),
            kp=(0.9, 1.1),
            kd=(0.8, 1.2) if np.any(self.robot.kd) else (1, 1),
            armature=(1, 1) if body.knows_joints else (0.5, 1.5),
            damping=(0.85, 1.15),
            joint_friction=(0.5, 1.7),
            delay=chosen.delay,
            joint_positions=build.start_spread,
            base_velocity=0.2 * speed,
            push=usual_push if chosen.push is None else chosen.push,
            push_seconds=footing.push_seconds * build.push_seconds,
        )

    def __str__(self) -> str:
        return str(self.body)

    def play_sliders(self) -> Sliders:
        labels = "Forward, m/s", "Left, m/s", "Turn, rad/s"
        return {"command": list(zip(labels, *self.command_ranges.tolist(), strict=True))}

    def placement(self, options: Options) -> dict[str, ArrayLike]:
        start = self.randomisation.draw(self.robot, self.random)
        # The joints' losses are high or low together, since a dozen factors that are drawn apart average out.
        # Those that a file does not state are often none at all, as the file itself has it.
        losses = self.random.uniform(0.6 if self.body.knows_joints else -0.6, 1.2, 1).clip(0, 1.1)
        for name in ("damping_scale", "joint_friction_scale"):
            start[name] = start.get(name, 1) * losses
        if "armature_scale" in start:  # A joint with no gears to lose in has no rotor either.
            start["armature_scale"] = np.where(losses > 0, start["armature_scale"], self.randomisation.armature[0])
        if self.robot.simulator == "mujoco":  # PyBullet cannot move a centre of mass.
            offsets = start.setdefault("com_offset", np.zeros((len(self.steps), len(self.robot.link_names), 3)))
            offsets[:, self.body.trunk] += 0.1 * self.body.length * self.random.noise(3)
        load = start["mass_scale"][:, self.body.trunk]
        self.conditions = np.column_stack([start["friction"], load, losses])
        return dict(start)

    def start(self, state: RobotState, options: Options) -> None:
        self.feet = self.gait.positions(state)
        self.command, self.next_command_step = self.draw_command()
        self.next_command, _ = self.draw_command()
        if "command" in options:
            self.command[:] = checked("The option command", options["command"], tuple[Finite, Finite, Finite])
            self.next_command[:] = self.command
            self.next_command_step[:] = -1
        self.last_actions = np.zeros((len(state), self.action_size), np.float32)
        if self.robot.terrain:
            self.veer = np.zeros(len(state), np.float32)

    def draw_command(self) -> tuple[Array, Array]:
        """A command, and the step of the next. Each part is often zero, as a joystick's is."""
        shares = self.random.noise(8) * 0.5 + 0.5
        lowest, highest = self.command_ranges
        is_used = (shares[:, 3:6] < (0.85, 0.5, 0.6)) & (shares[:, 6:7] >= self.settings.standing)
        command = (lowest + (highest - lowest) * shares[:, :3]) * is_used
        steps = MEAN_COMMAND_STEPS * (0.25 + 1.5 * shares[:, 7])
        command, steps = self.footing.steered(self.feet, command, steps, shares)
        return command, self.steps + steps.astype(int)

    def reward(self, state: RobotState, actions: Array) -> Mapping[str, Array]:
        """Each term is in the body's own units, so that one set of weights serves robots of all sizes."""
        body, velocity, spin = self.body, state.local_velocity, state.local_angular_velocity
        miss = squares(velocity[:, :2] - self.command[:, :2]) / self.speed_unit**2
        turn_miss = np.square(spin[:, 2] - self.command[:, 2])
        height, tilt, unevenness = self.footing.lie(state)
        # No robot keeps its posture or an even pace on stairs.
        posture, slack = 1 - 0.5 * unevenness, 1 + 2 * unevenness
        # A robot that is told to stand steps only to catch a push.
        is_stepping = (squares(self.command) > LEAST_COMMAND**2) | (miss > 0.17**2) | (tilt > 0.15**2)
        before, self.feet = self.feet, self.gait.positions(state)
        ground = self.footing.footholds(state, self.feet, self.command)
        errors = self.gait.errors(state, self.feet, before, self.command, np.where(is_stepping, self.steps, -1), ground)
        # Its own weight lowers a robot a little from the height of its pose.
        sag = (body.height - height) / body.length - 0.03
        terms = {
            "alive": np.full(len(state), self.footing.alive),
            "speed": 1 / (1 + miss / (0.12**2 * slack)) - np.sqrt(miss) * (1 + 2 * unevenness),
            "turn": 1 / (1 + turn_miss / (0.3**2 * slack)) - 0.6 * np.sqrt(turn_miss),
            "gait": -errors.timing,
            "lift": -errors.lift,
            "stride": -errors.stride * posture,
            "slip": -errors.slip,
            "tilt": -tilt,
            "height": -np.square(sag) * posture,
            "bounce": (-np.square(velocity[:, 2] / body.speed) - squares(spin[:, :2]) * body.seconds**2) * posture,
            "pose": -squares((state.joint_positions - body.pose) * self.pose_weights) * posture,
            "effort": -squares(state.torques) / body.torque**2,
            "smooth": -squares(actions - self.last_actions),
        }
        if self.upright:
            terms |= self.upright.terms(state)
        if isinstance(self.footing, RoughFooting):
            self.veer = self.footing.veered(state, self.veer, self.command)
            terms |= {"drag": -errors.drag, **self.footing.terms(state, self.veer)}
        weights = {name: getattr(self.settings, f"{name}_weight") * body.build.terms.get(name, 1) for name in terms}
        return {name: np.maximum(weights[name] * term, WORST_TERM) for name, term in terms.items()}

    def terminated(self, state: RobotState) -> Array:
        most_sag = self.footing.most_sag * self.body.build.most_sag * self.body.length
        has_sunk = self.footing.lie(state).height < self.body.height - most_sag
        is_thrown = squares(state.base_velocity) + squares(state.base_angular_velocity) > THROWN_SPEED**2
        is_tangled = self.upright.is_tangled(state) if self.upright else False
        return np.asarray(has_sunk | is_thrown | is_tangled | (state.down[:, 2] > -self.footing.least_upright))

    def info(self, state: RobotState) -> Mapping[str, Array]:
        return {
            "speed_error": np.sqrt(squares(state.local_velocity[:, :2] - self.command[:, :2])),
            "turn_error": np.abs(state.local_angular_velocity[:, 2] - self.command[:, 2]),
        }

    def update(self, state: RobotState, actions: Array) -> None:
        self.last_actions = actions
        if len(due := np.flatnonzero(self.steps == self.next_command_step)):
            command, step = self.draw_command()
            self.command[due] = self.next_command[due]
            self.next_command[due], self.next_command_step[due] = command[due], step[due]

    def observe(self, state: RobotState) -> Array:
        """What the critic sees beside the sensors."""
        base = state.local_velocity, state.local_angular_velocity, state.down[:, :2]
        ground = self.footing.lie(state).height[:, None], *self.footing.truth(state, self.feet)
        # A change of command changes the return, so the critic sees it coming.
        now, later = np.sqrt(squares(self.command)), np.sqrt(squares(self.next_command))
        change = self.next_command - self.command
        changes = np.column_stack([np.sign(later) - np.sign(now), later - now, np.sqrt(squares(change))])
        changes *= nearness((self.next_command_step - self.steps) * self.robot.step_seconds)[:, None]
        veer = [np.column_stack([self.veer, np.abs(self.veer)])] if self.robot.terrain else []
        return np.concatenate([*base, *ground, self.gait.feet_down(state), self.conditions, changes, *veer], axis=1)


def _usual_history(body: LeggedBody, has_scan: bool) -> int:
    """From its last readings, a policy feels ground that it cannot see, and losses that its file does not state."""
    if body.robot.terrain and not has_scan:
        return 6
    return body.build.history if body.knows_joints else 2
