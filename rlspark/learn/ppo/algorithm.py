"""Proximal policy optimisation (Schulman et al., 2017): collect, estimate advantages, and descend two losses."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn.arrays import Figures, log_probabilities, one_hot
from rlspark.learn.backends import backend_for
from rlspark.learn.forward import Forward, History
from rlspark.learn.networks import (
    Observer,
    first_rows,
    new_actor,
    optimiser_for,
    trained_actor,
    with_earlier_critic,
)
from rlspark.learn.optimisers import Adam, steered
from rlspark.learn.ppo import symmetry
from rlspark.learn.ppo.batch import Batch, Rates
from rlspark.learn.ppo.bounds import BoundsLoss
from rlspark.learn.ppo.settings import PPOSettings
from rlspark.learn.ppo.state import LOG_STD, Actor, PPOState, Rollout, first_state, with_memory
from rlspark.learn.protocol import Metrics, require_finite
from rlspark.learn.reducers import Descent, Minibatches, OnDriver, OnWorkers, Reducer
from rlspark.learn.returns import generalised_advantages
from rlspark.learn.update import Backend, Term, Update
from rlspark.policy.actions import Actions, DiscreteActions
from rlspark.policy.network import Network
from rlspark.policy.normaliser import CLIP
from rlspark.policy.parameters import Array, Parameters, shapes_of
from rlspark.policy.policy import Policy
from rlspark.rollout.collection import Collection
from rlspark.rollout.collector import Collector
from rlspark.rollout.experience import Experience
from rlspark.runtime.current import Tasks

_ADAM = Adam(epsilon=1e-5)
# Far past the clip range, a ratio adds nothing but the risk of overflow.
_LARGEST_LOG_RATIO = 20.0


@dataclass(frozen=True, kw_only=True)
class PPO(PPOSettings):
    """PPO with separate policy and value networks."""

    def init(self, env: Simulator, seed: int) -> PPOState:
        self = self.resolve(env)
        rng = np.random.default_rng(seed)
        collector = Collector(env).init(self._worlds, seed, self.stagger)
        return first_state(self, env, seed, new_actor(self, env, rng), collector, rng)

    def step(self, rl: Tasks, state: PPOState) -> tuple[PPOState, Metrics]:
        self = self.resolve(state.env)

        # Collect. With `overlap`, the workers go on to the next rollout while this one is learned from.
        collector, rollout = state.collector, state.ahead
        if rollout is None:
            collection = self._collect(rl, state)
            rollout = Rollout(collection.result(), self._log_std(state))
            collector = collection.state
        if self.overlap:
            collection = self._collect(rl, state._replace(collector=collector))
        experience = rollout.experience
        rewards = state.returns.without_outliers(experience.rewards)
        state = state._replace(returns=state.returns.after(rewards, experience.ended, self.gamma))

        # Learn. The reducer makes the experience a batch, and takes the gradient steps on it.
        with collection.cancelled_on_error():
            reducer = self.reducer(rl, collection, experience)
            (actor, critic), losses = reducer(self._descent(state, rollout.log_std), [state.actor, state.critic])
            named_losses = {name: value for name, value in losses.items() if name != "kl"}
            for results in (named_losses, actor.parameters, critic.parameters):
                require_finite(results, state.iteration)

        ahead = Rollout(collection.result(), self._log_std(state)) if self.overlap else None
        after = state._replace(
            iteration=state.iteration + 1,
            actor=Actor(*actor),
            critic=critic,
            normalisers=state.observer.updated(experience.observed),
            steering=self._steering(state, losses["kl"]),
            ahead=ahead,
            collector=collection.state,
        )
        return after, Collector(state.env).metrics(after.collector, since=state.collector) | losses

    def reducer(self, rl: Tasks, collection: Collection, experience: Experience) -> Reducer:
        return OnWorkers(rl, collection) if self.learner == "workers" else OnDriver(experience)

    def batch_maker(self, state: PPOState) -> Callable[[Experience], Batch]:
        """It may run on the workers, so it should hold no more of the state than it needs."""
        advantages = Advantages(
            backend=self._backend(state),
            observer=state.observer,
            actions=state.env.actions,
            critic=state.critic_network,
            critic_parameters=state.critic.parameters,
            reward_scale=state.returns.reward_scale,
            gamma=self.gamma,
            gae_lambda=self.gae_lambda,
        )
        return symmetry.with_mirror_images(state, advantages) if self.symmetry else advantages

    def actor_terms(self, state: PPOState, actor: Forward) -> tuple[Term[Batch, Rates], ...]:
        terms: list[Term[Batch, Rates]] = [PolicyLoss(actor, state.env.actions)]
        if self.symmetry:
            terms.append(symmetry.loss_term(state, actor, self.symmetry))
        if self.bounds and not isinstance(state.env.actions, DiscreteActions):
            terms.append(BoundsLoss(actor, self.bounds))
        return tuple(terms)

    def critic_terms(self, state: PPOState, critic: Forward) -> tuple[Term[Batch, Rates], ...]:
        return (ValueLoss(critic),)

    def policy(self, state: PPOState) -> Policy:
        return state.architecture.policy(state.env, state.normalisers.actor, state.actor.weights, self._own_network)

    def init_from(self, state: PPOState, policy: Policy) -> PPOState:
        """Starts from a policy's normaliser and network, whatever its layers. The value network starts untrained."""
        self = self.resolve(state.env)
        actor = trained_actor(self, state.env, policy, state.actor.weights)
        first = first_state(self, state.env, state.seed, actor, state.collector, np.random.default_rng(state.seed))
        return first._replace(iteration=state.iteration, steering=state.steering)

    def init_critic(self, state: PPOState, earlier: object) -> PPOState:
        """After `init_from`, takes the rest of what the same run had learned: critic, noise, moments and scales."""
        if not isinstance(earlier, PPOState) or _shapes(earlier) != _shapes(state):
            raise InputError("init_critic needs a run of PPO with the same hidden, learn_std and observations.")
        return state._replace(
            actor=earlier.actor,
            critic=earlier.critic,
            normalisers=with_earlier_critic(state.architecture, state.normalisers, earlier.normalisers),
            returns=state.returns._replace(discounted=earlier.returns.discounted),
        )

    def check(self, env: Simulator) -> None:
        super().check(env)
        if (resolved := self.resolve(env)).symmetry:
            policy = resolved.policy(resolved.init(env, 0))
            symmetry.mirrors(env, policy.observations, policy.network)

    def warm_up(self, state: PPOState) -> None:
        """Compiles the update, if that is the driver's."""
        self = self.resolve(state.env)
        if self.learner == "driver":
            experience = Experience.blank(state.env.observations, self.policy(state), self.horizon, self._worlds)
            OnDriver(experience)(self._descent(state, self._log_std(state)), [state.actor, state.critic])

    def release(self, rl: Tasks, state: PPOState) -> None:
        Collector(state.env).release(rl, state.collector)

    def _collect(self, rl: Tasks, state: PPOState) -> Collection:
        std = 1.0 if isinstance(state.env.actions, DiscreteActions) else _exp(self._log_std(state))
        collector = Collector(state.env)
        limits = collector.drills(state.collector, self.drill_steps)
        keep = self._group(state.env)
        return collector.start(rl, state.collector, self.policy(state), self.horizon, std, limits, keep)

    def _descent(self, state: PPOState, old_log_std: float | Array) -> Descent[Batch, Rates]:
        network = self.policy(state).network
        sequence = self._sequence if network.initial_memory().size else 1

        def update(terms: tuple[Term[Batch, Rates], ...], parameters: Parameters, outputs: int) -> Update[Batch, Rates]:
            optimiser = optimiser_for(self, parameters, outputs, _ADAM, self.max_grad_norm)
            return Update(terms, optimiser)

        actor_terms = self.actor_terms(state, Forward(network, sequence))
        critic_terms = self.critic_terms(state, Forward(state.critic_network))
        learning_rate = self.learning_rate * self._rate_share(state)
        rates = Rates(learning_rate, self._log_std(state), old_log_std, self.clip, self.entropy)
        seed = state.seed, state.iteration, self._worlds
        return Descent(
            backend=self._backend(state),
            batch_of=self.batch_maker(state),
            minibatches=Minibatches(seed, self._batch, self.minibatch, self.epochs, sequence),
            updates=(
                update(actor_terms, state.actor.parameters, state.env.actions.size),
                update(critic_terms, state.critic.parameters, 1),
            ),
            rates=(rates._replace(learning_rate=learning_rate * state.steering), rates),
        )

    def _backend(self, state: PPOState) -> Backend:
        return backend_for(self.policy(state).network, state.critic_network)

    def _log_std(self, state: PPOState) -> float | Array:
        scheduled = self._annealed(state.iteration, self.log_std, self.final_log_std)
        return scheduled if state.actor.log_std is None else state.actor.log_std

    def _rate_share(self, state: PPOState) -> float:
        return self._annealed(state.iteration, 1.0, self.final_learning_share)

    def _steering(self, state: PPOState, kl: float) -> float:
        # The target falls with the learning rate's schedule, which steering would otherwise undo.
        return steered(state.steering, kl, self.target_kl * self._rate_share(state)) if self.target_kl else 1.0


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


