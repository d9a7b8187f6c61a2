"""The driver's half of the collector."""

import math
import uuid
from typing import Any

import numpy as np

from rlspark.envs.engines import engine_for
from rlspark.envs.guard import error_metrics
from rlspark.envs.info import mean_figures
from rlspark.envs.simulator import Simulator
from rlspark.envs.worlds import GymnasiumWorlds, Played
from rlspark.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.policy.policy import Policy
from rlspark.rollout import worker as on_worker
from rlspark.rollout.collection import MAX_LINEAGE, Collection, CollectorState
from rlspark.rollout.experience import Experience
from rlspark.rollout.placement import Shard, place, workers_of
from rlspark.rollout.population import Candidates, Population
from rlspark.runtime.current import Tasks
from rlspark.runtime.options import pinned

# A world moves off a crowded worker if its replay is no longer than so many iterations, which soon repay it.
_REPLAYED_ITERATIONS = 4
_DRILL_MARGIN = 4


class Collector:
    """Steps an environment's worlds on the workers. No result depends on which worker holds which world.

    It holds nothing that changes: `collect` takes and returns a state, which an algorithm keeps in its own.
    """

    def __init__(self, env: Simulator) -> None:
        self._env = env.checked()
        self._engine = engine_for(self._env)

    def init(self, num_envs: int, seed: int) -> CollectorState:
        """The state of `num_envs` worlds that have not started."""
        self.check(num_envs)
        return {
            "run": uuid.uuid4().hex,
            "seed": seed,
            "iteration": 0,
            "shards": [],
            "episodes": {
                "seed": np.zeros(num_envs, int),
                "length": np.zeros(num_envs, int),
                "total": np.zeros(num_envs),
            },
            "saved": None,
            "lineages": [None] * num_envs if self._engine.is_restorable and not self._engine.has_snapshots else [],
            "recent": np.empty((0, 3)),
            "repeatable": True,
        }

    def check(self, num_envs: int) -> None:
        if num_envs != self.fitted(num_envs):
            raise InputError(
                f"{self._env.name} steps {self.block} worlds at once, so num_envs must be a multiple of that, "
                f"not {num_envs}."
            )

    def fitted(self, num_envs: int) -> int:
        """The nearest number of worlds, no fewer, that the engine can step."""
        return num_envs if self._engine.is_restorable else self.block * math.ceil(num_envs / self.block)

    def collect(
        self,
        rl: Tasks,
        state: CollectorState,
        policy: Policy,
        horizon: int,
        std: float | Array = 1.0,
        limits: Array | None = None,
    ) -> tuple[CollectorState, Experience]:
        """Steps every world `horizon` times. Episodes run on from one call to the next.

        Args:
            std: Scales the noise on the policy's outputs: Gaussian, or for discrete actions Gumbel.
            limits: For each world, the length at which its episodes are cut off and left out of `metrics`, or infinity.
        """
        collection = self.start(rl, state, policy, horizon, std, limits)
        experience = collection.result()
        return collection.state, experience

    def start(
        self,
        rl: Tasks,
        state: CollectorState,
        policy: Policy,
        horizon: int,
        std: float | Array = 1.0,
        limits: Array | None = None,
        keep: int = 0,
        noise: Array | None = None,
    ) -> Collection:
        """`collect` without the wait.

        Args:
            keep: The experience stays on the workers, in groups of so many worlds.
            noise: [horizon, worlds, outputs], in place of what the workers would draw.
        """
        size = len(state["episodes"]["seed"])
        block, limits = math.gcd(size, self.block), np.full(size, np.inf) if limits is None else limits
        position = (self._env.key, self._engine, self._env.stepping), state["run"], state["seed"], state["iteration"]
        options = self._env.reset_options
        group = keep or block
        request = on_worker.Request(*position, block, policy, horizon, std, noise, options, limits, group, bool(keep))
        return Collection(rl, self._env, state, request, self._place(rl, state, request.group, horizon))

    @property
    def block(self) -> int:
        """Worlds that step together, if their number allows it."""
        return self._engine.block_of(self._env)

    def drill_limits(self, state: CollectorState, steps: int) -> Array | None:
        """`limits` that cut every second world's episodes to `steps`, if this is a walking robot that stays up.

        Short episodes oversample the start, where most falls happen. Earlier on, they would cut off the few long
        episodes that teach it to walk.
        """
        if not (steps and self._env.walks and self.metrics(state)["mean_length"] >= _DRILL_MARGIN * steps):
            return None
        return np.resize([np.inf, steps], len(state["episodes"]["seed"]))

    def metrics(self, state: CollectorState, since: CollectorState | None = None) -> dict[str, Any]:
        """Means over the episodes that ended in the last `collect`, or over the last 20 if those are fewer.

        With `since`, an earlier state, also the `steps` and the `env_errors` from that one on.
        """
        means = state["recent"].mean(axis=0).tolist() if len(state["recent"]) else [math.nan] * 3
        names = ["mean_return", "mean_length", "mean_distance"] if self._env.walks else ["mean_return", "mean_length"]
        logged = mean_figures(state.get("summaries", ()))
        if since is not None:
            steps, errors = (state[name] - since.get(name, 0) for name in ("steps", "errors"))
            logged |= {"steps": steps, **error_metrics(self._env, errors, state["last_error"])}
        return dict(zip(names, means, strict=False)) | {"episodes": state.get("finished", 0)} | logged

    def release(self, rl: Tasks, state: CollectorState) -> None:
        """Tells the workers that the run has ended, so that they can free its worlds or use them again."""
        for worker in {worker for _, _, worker, _ in state["shards"]} & set(workers_of(rl)):
            rl.submit(pinned(on_worker.release, worker), state["run"], [])

    def play(
        self, rl: Tasks, policy: Policy, players: Candidates, count: int, horizon: int, observed: int = 0
    ) -> Played:
        """Plays whole episodes with `count` variations of a policy, and returns them in order.

        Args:
            players: Runs on the workers. For a range of indices, it gives each one's flat parameters [indices, size]
                and reset seeds [indices, episodes]. So a candidate travels as an index, and never as a vector.
            horizon: Steps after which an episode is cut off.
            observed: `sums` and `squares` are kept for the episodes of only so many players, the first.
        """
        # A vector's worlds cannot start and stop apart, so each episode has a vector to itself.
        engine = self._engine if self._engine.is_restorable else GymnasiumWorlds
        return Population(self._env, engine, policy, players, horizon, observed).play(rl, count)

    def _place(self, rl: Tasks, state: CollectorState, group: int, horizon: int) -> list[Shard]:
        cheap = state["episodes"]["length"] <= min(_REPLAYED_ITERATIONS * horizon, MAX_LINEAGE)
        movable = (cheap | self._engine.has_snapshots).reshape(-1, group).all(axis=1) & self._engine.is_restorable
        before, workers = [Shard(*shard) for shard in state["shards"]], workers_of(rl)
        shards = place(before, workers, movable.tolist())
        left = {(shard.worker, shard.start) for shard in before} - {(shard.worker, shard.start) for shard in shards}
        for worker in {worker for worker, _ in left} & set(workers):
            keep = [shard.start * group for shard in shards if shard.worker == worker]
            rl.submit(pinned(on_worker.release, worker), state["run"], keep)
        return shards
