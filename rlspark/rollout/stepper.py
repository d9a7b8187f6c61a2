"""The collector's loop: steps one shard's worlds for a fixed horizon, and starts a new episode wherever one ends."""

from dataclasses import replace

import numpy as np

from rlspark.envs.guard import Guard
from rlspark.policy.parameters import Array
from rlspark.policy.policy import Policy
from rlspark.rollout.experience import Experience
from rlspark.rollout.forward import shared_forward
from rlspark.rollout.state import RunningEpisodes
from rlspark.tasks.batch import TRAINING_EPISODE, Options, Played, Summary


class Stepper:
    """One iteration. It keeps the arrays of `episodes` up to date."""

    def __init__(
        self, guard: Guard, policy: Policy, episodes: RunningEpisodes, iteration: int, options: Options
    ) -> None:
        self._guard, self._policy, self._episodes = guard, policy, episodes
        self._iteration, self._options = iteration, options
        self._first_memory = policy.network.initial_memory()
        self._summaries: list[Summary] = []

    def begin(self, rows: Array, seeds: Array, is_first: bool = True) -> None:
        """Starts new episodes in `rows`. `seeds` has one for every world."""
        episodes, options = self._episodes, self._options
        if self._guard.worlds.recovery == "snapshot":  # a replay could not bring back what an earlier episode left
            options = {**(options or {}), TRAINING_EPISODE: "first" if is_first else "next"}
        episodes.observation[rows], episodes.seed[rows] = self._guard.reset(rows, seeds[rows], options)
        episodes.iteration[rows] = self._iteration
        episodes.length[rows] = 0
        episodes.total[rows] = 0.0
        episodes.memory[rows] = self._first_memory

    def run(self, noise: Array, seeds: Array, limits: Array, block: int) -> tuple[Experience, Played, Array]:
        """The experience, the episodes that count in the metrics, and the times at which those ended.

        Args:
            noise: [horizon, worlds, outputs]
            seeds: [horizon, worlds], for the resets.
            limits: The length at which each world's episodes are cut off.
        """
        guard, policy, episodes = self._guard, self._policy, self._episodes
        horizon, size = shape = noise.shape[:2]
        observations, finals = np.empty((2, horizon + 1, size), episodes.observation.dtype)
        memories, final_memories = np.empty((2, horizon + 1, *episodes.memory.shape), np.float32)
        outputs, samples = np.empty((2, *noise.shape), np.float32)
        rewards, returns, lengths = np.empty((3, *shape))
        terminated, ended, dropped, counted = np.zeros((4, *shape), bool)
        forward = shared_forward(policy, block)
        cuts = np.minimum(limits, episodes.limit)

        for time in range(horizon):
            observations[time], memories[time] = episodes.observation, episodes.memory
            outputs[time], episodes.memory[:] = forward(observations[time], memories[time])
            actions = policy.actions.decode(np.add(outputs[time], noise[time], out=samples[time]))
            step = guard.step(actions, None, episodes.seed, observations[time])
            episodes.observation[:], rewards[time], terminated[time] = step.observations, step.rewards, step.terminated
            np.add(episodes.total, step.rewards, out=episodes.total)
            np.add(episodes.length, 1, out=episodes.length)
            ended[time] = step.terminated | step.truncated | (episodes.length >= cuts)
            rows = ended[time].nonzero()[0]
            if not len(rows):
                continue
            finals[time, rows], final_memories[time] = step.observations[rows], episodes.memory
            returns[time], lengths[time] = episodes.total, episodes.length
            if step.dropped:
                dropped[time, list(step.dropped)] = True
            counted[time] = ended[time] & ~dropped[time] & np.isinf(cuts)
            self._summaries += guard.worlds.summaries(counted[time].nonzero()[0])
            episodes.limit[rows], cuts[rows] = np.inf, limits[rows]
            self.begin(rows, seeds[time], is_first=False)
        observations[-1], memories[-1] = episodes.observation, episodes.memory

        ends = ended.T.nonzero()[::-1]
        layout = replace(guard.env.observations, raw_images=policy.observations.raw_images)
        means, squares = block_statistics(layout.encode(observations[:-1]), block)
        experience = Experience(
            observations=observations,
            memories=memories,
            outputs=outputs,
            samples=samples,
            rewards=rewards,
            terminated=terminated,
            ended=ended,
            dropped=dropped,
            final_observations=finals[ends],
            final_memories=final_memories[ends],
            means=means,
            squares=squares,
        )
        finished = Played(returns[counted], lengths[counted], dropped[counted], self._summaries, guard.take_errors())
        return experience, finished, counted.nonzero()[0]


def block_statistics(flat: Array, block: int) -> tuple[Array, Array]:
    """Each block's mean and summed squared deviations, [blocks, size], of observations [time, worlds, size].

    They take only additions and products, in an order that neither the CPU nor the other blocks change. The sums run
    over time first, along rows that are long enough for vector instructions.
    """
    horizon, worlds, size = flat.shape
    blocks = worlds // block
    rows = flat.reshape(horizon, blocks, block * size).swapaxes(0, 1).astype(np.float64, order="C")

    def total() -> Array:
        return np.asarray(rows.sum(axis=1).reshape(blocks, block, size).sum(axis=1))

    means = total() / (horizon * block)
    rows -= np.tile(means, block)[:, None]
    rows *= rows
    return means, total()