@dataclass(frozen=True)
class PolicyLoss:
    """The negative of the clipped surrogate objective (equation 7), less the entropy bonus."""

    actor: Forward
    actions: Actions

    def __call__(self, parameters: Parameters, batch: Batch, rates: Rates) -> tuple[Array, Figures]:
        outputs = self.actor(parameters, batch.observations.actor, batch.history)
        xp = outputs.__array_namespace__()
        if isinstance(self.actions, DiscreteActions):
            logs = log_probabilities(outputs, self.actions)
            log_ratio = xp.sum((logs - log_probabilities(batch.outputs, self.actions)) * batch.actions, axis=-1)
            entropy = -xp.sum(xp.exp(logs) * logs, axis=-1)
        else:
            now = log_density(batch.actions, outputs, parameters.get(LOG_STD, rates.log_std))
            log_ratio = now - log_density(batch.actions, batch.outputs, rates.old_log_std)
            entropy = xp.sum(parameters[LOG_STD]) if LOG_STD in parameters else 0.0
        log_ratio = xp.minimum(log_ratio, _LARGEST_LOG_RATIO)
        loss = clipped_loss(xp.exp(log_ratio), batch.advantages, rates.clip) - rates.entropy * entropy
        return loss, {"policy_loss": loss, "kl": xp.expm1(log_ratio) - log_ratio}


