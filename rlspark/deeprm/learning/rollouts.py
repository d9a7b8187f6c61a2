"""Many episodes at once: the dynamics and a scheduler, compiled together by JAX."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rlspark.deeprm.learning.config import Learned, RolloutConfig
from rlspark.deeprm.learning.networks import NETWORKS
from rlspark.deeprm.policies.cluster import Cluster, View, fits_now, indices, namespace
from rlspark.deeprm.simulation import dynamics
from rlspark.deeprm.simulation.dynamics import State
from rlspark.deeprm.simulation.heuristics import Rule, choose
from rlspark.deeprm.simulation.jobs import JobSets
from rlspark.deeprm.simulation.slowdowns import Slowdowns, slowdowns_of, step_limit
from rlspark.policy.parameters import Array, Parameters

# Compiled code has a fixed length, and episodes do not: it runs this many steps at a time until all have ended.
STRIDE = 16


class Trajectories(NamedTuple):
    """Each array has steps along its first axis. Steps past an episode's end are not `live`."""

    view: View
    tick: Array
    action: Array
    reward: Array
    live: Array
    open: Array  # live, with more than one action to choose from

    def views_at(self, step: Array, episode: Array) -> View:
        """The views of the given steps, laid along the first axis."""
        return View(*(part[step, ..., episode] for part in self.view))


class _Program(NamedTuple):
    """What compiled code is specific to."""

    cluster: Cluster
    learned: Learned | None
    skip_idle: bool


def simulate(
    config: RolloutConfig, jobs: JobSets, weights: Parameters, random: np.random.Generator
) -> tuple[Slowdowns, Trajectories]:
    """Run every job set to its end. Only the last few steps come back unless `config.record` is set."""
    cluster, scheduler = config.cluster, config.scheduler
    if isinstance(scheduler, Learned):
        program = _Program(cluster, scheduler, config.skip_idle)
        parameters: Parameters | Rule = prepare(scheduler.network, cluster, weights)
    else:
        program, parameters = _Program(cluster, None, config.skip_idle), scheduler.rule
    state, on_device = dynamics.reset(config.cluster, jobs), jax.device_put(jobs)
    steps_left = step_limit(config.cluster, jobs, config.ticks).astype(np.int32)
    strides: list[Trajectories] = []
    while np.any(steps_left):
        chances = random.random((STRIDE, jobs.episodes), np.float32)
        (state, steps_left), steps = _stride(program, on_device, config.ticks, parameters, (state, steps_left), chances)
        steps_left = np.asarray(steps_left)
        if not config.record:
            strides.clear()
        strides.append(steps)
    return slowdowns_of(jobs, jax.device_get(state)), jax.tree.map(lambda *parts: np.concat(parts), *strides)


@partial(jax.jit, static_argnums=(0, 1))
def prepare(network: str, cluster: Cluster, weights: Parameters) -> Parameters:
    return NETWORKS[network].prepare(cluster, weights)


@partial(jax.jit, static_argnums=0)
def _stride(
    program: _Program,
    jobs: JobSets,
    ticks: int,
    parameters: Parameters | Rule,
    carry: tuple[State, Array],
    chances: Array,
) -> tuple[tuple[State, Array], Trajectories]:
    def one_step(carry: tuple[State, Array], chance: Array) -> tuple[tuple[State, Array], Trajectories]:
        state, steps_left = carry
        live = steps_left > 0
        if program.skip_idle:
            state = dynamics.skip_idle(jobs, state)
        view = dynamics.observe(jobs, state)
        action, is_open = _choose(program, parameters, state, view, chance)
        after, reward = dynamics.step(program.cluster, jobs, state, action)
        after = jax.tree.map(lambda new, old: jnp.where(live, new, old), after, state)
        steps_left = namespace(live).where(dynamics.finished(jobs, after, ticks), 0, steps_left - live)
        return (after, steps_left), Trajectories(view, state.tick, action, reward * live, live, live & is_open)

    return jax.lax.scan(one_step, carry, chances)


def _choose(
    program: _Program, parameters: Parameters | Rule, state: State, view: View, chance: Array
) -> tuple[Array, Array]:
    """Each episode's action, and whether it had a choice."""
    cluster, scheduler, always = program.cluster, program.learned, np.array(True)
    if isinstance(parameters, Rule):
        # A heuristic that looks at what fits never books ahead, so what is free now stays free.
        fits = fits_now(view._replace(free=view.free[:, :1]))
        return choose(parameters, cluster, view, fits, state.slots, chance), always
    assert scheduler is not None
    network = NETWORKS[scheduler.network]
    scores = network.fast_scores(cluster, parameters, view)
    is_open = always if network.allowed is None else network.allowed(cluster, view).sum(axis=0) > 1
    return scores.argmax(axis=0) if scheduler.greedy else _sample(scores, chance), is_open


def _sample(scores: Array, chance: Array) -> Array:
    """An action drawn from the softmax of `scores`, by `chance`, which is uniform on [0, 1)."""
    xp = namespace(scores)
    odds = xp.exp(scores - scores.max(axis=0))
    below = np.tri(len(scores), dtype=np.float32) @ odds
    # Rounding may leave the draw above every sum. It then falls on the last action that is possible at all.
    last = xp.max(xp.where(odds > 0, indices(len(scores)), 0), axis=0)
    action: Array = xp.minimum(xp.sum(below <= chance * below[-1], axis=0), last)
    return action
