"""The driver's half of the collector."""

import math
import uuid
from typing import Any

import numpy as np

from rlspark.envs.engines import engine_for
from rlspark.envs.guard import error_metrics
from rlspark.envs.info import mean_figures
from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.policy.policy import Policy
from rlspark.rollout import worker as on_worker
from rlspark.rollout.bookkeeping import MAX_LINEAGE
from rlspark.rollout.collection import Collection
from rlspark.rollout.experience import Experience
from rlspark.rollout.placement import Shard, place, workers_of
from rlspark.rollout.population import Candidates, Population
from rlspark.rollout.state import CollectorState, RunningEpisodes
from rlspark.runtime.current import Tasks
from rlspark.runtime.group.driver import groups_of
from rlspark.runtime.options import pinned
from rlspark.tasks.batch import Played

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

    def init(self, num_envs: int, seed: int, stagger: bool = False) -> CollectorState:
        """The state of `num_envs` worlds that have not started.

        Args:
            stagger: Cuts the worlds' first episodes at lengths spread up to the time limit, and leaves them out of
                `metrics`. Worlds that never fail then do not all meet the same part of an episode at once.
        """
        self.check(num_envs)
        limits = np.full(num_envs, np.inf)
        if stagger and self._can_cut:
            shares = (np.random.default_rng(seed).permutation(num_envs) + 1) / num_envs
            limits = np.ceil(shares * self._env.time_limit)
        return CollectorState(
            run=uuid.uuid4().hex,
            seed=seed,
            iteration=0,
            shards=[],
            episodes=RunningEpisodes.unstarted(limits),
            saved=None,
            lineages=[None] * num_envs if self._engine.recovery == "replay" else [],
            options={},
            recent=Played.empty(),
        )

    def check(self, num_envs: int) -> None:
        if num_envs != self.fitted(num_envs):
            raise InputError(
                f"{self._env.name} steps {self.block} worlds at once, so num_envs must be a multiple of that, "
                f"not {num_envs}."
            )

    def fitted(self, num_envs: int) -> int:
        """The nearest number of worlds, no fewer, that the engine can step."""
        return self.block * math.ceil(num_envs / self.block) if self._engine.recovery == "restart" else num_envs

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
            keep: So many worlds, in whole blocks, keep together on one worker.
            noise: [horizon, worlds, outputs], in place of what the workers would draw.
        """
        request = self.request(state, policy, horizon, std, limits, keep, noise)
        shards = self.place(rl, state, request, workers_of(rl))
        return Collection(rl, self._env, state, request, shards)

    def request(
        self,
        state: CollectorState,
        policy: Policy,
        horizon: int,
        std: float | Array,
        limits: Array | None,
        keep: int,
        noise: Array | None = None,
    ) -> on_worker.Request:
        block = math.gcd(len(state.episodes.seed), self.block)
        return on_worker.Request(
            kind=(self._env.key, self._engine, self._env.stepping),
            run=state.run,
            seed=state.seed,
            iteration=state.iteration,
            block=block,
            policy=policy,
            horizon=horizon,
            std=std,
            noise=noise,
            options=self._env.reset_options,
            limits=limits,
            group=keep or block,
        )

    @property
    def block(self) -> int:
        """Worlds that step together, if their number allows it."""
        return self._engine.block

    def drills(self, state: CollectorState, steps: int) -> Array | None:
        """`limits` that cut every second world's episodes at `steps`, once recent episodes are much longer.

        A robot that stays up seldom practises setting off, and falls there. Earlier on, drills would cut off the few
        long episodes that teach it to walk.
        """
        lengths = state.recent.lengths
        if steps and self._can_cut and len(lengths) and lengths.mean() >= _DRILL_MARGIN * steps:
            return np.resize([np.inf, steps], len(state.episodes.seed))
        return None

    def metrics(self, state: CollectorState, since: CollectorState | None = None) -> dict[str, Any]:
        """Means over the episodes that ended in the last `collect`, or over the last 20 if those are fewer.

        With `since`, an earlier state, also the `steps` and the `env_errors` from that one on.
        """
        recent = state.recent
        columns = [f"mean_{name}" for name in ("return", "length", *self._env.scoring.figures)]
        means = dict.fromkeys(columns, math.nan) | {"episodes": state.finished}
        if len(recent.returns):
            means |= {"mean_return": float(recent.returns.mean()), "mean_length": float(recent.lengths.mean())}
            means |= mean_figures(recent.summaries)
        if since is None:
            return means
        errors = error_metrics(self._env, state.errors - since.errors, state.last_error)
        return {**means, "steps": state.steps - since.steps, **errors}

    def release(self, rl: Tasks, state: CollectorState) -> None:
        """Tells the workers that the run has ended, so that they can free its worlds or use them again."""
        holders = {shard.worker for shard in state.shards}
        groups_of(rl).disband(rl, sorted(holders))
        for worker in holders & set(workers_of(rl)):
            rl.submit(pinned(on_worker.release, worker), state.run, [])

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
        engine = engine_for(self._env, apart=True)
        return Population(self._env, engine, policy, players, horizon, observed).play(rl, count)

    @property
    def _can_cut(self) -> bool:
        """A vector environment cannot cut one world's episode without the others'."""
        return self._engine.recovery != "restart"

    def place(self, rl: Tasks, state: CollectorState, request: on_worker.Request, workers: list[str]) -> list[Shard]:
        """Spreads the worlds over `workers`, and frees those that move where they were."""
        recovery, group = self._engine.recovery, request.group
        is_short = state.episodes.length <= min(_REPLAYED_ITERATIONS * request.horizon, MAX_LINEAGE)
        can_move = is_short if recovery == "replay" else np.full_like(is_short, recovery == "snapshot")
        before = state.shards
        # Each shard of a worker pays a step's fixed cost, so worlds that a snapshot restores are dealt out afresh.
        holders = {shard.worker for shard in before}
        is_even = holders <= set(workers) and len(holders) == min(len(workers), len(can_move) // group)
        is_dealt_again = recovery == "snapshot" and not is_even
        movable = [bool(each.all()) for each in can_move.reshape(-1, group)]
        shards = place([] if is_dealt_again else before, workers, movable)
        left = {(shard.worker, shard.start) for shard in before} - {(shard.worker, shard.start) for shard in shards}
        for worker in {worker for worker, _ in left} & set(workers_of(rl)):
            keep = [shard.start * group for shard in shards if shard.worker == worker]
            rl.submit(pinned(on_worker.release, worker), state.run, keep)
        return shards
