"""What PPO's networks are fitted to: advantages and value targets from an iteration's experience."""

import math
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rlspark.learn.returns import generalised_advantages
from rlspark.policy.network import Network
from rlspark.policy.normaliser import CLIP, Normaliser
from rlspark.policy.observations import Observations
from rlspark.policy.parameters import Array, Parameters
from rlspark.policy.policy import Policy
from rlspark.rollout.experience import Experience

LEARNED_STD = "log_std"


class Hyperparameters(NamedTuple):
    """The numbers that may change without a new compilation. `old_log_std` is that of the policy that collected."""

    learning_rate: float
    max_grad_norm: float
    log_std: float | Array
    old_log_std: float | Array
    clip: float
    entropy: float


class Critic(NamedTuple):
    """It sees the whole observation, and the actor's memory in place of one of its own."""

    network: Network
    parameters: Parameters
    layout: Observations
    normaliser: Normaliser

    def inputs(self, records: Array, memories: Array) -> Any:
        observation = self.layout.unflatten(self.normaliser(self.layout.encode(records)), records)
        return OrderedDict(observation=observation, memory=memories) if memories.size else observation


@dataclass(frozen=True)
class Objective:
    """A row of data is one step or, where the policy has memory, so many steps of one world in `sequence`."""

    policy: Policy
    critic: Critic
    reward_scale: float
    gamma: float
    gae_lambda: float
    sequence: int = 1

    def __call__(self, experience: Experience) -> dict[str, tuple[Any, Any]]:
        # Imported here, so that only a process that computes gradients loads JAX.
        from rlspark.learn.gradients import apply_to_rows, in_sequences, take
        from rlspark.learn.ppo.losses import PolicyLoss, ValueLoss

        policy, critic, steps = self.policy, self.critic, experience.rewards.size
        records = np.concatenate([experience.observations.ravel(), experience.final_observations])
        memories = np.concatenate([*experience.memories, experience.final_memories])
        seen = critic.inputs(records, memories)
        values = apply_to_rows(critic.network, critic.parameters, seen)[:, 0]
        seen, advantages = take(seen, slice(steps)), self.advantages(experience, values).ravel()
        inputs = policy.inputs(records[:steps]) if memories.size or policy.observations != critic.layout else seen
        taken = experience.outputs.reshape(steps, -1), experience.samples.reshape(steps, -1), advantages
        remembered = (memories[:steps], experience.ended.ravel()) if memories.size else None
        data = (inputs, remembered, taken), (seen, advantages + values[:steps])
        if remembered:
            data = in_sequences(data, experience.ended.shape[1], self.sequence)
        return {
            "actor": (PolicyLoss(policy.network, policy.actions), data[0]),
            "critic": (ValueLoss(critic.network), data[1]),
        }

    def advantages(self, experience: Experience, values: Array) -> Array:
        """`values` are those of the observations and then of the final observations, flat."""
        shape = experience.observations.shape
        values, final_values = values[: math.prod(shape)].reshape(shape), values[math.prod(shape) :]
        following = values[1:].copy()
        # An episode that was only cut off goes on being worth what its last observation is.
        following[experience.ends] = final_values * ~experience.terminated[experience.ends]
        rewards = np.clip(experience.rewards * self.reward_scale, -CLIP, CLIP).astype(np.float32)
        errors = rewards + self.gamma * following - values[:-1]
        errors[experience.dropped] = 0
        return generalised_advantages(errors, experience.ended, self.gamma * self.gae_lambda)
