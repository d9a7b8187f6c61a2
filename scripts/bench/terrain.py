"""What a terrain costs `Walk`, and its scores in both engines: `python -m scripts.bench.terrain RUN`."""

import argparse
import copy
import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np

import rlspark
from rlspark.runs.experiments.stress import task_of
from rlspark.sim.mujoco.stock import StockMujoco
from rlspark.sim.simulation import Array
from rlspark.tasks.definition import Options, TaskDefinition
from rlspark.tasks.episodes import Observation, TaskEpisodes
from rlspark.tasks.sensors import SENSED
from scripts.bench.menagerie import STEPS, SUBSTEPS, WORLDS, compiled_timer, quickest_model, rollout_timer
from scripts.bench.mujoco_states import States
from scripts.bench.timing import seconds_of

# The task is timed in as many worlds as it trains in, once they have left their platforms.
TASK_WORLDS, LEAD_STEPS, TASK_STEPS = 1024, 100, 15
FLAT_EPISODES, FLAT_STEPS = 16, 100
ON_FLAT_TILE: Options = {"terrain": {"kind": "flat"}}


class Player:
    """A policy in a batch of worlds, whose first episodes have the seeds from 0. One that ends starts another.

    Attributes:
        returns: Of the first episodes.
        seconds: The CPU time of the task's steps and resets so far, without the policy's.
    """

    def __init__(
        self, task: TaskDefinition, policy: rlspark.Policy, size: int, engine: str, options: Options | None = None
    ) -> None:
        self._policy, self._options, self._seeds = policy, options, np.arange(size)
        self.episodes = TaskEpisodes(task, task.robot.worlds(size, engine))
        self._seen = self._actor_rows(self.episodes.reset(np.arange(size), self._seeds, options))
        self.returns, self.is_first = np.zeros(size), np.ones(size, bool)
        self.seconds, self.falls = 0.0, 0

    def step(self) -> None:
        self.seconds += seconds_of(partial(self._advance, self._policy.act(self._seen)), time.process_time)

    def seconds_over(self, steps: int) -> float:
        before = self.seconds
        for _ in range(steps):
            self.step()
        return self.seconds - before

    def _advance(self, actions: Array) -> None:
        step = self.episodes.step(actions)
        self._seen = self._actor_rows(step.observations)
        self.returns += np.where(self.is_first, step.rewards, 0)
        self.falls += int(step.terminated.sum())
        if len(ended := np.flatnonzero(step.terminated | step.truncated)):
            self.is_first[ended] = False
            self._seeds[ended] += len(self._seeds)
            self._seen[ended] = self._actor_rows(self.episodes.reset(ended, self._seeds[ended], self._options))

    def _actor_rows(self, observations: Observation) -> Array:
        """Flat `Walk` lacks the scan, which comes last and reads about zero on a flat floor."""
        sensed = observations[SENSED]
        return np.pad(sensed, ((0, 0), (0, self._policy.observations.size - sensed.shape[1])))


class Stretches(NamedTuple):
    """Where `WORLDS` stretches of `STEPS` steps start, and the controls along them."""

    starts: States
    controls: Array


def play_in_mujoco(player: Player, most_steps: int) -> Stretches:
    """To the end of its first episodes. The stretches are drawn from all of their steps."""
    simulation = player.episodes.worlds.simulation
    frames: list[list[list[Array]]] = []
    is_first: list[Array] = []
    assert isinstance(simulation, StockMujoco)
    # Reading a world's state takes nearly as long as its step, so only some are kept.
    kept = range(min(len(player.returns), 32))
    while player.is_first.any() and len(frames) < most_steps:
        player.step()
        worlds = map(simulation.data, kept)
        frames.append([[getattr(data, name).copy() for name in States._fields] for data in worlds])
        is_first.append(player.is_first[kept])
    parts = zip(*(world for frame in frames for world in frame), strict=True)
    states = States(*(np.reshape(part, (len(frames), len(kept), -1)) for part in parts))
    step, world = np.random.default_rng(0).choice(np.argwhere(is_first[STEPS:]), WORLDS).T
    # A state holds the controls of the step that led to it.
    return Stretches(states.at(step, world), np.array([states.ctrl[step + 1 + later, world] for later in range(STEPS)]))


