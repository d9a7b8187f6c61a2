"""Soft actor-critic (Haarnoja et al., 2018). It departs from the paper in these ways:

- The critics' layers are normalised, and the target is their mean and not their least. Walker2D then scores higher
  after the same steps, for a little more CPU time.
- Noise is pink, and has a floor at first. Without the floor, MountainCarContinuous never reaches its goal.
- Observations and rewards are scaled by their running statistics. One learning rate and one first temperature then suit
  rewards in any units, and observations that deviate by 0.0001 or more. An input that has never varied is ignored.
- A small network of its own gives the deviations. So the actor stays an ordinary policy, which PPO, ES and `clone` can
  start from or hand over.

Under JAX, large networks learn on two threads and small ones on one, so that rounding does not depend on the cores.
"""

import math
from dataclasses import dataclass

import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn.backends import backend_for
from rlspark.learn.forward import Forward
from rlspark.learn.networks import new_actor, optimiser_for, trained_actor, with_earlier_critic
from rlspark.learn.optimisers import Adam, annealed
from rlspark.learn.protocol import LoggedSteps, Metrics, require_finite
from rlspark.learn.returns import ReturnStatistics
from rlspark.learn.sac import hindsight, replay
from rlspark.learn.sac.exploration import pink_noise
from rlspark.learn.sac.ring import Ring
from rlspark.learn.sac.settings import SACSettings
from rlspark.learn.sac.state import SACState
from rlspark.learn.sac.update import (
    ActorLoss,
    ActorStep,
    Batch,
    CriticLoss,
    CriticStep,
    Learned,
    Networks,
    Rates,
    Seen,
)
from rlspark.learn.update import Turn, Update
from rlspark.policy.normaliser import Normaliser
from rlspark.policy.parameters import Array, shapes_of
from rlspark.policy.policy import Policy
from rlspark.rollout.collection import Collection
from rlspark.rollout.collector import Collector
from rlspark.runtime.current import Tasks

_FIRST_LOG_STD = -1.5
_BYTES_AT_ONCE = 2**25
# A rare large reward has a small deviation, and would otherwise be scaled beyond what a critic can reach.
_LARGEST_RETURN = 10
# Below so many of the critics' parameters times rows, a second thread gains little and takes a core from the workers.
_WORK_FOR_TWO_THREADS = 2**24


