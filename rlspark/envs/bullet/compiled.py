"""The five PyBullet walkers on the compiled engine, which is imported only where it is used."""

import math
from contextlib import closing
from typing import Any

import numpy as np

from rlspark.envs.guard import Guard
from rlspark.envs.simulator import Simulator
from rlspark.envs.world import Options
from rlspark.envs.worlds import KernelWorlds, Played, Transition
from rlspark.errors import NotFiniteError
from rlspark.policy.actions import is_squashed
from rlspark.policy.network import to_layers
from rlspark.policy.parameters import Array, shapes_of, unflatten
from rlspark.policy.policy import Policy

_PARAMETERS_AT_ONCE = 2**24
_LONGEST_EPISODE = 2**24


class CompiledWorlds(KernelWorlds, engine="compiled"):
    def __init__(self, simulator: Simulator) -> None:
        from rlspark.sim.bullet.walkers import Walker

        super().__init__(simulator)
        with closing(simulator.make()) as env:
            self._walker = Walker.read(env.unwrapped)
            self._time_limit = (env.spec and env.spec.max_episode_steps) or math.inf
        self._batch: Any = None
        self._steps = np.zeros(0, np.float32)

    @classmethod
    def accepts(cls, simulator: Simulator) -> bool:
        return simulator.stepping.engine == "compiled" and not simulator.task

    def _allocate(self, size: int) -> None:
        from rlspark.sim.bullet.walker_batch import WalkerBatch

        self._batch, self._steps = WalkerBatch(self._walker, size), np.zeros(size, np.float32)

    def reset(self, rows: Array, seeds: Array, options: Options = None) -> Array:
        self._steps[rows] = 0
        return self._records(self._batch.reset(rows, seeds))

    def _step_all(self, actions: Array) -> Transition:
        observations, rewards, terminated = self._batch.step(actions)
        self._steps += 1
        return Transition(self._records(observations), rewards, terminated, self._steps >= self._time_limit)

    def distance(self, rows: Array) -> Array:
        return np.asarray(self._batch.distance(rows))

    def trailing(self, rows: Array) -> Array:
        return np.asarray(self._batch.trailing(rows))

    def snapshot(self) -> Array:
        return np.column_stack([self._steps, self._batch.snapshot(np.arange(self.size))])

    def restore(self, snapshot: Array) -> None:
        self._steps[: len(snapshot)] = snapshot[:, 0]
        self._batch.restore(np.arange(len(snapshot)), snapshot[:, 1:])

    def play(self, policy: Policy, vectors: Array, players: Array, seeds: Array, horizon: int) -> Played | None:
        """With dense layers, the policy runs inside the kernel."""
        from rlspark.sim.bullet.episodes import play

        if not (policy.layers and policy.activation in ("relu", "tanh") and policy.normaliser.is_on):
            return None
        if is_squashed(policy.actions):
            return None
        normaliser = {
            "shift": policy.normaliser.shift,
            "scale": policy.normaliser.scale,
            "clip": policy.normaliser.clip,
        }
        settings: Any = normaliser | {"horizon": min(horizon, self._time_limit, _LONGEST_EPISODE)}
        parts, size = [], max(_PARAMETERS_AT_ONCE // vectors.shape[1], 1)
        for chunk in (slice(start, start + size) for start in range(0, len(seeds), size)):
            layers = to_layers(unflatten(vectors[players[chunk]], shapes_of(policy.parameters)))
            episodes = play(self._walker, seeds[chunk], layers, policy.activation, **settings)
            parts.append(vars(episodes).values())
        columns = [np.concatenate(each) for each in zip(*parts, strict=True)]
        played, guard = Played(*columns, np.isnan(columns[0])), Guard(self)  # type: ignore[call-arg]
        for index in np.flatnonzero(played.failed):
            guard.note(NotFiniteError(f"{self.simulator.name} returned nan."), seeds[index])
            for column in played[:6]:
                column[index] = 0
        return played._replace(errors=np.array(guard.errors, object))

    def _records(self, observations: Array) -> Array:
        return observations.view(self.simulator.observations.dtype)[:, 0]
