"""Many episodes at once: the dynamics and a scheduler, compiled together by JAX."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rlspark.deeprm import dynamics
from rlspark.deeprm.cluster import Array, Cluster, JobSets
from rlspark.deeprm.dynamics import State, View
from rlspark.deeprm.heuristics import Rule, choose
from rlspark.deeprm.networks import NETWORKS, Weights
from rlspark.deeprm.outcome import Outcome, outcome, patience
from rlspark.deeprm.setting import Learned, Setting

# Compiled code has a fixed length, and episodes do not: it runs this many steps at a time until all have ended.
STRIDE = 16


class Steps(NamedTuple):
    """Each array has steps along its first axis. Steps past an episode's end are not `live`."""

    view: View
    tick: Array
    action: Array
    reward: Array
    live: Array
    open: Array  # live, with more than one action to choose from


class _Program(NamedTuple):
    """What compiled code is specific to."""

    cluster: Cluster
    learned: Learned | None
    skip_lulls: bool


def simulate(setting: Setting, jobs: JobSets, weights: Weights, random: np.random.Generator) -> tuple[Outcome, Steps]:
    """Run every job set to its end. Only the last few steps come back unless `setting.record` is set."""
    cluster, scheduler = setting.cluster, setting.scheduler
    if isinstance(scheduler, Learned):
        program = _Program(cluster, scheduler, setting.skip_lulls)
        parameters: Weights | Rule = prepare(scheduler.network, cluster, weights)
    else:
        program, parameters = _Program(cluster, None, setting.skip_lulls), scheduler.rule
    state, on_device = dynamics.reset(setting.cluster, jobs), jax.device_put(jobs)
    steps_left = patience(setting.cluster, jobs, setting.ticks).astype(np.int32)
    strides: list[Steps] = []
    while np.any(steps_left):
        chances = random.random((STRIDE, jobs.episodes), np.float32)
        (state, steps_left), steps = _stride(
            program, on_device, setting.ticks, parameters, (state, steps_left), chances
        )
        steps_left = np.asarray(steps_left)
        if not setting.record:
            strides.clear()
        strides.append(steps)
    return outcome(jobs, jax.device_get(state)), jax.tree.map(lambda *parts: np.concat(parts), *strides)


@partial(jax.jit, static_argnums=(0, 1))
def prepare(network: str, cluster: Cluster, weights: Weights) -> Weights:
    return NETWORKS[network].prepare(cluster, weights)


@partial(jax.jit, static_argnums=0)
def _stride(
    program: _Program, jobs: JobSets, ticks: int, parameters: Any, carry: tuple[State, Array], chances: Array
) -> tuple[tuple[State, Array], Steps]:
    def one_step(carry: tuple[State, Array], chance: Array) -> tuple[tuple[State, Array], Steps]:
        state, steps_left = carry
        live = steps_left > 0
        if program.skip_lulls:
            state = dynamics.skip_lull(jobs, state)
        view = dynamics.look(jobs, state)
        action, is_open = _choose(program, parameters, state, view, chance)
        after, reward = dynamics.step(program.cluster, jobs, state, action)
        after = jax.tree.map(lambda new, old: jnp.where(live, new, old), after, state)
        steps_left = jnp.where(dynamics.finished(jobs, after, ticks), 0, steps_left - live)
        return (after, steps_left), Steps(view, state.tick, action, reward * live, live, live & is_open)

    return jax.lax.scan(one_step, carry, chances)


def _choose(program: _Program, parameters: Any, state: State, view: View, chance: Array) -> tuple[Array, Array]:
    cluster, scheduler = program.cluster, program.learned
    if scheduler is None:
        return choose(parameters, cluster, view, state.slots, chance), True
    network = NETWORKS[scheduler.network]
    scores = network.fast_scores(cluster, parameters, view)
    is_open = True if network.allowed is None else network.allowed(cluster, view).sum(axis=0) > 1
    if scheduler.greedy:
        return jnp.argmax(scores, axis=0), is_open
    odds = jnp.exp(scores - scores.max(axis=0))
    below = np.tri(len(scores), dtype=np.float32) @ odds
    # Rounding may leave the draw above every sum. It then falls on the last action that is possible at all.
    last = jnp.max(jnp.where(odds > 0, dynamics.indices(len(scores)), 0), axis=0)
    return jnp.minimum(jnp.sum(below <= chance * below[-1], axis=0), last), is_open
