"""Plays episodes in stock PyBullet, makes each of their steps again in the compiled engine, and gives the differences.

`python -m scripts.bench.one_step [ROBOT]...` prints the table of docs/physics.md.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from rlspark import load_policy
from rlspark.envs.simulator import Simulator
from rlspark.policy.parameters import Array
from rlspark.tasks.walkers.kernels import WalkerBatch
from rlspark.tasks.walkers.names import WALKERS
from rlspark.tasks.walkers.traced import Walker
from scripts.bench.summary import table

CONTACTS = FLIGHT, FLOOR, SELF = "none", "floor", "self"


@cache
def stock_env(robot: str) -> Any:
    return Simulator(f"{robot}BulletEnv-v0").make().unwrapped


@cache
def walker(robot: str) -> Walker:
    return Walker.read(stock_env(robot))


def gait(robot: str, noise: float = 0.1) -> Callable[[Array], Array]:
    """A small trained policy for a batch of observations, with noise on its actions as in training."""
    policy, rng = load_policy(Path(__file__).with_name("gaits") / f"{robot}.npz"), np.random.default_rng(0)

    def act(observations: Array) -> Array:
        actions = policy.act(observations)
        return np.asarray(np.clip(rng.normal(actions, noise), -1, 1), np.float32)

    return act


def stock_state(robot: str) -> Array:
    """The base's pose, the joints' positions and all velocities, in the order of the engine's state."""
    engine, (body,), model = stock_env(robot)._p, stock_env(robot).robot.objects, walker(robot).model
    positions, speeds, *_ = zip(*engine.getJointStates(body, [link - 1 for link in model.joints]), strict=True)
    if not model.floating:
        return np.hstack([positions, speeds])
    return np.hstack([*engine.getBasePositionAndOrientation(body), positions, *engine.getBaseVelocity(body), speeds])


def start_at(batch: WalkerBatch, angles: Sequence[float]) -> Array:
    """Resets the first world with these angles in place of random ones."""
    with mock.patch.object(Walker, "start_angles", return_value=np.array([angles])):
        return batch.reset([0], [0])


class Errors(NamedTuple):
    """An entry for each step. The error of a vector is the largest of any element."""

    contact: Array
    velocity: Array
    observation: Array
    reward: Array
    distance: Array
    trailing: Array
    terminated: Array
    stock_terminated: Array


def one_step_errors(robot: str, policy: Callable[[Array], Array], steps: int, horizon: int = 200) -> Errors:
    """The engine takes PyBullet's positions and velocities before each step, and keeps its own contact points."""
    stock, batch = stock_env(robot), WalkerBatch(walker(robot), 1)
    body = slice(batch.layout.base_position.span.start, batch.layout.velocities.span.stop)
    records: list[tuple[Any, ...]] = []
    while len(records) < steps:
        observation, _ = stock.reset(seed=len(records))
        start_at(batch, [joint.get_position() for joint in stock.robot.ordered_joints])
        start_x, before = stock.robot.body_real_xyz[0], ()
        for _ in range(horizon):
            snapshot = batch.snapshot([0])
            snapshot[0, body] = stock_state(robot)
            batch.restore([0], snapshot)
            actions = policy(observation[None])
            observation, reward, terminated, _, _ = stock.step(actions[0])
            observations, rewards, ended = batch.step(actions)

            velocities = batch.snapshot([0])[0, batch.layout.velocities.span]
            after, x = stock._p.getContactPoints(), stock.robot.body_real_xyz[0]
            touched = {SELF if point[1] == point[2] else FLOOR for point in (*before, *after)}
            differences = (
                velocities - stock_state(robot)[-len(velocities) :],
                observations - observation,
                rewards - reward,
                batch.metres([0])[:, 0] - (x - start_x),
                batch.metres([0])[:, 1] - max(0, x - min(foot.pose().xyz()[0] for foot in stock.robot.feet)),
            )
            contact = max(touched, key=CONTACTS.index, default=FLIGHT)
            records.append((contact, *(abs(difference).max() for difference in differences), ended[0], terminated))
            before = after
            if terminated:
                break
    return Errors(*map(np.array, zip(*records, strict=True)))


def _rows(robot: str) -> list[tuple[str, ...]]:
    errors, rows = one_step_errors(robot, gait(robot), 3000), []
    for contact in filter(errors.contact.__contains__, CONTACTS):
        chosen = errors.contact == contact
        measures = errors.velocity[chosen], errors.observation[chosen], errors.reward[chosen]
        spreads = ("{:.0e} / {:.0e}".format(*np.percentile(measure, [50, 99])) for measure in measures)
        rows.append((robot, contact, f"{chosen.sum():,}", *spreads, f"{np.mean(measures[0] > 0.01):.1%}"))
    return rows


if __name__ == "__main__":
    header = ("Robot", "Contact", "Steps", "Velocity", "Observation", "Reward", "Velocity off by over 0.01")
    print(table(header, [row for robot in sys.argv[1:] or WALKERS for row in _rows(robot)]))
