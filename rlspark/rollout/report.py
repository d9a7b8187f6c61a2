"""What the workers tell the driver of an iteration, beside its experience."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlspark.policy.parameters import Array
from rlspark.rollout.state import RunningEpisodes
from rlspark.tasks.batch import Played


class Report(NamedTuple):
    """Of one shard, or of several in order.

    Attributes:
        finished: The episodes that count in the metrics, in the order of their `finish_times` and then of their worlds.
        restarted: Whether an episode was given up because it could not be restored.
        saved: As in `CollectorState`, or None if it was not asked for.
        samples: As in `Experience`, for the worlds that have a lineage.
    """

    finished: Played
    finish_times: Array
    steps: int
    state_ids: list[str]
    restarted: bool
    episodes: RunningEpisodes
    saved: Array | None
    samples: Array

    @classmethod
    def join(cls, shards: Sequence["Report"]) -> "Report":
        times = np.concatenate([each.finish_times for each in shards])
        order = np.argsort(times, kind="stable")
        finished = Played.join([each.finished for each in shards])
        saved = [each.saved for each in shards if each.saved is not None]
        return cls(
            finished=finished.take(order)._replace(errors=finished.errors),
            finish_times=times[order],
            steps=sum(each.steps for each in shards),
            state_ids=[state_id for each in shards for state_id in each.state_ids],
            restarted=any(each.restarted for each in shards),
            episodes=RunningEpisodes(*map(np.concatenate, zip(*(each.episodes for each in shards), strict=True))),
            saved=np.concatenate(saved) if saved else None,
            samples=np.concatenate([each.samples for each in shards], axis=1),
        )
