import logging

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from rlspark import PPO, Collector, Normaliser, Simulator
from rlspark.envs.pool import world_pool
from rlspark.rollout import bookkeeping, forward
from rlspark.rollout.bookkeeping import extend_lineage
from rlspark.rollout.placement import place
from rlspark.rollout.stepper import block_statistics
from rlspark.runtime.cache import WarmCache
from tests.robots.balance import Balance
from tests.simulated_cluster import SimulatedCluster

STEPS_TAKEN = []


class Drifting(gymnasium.Env):
    observation_space = spaces.Dict(x=spaces.Box(-9, 9, (1,)), side=spaces.Discrete(2))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, seeded=True):
        self.seeded = seeded

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.seeded else None)
        self.x = self.np_random.uniform(-1, 1)
        return self.look(), {}

    def look(self):
        return {"x": np.float32([self.x]), "side": int(self.x > 0)}

    def step(self, action):
        STEPS_TAKEN.append(1)
        self.x += 0.3 * float(action[0])
        return self.look(), -abs(self.x), abs(self.x) > 1.5, False, {}


def collected(rl, env, iterations, between=lambda iteration: None, worlds=7, horizon=8):
    collector, policy = Collector(env), PPO().policy(PPO(hidden=(4,)).init(env, 0))
    state, history = collector.init(worlds, 0), []
    STEPS_TAKEN.clear()
    for iteration in range(iterations):
        between(iteration)
        state, experience = collector.collect(rl, state, policy, horizon)
        history.append([*experience, collector.metrics(state)])
    return state, history


@pytest.fixture(scope="module")
def env():
    return Simulator(Drifting).checked()


@pytest.mark.parametrize("workers", [2, 3, 9])
def test_the_workers_change_nothing_and_no_step_is_simulated_twice(env, workers):
    _, alone = collected(SimulatedCluster(1), env, 5)
    state, spread = collected(SimulatedCluster(workers), env, 5)
    np.testing.assert_equal(spread, alone)
    assert (len(state.shards), len(STEPS_TAKEN)) == (min(workers, 7), 5 * 7 * 8)


def test_workers_that_come_go_and_forget_change_nothing(env):
    rl = SimulatedCluster(1)
    changes = {1: {"1": WarmCache(), "2": WarmCache()}, 3: {"0": WarmCache()}}

    def disturb(iteration):
        rl.caches |= changes.get(iteration, {})
        if iteration == 2:
            del rl.caches["1"]

    state, history = collected(rl, env, 5, disturb)
    np.testing.assert_equal(history, collected(SimulatedCluster(1), env, 5)[1])
    assert state.repeatable
    assert {worker for _, _, worker, _ in state.shards} == {"0", "2"}


def test_a_lost_worker_costs_only_the_replay_of_its_worlds(env):
    rl, before = SimulatedCluster(3), collected(SimulatedCluster(3), env, 2, worlds=6)[0]
    state, _ = collected(rl, env, 3, lambda iteration: iteration == 2 and rl.caches.pop("1"), worlds=6)
    replayed = len(STEPS_TAKEN) - 3 * 6 * 8
    assert replayed in before.episodes.length.reshape(3, 2).sum(axis=1)
    assert state.repeatable


def test_a_warm_worker_is_sent_no_simulator_or_lineage(env):
    collected(rl := SimulatedCluster(2), env, 3)
    assert [arguments[-1] is not None for _, arguments in rl.submitted] == [True] * 2 + [False] * 4


def test_a_run_that_has_ended_leaves_only_spares(env):
    state, _ = collected(rl := SimulatedCluster(2), env, 1)
    Collector(env).release(rl, state)
    assert not any(world_pool(rl.caches[worker]).find(state_id) for _, _, worker, state_id in state.shards)


@pytest.mark.parametrize(("seeded", "longest"), [(False, 10_000), (True, 1)])
def test_a_failed_replay_starts_afresh_and_says_so_once(seeded, longest, monkeypatch, caplog):
    monkeypatch.setattr(bookkeeping, "MAX_LINEAGE", longest)
    monkeypatch.setattr(logging.getLogger("rlspark"), "propagate", True)
    env, rl = Simulator(Drifting, seeded=seeded), SimulatedCluster(1)
    assert collected(rl, env, 3)[0].repeatable
    assert not collected(rl, env, 3, lambda _: rl.caches.update({"0": WarmCache()}))[0].repeatable
    assert caplog.text.count("no longer repeatable") == 1


@settings(derandomize=True, deadline=None)
@given(st.lists(st.booleans(), min_size=12, max_size=12))
def test_a_lineage_is_the_actions_since_the_last_reset(endings):
    kept, expected = None, []
    for start in range(0, 12, 4):
        for step in range(start, start + 4):
            expected = [] if endings[step] else [*expected, step]
        kept = extend_lineage(kept, np.arange(start, start + 4), len(expected))
        assert kept.tolist() == expected


WORKERS = st.sets(st.sampled_from("abcdef"), min_size=1).map(sorted)


