"""The worker's half of PPO: one shard of worlds, stepped under a noisy policy."""

import hashlib
from dataclasses import dataclass

import numpy as np

from rlspark.algorithms.lineage import Episode, begin, replay
from rlspark.core.current import current
from rlspark.envs.batch import Batch
from rlspark.envs.batches import make_batch
from rlspark.envs.simulator import Simulator
from rlspark.envs.warm import warm_pool
from rlspark.policy.actions import DiscreteActions
from rlspark.policy.arrays import Array
from rlspark.policy.network import forward
from rlspark.policy.normaliser import Normaliser
from rlspark.policy.policy import Policy


@dataclass(frozen=True)
class Plan:
    """What all shards of one iteration share. It travels to each node once."""

    simulator_key: str
    policy: Policy
    seed: int
    iteration: int
    worlds: int
    horizon: int
    log_std: float
    gamma: float
    drill_steps: int


@dataclass(frozen=True)
class ColdStart:
    """What a worker needs only if it does not hold the shard's episodes yet."""

    simulator: Simulator
    lineages: list[Array | None]


@dataclass
class Rollout:
    """One shard's experience. Arrays are shaped [horizon, worlds, ...], and observations are normalised.

    Attributes:
        observations: One row more than the horizon, for the observation after the last step.
        samples: The policy's outputs plus noise, which `decode` turns into the actions.
        cut_off: The step, the world and the last observation of each episode that met a time limit or ended a drill.
        finished: The return, length and metres (NaN for no robot) of each episode that ended, other than drills.
        observed: The statistics of the raw observations.
        discounted: The statistics of the running discounted return, which scale the rewards.
        episodes: Where each world stands now, and `mark`, the name under which the worker keeps them.
        restarted: Whether an episode was dropped because it could not be replayed.
    """

    observations: Array
    samples: Array
    rewards: Array
    ended: Array
    cut_off: list[tuple[int, int, Array]]
    finished: list[tuple[float, float, float]]
    observed: Normaliser
    discounted: Normaliser
    episodes: list[Episode]
    walks: bool
    mark: str = ""
    restarted: bool = False


def roll_out(
    plan: Plan, shard: int, mark: str | None, episodes: list[Episode], cold: ColdStart | None
) -> Rollout | None:
    """Continues the episodes that `mark` names. Returns None if this process lacks them and was given no `cold`."""
    pool = warm_pool(current().cache)
    kind = plan.simulator_key, plan.worlds
    warm = mark is not None and pool.holds(kind, mark)
    if not warm and cold is None:
        return None

    def build() -> Batch:
        assert cold is not None
        return make_batch(cold.simulator, plan.worlds)

    rng = np.random.default_rng([plan.seed, plan.iteration, shard])
    fresh_seeds = rng.integers(2**31, size=plan.worlds).tolist()
    with pool.loan(kind, plan.worlds, build, mark) as loan:
        batch: Batch = loan.value
        kept = [warm] * plan.worlds
        if cold and episodes and not warm:
            kept = [replay(batch, world, episodes[world], cold.lineages[world]) for world in range(plan.worlds)]
        running = [
            dict(episodes[world]) if kept[world] else begin(batch, world, seed)
            for world, seed in enumerate(fresh_seeds)
        ]
        rollout = _collect(plan, batch, running, rng)
        rollout.restarted = bool(episodes) and not all(kept)
        history = repr((mark, plan.simulator_key, fresh_seeds, kept)).encode() + rollout.samples.tobytes()
        loan.mark = rollout.mark = hashlib.sha256(history).hexdigest()[:32]
    return rollout


def _collect(plan: Plan, batch: Batch, episodes: list[Episode], rng: np.random.Generator) -> Rollout:
    policy, shape = plan.policy, (plan.horizon, plan.worlds)
    layers, activation, normalise, decode = policy.layers, policy.activation, policy.normaliser, policy.actions.decode
    if isinstance(policy.actions, DiscreteActions):
        # The largest of logits plus Gumbel noise is a draw from their softmax.
        samples = rng.gumbel(size=(*shape, policy.actions.size)).astype(np.float32)
    else:
        samples = rng.standard_normal((*shape, policy.actions.size), np.float32) * np.float32(np.exp(plan.log_std))
    raw = np.empty((plan.horizon + 1, plan.worlds, policy.observations.size), np.float32)
    raw[0] = [episode["observation"] for episode in episodes]
    rewards, ended = np.empty(shape), np.zeros(shape, bool)
    discounted, cut_off, finished = [], [], []
    walks = batch.distance(0) is not None
    # Once a robot walks, one step in ten is part of setting off, and that is where it goes on falling.
    drills = [walks and plan.drill_steps > 0 and world % 2 == 1 for world in range(plan.worlds)]

    for time, sample in enumerate(samples):
        sample += forward(layers, activation, normalise(raw[time]))
        raw[time + 1], rewards[time], terminated, truncated = batch.step(decode(sample))
        outcomes = zip(episodes, rewards[time].tolist(), terminated.tolist(), truncated.tolist(), strict=True)
        for world, (episode, reward, is_over, is_cut_off) in enumerate(outcomes):
            episode["length"] += 1
            episode["total"] += reward
            episode["discounted"] = plan.gamma * episode["discounted"] + reward
            discounted.append(episode["discounted"])
            if is_over or is_cut_off or (drills[world] and episode["length"] >= plan.drill_steps):
                ended[time, world] = True
                if not is_over:
                    cut_off.append((time, world, normalise(raw[time + 1, world])))
                if not drills[world]:
                    metres = batch.distance(world)
                    finished.append((episode["total"], float(episode["length"]), np.nan if metres is None else metres))
                episodes[world] = begin(batch, world, int(rng.integers(2**31)))
                raw[time + 1, world] = episodes[world]["observation"]

    for episode, observation in zip(episodes, raw[-1], strict=True):
        episode["observation"] = observation.copy()
    return Rollout(
        observations=normalise(raw),
        samples=samples,
        rewards=rewards,
        ended=ended,
        cut_off=cut_off,
        finished=finished,
        observed=Normaliser.of(raw[:-1].reshape(-1, raw.shape[-1])),
        discounted=Normaliser.of(np.array(discounted)[:, None]),
        episodes=episodes,
        walks=walks,
    )
