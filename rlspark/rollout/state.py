"""What the collector keeps from one iteration to the next. An algorithm holds it in its own state."""

from typing import NamedTuple

import numpy as np

from rlspark.policy.normaliser import Normaliser
from rlspark.policy.parameters import Array, Parameters
from rlspark.rollout.placement import Shard
from rlspark.storage.states import stored_as
from rlspark.tasks.batch import Options, Played


@stored_as("running episodes")
class RunningEpisodes(NamedTuple):
    """A row for each world.

    Attributes:
        seed, iteration: Those of its reset.
        length, total: Its steps and its rewards so far.
        limit: The length at which a staggered first episode is cut off, or infinity.
        memory, observation: Where the policy and the world stand. Empty until the first iteration.
    """

    seed: Array
    iteration: Array
    length: Array
    total: Array
    limit: Array
    memory: Array
    observation: Array

    @classmethod
    def none(cls) -> "RunningEpisodes":
        return cls.unstarted(np.zeros(0))

    @classmethod
    def unstarted(cls, limits: Array) -> "RunningEpisodes":
        size = len(limits)
        return cls(
            seed=np.zeros(size, int),
            iteration=np.zeros(size, int),
            length=np.zeros(size, int),
            total=np.zeros(size),
            limit=limits,
            memory=np.zeros(0),
            observation=np.zeros(0),
        )


@stored_as("past iteration")
class PastIteration(NamedTuple):
    """What an iteration was collected with. From the same start, that gives the same steps again."""

    parameters: Parameters
    normaliser: Normaliser
    horizon: int
    std: float | Array
    options: Options
    limits: Array | None


@stored_as("collector")
class CollectorState(NamedTuple):
    """Other workers can go on from it.

    Attributes:
        run: Tells this run's worlds from others' on a worker.
        saved: Each world's snapshot or, for an engine with none, a checksum of its latest observation.
        lineages: For an engine that replays, each world's actions since its reset, or None where they are too many.
        options: Those of the resets of the running episodes, by iteration.
        recent: The episodes that the metrics are taken over.
        finished: How many of those ended in the last iteration.
        steps, errors: The counts since the start.
        repeatable: False once an episode could not be restored.
        trail: The iterations since `episodes` and `saved` came from the workers, which is not after each one.
    """

    run: str
    seed: int
    iteration: int
    shards: list[Shard]
    episodes: RunningEpisodes
    saved: Array | None
    lineages: list[Array | None]
    options: dict[int, Options]
    recent: Played
    finished: int = 0
    steps: int = 0
    errors: int = 0
    last_error: str | None = None
    repeatable: bool = True
    trail: tuple[PastIteration, ...] = ()
