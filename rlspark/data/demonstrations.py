"""A table of steps as the first content of a replay buffer."""

import logging

import numpy as np

from rlspark.data.reading import StepTable
from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn.protocol import LoggedSteps
from rlspark.policy.parameters import Array
from rlspark.runtime.current import Tasks

log = logging.getLogger(__name__)

# Beyond these shares of the rows, the table is numbered in some other way, and does not merely lack a few.
_MOST_GAPS, _MOST_LEFT_OUT = 0.1, 0.5
# A greater share of episodes does not end at the greatest length by chance.
_MOST_AT_ONE_LENGTH = 0.1


def read_steps(rl: Tasks, source: object, env: Simulator, most: int) -> LoggedSteps:
    """From the columns that `rollouts` writes. A step counts if it is terminal, or the table has the one after it."""
    table = StepTable(rl, source)
    rows = _read_rows(table, env, most)
    terminated = rows["terminated"] > 0
    if not table.has("terminated"):  # LeRobot's next.done stands in, which also marks time limits
        terminated &= ~_is_truncated(rows, env)
    goes_on = _has_next_step(rows, terminated)
    kept = np.flatnonzero(goes_on | terminated)
    if len(kept) < (1 - _MOST_LEFT_OUT) * len(rows):
        raise InputError(
            f"Only {len(kept):,} of buffer_from's {len(rows):,} rows are terminal or followed by the next step of "
            "their episode. Give the steps of an episode the same value in the column episode."
        )
    log.info("buffer_from gives %d steps. %d rows are not terminal and have no next.", len(kept), len(rows) - len(kept))
    observations = np.empty(len(rows), env.observations.dtype)
    for part in env.observations.parts:
        observations[part.name] = rows[part.name]
    episodes = np.cumsum(~np.append(False, goes_on[:-1]))[kept]
    columns = rows["action"][kept], rows["reward"][kept], terminated[kept], episodes
    return LoggedSteps(observations[kept], observations[kept + goes_on[kept]], *columns)


def _read_rows(table: StepTable, env: Simulator, most: int) -> Array:
    table.add_observations(env.observations, "observation")
    table.add_actions(env, "action")
    for name in ("episode", "step", "reward", "terminated"):
        if not table.has(table.column_for(name)):
            raise InputError(
                f"buffer_from needs the column {name}, and the table has {', '.join(table.frame.columns)}."
            )
    table.add_number("step", "int64")
    table.add_number("reward")
    table.add_number("terminated")
    if not table.has("terminated") and table.has(table.column_for("truncated")):
        table.add_number("truncated")
    if (count := table.frame.count()) > most:
        raise InputError(f"buffer_from has {count:,} steps, and buffer_size is {most:,}. Raise that, or filter them.")
    return np.concatenate(list(table.records(in_order=True)))


def _is_truncated(rows: Array, env: Simulator) -> Array:
    """Which rows are at a time limit. Raises `InputError` if the recording seems to have had one of its own."""
    if "truncated" in (rows.dtype.names or ()):
        return np.asarray(rows["truncated"] > 0)
    lengths, limit = rows["step"] + 1, env.time_limit
    ends, longest = lengths[rows["terminated"] > 0], lengths.max()
    if longest < limit and (count := np.count_nonzero(ends == longest)) >= max(2, _MOST_AT_ONE_LENGTH * len(ends)):
        raise InputError(
            f"{count:,} of the {len(ends):,} episodes of buffer_from have next.done after {longest:,} steps, which may "
            'be a time limit. Say which steps are terminal: table.withColumn("terminated", F.col("`next.done`")) if '
            "all of those are, or F.lit(False) if none is."
        )
    return np.asarray(lengths >= limit)


def _has_next_step(rows: Array, terminated: Array) -> Array:
    """Raises `InputError` unless the steps of each episode count up by 1, but for a few gaps."""
    steps = rows["step"]
    strides = np.append(np.where(rows["episode"][1:] == rows["episode"][:-1], np.diff(steps), -1), -1)
    for row in np.flatnonzero(strides == 0):
        raise InputError(f"An episode of buffer_from has step {steps[row]} twice. Name each episode apart.")
    if len(gaps := np.flatnonzero((strides > 1) & ~terminated)):
        found = (
            f"In buffer_from, {len(gaps):,} of {len(rows):,} rows lack their next step: "
            f"step {steps[gaps[0]]} is followed by {steps[gaps[0] + 1]}."
        )
        if len(gaps) > _MOST_GAPS * len(rows):
            raise InputError(
                f"{found} Number the steps 0, 1, 2 and so on or, if steps are missing, make each unbroken stretch an "
                "episode of its own."
            )
        log.warning("%s Their outcome is unknown, so they are left out.", found)
    return np.asarray((strides == 1) & ~terminated)
