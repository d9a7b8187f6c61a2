"""From experience to a batch."""

from dataclasses import dataclass

import numpy as np

from rlspark.learn.arrays import one_hot
from rlspark.learn.forward import History
from rlspark.learn.networks import (
    Observer,
    first_rows,
)
from rlspark.learn.ppo.batch import Batch
from rlspark.learn.ppo.state import with_memory
from rlspark.learn.returns import generalised_advantages
from rlspark.learn.update import Backend
from rlspark.policy.actions import Actions, DiscreteActions
from rlspark.policy.network import Network
from rlspark.policy.normaliser import CLIP
from rlspark.policy.parameters import Array, Parameters
from rlspark.rollout.experience import Experience


@dataclass(frozen=True)
class Advantages:
    """Makes experience a batch, by generalised advantage estimation."""

    backend: Backend
    observer: Observer
    actions: Actions
    critic: Network
    critic_parameters: Parameters
    reward_scale: float
    gamma: float
    gae_lambda: float

    def __call__(self, experience: Experience) -> Batch:
        steps = experience.rewards.size
        records = np.concatenate([experience.observations.ravel(), experience.final_observations])
        memories = np.concatenate([*experience.memories, experience.final_memories])
        observations = self.observer.inputs(records)
        observations = observations._replace(critic=with_memory(observations.critic, memories))
        values = self.backend.outputs(self.critic, self.critic_parameters, observations.critic)[:, 0]
        advantages = self.estimate(experience, values).ravel()
        return Batch(
            observations=first_rows(observations, steps),
            history=History(memories[:steps], experience.ended.ravel()) if memories.size else None,
            outputs=experience.outputs.reshape(steps, -1),
            actions=self._taken(experience.samples.reshape(steps, -1)),
            advantages=(advantages - advantages.mean()) / (advantages.std() + 1e-8),
            targets=advantages + values[:steps],
            extras={},
        )

    def estimate(self, experience: Experience, values: Array) -> Array:
        """`values` are those of the observations and then of the final observations, flat."""
        values, final_values = np.split(values, [experience.observations.size])
        values = values.reshape(experience.observations.shape)
        following = values[1:].copy()
        # An episode that was only cut off goes on being worth what its last observation is.
        following[experience.ends] = final_values * ~experience.terminated[experience.ends]
        rewards = np.clip(experience.rewards * self.reward_scale, -CLIP, CLIP).astype(np.float32)
        errors = rewards + self.gamma * following - values[:-1]
        errors[experience.dropped] = 0
        return generalised_advantages(errors, experience.ended, self.gamma * self.gae_lambda)

    def _taken(self, samples: Array) -> Array:
        if not isinstance(self.actions, DiscreteActions):
            return samples
        choices = [samples[:, group].argmax(axis=-1) for group in self.actions.groups]
        return one_hot(np.stack(choices, axis=-1), self.actions)