@settings(derandomize=True, deadline=None)
@given(st.lists(WORKERS, min_size=2, max_size=4), st.lists(st.booleans(), min_size=1, max_size=20))
def test_every_block_has_one_worker_and_moves_only_if_it_has_to_or_may(clusters, movable):
    def owners(shards):
        assert [block for shard in shards for block in range(shard.start, shard.stop)] == list(range(len(movable)))
        return [shard.worker for shard in shards for _ in range(shard.start, shard.stop)]

    shards = place([], clusters[0], movable)
    for workers in clusters[1:]:
        before, shards = owners(shards), place(shards, workers, movable)
        assert set(owners(shards)) <= set(workers)
        moves = zip(before, owners(shards), movable, strict=True)
        assert all(old == new or old not in workers or may for old, new, may in moves)
        even = place(shards, workers, [True] * len(movable))
        assert max(map(owners(even).count, workers)) == -(-len(movable) // len(workers))
        assert place(even, workers, movable) == even


def test_concurrent_runs_take_different_workers():
    first, second = (place([], ["w", "x", "y", "z"], [True, True]) for _ in range(2))
    assert len({shard.worker for shard in first + second}) == 4


class Endless(Drifting):
    def step(self, action):
        return self.look(), 1.0, False, False, {}


def test_staggered_first_episodes_spread_the_worlds_and_stay_out_of_the_metrics():
    env = Simulator(Endless, max_episode_steps=20)
    collector, policy = Collector(env), PPO().policy(PPO(hidden=(4,)).init(env, 0))

    def states(rl):
        state = collector.init(5, 0, stagger=True)
        return [state := collector.collect(rl, state, policy, 10)[0] for _ in range(4)]

    _, first_cut, _, last = states(SimulatedCluster(1))
    assert sorted(first_cut.episodes.length) == [0, 4, 8, 12, 16] and np.isnan(
        collector.metrics(first_cut)["mean_length"]
    )
    assert last.recent.lengths.tolist() == [20] * 5
    assert last.episodes.length.tolist() == states(SimulatedCluster(3))[-1].episodes.length.tolist()


@pytest.mark.parametrize(("drill_steps", "lengths"), [(0, [18, 18]), (5, [18, 3]), (6, [18, 18])])
def test_every_second_world_drills_once_episodes_are_four_times_as_long(drill_steps, lengths):
    rl, env = SimulatedCluster(1), Simulator(Endless, max_episode_steps=20)
    algorithm = PPO(hidden=(4,), num_envs=4, horizon=29, epochs=1, drill_steps=drill_steps)
    state = algorithm.init(env, 0)
    for _ in range(2):
        state, metrics = algorithm.step(rl, state)
    assert state.collector.episodes.length.tolist() == lengths * 2
    assert metrics["mean_length"] == 20


def test_limits_cut_every_episode_of_a_world_and_leave_it_out_of_the_metrics():
    env = Simulator(Endless, max_episode_steps=20)
    collector, policy = Collector(env), PPO().policy(PPO(hidden=(4,)).init(env, 0))
    state, experience = collector.collect(
        SimulatedCluster(1), collector.init(2, 0), policy, 41, limits=np.array([np.inf, 4])
    )
    assert experience.ended.sum(axis=0).tolist() == [2, 10]
    assert collector.metrics(state) == {"mean_return": 20, "mean_length": 20, "episodes": 2}


def test_the_statistics_of_a_block_are_its_own_and_accurate():
    rows = np.random.default_rng(0).normal(1e4, 1, (200, 6, 1)).astype(np.float32)
    for block in (1, 3):
        means, squares = block_statistics(rows, block)
        np.testing.assert_equal(block_statistics(rows[:, :block], block), (means[:1], squares[:1]))
        exact = Normaliser.of(rows[:, :block].reshape(-1, 1))
        np.testing.assert_allclose([means[0], squares[0]], [exact.mean, exact.squares], rtol=1e-12)


@pytest.mark.parametrize(
    ("env", "limit"),
    [
        (Simulator(Drifting), np.inf),
        (Simulator("CartPole-v1"), 500),
        (Simulator("HopperBulletEnv-v0"), 1000),
        (Simulator("HopperBulletEnv-v0", max_episode_steps=7), 7),
        (Simulator(Balance, max_episode_steps=9), 9),
    ],
)
def test_the_time_limit_is_known_for_each_kind_of_environment(env, limit):
    assert env.time_limit == limit


def test_a_dense_policy_acts_in_the_collector_as_it_does_alone_and_without_the_compiler(env, monkeypatch):
    collector, policy = Collector(env), PPO().policy(PPO(hidden=(4,)).init(env, 0))

    def first_step():
        return collector.collect(SimulatedCluster(1), collector.init(3, 0), policy, 1, std=0.0)[1]

    compiled = first_step()
    monkeypatch.setattr(forward, "why_no_compiler", lambda: "llvmlite cannot be loaded")
    alone = policy.act(policy.observations.encode(compiled.observations[0]))
    assert alone.all()
    for experience in (compiled, first_step()):
        np.testing.assert_allclose(experience.outputs[0], alone, rtol=1e-4)
