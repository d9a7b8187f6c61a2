"""Whole episodes of many variations of one policy, side by side on the engine that training uses."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import TypeAlias

import numpy as np

from rlspark.envs.engines import Engine
from rlspark.envs.guard import Guard
from rlspark.envs.pool import world_pool
from rlspark.envs.simulator import Simulator
from rlspark.policy.parameters import Array
from rlspark.policy.policy import Policy
from rlspark.rollout.forward import ForwardEach
from rlspark.rollout.jobs import run_jobs
from rlspark.rollout.placement import workers_of
from rlspark.rollout.player import Player
from rlspark.runtime.current import Tasks, current
from rlspark.tasks.batch import Options, Played, Summary, Transition

# For a range of candidates, their flat parameters [candidates, size] and reset seeds [candidates, episodes].
Candidates: TypeAlias = Callable[[range], tuple[Array, Array]]

_FEWEST_WORLDS = 8
_TASK_BLOCKS = 64
_TASK_PARAMETERS = 2**24


@dataclass(frozen=True)
class Population:
    """What all tasks of one `Collector.play` share.

    Attributes:
        observed: `sums` and `squares` are kept for the episodes of only so many candidates, the first.
    """

    env: Simulator
    engine: Engine
    policy: Policy
    candidates: Candidates
    horizon: int
    observed: int

    def play(self, rl: Tasks, count: int) -> Played:
        block = self.engine.block
        parameters = sum(array.size for array in self.policy.parameters.values())
        largest = max(min(_TASK_BLOCKS * block, _TASK_PARAMETERS // parameters), 1)
        sizes = task_sizes(count, len(workers_of(rl)), min(block, largest), largest)
        jobs = [range(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]
        parts = run_jobs(rl, Population._play_some, self, jobs)
        return Played.join(parts)

    def _play_some(self, indices: range) -> Played:
        vectors, seeds = self.candidates(indices)
        players = np.repeat(np.arange(len(indices)), seeds.shape[1])
        match = self.policy, vectors, players, seeds.ravel(), self.horizon
        kind = self.env.key, self.engine, self.env.stepping
        with world_pool(current().cache).borrow(kind, lambda: self.engine.open(self.env)) as entry:
            worlds: Guard = entry.value
            played = worlds.play(*match) or play_in(worlds, *match, self.env.reset_options)
        kept = players + indices.start < self.observed
        return played._replace(sums=played.sums[kept], squares=played.squares[kept])


def task_sizes(count: int, workers: int, smallest: int, largest: int) -> list[int]:
    """How many candidates each task gets. The cut changes the time that they take, and never a result.

    Each round of tasks takes half of what is left (Hummel, Schonberg and Flynn's factoring): large tasks batch well,
    and the small ones at the end let the workers finish together.
    """
    sizes: list[int] = []
    while count:
        share = count if workers == 1 else max(math.ceil(count / (2 * workers)), smallest)
        size = min(share, largest, count)
        tasks = min(workers, count // size)
        sizes += [size] * tasks
        count -= size * tasks
    return sizes


def play_in(
    worlds: Guard, policy: Policy, vectors: Array, players: Array, seeds: Array, horizon: int, options: Options = None
) -> Played:
    """Plays an episode from each seed, with the policy's network and the flat parameters `vectors[players[i]]`."""
    wanted = min(len(seeds), max(_FEWEST_WORLDS, worlds.block))
    worlds.resize(max(worlds.size, wanted))
    stage = _GuardedWorlds(worlds, seeds, options)
    actor = _Variations(policy, vectors, players, worlds.size)
    player = Player(stage, actor, len(seeds), horizon)
    player.play()
    return Played(
        returns=player.returns,
        lengths=player.lengths,
        failed=player.failed,
        summaries=player.summaries,
        errors=worlds.take_errors(),
        sums=actor.sums,
        squares=actor.squares,
    )


class _GuardedWorlds:
    """A `Stage` that raises or survives what goes wrong, as training's `on_env_error` says."""

    def __init__(self, worlds: Guard, seeds: Array, options: Options) -> None:
        self._guard, self._options = worlds, options
        self._seeds = seeds.copy()  # a reset that fails moves on to another seed
        self.observations = np.empty(worlds.size, worlds.env.observations.dtype)

    def reset(self, rows: Array, episodes: Array) -> None:
        self.observations[rows], self._seeds[episodes] = self._guard.reset(rows, self._seeds[episodes], self._options)

    def step(self, actions: Array, rows: Array, episodes: Array, before: Array) -> Transition:
        return self._guard.step(actions, rows, self._seeds[episodes], before)

    def summaries(self, rows: Array) -> list[Summary]:
        return self._guard.worlds.summaries(rows)


class _Variations:
    """An `Actor` with parameters and a memory for each episode.

    Attributes:
        sums, squares: Of each episode's flat observations, for the normaliser.
    """

    def __init__(self, policy: Policy, vectors: Array, players: Array, worlds: int) -> None:
        self._policy, self._players = policy, players
        self._forward = ForwardEach(policy, vectors, worlds)
        self._memory = np.tile(policy.network.initial_memory(), (len(players), 1))
        self.sums = np.zeros((len(players), policy.observations.size))
        self.squares = np.zeros_like(self.sums)

    @contextmanager
    def acting(self, rows: Array, episodes: Array) -> Iterator[Callable[[Array], Array]]:
        policy = self._policy
        forward = self._forward.of(rows, self._players[episodes])
        memory, sums, squares = self._memory[episodes], self.sums[episodes], self.squares[episodes]

        def act(observations: Array) -> Array:
            nonlocal memory, sums, squares
            flat = policy.observations.encode(observations)
            sums += flat
            squares += np.square(flat, dtype=np.float64)
            outputs, memory = forward(observations, memory)
            return policy.actions.decode(outputs)

        yield act
        self._memory[episodes], self.sums[episodes], self.squares[episodes] = memory, sums, squares
