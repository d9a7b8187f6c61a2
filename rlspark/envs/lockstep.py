"""Plays whole episodes side by side, each with its own parameters."""

import numpy as np

from rlspark.envs.guard import Guard
from rlspark.envs.world import Options
from rlspark.envs.worlds import Played, Worlds
from rlspark.policy.parameters import Array, shapes_of, unflatten
from rlspark.policy.policy import Policy

_WORLDS = 8


def play(
    worlds: Worlds, policy: Policy, vectors: Array, players: Array, seeds: Array, horizon: int, options: Options = None
) -> Played:
    """Plays an episode from each seed, with the policy's network and the flat parameters `vectors[players[i]]`.

    A world starts the next episode as soon as one ends in it. An episode ends at a step that is dropped.
    """
    count, layout, guard, seeds = len(seeds), policy.observations, Guard(worlds), seeds.copy()
    worlds.resize(max(worlds.size, min(count, max(_WORLDS, worlds.block))))
    played = Played(
        returns=np.zeros(count),
        lengths=np.zeros(count),
        distances=np.zeros(count),
        trailing=np.zeros(count),
        sums=np.zeros((count, layout.size)),
        squares=np.zeros((count, layout.size)),
        failed=np.zeros(count, bool),
        summaries=np.full(count, {}, object),
    )
    playing, started = np.full(worlds.size, -1), 0
    observations = np.empty(worlds.size, worlds.simulator.observations.dtype)
    memory = np.tile(policy.network.initial_memory(), (worlds.size, 1, 1))
    while started < count or (playing >= 0).any():
        if len(free := np.flatnonzero(playing < 0)[: count - started]):
            playing[free], started = np.arange(started, started + len(free)), started + len(free)
            observations[free], seeds[playing[free]] = guard.reset(free, seeds[playing[free]], options)
            memory[free] = policy.network.initial_memory()
        rows = np.flatnonzero(playing >= 0)
        episodes, ended = playing[rows], np.zeros(len(rows), bool)
        parameters = unflatten(vectors[players[episodes]], shapes_of(policy.parameters))
        now, latest, remembered = (
            Played(*(column[episodes] for column in played[:-1])),
            observations[rows],
            memory[rows],
        )
        while not ended.any():
            flat = layout.encode(latest)
            now.sums[...] += flat
            now.squares[...] += np.square(flat, dtype=np.float64)
            outputs, remembered = policy.network.apply(parameters, policy.inputs(latest[:, None]), remembered)
            step = guard.step(policy.actions.decode(outputs[:, 0]), rows, seeds[episodes], latest)
            now.returns[...] += step.rewards
            now.lengths[...] += 1
            latest, ended = step.observations, step.terminated | step.truncated | (now.lengths >= horizon)
        now.failed[list(step.dropped)] = True
        whole = np.flatnonzero(ended & ~now.failed)
        now.distances[whole], now.trailing[whole] = worlds.distance(rows[whole]), worlds.trailing(rows[whole])
        now.summaries[whole] = worlds.summaries(rows[whole])
        for column, values in zip(played[:-1], now[:-1], strict=True):
            column[episodes] = values
        observations[rows], memory[rows], playing[rows[ended]] = latest, remembered, -1
    return played._replace(errors=np.array(guard.errors, object))