@dataclass(frozen=True)
class ValueLoss:
    critic: Forward

    def __call__(self, parameters: Parameters, batch: Batch, rates: Rates) -> tuple[Array, Figures]:
        errors = self.critic(parameters, batch.observations.critic)[:, 0] - batch.targets
        loss = 0.5 * errors * errors
        return loss, {"value_loss": loss}


def clipped_loss(ratios: Array, advantages: Array, clip: float) -> Array:
    xp = ratios.__array_namespace__()
    loss: Array = -xp.minimum(ratios * advantages, xp.clip(ratios, 1 - clip, 1 + clip) * advantages)
    return loss


def log_density(samples: Array, means: Array, log_std: float | Array) -> Array:
    """Of each row under a Gaussian, without the constant term."""
    xp = means.__array_namespace__()
    logs: Array = -xp.sum(0.5 * xp.square((samples - means) * xp.exp(-log_std)) + log_std, axis=-1)
    return logs


def _exp(logs: float | Array) -> Array:
    """NumPy's own `exp` rounds differently on a CPU with AVX-512."""
    return np.asarray(np.vectorize(math.exp)(logs), np.asarray(logs).dtype)


def _shapes(state: PPOState) -> tuple[object, object]:
    return shapes_of(state.actor.parameters), shapes_of(state.critic.parameters)