def in_turns(timers: Sequence[Callable[[], float]], rounds: int) -> list[float]:
    """The median of each. A first round, in which the compiled engine seats its worlds, is left out."""
    _, *seconds = ([timer() for timer in timers] for _ in range(1 + rounds))
    return list(map(median, zip(*seconds, strict=True)))


def print_times(title: str, names: Sequence[str], seconds: Sequence[float], steps: int) -> None:
    """The first is the one on the terrain."""
    print(f"\n| {title} | µs of CPU for a world's step | Terrain's time over this |\n|---|---|---|")
    for name, each in zip(names, seconds, strict=True):
        ratio = f"{seconds[0] / each:.2f}" if each <= seconds[0] else f"1/{each / seconds[0]:.1f}"
        print(f"| {name} | {each / steps * 1e6:.2f} | {ratio} |", flush=True)


def compare_returns(task: TaskDefinition, policy: rlspark.Policy, episodes: int) -> Stretches:
    """Gives the stretches that were played in MuJoCo."""
    stock, compiled = (Player(task, policy, episodes, engine) for engine in ("stock", "compiled"))
    stretches = play_in_mujoco(stock, task.max_episode_steps)
    while compiled.is_first.any():
        compiled.step()
    rows = {
        "Compiled": compiled.returns,
        "MuJoCo": stock.returns,
        "Difference, as % of MuJoCo's": 100 * (compiled.returns - stock.returns) / abs(stock.returns.mean()),
    }
    print(f"\n| On the same {episodes} seeds | Mean return | Standard error |\n|---|---|---|")
    for name, returns in rows.items():
        print(f"| {name} | {returns.mean():,.1f} | {returns.std(ddof=1) / np.sqrt(episodes):,.1f} |", flush=True)
    return stretches


def compare_physics(
    task: TaskDefinition, flat: TaskDefinition, policy: rlspark.Policy, on_terrain: Stretches, rounds: int
) -> None:
    on_floor = play_in_mujoco(Player(task, policy, FLAT_EPISODES, "stock", ON_FLAT_TILE), FLAT_STEPS)
    description = task.robot.description
    timers = {
        "Terrain": compiled_timer(description, *on_terrain),
        "Flat, with the same collisions and solver": compiled_timer(
            task.robot.with_settings(terrain=None).description, *on_floor
        ),
        "Flat, with `Walk`'s defaults": compiled_timer(flat.robot.description, *on_floor),
        "`mujoco.rollout` on the terrain": rollout_timer(quickest_model(description.model, *on_terrain), *on_terrain),
    }
    print_times("Physics", list(timers), in_turns(list(timers.values()), rounds), WORLDS * STEPS)


def compare_tasks(task: TaskDefinition, flat: TaskDefinition, policy: rlspark.Policy, rounds: int) -> None:
    players = [Player(each, policy, TASK_WORLDS, "compiled") for each in (task, flat)]
    for player in players:
        player.seconds_over(LEAD_STEPS)
    seconds = in_turns([partial(player.seconds_over, TASK_STEPS) for player in players], rounds)
    names = [f"{name}, with {player.falls} falls" for name, player in zip(("Terrain", "Flat"), players, strict=True)]
    print_times("The whole task", names, seconds, TASK_WORLDS * TASK_STEPS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="A run of Walk on a terrain of tiles.")
    parser.add_argument("--episodes", type=int, default=96, help="For the mean returns.")
    parser.add_argument("--rounds", type=int, default=7, help="Turns of each contender.")
    options = parser.parse_args()
    if options.episodes < 2 or options.rounds < 1:
        parser.error("Give at least 2 episodes and 1 round.")
    run = rlspark.load_run(options.run)
    task = task_of(run.env)
    if not (task.robot.terrain and task.robot.terrain.has_tiles and task.robot.substeps == SUBSTEPS):
        parser.error(f"{options.run} must be a run on a terrain of tiles, such as rough, with {SUBSTEPS} substeps.")
    flat = copy.copy(task_of(run.env.with_kwargs(terrain=None)))
    # The same policy then walks on the flat floor too.
    flat.action_scale = task.action_scale
    on_terrain = compare_returns(task, run.policy, options.episodes)
    compare_physics(task, flat, run.policy, on_terrain, options.rounds)
    compare_tasks(task, flat, run.policy, options.rounds)


if __name__ == "__main__":
    main()
