"""The replay buffer's rows, and the transitions that are sampled from them.

Row `time * worlds + world` holds one step, so a world's next step is always `worlds` rows on.
"""

import math
from typing import NamedTuple, cast

import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.learn.protocol import LoggedSteps
from rlspark.learn.sac.ring import Ring
from rlspark.policy.actions import ContinuousActions
from rlspark.policy.parameters import Array
from rlspark.rollout.experience import Experience


class Transitions(NamedTuple):
    """From `observations`, some steps that earn `rewards` and lead to `following`, whose value counts by `discounts`.

    A transition whose step was dropped has a weight of 0.
    """

    observations: Array
    actions: Array
    rewards: Array
    discounts: Array
    following: Array
    weights: Array


def row_type(env: Simulator) -> np.dtype[np.void]:
    """`action` is from -1 to 1. `episode` is equal along an episode, and differs from that of the world's others."""
    seen = env.observations.dtype
    numbers = [("action", "f4", (env.actions.size,)), ("reward", "f4"), ("episode", "u4")]
    return np.dtype([*numbers, ("observation", seen), ("following", seen), ("terminated", "?"), ("dropped", "?")])


def as_rows(env: Simulator, experience: Experience, actions: Array, episodes: Array) -> tuple[Array, Array]:
    """The rows, [time, worlds], and each world's episode number after them. A dropped step is an episode of its own."""
    rows = np.empty(experience.rewards.shape, row_type(env))
    rows["observation"], rows["following"] = experience.observations[:-1], experience.observations[1:]
    rows["following"][experience.ends] = experience.final_observations
    rows["action"], rows["reward"] = actions, experience.rewards
    rows["terminated"], rows["dropped"] = experience.terminated, experience.dropped
    after = episodes + np.cumsum(experience.ended, axis=0) + np.cumsum(experience.dropped, axis=0)
    rows["episode"] = after - experience.ended
    return rows, after[-1]


def logged_rows(env: Simulator, steps: LoggedSteps, worlds: int) -> Array:
    """The steps, dealt to the worlds in runs. Dropped rows fill up the last run."""
    rows = np.zeros(worlds * math.ceil(len(steps.rewards) / worlds), row_type(env))
    used = rows[: len(steps.rewards)]
    used["observation"], used["following"], used["episode"] = steps.observations, steps.following, steps.episodes
    used["action"] = cast(ContinuousActions, env.actions).encode(steps.actions)
    used["reward"], used["terminated"], rows["dropped"][len(used) :] = steps.rewards, steps.terminated, True
    return rows.reshape(worlds, -1).T


def steps_left(ring: Ring, numbers: Array, worlds: int, most: int) -> Array:
    """How many later steps of each row's episode the ring holds, up to `most`, by bisection."""
    episodes, left = ring.column("episode", numbers), np.zeros_like(numbers)
    for bit in reversed(range(most.bit_length())):
        further = left + (1 << bit)
        rows = numbers + further * worlds
        left = np.where(
            (further <= most) & (rows < ring.stop) & (ring.column("episode", rows) == episodes), further, left
        )
    return left


def n_step(ring: Ring, numbers: Array, worlds: int, steps: int, gamma: float) -> Transitions:
    """Up to `steps` steps from each row. An episode that was only cut off goes on being worth its last observation."""
    first, left = ring.take(numbers), steps_left(ring, numbers, worlds, steps - 1)
    last, rewards = ring.take(numbers + left * worlds) if steps > 1 else first, first["reward"].copy()
    for step in range(1, steps):
        rewards += np.where(step <= left, gamma**step * ring.column("reward", numbers + step * worlds), 0)
    discounts = np.where(last["terminated"], 0, gamma ** (left + 1)).astype(np.float32)
    weights = (~first["dropped"]).astype(np.float32)
    return Transitions(first["observation"], first["action"], rewards, discounts, last["following"], weights)
