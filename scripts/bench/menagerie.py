"""The compiled MuJoCo step on Menagerie's robots: `python -m scripts.bench.menagerie FOLDER [--all]`."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

import mujoco
import numpy as np
from mujoco import batch, rollout

from rlspark import InputError, Robot
from rlspark.sim.description import Description
from rlspark.sim.mujoco.compiled import CompiledMujoco
from rlspark.sim.simulation import Array
from scripts.bench.motions import Motion, flail, record, sway, trot
from scripts.bench.mujoco_states import States, converged, one_step_errors, place
from scripts.bench.timing import seconds_of

WORLDS, SUBSTEPS, STEPS, ROUNDS = 256, 4, 5, 7

ROWS: list[tuple[str, str, Motion, float]] = [
    ("Go2, trotting", "unitree_go2/scene.xml", trot, 2),
    ("Go2, trotting, pyramidal cone", "unitree_go2/scene.xml", trot, 2),
    ("Go2, falling", "unitree_go2/scene.xml", flail, 2),
    ("ANYmal C, trotting", "anybotics_anymal_c/scene.xml", trot, 2),
    ("ANYmal C, falling", "anybotics_anymal_c/scene.xml", flail, 2),
    ("G1, swaying", "unitree_g1/scene.xml", sway, 1),
    ("G1, falling", "unitree_g1/scene.xml", flail, 2),
    ("H1, swaying", "unitree_h1/scene.xml", sway, 1),
    ("H1, falling", "unitree_h1/scene.xml", flail, 2),
    ("Panda, moving", "franka_emika_panda/scene.xml", flail, 2),
    ("LEAP hand, moving", "leap_hand/scene_right.xml", flail, 2),
]


def errors(description: Description, states: States, count: int) -> str:
    """The median and the 99th percentile."""
    chosen = np.random.default_rng(0).choice(np.prod(states.qpos.shape[:2]), count, replace=False)
    speeds, _ = one_step_errors(replace(description, substeps=1), states.at(*np.divmod(chosen, states.qpos.shape[1])))
    return f"{np.median(speeds):.0e} | {np.quantile(speeds, 0.99):.0e}"


def rates(description: Description, states: States) -> list[float]:
    """Substeps for each CPU second: ours, `mujoco.rollout`'s and `mujoco.batch`'s. They take turns."""
    random, (episodes, length, _) = np.random.default_rng(0), states.qpos.shape
    episode, first = random.integers(episodes, size=WORLDS), random.integers(length - STEPS * SUBSTEPS, size=WORLDS)
    starts = states.at(episode, first)
    controls = np.array([states.ctrl[episode, first + step * SUBSTEPS] for step in range(STEPS)])
    model = quickest_model(description.model, starts, controls)
    timers = [
        compiled_timer(description, starts, controls),
        rollout_timer(model, starts, controls),
        _batch(model, starts, controls),
    ]
    seconds = zip(*([timer() for timer in timers] for _ in range(ROUNDS)), strict=True)
    return [WORLDS * STEPS * SUBSTEPS / median(each) for each in seconds]


def quickest_model(model: mujoco.MjModel, starts: States, controls: Array) -> mujoco.MjModel:
    """With the settings under which `mujoco.rollout` takes the least time."""
    return min(_configurations(model), key=lambda each: rollout_timer(each, starts, controls)())


def _configurations(model: mujoco.MjModel) -> list[mujoco.MjModel]:
    """With a dense and a sparse Jacobian, with and without islands."""
    models = []
    for jacobian, islands in product((0, 1), (0, int(mujoco.mjtDisableBit.mjDSBL_ISLAND))):
        models.append(each := converged(model))
        each.opt.jacobian = jacobian
        each.opt.disableflags |= islands
    return models


def _cpu_seconds(work: Callable[[], object]) -> float:
    return seconds_of(work, time.process_time)


def compiled_timer(description: Description, starts: States, controls: Array) -> Callable[[], float]:
    engine = CompiledMujoco(description, WORLDS)

    def timer() -> float:
        place(engine, description, starts)
        return _cpu_seconds(lambda: [engine.step(each) for each in controls])

    return timer


def rollout_timer(model: mujoco.MjModel, starts: States, controls: Array) -> Callable[[], float]:
    data, held = mujoco.MjData(model), np.ascontiguousarray(controls.repeat(SUBSTEPS, axis=0).swapaxes(0, 1))
    first = np.hstack([np.zeros((WORLDS, 1)), starts.qpos, starts.qvel])
    return lambda: _cpu_seconds(
        lambda: rollout.rollout(model, data, first, held, initial_warmstart=starts.qacc_warmstart)
    )


def _batch(model: mujoco.MjModel, starts: States, controls: Array) -> Callable[[], float]:
    worlds = batch.Batch(model, WORLDS, nthread=1)

    def run() -> None:
        for worlds.ctrl in controls:
            worlds.step(nstep=SUBSTEPS)

    def timer() -> float:
        worlds.qpos, worlds.qvel, worlds.qacc_warmstart, worlds.ctrl = starts
        return _cpu_seconds(run)

    return timer


def compare(folder: Path) -> None:
    print(
        "| Robot | Median error | 99th | Ours | `mujoco.rollout` | `mujoco.batch` | Times as fast |\n"
        + "|---" * 7
        + "|"
    )
    compile_seconds: dict[str, float] = {}
    for name, path, motion, seconds in ROWS:
        robot = Robot(folder / path, substeps=SUBSTEPS)
        if "pyramidal" in name:
            robot.description.model.opt.cone, robot.description.model.opt.impratio = mujoco.mjtCone.mjCONE_PYRAMIDAL, 1
        compile_seconds.setdefault(name.split(",")[0], _cpu_seconds(partial(robot.worlds, 1, "compiled")))
        states = record(robot, motion, seconds)
        speeds = rates(robot.description, states)
        cells = " | ".join(f"{speed / 1000:,.0f}k" for speed in speeds)
        print(
            f"| {name} | {errors(robot.description, states, 4000)} | {cells} | {speeds[0] / speeds[1]:.1f} |",
            flush=True,
        )
    print("Seconds to compile:", ", ".join(f"{name} {seconds:.1f}" for name, seconds in compile_seconds.items()))


def survey(folder: Path) -> None:
    """Each robot's shortest-named scene, or else its own file."""
    for own in sorted({file.parent for file in folder.glob("*/*.xml")}):
        path = min(own.glob("*.xml"), key=lambda file: (not file.name.startswith("scene"), len(file.name), file.name))
        try:
            robot = Robot(path)
        except InputError as error:
            print(f"| {own.name} | does not load: {error} |")
            continue
        outcome = robot.why_not_compiled or errors(robot.description, record(robot, flail, 1, episodes=4), 256)
        print(f"| {own.name} | {outcome} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="A copy of MuJoCo Menagerie.")
    parser.add_argument("--all", action="store_true", help="Compile every robot, and print its errors or its reason.")
    options = parser.parse_args()
    # With an empty cache, the times to compile are true ones.
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        (survey if options.all else compare)(options.folder)


if __name__ == "__main__":
    main()
