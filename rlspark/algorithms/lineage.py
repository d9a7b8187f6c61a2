"""An episode in progress, held as its reset seed and its actions, from which any worker can rebuild it."""

from typing import Any, TypeAlias

import numpy as np

from rlspark.envs.batch import Batch
from rlspark.policy.arrays import Array

MAX_LINEAGE = 10_000

# The keys are seed, observation (the latest, flat), length, total (of the rewards) and discounted (their running sum).
Episode: TypeAlias = dict[str, Any]


def begin(batch: Batch, world: int, seed: int) -> Episode:
    return {"seed": seed, "observation": batch.reset(world, seed), "length": 0, "total": 0.0, "discounted": 0.0}


def extend(lineage: Array | None, actions: Array, length: int) -> Array | None:
    """The actions of an episode that is now `length` steps long, or None once it is past `MAX_LINEAGE`.

    `lineage` is what this returned a rollout ago, and `actions` are the world's actions since, in any episode.
    """
    if length > MAX_LINEAGE:
        return None
    if length <= len(actions):
        return actions[len(actions) - length :].copy()
    return None if lineage is None else np.concatenate([lineage, actions])


def replay(batch: Batch, world: int, episode: Episode, lineage: Array | None) -> bool:
    """Brings `world` to where `episode` stands. False if the lineage is gone, or leads somewhere else."""
    if lineage is None:
        return False
    observation = batch.reset(world, episode["seed"])
    for action in lineage:
        steps = batch.step(action[None], [world])
        if steps.terminated[0] or steps.truncated[0]:
            return False
        observation = steps.observations[0]
    return np.array_equal(observation, episode["observation"])
