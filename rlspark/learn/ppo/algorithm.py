"""Proximal policy optimisation (Schulman et al., 2017): collect, estimate advantages, and descend two losses."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn.backends import backend_for
from rlspark.learn.data_parallel import descend_together
from rlspark.learn.forward import Forward
from rlspark.learn.networks import (
    new_actor,
    optimiser_for,
    trained_actor,
    with_earlier_critic,
)
from rlspark.learn.optimisers import Adam, Learner, steered
from rlspark.learn.ppo import symmetry
from rlspark.learn.ppo.advantages import Advantages
from rlspark.learn.ppo.batch import Batch, Rates
from rlspark.learn.ppo.bounds import BoundsLoss
from rlspark.learn.ppo.losses import PolicyLoss, ValueLoss
from rlspark.learn.ppo.settings import PPOSettings
from rlspark.learn.ppo.state import Actor, PPOState, Replica, Rollout, first_state
from rlspark.learn.ppo.statistics import pooled_statistics
from rlspark.learn.protocol import Metrics, require_finite
from rlspark.learn.reducers import Descent, Minibatches, OnDriver, Reducer
from rlspark.learn.update import Backend, Term, Update
from rlspark.policy.actions import DiscreteActions
from rlspark.policy.normaliser import Normaliser
from rlspark.policy.parameters import Array, Parameters, shapes_of
from rlspark.policy.policy import Policy
from rlspark.rollout.collection import Collection
from rlspark.rollout.collector import Collector
from rlspark.rollout.experience import Experience, Group
from rlspark.rollout.together import iterate_together
from rlspark.runtime.current import Tasks
from rlspark.runtime.group.job import Program

_ADAM = Adam(epsilon=1e-5)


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
        iterate = self._step_on_workers if self.learner == "workers" else self._step_on_driver
        after, losses = iterate(rl, state)
        return after, Collector(state.env).metrics(after.collector, since=state.collector) | losses

    def reducer(self, rl: Tasks, collection: Collection, experience: Experience) -> Reducer:
        """Takes the gradient steps where the driver learns."""
        return OnDriver(experience)

    def batch_maker(self, state: PPOState) -> Callable[[Experience], Batch]:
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
        resolved = self.resolve(env)
        if resolved.learner == "workers" and type(self).reducer is not PPO.reducer:
            raise InputError(
                f'{type(self).__name__} has its own reducer, which runs on the driver. Set learner="driver".'
            )
        if resolved.symmetry:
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

    def _step_on_driver(self, rl: Tasks, state: PPOState) -> tuple[PPOState, Metrics]:
        # Collect. With `overlap`, the workers go on to the next rollout while this one is learned from.
        collector, rollout = state.collector, state.ahead
        if rollout is None:
            collection = Collector(state.env).start(rl, collector, *self._acting(state))
            rollout = Rollout(collection.result(), self._log_std(state))
            collector = collection.state
        if self.overlap:
            collection = Collector(state.env).start(rl, collector, *self._acting(state._replace(collector=collector)))
        experience = rollout.experience
        rewards = state.returns.without_outliers(experience.rewards)
        state = state._replace(returns=state.returns.after(rewards, experience.ended, self.gamma))

        # Learn. The reducer makes the experience a batch, and takes the gradient steps on it.
        with collection.cancelled_on_error():
            reducer = self.reducer(rl, collection, experience)
            learners, losses = reducer(self._descent(state, rollout.log_std), [state.actor, state.critic])
            after = self._after(state, learners, experience.observed, losses)

        ahead = Rollout(collection.result(), self._log_std(state)) if self.overlap else None
        return after._replace(ahead=ahead, collector=collection.state), losses

    def _step_on_workers(self, rl: Tasks, state: PPOState) -> tuple[PPOState, Metrics]:
        env, collector = state.env, state.collector
        request = Collector(env).request(collector, *self._acting(state), keep=self._group(env))
        collector, replica, losses = iterate_together(rl, env, collector, request, state.replica, self._learn_as_member)
        return state._replace(collector=collector, **replica), losses

    def _learn_as_member(
        self, env: Simulator, replica: Replica, groups: list[Group]
    ) -> Program[tuple[Replica, Metrics]]:
        state = PPOState.of_replica(env, replica)
        observed, returns = yield from pooled_statistics(groups, state.returns, self.gamma)
        state = state._replace(returns=returns)
        descent = self._descent(state, self._log_std(state))
        learners, losses = yield from descend_together(descent, [state.actor, state.critic], groups)
        return self._after(state, learners, observed, losses).replica, losses

    def _acting(self, state: PPOState) -> tuple[Policy, int, float | Array, Array | None]:
        """The collector's `policy`, `horizon`, `std` and `limits`."""
        std = 1.0 if isinstance(state.env.actions, DiscreteActions) else _exp(self._log_std(state))
        return self.policy(state), self.horizon, std, Collector(state.env).drills(state.collector, self.drill_steps)

    def _after(self, state: PPOState, learners: list[Learner], observed: Normaliser, losses: Metrics) -> PPOState:
        actor, critic = learners
        named_losses = {name: value for name, value in losses.items() if name != "kl"}
        for results in (named_losses, actor.parameters, critic.parameters):
            require_finite(results, state.iteration)
        return state._replace(
            iteration=state.iteration + 1,
            actor=Actor(*actor),
            critic=critic,
            normalisers=state.observer.updated(observed),
            steering=self._steering(state, losses["kl"]),
        )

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


def _exp(logs: float | Array) -> Array:
    """NumPy's own `exp` rounds differently on a CPU with AVX-512."""
    return np.asarray(np.vectorize(math.exp)(logs), np.asarray(logs).dtype)


def _shapes(state: PPOState) -> tuple[object, object]:
    return shapes_of(state.actor.parameters), shapes_of(state.critic.parameters)
