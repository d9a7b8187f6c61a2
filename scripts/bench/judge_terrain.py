"""Judges an exported controller on stairs, slopes and rough ground: `python -m scripts.bench.judge_terrain`.

Like `judge_controller`, it imports nothing of rlspark. It builds its own courses in plain MuJoCo, where every shape of
the robot's file collides, and reads the height scan with MuJoCo's rays. Each trial has a course of its own.
"""

import argparse
import json
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np

from scripts.bench.judge_controller import GROUND_GROUP, Array, Episodes, Rig, play

STEPS, TREADS, RAMP_METRES, ROUGH_METRES, ROUGH_CELL = 8, (0.25, 0.35), 3.0, 4.0, 0.1
HALF_WIDTH, LANDING_METRES, TRIALS_IN_A_MODEL = 3.0, 4.0, 25
MOST_HEADING = math.radians(20)
SPEEDS = (0.4, 0.8)
# A trial fails if it takes so many times as long as it would at the commanded speed, and 2 s more.
PATIENCE = 2

_Shape = mujoco.mjtGeom
Builder = Callable[[mujoco.MjSpec, float, np.random.Generator], float]
"""Builds a course from x = 0 on, centred on a y, and returns its length."""


def _add(spec: mujoco.MjSpec, **shape: object) -> None:
    """With the contacts of the scene's floor."""
    floor = next(geom for geom in spec.geoms if geom.type == _Shape.mjGEOM_PLANE)
    names = "contype", "conaffinity", "condim", "priority", "friction", "solref", "solimp", "margin"
    spec.worldbody.add_geom(group=GROUND_GROUP, **{name: getattr(floor, name) for name in names}, **shape)


def _slab(spec: mujoco.MjSpec, start: float, end: float, y: float, top: float, shade: float = 0.7) -> None:
    size, position = ((end - start) / 2, HALF_WIDTH, top / 2), ((start + end) / 2, y, top / 2)
    _add(spec, type=_Shape.mjGEOM_BOX, size=size, pos=position, rgba=(shade, 0.92 * shade, 0.8 * shade, 1))


def stairs(rise: float, spec: mujoco.MjSpec, y: float, random: np.random.Generator) -> float:
    """They go down where the rise is negative."""
    tread = random.uniform(*TREADS)
    edges = [-LANDING_METRES, *np.arange(STEPS) * tread, STEPS * tread + LANDING_METRES]
    for step in range(STEPS + 1):
        if top := step * rise if rise > 0 else (STEPS - step) * -rise:
            _slab(spec, edges[step], edges[step + 1], y, top, shade=0.6 + 0.15 * (step % 2))
    return (STEPS - 1) * tread


def slope(degrees: float, spec: mujoco.MjSpec, y: float, random: np.random.Generator) -> float:
    """A tilted box, with a landing at its top."""
    angle, thickness = math.radians(degrees), 0.1
    length, top = RAMP_METRES * math.cos(angle), RAMP_METRES * abs(math.sin(angle))
    position = length / 2 + thickness * math.sin(angle), y, top / 2 - thickness * math.cos(angle)
    turn = math.cos(angle / 2), 0, -math.sin(angle / 2), 0
    _add(spec, type=_Shape.mjGEOM_BOX, size=(RAMP_METRES / 2, HALF_WIDTH, thickness), pos=position, quat=turn)
    landing = length if degrees > 0 else -LANDING_METRES
    _slab(spec, landing, landing + LANDING_METRES, y, top)
    return length


def roughness(height: float, spec: mujoco.MjSpec, y: float, random: np.random.Generator) -> float:
    """A height field with an independent height at each point, which starts and ends on the floor."""
    heights = random.random((round(2 * HALF_WIDTH / ROUGH_CELL) + 1, round(ROUGH_METRES / ROUGH_CELL) + 1))
    heights[:, [0, -1]] = 0
    rows, columns = heights.shape
    field = spec.add_hfield(name=f"{y}", nrow=rows, ncol=columns, size=(ROUGH_METRES / 2, HALF_WIDTH, height, 0.1))
    field.userdata = heights.ravel()
    _add(spec, type=_Shape.mjGEOM_HFIELD, hfieldname=field.name, pos=(ROUGH_METRES / 2, y, 0))
    return ROUGH_METRES


class Conditions(NamedTuple):
    """With `randomise`, trials have 0 to 30 ms of delay, up to 3 kg of payload and friction of 0.6 to 1.25."""

    controller: Path
    scene: Path
    timestep: float | None
    steers: bool
    randomise: bool


