"""The workers' side of ES and ARS: rebuilds candidates from their indices, plays them in lockstep and scores them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from rlspark.algorithms.noise import direction, episode_seed
from rlspark.core.current import current
from rlspark.envs.batch import Batch
from rlspark.envs.batches import borrow_batch
from rlspark.envs.simulator import Simulator
from rlspark.policy.arrays import Array
from rlspark.policy.network import Layers, forward
from rlspark.policy.normaliser import Normaliser
from rlspark.policy.policy import Policy

WORLDS = 8
LONGEST_EPISODE = 10_000
# Candidates are drawn alike, so the first few are a fair sample, and the rest need send no statistics.
OBSERVED_CANDIDATES = 8
_ROWS_PER_MERGE = 256


@dataclass(frozen=True)
class Generation:
    """All that a worker needs. Candidate `2 * pair` adds the pair's direction to the policy; the next subtracts it."""

    env: Simulator
    policy: Policy
    seed: int
    number: int
    sigma: float
    episodes: int
    horizon: int


class Outcomes(NamedTuple):
    """Return, metres (NaN if the environment does not walk), length and trailing metres, [candidates, episodes, 4].

    `observed` has the statistics of each episode of the observed candidates. They are merged on the driver, because
    the rounding of a merge here would depend on which candidates share the task.
    """

    episodes: Array
    observed: list[Normaliser]


def flatten(layers: Layers) -> Array:
    return np.concatenate([array.ravel() for layer in layers for array in layer])


def unflatten(vectors: Array, like: Layers) -> Layers:
    """Views of `vectors`, [..., size], as layers shaped `like`. Stacked biases get the row axis that products have."""
    layers, start, stack = [], 0, vectors.shape[:-1]
    for weights, biases in like:
        middle, end = start + weights.size, start + weights.size + biases.size
        stacked_biases = vectors[..., None, middle:end] if stack else vectors[middle:end]
        layers.append((vectors[..., start:middle].reshape(*stack, *weights.shape), stacked_biases))
        start = end
    return layers


def play_candidates(generation: Generation, start: int, stop: int) -> Outcomes:
    """Plays the candidates from `start` up to `stop`."""
    indices = range(start, stop)
    with borrow_batch(generation.env, WORLDS, current().cache) as batch:
        played = _play(batch, generation, _episodes(generation, indices))
    figures = np.array([(episode.total, episode.metres, episode.length, episode.trailing) for episode in played])
    observed = [episode.observed for episode in played if episode.observed is not None]
    return Outcomes(figures.reshape(len(indices), generation.episodes, 4), observed)


def play_policy(
    batch: Batch, env: Simulator, policy: Policy, seed: int, number: int, episodes: int
) -> tuple[float, int]:
    """The mean return of the policy itself, and the steps taken. Equal `seed` and `number` give equal resets."""
    generation = Generation(env, policy, seed, number, 0.0, episodes, LONGEST_EPISODE)
    parameters = flatten(policy.layers)
    waiting = ((_Episode(episode_seed(seed, number, 0, episode), None), parameters) for episode in range(episodes))
    played = _play(batch, generation, waiting)
    return sum(episode.total for episode in played) / episodes, sum(episode.length for episode in played)


@dataclass
class _Episode:
    seed: int
    observed: Normaliser | None
    rows: list[Array] = field(default_factory=list)
    total: float = 0.0
    metres: float = np.nan
    trailing: float = 0.0
    length: int = 0

    def merge_rows(self) -> None:
        if self.observed is not None and self.rows:
            self.observed = self.observed.merge(Normaliser.of(np.array(self.rows)))
            self.rows.clear()


def _episodes(generation: Generation, indices: range) -> Iterator[tuple[_Episode, Array]]:
    """Each episode to play, with its candidate's parameters."""
    centre = flatten(generation.policy.layers)
    nothing = Normaliser.empty(generation.policy.observations.size)
    for index in indices:
        pair, mirrored = divmod(index, 2)
        if not mirrored or index == indices.start:
            offset = np.float32(generation.sigma) * direction(generation.seed, generation.number, pair, centre.size)
        parameters = centre - offset if mirrored else centre + offset
        for episode in range(generation.episodes):
            seed = episode_seed(generation.seed, generation.number, pair, episode)
            yield _Episode(seed, nothing if index < OBSERVED_CANDIDATES else None), parameters


def _play(batch: Batch, generation: Generation, waiting: Iterator[tuple[_Episode, Array]]) -> list[_Episode]:
    """Plays every episode, and starts the next in a world as soon as one ends there."""
    played: list[_Episode] = []
    running: dict[int, tuple[_Episode, Array, Array]] = {}
    while True:
        free = [world for world in range(batch.size) if world not in running]
        for world, (episode, parameters) in zip(free, islice(waiting, len(free)), strict=False):
            played.append(episode)
            running[world] = episode, parameters, batch.reset(world, episode.seed)
        if not running:
            return played
        episodes, vectors, rows = zip(*running.values(), strict=True)
        worlds = list(running)
        latest, ended = _step_until_one_ends(batch, generation, worlds, episodes, np.array(vectors), np.array(rows))
        for world, episode, parameters, row, over in zip(worlds, episodes, vectors, latest, ended, strict=True):
            running[world] = episode, parameters, row
            if over:
                metres = batch.distance(world)
                episode.metres = np.nan if metres is None else metres
                episode.trailing = batch.trailing(world)
                episode.merge_rows()
                del running[world]


def _step_until_one_ends(
    batch: Batch, generation: Generation, worlds: list[int], episodes: tuple[_Episode, ...], vectors: Array, rows: Array
) -> tuple[Array, list[bool]]:
    """The worlds' latest observations, and which of their episodes are over."""
    policy = generation.policy
    layers = unflatten(vectors, policy.layers)
    totals = np.array([episode.total for episode in episodes])
    watched = [(place, episode) for place, episode in enumerate(episodes) if episode.observed is not None]
    allowed = generation.horizon - max(episode.length for episode in episodes)
    taken, ended = 0, [False]
    while taken < allowed and not any(ended):
        for place, episode in watched:
            episode.rows.append(rows[place])
            if len(episode.rows) == _ROWS_PER_MERGE:
                episode.merge_rows()
        # One product for each world, so that its rounding does not depend on how many run beside it.
        outputs = forward(layers, policy.activation, policy.normaliser(rows)[:, None])[:, 0]
        rows, rewards, terminated, truncated = batch.step(policy.actions.decode(outputs), worlds)
        totals += rewards
        ended = (terminated | truncated).tolist()
        taken += 1
    for episode, total in zip(episodes, totals.tolist(), strict=True):
        episode.total, episode.length = total, episode.length + taken
    return rows, [over or episode.length == generation.horizon for episode, over in zip(episodes, ended, strict=True)]
