"""SAC's networks, its two losses, and the steps that the update loop takes in turn."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlspark.learn.arrays import Figures, stop_gradient
from rlspark.learn.forward import Forward
from rlspark.learn.optimisers import Learner, Optimiser
from rlspark.learn.update import Update
from rlspark.policy.network import MLP, Inputs, activate, convolve, dense, new_convolutions, new_layers
from rlspark.policy.observations import Observations
from rlspark.policy.parameters import Array, Parameters, prefixed, unprefixed
from rlspark.storage.states import stored_as

_FIRST_TEMPERATURE = 0.01
_LOG_STD_RANGE = -5.0, 1.0
_SPREAD_WIDTH = 32
_SPREAD = Forward(MLP((_SPREAD_WIDTH,), "relu"))
_CRITICS = "first_", "second_"
_LOG = "log"


@stored_as("sac learned")
class Learned(NamedTuple):
    """What gradient steps change.

    Attributes:
        actor: The policy's network, and a small one for the spread of its noise.
        critic: Two critics, which share any convolutions.
        target: The critics' parameters, followed slowly.
        temperature: Its log.
    """

    actor: Learner
    critic: Learner
    target: Parameters
    temperature: Learner

    @classmethod
    def new(
        cls, policy: Parameters, layout: Observations, actions: int, hidden: tuple[int, ...], rng: np.random.Generator
    ) -> "Learned":
        critic = new_convolutions(rng, layout.example()) if layout.raw_images else {}
        sizes = [convolve(critic, layout.example(), 1).shape[-1] + actions, *hidden, 1]
        for prefix in _CRITICS:
            critic |= prefixed(new_layers(rng, sizes, 0.1), prefix)
        spread = new_layers(rng, [layout.size + 1, _SPREAD_WIDTH, actions], 0.01)
        return cls(
            actor=Learner.new(prefixed(policy, "mean_") | prefixed(spread, "spread_")),
            critic=Learner.new(critic),
            target=critic,
            temperature=Learner.new({_LOG: np.array(math.log(_FIRST_TEMPERATURE), np.float32)}),
        )

    @property
    def policy_parameters(self) -> Parameters:
        return unprefixed(self.actor.parameters, "mean_")


class Seen(NamedTuple):
    """An observation as each network gets it. `spread` is the critic's flat row and a 1, since that may be empty."""

    actor: Inputs
    critic: Inputs
    spread: Array


class Batch(NamedTuple):
    """Transitions, with unit normal noise for the action in `following` and for the actor's own in `observations`."""

    observations: Seen
    actions: Array
    rewards: Array
    discounts: Array
    following: Seen
    weights: Array
    following_noise: Array
    noise: Array


class Rates(NamedTuple):
    critic: float
    actor: float
    tau: float
    target_entropy: float


class Given(NamedTuple):
    """What a loss takes as constant: the critics that judge actions, the actor that chooses them, and the rates."""

    learning_rate: float
    temperature: Array
    actor: Parameters
    critic: Parameters


class Sample(NamedTuple):
    """Actions from -1 to 1, their log-probabilities and the logs of their deviations."""

    actions: Array
    log_probabilities: Array
    log_std: Array