class Trials:
    """Robots side by side, each before a course of its own, at a heading and a speed of its own."""

    def __init__(
        self, given: Conditions, build: Builder, count: int, seed: tuple[int, ...], visual: bool = False
    ) -> None:
        random, self._lanes = np.random.default_rng(seed), np.arange(count) * 3 * HALF_WIDTH
        lengths: list[float] = []
        self.rig = rig = Rig(
            given.controller,
            given.scene,
            given.timestep,
            visual,
            build=lambda spec: lengths.extend(build(spec, y, random) for y in self._lanes),
        )
        # The whole robot starts before the course, and must end beyond it.
        clear = 2 * rig.start[2]
        self._ends, speeds = np.add(lengths, clear), random.uniform(*SPEEDS, count)
        self._headings = random.uniform(-MOST_HEADING, MOST_HEADING, count)
        starts = np.tile(rig.start, (count, 1))
        starts[:, 0], starts[:, 1] = -clear - random.uniform(0, 0.5, count), self._lanes
        starts[:, 2] += rig.ground_under(starts[:, :2])
        starts[:, 3], starts[:, 6] = np.cos(self._headings / 2), np.sin(self._headings / 2)
        self._deadlines = PATIENCE * (self._ends - starts[:, 0]) / speeds + 2
        commands = np.zeros((rig.steps(self._deadlines.max()), count, 3))
        commands[..., 0] = speeds
        self._episodes, self._steers = Episodes(commands, starts=starts), given.steers
        if given.randomise:
            drawn = random.uniform((0, 0, 0.6), (0.03, 3, 1.25), (count, 3)).T
            self._episodes.delays, self._episodes.payloads, self._episodes.frictions = drawn
        self.outcomes = np.full(count, "late", object)

    def moments(self) -> Iterator[Array]:
        """Plays, and gives all positions after each step."""
        commands = self._episodes.commands
        for step, (batch, is_over) in enumerate(play(self.rig, self._episodes)):
            qpos, is_open = batch.qpos, self.outcomes == "late"
            is_open &= step * self.rig.period < self._deadlines
            self.outcomes[is_open & (qpos[:, 0] > self._ends)] = "crossed"
            self.outcomes[is_open & (np.abs(qpos[:, 1] - self._lanes) > HALF_WIDTH - 0.3)] = "strayed"
            self.outcomes[is_open & is_over] = "fell"
            is_over |= ~is_open
            if is_over.all():
                return
            if self._steers:
                w, x, y, z = qpos[:, 3:7].T
                headings = np.arctan2(x * y + z * w, 0.5 - y * y - z * z)
                commands[step + 1 : step + 2, :, 2] = (self._headings - headings).clip(-0.5, 0.5)
            yield qpos


def outcomes(given: Conditions, build: Builder, count: int, seed: int) -> dict[str, int]:
    ends: list[str] = []
    for first in range(0, count, TRIALS_IN_A_MODEL):
        trials = Trials(given, build, min(TRIALS_IN_A_MODEL, count - first), (seed, first))
        for _ in trials.moments():
            pass
        ends += list(trials.outcomes)
    return {name: ends.count(name) for name in ("crossed", "fell", "late", "strayed")}


def film(given: Conditions, builders: list[Builder], seed: int, out: Path) -> None:
    """One trial on each course, seen from the side. Without a display, set MUJOCO_GL=egl."""
    from PIL import Image

    frames = []
    for build in builders:
        trials = Trials(given, build, 1, (seed,), visual=True)
        rig, camera, options = trials.rig, mujoco.MjvCamera(), mujoco.MjvOption()
        data, options.geomgroup[GROUND_GROUP] = mujoco.MjData(rig.model), 1
        camera.distance, camera.azimuth, camera.elevation = 5.5 * rig.start[2], 80, -12
        with mujoco.Renderer(rig.model, 200, 300) as renderer:
            for costly in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
                renderer.scene.flags[costly] = False
            for step, qpos in enumerate(trials.moments()):
                if step % 4 == 0:
                    data.qpos[:], camera.lookat = qpos[0], qpos[0, :3] - (0, 0, 0.3 * rig.start[2])
                    mujoco.mj_fwdPosition(rig.model, data)
                    renderer.update_scene(data, camera, options)
                    frames.append(Image.fromarray(renderer.render()).quantize(method=Image.Quantize.FASTOCTREE))
    frames[0].save(out, save_all=True, append_images=frames[1:], duration=4000 * rig.period, loop=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("controller", type=Path, help="the .onnx file")
    parser.add_argument("scene", type=Path, help="MJCF with a flat floor, or a URDF")
    parser.add_argument("--stairs", type=float, nargs="*", default=[0.18, -0.18], help="rises, in m; below 0 go down")
    parser.add_argument("--slopes", type=float, nargs="*", default=[25, -25], help="in degrees")
    parser.add_argument("--roughness", type=float, nargs="*", default=[0.08], help="from lowest to highest, in m")
    parser.add_argument("--trials", type=int, default=200, help="on each kind of course (default: 200)")
    parser.add_argument("--steer", action="store_true", help="hold the first heading with the command to turn")
    parser.add_argument("--randomise", action="store_true", help="draw delay, payload and friction")
    parser.add_argument("--timestep", type=float, help="of the physics and the PD loop (default: the file's)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--film", type=Path, metavar="FILE.gif", help="film one trial on each, and judge none")
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    conditions = Conditions(given.controller, given.scene, given.timestep, given.steer, given.randomise)
    sizes = {stairs: given.stairs, slope: given.slopes, roughness: given.roughness}
    courses: dict[str, Builder] = {
        f"{kind.__name__} {size:g}": partial(kind, size) for kind in sizes for size in sizes[kind]
    }
    if given.film:
        film(conditions, list(courses.values()), given.seed, given.film)
        return
    report = {name: outcomes(conditions, build, given.trials, given.seed) for name, build in courses.items()}
    if given.json:
        print(json.dumps(report))
        return
    for name, counts in report.items():
        print(f"{name:16}", *(f"{outcome} {count:3}" for outcome, count in counts.items()), sep="  ")
    print(f"This took {time.process_time():.0f} s of CPU.")


if __name__ == "__main__":
    main()
