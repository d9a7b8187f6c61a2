"""The walkers on the compiled engine."""

from collections.abc import Callable
from contextlib import closing

import numpy as np

from rlspark.policy.actions import is_squashed
from rlspark.policy.network import to_layers
from rlspark.policy.observations import Observations
from rlspark.policy.parameters import Array, shapes_of, unflatten
from rlspark.policy.policy import Policy
from rlspark.tasks.batch import CompiledBatch, Env, Options, Played, Summary, Transition
from rlspark.tasks.time_limit import time_limit
from rlspark.tasks.walkers import episodes, odometer
from rlspark.tasks.walkers.kernels import WalkerBatch
from rlspark.tasks.walkers.traced import Walker

_PARAMETERS_AT_ONCE = 2**24


class CompiledWalkers(CompiledBatch):
    """A snapshot is an episode's length and then its world."""

    def __init__(self, make: Callable[[], Env]) -> None:
        with closing(make()) as env:
            self._walker = Walker.read(env.unwrapped)
            self._time_limit = time_limit(env)
        self._dtype = Observations.box(self._walker.observation_size).dtype

    def _allocate(self, size: int) -> None:
        self._worlds = WalkerBatch(self._walker, size)
        self._steps = np.zeros(size, np.float32)

    def _reset(self, rows: Array, seeds: Array, options: Options) -> Array:
        self._steps[rows] = 0
        return self._records(self._worlds.reset(rows, seeds))

    def _step_all(self, actions: Array) -> Transition:
        observations, rewards, terminated = self._worlds.step(actions)
        self._steps += 1
        return Transition(self._records(observations), rewards, terminated, self._steps >= self._time_limit)

    def summaries(self, rows: Array) -> list[Summary]:
        return list(map(odometer.summary, *self._worlds.metres(rows).T.tolist()))

    def snapshot(self) -> Array:
        return np.column_stack([self._steps, self._worlds.snapshot(np.arange(self.size))])

    def _restore(self, snapshot: Array) -> None:
        self._steps[: len(snapshot)] = snapshot[:, 0]
        self._worlds.restore(np.arange(len(snapshot)), snapshot[:, 1:])

    def play(self, policy: Policy, vectors: Array, players: Array, seeds: Array, horizon: int) -> Played | None:
        """With dense layers, the policy runs inside the kernel."""
        normaliser = policy.normaliser
        if not policy.layers or is_squashed(policy.actions):
            return None

        def play_some(chunk: slice) -> Played:
            return episodes.play(
                self._walker,
                seeds[chunk],
                to_layers(unflatten(vectors[players[chunk]], shapes_of(policy.parameters))),
                policy.activation,
                shift=normaliser.shift,
                scale=normaliser.scale,
                clip=normaliser.clip,
                horizon=int(min(horizon, self._time_limit, episodes.MAX_COUNT)),
            )

        size = max(_PARAMETERS_AT_ONCE // vectors.shape[1], 1)
        return Played.join([play_some(slice(start, start + size)) for start in range(0, len(seeds), size)])

    def _records(self, observations: Array) -> Array:
        return observations.view(self._dtype)[:, 0]
