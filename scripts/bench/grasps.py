"""A scripted grasp on the compiled engine and in MuJoCo: `python -m scripts.bench.grasps ARM`."""

import argparse
from collections.abc import Iterator

import numpy as np

from rlspark.robots.rotations import rotate
from rlspark.sim.mujoco.stock import StockMujoco
from rlspark.sim.simulation import Array
from rlspark.tasks.arm import Lift
from rlspark.tasks.arm.lift import CUBE
from rlspark.tasks.episodes import TaskEpisodes
from scripts.bench import menagerie
from scripts.bench.mujoco_states import States

# The steps at which the hand goes down, closes and lifts, and at which a trial ends.
DOWN, CLOSE, LIFT, END = 16, 30, 38, 60
# Heavy and slippery cubes among light ones, so that many grasps fail.
HARD_CUBES = {"object_mass": (0.4, 30), "friction": (0.2, 1.4)}


def scripted_steps(
    task: Lift, episodes: TaskEpisodes, randomisation: dict[str, tuple[float, float]]
) -> Iterator[Array]:
    """Plays a trial in each world. After each step it gives whether each cube is held."""
    arm, rows = task.arm, np.arange(episodes.worlds.size)
    episodes.reset(rows, rows, {"randomisation": randomisation})
    first = episodes.state.objects[CUBE]
    face = rotate(first.orientation, np.array([1.0, 0.0, 0.0]))
    for step in range(END):
        closing = arm.hand_axis(episodes.state, 0)
        angles = np.arctan2(face[:, 1], face[:, 0]) - np.arctan2(closing[:, 1], closing[:, 0])
        height = arm.width * (2 if step < DOWN else 0 if step < LIFT else 4)
        moves = (
            (first.position + np.array([0, 0, height]) - arm.hand_position(episodes.state)) * 8 / arm.workspace.reach
        )
        turns = 4 * ((angles + np.pi / 4) % (np.pi / 2) - np.pi / 4)
        actions = np.column_stack([moves, turns, np.full(len(rows), 1 if step < CLOSE else -1)])
        yield episodes.step(actions).info["is_held"] > 0


def holds(task: Lift, engine: str, trials: int, randomisation: dict[str, tuple[float, float]]) -> Array:
    """For each trial, whether the cube ends in the air between the fingers."""
    with task.robot.worlds(trials, engine) as worlds:
        episodes = TaskEpisodes(task, worlds)
        *_, is_held = scripted_steps(task, episodes, randomisation)
        return np.asarray(is_held & (episodes.state.objects[CUBE].position[:, 2] > 2 * task.arm.width))


def recorded_states(task: Lift, trials: int = 12) -> States:
    """Of trials in MuJoCo with the usual cube, as [trials, substeps, ...]. Each step's state fills its substeps."""
    usual = dict.fromkeys(("object_mass", "object_size", "friction", "mass"), (1.0, 1.0))
    with task.robot.worlds(trials, "stock") as worlds:
        simulation = worlds.simulation
        assert isinstance(simulation, StockMujoco)
        rows = [
            [[getattr(simulation.data(trial), name).copy() for trial in range(trials)] for name in States._fields]
            for _ in scripted_steps(task, TaskEpisodes(task, worlds), usual)
        ]
    return States(*(np.stack(part, axis=1).repeat(task.robot.substeps, axis=1) for part in zip(*rows, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arm", help="The file of an arm with a gripper.")
    parser.add_argument("--trials", type=int, default=256)
    given = parser.parse_args()
    tasks = {
        "as in training": Lift(given.arm),
        "with all collisions, converged": Lift(given.arm, all_collisions=True, newton_iterations=None),
    }
    real = holds(tasks["as in training"], "stock", given.trials, HARD_CUBES)
    print(f"MuJoCo holds {real.sum()} of {given.trials} cubes.")
    for name, task in tasks.items():
        alike = (holds(task, "compiled", given.trials, HARD_CUBES) == real).sum()
        description = task.robot.with_settings(substeps=menagerie.SUBSTEPS).description
        ours, rollout, _ = menagerie.rates(description, recorded_states(task))
        print(f"The compiled engine, {name}, ends alike in {alike}. It takes {ours:,.0f} substeps a second.")
        print(f"That is {ours / rollout:.1f} times the {rollout:,.0f} of mujoco.rollout.")


if __name__ == "__main__":
    main()