@dataclass(frozen=True)
class Networks:
    """The actor's network, and critics of so many hidden `layers`."""

    actor: Forward
    layers: int
    activation: str
    squashed: bool

    def sample(self, parameters: Parameters, seen: Seen, noise: Array) -> Sample:
        xp, (low, high) = noise.__array_namespace__(), _LOG_STD_RANGE
        spread = _SPREAD(unprefixed(parameters, "spread_"), seen.spread)
        log_std = low + (high - low) * activate("sigmoid", spread + 1.5)
        raw = self.actor(unprefixed(parameters, "mean_"), seen.actor) + xp.exp(log_std) * noise
        actions = xp.tanh(raw)
        gaussian = -0.5 * noise * noise - log_std - 0.5 * math.log(2 * math.pi)
        logs = xp.sum(gaussian - xp.log(1 - actions * actions + 1e-6), axis=-1)
        if not self.squashed:  # a first policy that clips keeps its actions, and learns by the slope of tanh
            actions = actions + stop_gradient(xp.clip(raw, -1, 1) - actions)
        return Sample(actions, logs, log_std)

    def values(self, parameters: Parameters, seen: Seen, actions: Array) -> list[Array]:
        """Each critic's estimates."""
        xp = actions.__array_namespace__()
        inputs = xp.concat([convolve(parameters, seen.critic, 1), actions], axis=-1)
        estimates = []
        for prefix in _CRITICS:
            critic, x = unprefixed(parameters, prefix), inputs
            for layer in range(self.layers):
                x = dense(critic, layer, x)
                # Normalised layers keep values bounded away from the data (Ball et al., 2023).
                x = x * (1 / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1e-5))
                x = activate(self.activation, x)
            estimates.append(dense(critic, self.layers, x)[:, 0])
        return estimates

    def soft_value(self, actor: Parameters, given: Given, seen: Seen, noise: Array) -> tuple[Array, Sample]:
        """What an observation is worth under this actor, with its entropy."""
        sample = self.sample(actor, seen, noise)
        first, second = self.values(given.critic, seen, sample.actions)
        # The mean and not the least of the two, whose pessimism keeps a walker standing still (Nauman et al., 2024).
        return 0.5 * (first + second) - given.temperature * sample.log_probabilities, sample


@dataclass(frozen=True)
class CriticLoss:
    networks: Networks

    def __call__(self, parameters: Parameters, batch: Batch, given: Given) -> tuple[Array, Figures]:
        following, _ = self.networks.soft_value(given.actor, given, batch.following, batch.following_noise)
        targets = batch.rewards + batch.discounts * following
        first, second = (each - targets for each in self.networks.values(parameters, batch.observations, batch.actions))
        loss = 0.25 * batch.weights * (first * first + second * second)
        return loss, {"value_loss": loss}


@dataclass(frozen=True)
class ActorLoss:
    networks: Networks

    def __call__(self, parameters: Parameters, batch: Batch, given: Given) -> tuple[Array, Figures]:
        value, sample = self.networks.soft_value(parameters, given, batch.observations, batch.noise)
        return -value, {"policy_loss": -value, "entropy": -sample.log_probabilities, "log_std": sample.log_std}


@dataclass(frozen=True)
class CriticStep:
    """Updates the critics, and lets the target follow them."""

    update: Update[Batch, Given]

    def __call__(self, learned: Learned, batch: Batch, rates: Rates) -> tuple[Learned, Figures]:
        given = Given(rates.critic, _temperature(learned), learned.actor.parameters, learned.target)
        critic, metrics = self.update(learned.critic, batch, given)
        target = {name: old + rates.tau * (critic.parameters[name] - old) for name, old in learned.target.items()}
        return learned._replace(critic=critic, target=target), metrics


@dataclass(frozen=True)
class ActorStep:
    """Updates the actor, and steers the temperature towards the target entropy."""

    update: Update[Batch, Given]

    def __call__(self, learned: Learned, batch: Batch, rates: Rates) -> tuple[Learned, Figures]:
        given = Given(rates.actor, _temperature(learned), learned.actor.parameters, learned.critic.parameters)
        actor, metrics = self.update(learned.actor, batch, given)
        excess = metrics["entropy"] - rates.target_entropy
        temperature = Optimiser()(learned.temperature, {_LOG: excess}, rates.actor)
        return learned._replace(actor=actor, temperature=temperature), metrics | {"temperature": given.temperature}


def _temperature(learned: Learned) -> Array:
    log = learned.temperature.parameters[_LOG]
    temperature: Array = log.__array_namespace__().exp(log)
    return temperature
