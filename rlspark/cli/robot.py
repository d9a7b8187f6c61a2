"""`rlspark check-robot`."""

import argparse
import logging
import textwrap
from typing import TYPE_CHECKING, Any

from rlspark.cli import shared
from rlspark.errors import unknown_name

if TYPE_CHECKING:
    from rlspark.robots.comparison import StepErrors
    from rlspark.robots.robot import Robot

# A policy does not notice less than these: the median and the 99th percentile of a velocity's error, and metres.
_CLOSE_VELOCITIES, _CLOSE_HEIGHT = (0.01, 1.0), 0.01


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "check-robot",
        help="show a robot as it was read, and compare the compiled engine with the real simulator",
        description="Prints a robot's mass, joints, actuators, start and repairs, and then steps it on both engines.",
    )
    add = parser.add_argument
    add("file", metavar="FILE", help="a URDF, xacro or MJCF file, here or in pybullet_data")
    add("--fixed-base", action="store_true", help="bolt the base in place")
    add("--simulator", choices=("mujoco", "pybullet"), help="the real simulator (default: mujoco)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of rlspark.Robot; repeatable")
    add("--steps", type=shared.count, default=500, metavar="N", help="steps to compare (default: 500)")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    """Exits with 1 unless the robot has joints, compiles, and moves as in the real simulator."""
    from rlspark.robots import engines
    from rlspark.robots.robot import Robot, log
    from rlspark.sim.terrain.spelling import terrain_of

    settings = {"fixed_base": arguments.fixed_base or None, "simulator": arguments.simulator}
    settings |= shared.assignments("--set", arguments.set)
    for name in settings.keys() - (known := Robot.__dataclass_fields__.keys() - {"path", "setup"}):
        raise unknown_name("setting of Robot", name, known)
    settings["terrain"] = terrain_of(settings.get("terrain"))
    log.addFilter(_drop)  # The report has the robot's warnings.
    try:
        robot = Robot(arguments.file, **settings)
        _describe(robot)
        if not robot.joint_names:
            doubt = "" if robot.actuator_names else " Nothing drives it either. Is this the robot's own file?"
            print(f"It has no joints that turn or slide, so the engines are not compared.{doubt}")
            return 1
        if robot.why_not_compiled:
            print(f"It runs only in {engines.title(robot)} itself, because {robot.why_not_compiled}.")
            return 1
        _list("The compiled engine approximates", approximations := engines.approximations(robot))
        if robot.terrain and robot.terrain.kinds != ("scene",):
            print("The engines are compared where the robot starts, on the floor beside its terrain.")
        agrees = _compare(robot, engines.title(robot), arguments.steps, bool(approximations))
    finally:
        log.removeFilter(_drop)
    print("The engines agree." if agrees else "The engines differ. Try a shorter timestep, or simpler shapes.")
    return 0 if agrees else 1


def _drop(record: logging.LogRecord) -> bool:
    return False


def _describe(robot: "Robot") -> None:
    description = robot.description
    joints, links, actuators, _ = description.sizes
    base = (
        "free" if robot.is_floating else "jointed" if description.model.body_jntnum[description.links[0]] else "fixed"
    )
    print(f"{robot.name}: {robot.mass:.4g} kg, {links} links, {joints} joints, {actuators} actuators, {base} base")
    print(f"A step is {robot.substeps} substeps of {robot.timestep:.4g} s.")
    with robot.worlds(1, "stock") as worlds:
        position, orientation = (_numbers(worlds.defaults[name]) for name in ("base_position", "base_orientation"))
    print(f"The base, {robot.link_names[0]}, starts at ({position}) with the quaternion ({orientation}).\n")
    lower, upper = robot.joint_limits
    limits = {"lower": lower, "upper": upper, "effort": robot.effort_limits, "velocity": robot.velocity_limits}
    _table("joint", robot.joint_names, {"start": robot.start_pose} | limits)
    lower, upper = robot.control_limits
    _table("actuator", robot.actuator_names, {"start": robot.start_controls, "lower": lower, "upper": upper})
    _list("Objects", list(robot.object_names))
    _list("Repairs and warnings", robot.warnings)


def _numbers(values: Any) -> str:
    return ", ".join(f"{round(value, 4) + 0:g}" for value in values)


def _table(kind: str, names: tuple[str, ...], columns: dict[str, Any]) -> None:
    if names:
        width = max(map(len, (kind, *names)))
        print(kind.ljust(width), *(f"{title:>9}" for title in columns))
        for name, *values in zip(names, *columns.values(), strict=True):
            print(name.ljust(width), *(f"{value + 0:9.4g}" for value in values))
        print()


def _list(title: str, sentences: list[str]) -> None:
    if sentences:
        items = (textwrap.fill(each, 116, initial_indent="- ", subsequent_indent="  ") for each in sentences)
        print(f"{title}:", *items, "", sep="\n")


def _print_errors(where: str, errors: "StepErrors") -> None:
    import numpy as np

    print(f"Difference after one step, {where}:")
    for name, values in {"positions": errors.positions, "velocities": errors.velocities}.items():
        print(f"  {name:11} median {np.median(values):.1e}, 99th percentile {np.quantile(values, 0.99):.1e}")


def _compare(robot: "Robot", simulator: str, steps: int, is_approximate: bool) -> bool:
    import numpy as np

    from rlspark.robots import comparison

    robot = comparison.with_gains(robot)
    errors = comparison.step_errors(robot, steps, lambda _, step: comparison.sine_commands(robot, step))
    _print_errors(f"over {steps:,} steps ({errors.touching.mean():.0%} with a contact)", errors)
    if is_approximate and (between_links := comparison.self_contact_errors(robot, steps)):
        _print_errors(f"in {len(between_links.touching):,} poses where links touch", between_links)
    agrees = bool((np.quantile(errors.velocities, (0.5, 0.99)) < _CLOSE_VELOCITIES).all())
    with robot.worlds(1, "compiled") as compiled, robot.worlds(1, "stock") as stock:
        if robot.is_floating:
            ours, theirs = (comparison.resting_height(robot, worlds) for worlds in (compiled, stock))
            print(f"Height after a drop: {ours:.4f} m compiled, {theirs:.4f} m in {simulator}")
            agrees &= abs(ours - theirs) < _CLOSE_HEIGHT
    with robot.worlds(256, "compiled") as compiled, robot.worlds(4, "stock") as stock:
        fast, slow = (comparison.steps_a_second(robot, worlds) for worlds in (compiled, stock))
    print(
        f"Steps a second on one core: {fast:,.0f} compiled, {slow:,.0f} on the stock engine ({fast / slow:.0f} times)"
    )
    return agrees