@dataclass(frozen=True, kw_only=True)
class SAC(SACSettings):
    """SAC with n-step returns, pink noise and, if asked, hindsight replay.

    In each round the workers collect with the actor as it was, while the driver learns from the rounds before.
    """

    def init(self, env: Simulator, seed: int) -> SACState:
        self = self.resolve(env)
        rng = np.random.default_rng(seed)
        architecture, normalisers, actor = new_actor(self, env, rng)
        return SACState(
            env=env,
            seed=seed,
            round=0,
            architecture=architecture._replace(squashed=True),
            normalisers=normalisers,
            learned=Learned.new(actor, architecture.layouts(env).critic, env.actions.size, self.hidden, rng),
            log_std=np.full(env.actions.size, _FIRST_LOG_STD, np.float32),
            first_noise=1.0,
            returns=ReturnStatistics.empty(self._worlds),
            replay=Ring.empty(replay.row_type(env), self.buffer_size, self._iteration_steps),
            episodes=np.zeros(self._worlds, int),
            collector=Collector(env).init(self._worlds, seed),
        )

    def step(self, rl: Tasks, state: SACState) -> tuple[SACState, Metrics]:
        self = self.resolve(state.env)
        collector, before = Collector(state.env), state
        reports: list[Metrics] = []
        episodes = 0
        for _ in range(self.rounds):
            collection = self._collect(rl, state)
            with collection.cancelled_on_error():
                state = self._learn(state, reports)
            experience = collection.result()
            actions = np.tanh(experience.samples) if state.architecture.squashed else experience.samples.clip(-1, 1)
            rows, numbers = replay.as_rows(state.env, experience, actions, state.episodes)
            state = self._remember(state, rows, experience.ended, experience.observed)
            state = state._replace(round=state.round + 1, episodes=numbers, collector=collection.state)
            episodes += state.collector.finished
        losses = {name: float(np.mean([report[name] for report in reports])) for name in reports[0]} if reports else {}
        for results in (losses, state.learned.actor.parameters):
            require_finite(results, before.round // self.rounds)
        return state, collector.metrics(state.collector, since=before.collector) | {"episodes": episodes} | losses

    def policy(self, state: SACState) -> Policy:
        parameters = state.learned.policy_parameters
        return state.architecture.policy(state.env, state.normalisers.actor, parameters, self._own_network)

    def init_from(self, state: SACState, policy: Policy) -> SACState:
        """Starts from a policy's normaliser and network. It stays as it is during `warm_up_steps`."""
        if policy.network.initial_memory().size:
            raise InputError("SAC cannot start from a policy with memory. Use PPO.")
        env = state.env
        self = self.resolve(env)
        architecture, normalisers, actor = trained_actor(self, env, policy, state.learned.policy_parameters)
        rng = np.random.default_rng(state.seed)
        learned = Learned.new(actor, architecture.layouts(env).critic, env.actions.size, self.hidden, rng)
        return state._replace(architecture=architecture, normalisers=normalisers, learned=learned, first_noise=0.0)

    def init_critic(self, state: SACState, earlier: object) -> SACState:
        """After `init_from`, takes the rest of what the same run had learned, but not its replay buffer."""
        if not isinstance(earlier, SACState) or shapes_of(earlier.learned.target) != shapes_of(state.learned.target):
            raise InputError("init_critic needs a run of SAC with the same hidden and observations.")
        return state._replace(
            learned=earlier.learned,
            log_std=earlier.log_std,
            normalisers=with_earlier_critic(state.architecture, state.normalisers, earlier.normalisers),
            returns=earlier.returns._replace(running=state.returns.running),
        )

    def init_buffer(self, state: SACState, steps: LoggedSteps) -> SACState:
        self = self.resolve(state.env)
        rows = replay.logged_rows(state.env, steps, self._worlds)
        ended = np.diff(rows["episode"], axis=0, append=np.zeros((1, rows.shape[1]))) != 0
        observed = Normaliser.of(state.observer.layouts.critic.encode(steps.observations))
        return self._remember(state, rows, ended, observed)._replace(episodes=state.episodes + steps.episodes[-1] + 1)

    def release(self, rl: Tasks, state: SACState) -> None:
        Collector(state.env).release(rl, state.collector)

    def _collect(self, rl: Tasks, state: SACState) -> Collection:
        start = state.round * self.horizon
        floor = annealed(state.first_noise, 0.0, start * self._worlds + 1, self.exploration_steps + 1)
        std = np.maximum(np.exp(state.log_std), floor)
        noise = pink_noise(state.seed, start, self.horizon, self._worlds, state.env.actions.size)
        return Collector(state.env).start(rl, state.collector, self.policy(state), self.horizon, std, noise=noise)

    def _remember(self, state: SACState, rows: Array, ended: Array, observed: Normaliser) -> SACState:
        """Takes in rows shaped [time, worlds]."""
        observer = state.observer
        if self.her:
            relabelled = hindsight.with_own_goals(rows["observation"].ravel())
            observed = observed.merge(Normaliser.of(observer.layouts.critic.encode(relabelled)))
        return state._replace(
            replay=state.replay.appended(rows.ravel()),
            returns=state.returns.after(rows["reward"], ended, self.gamma),
            normalisers=observer.updated(observed),
        )

    def _learn(self, state: SACState, reports: list[Metrics]) -> SACState:
        """The gradient steps of one round: in each group, `policy_delay` of the critics and then one of the actor."""
        if state.replay.stop < max(self.warm_up_steps // 2, 1):
            return state
        steps = self._worlds * self.horizon
        rate = self.learning_rate * annealed(1.0, self.final_learning_share, state.round * steps, self.anneal_steps)
        is_warm = state.round * steps >= self.warm_up_steps
        rates = Rates(rate, rate * is_warm, self.tau, self.target_entropy * state.env.actions.size)

        groups = math.ceil(steps * self.updates_per_step / self.policy_delay)
        most = max(_BYTES_AT_ONCE // (self.policy_delay * self.minibatch * state.replay.storage.itemsize), 1)
        at_once = next(count for count in range(min(most, groups), 0, -1) if groups % count == 0)
        shape = at_once, self.policy_delay, self.minibatch
        order = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)

        network = self.policy(state).network
        work = self.minibatch * sum(array.size for array in state.learned.target.values())
        backend = backend_for(network, threads=2 if work >= _WORK_FOR_TWO_THREADS else 1)
        critic_step, actor_step = self._steps(state, Forward(network))
        rng = np.random.default_rng([state.seed, state.round])
        for _ in range(groups // at_once):
            batch = self._sample(state, order, rng)
            turns = [Turn(critic_step, batch, order), Turn(actor_step, batch, order[:, :1])]
            learned, metrics = backend.scan(turns, state.learned, rates)
            log_std = metrics.pop("log_std")
            state = state._replace(learned=learned, log_std=log_std if is_warm else state.log_std)
            reports.append({name: float(value) for name, value in metrics.items()})
        return state

    def _steps(self, state: SACState, actor: Forward) -> tuple[CriticStep, ActorStep]:
        learned, architecture = state.learned, state.architecture
        networks = Networks(actor, len(self.hidden), architecture.activation, architecture.squashed)
        of_critic = optimiser_for(self, learned.critic.parameters, 1, Adam())
        of_actor = optimiser_for(self, learned.actor.parameters, state.env.actions.size, Adam())
        return CriticStep(Update((CriticLoss(networks),), of_critic)), ActorStep(
            Update((ActorLoss(networks),), of_actor)
        )

    def _sample(self, state: SACState, order: Array, rng: np.random.Generator) -> Batch:
        """A transition for each row of `order`. The actor learns from the first minibatch of each group."""
        ring, observer = state.replay, state.observer
        numbers = rng.integers(ring.start, ring.stop, order.size)
        if self.her:
            steps = hindsight.relabel(state.env, ring, numbers, self._worlds, self.gamma, rng)
        else:
            steps = replay.n_step(ring, numbers, self._worlds, self.n_step, self.gamma)

        following_noise = rng.standard_normal(steps.actions.shape, np.float32)
        noise = np.zeros_like(following_noise)
        noise[order[:, 0]] = rng.standard_normal(noise[order[:, 0]].shape, np.float32)

        def seen(records: Array) -> Seen:
            rows = observer.critic_rows(records)
            with_one = np.concatenate([rows, np.ones((len(rows), 1), np.float32)], axis=-1)
            return Seen(*observer.inputs(records, rows), spread=with_one)

        scale = min(state.returns.reward_scale, _LARGEST_RETURN / (state.returns.largest or 1))
        return Batch(
            observations=seen(steps.observations),
            actions=steps.actions,
            rewards=steps.rewards * scale,
            discounts=steps.discounts,
            following=seen(steps.following),
            weights=steps.weights,
            following_noise=following_noise,
            noise=noise,
        )
