"""Soft actor-critic (Haarnoja et al., 2018)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn.actors import critic_view, with_observed
from rlspark.learn.optimisers import annealed
from rlspark.learn.protocol import LoggedSteps, Metrics, State, require_finite
from rlspark.learn.returns import running_returns
from rlspark.learn.sac import hindsight, replay
from rlspark.learn.sac.exploration import pink_noise
from rlspark.learn.sac.ring import Ring
from rlspark.learn.sac.settings import SACSettings
from rlspark.policy.network import convolve, new_convolutions, new_layers
from rlspark.policy.normaliser import Normaliser
from rlspark.policy.parameters import Array, Parameters, prefixed, shapes_of, unprefixed
from rlspark.policy.policy import Policy
from rlspark.rollout.collector import Collector
from rlspark.runtime.current import Tasks

_FIRST_TEMPERATURE = 0.01
_FIRST_LOG_STD = -1.5
_SPREAD_WIDTH = 32
_BYTES_AT_ONCE = 2**25
# A rare large reward has a small deviation, and would otherwise be scaled beyond what a critic can reach.
_LARGEST_RETURN = 10


@dataclass(frozen=True, kw_only=True)
class SAC(SACSettings):
    """SAC with n-step returns, pink noise and, if asked, hindsight replay.

    In each round the workers collect with the actor as it was, while the driver learns from the rounds before.
    """

    def init(self, env: Simulator, seed: int) -> State:
        self, rng = self.resolve(env), np.random.default_rng(seed)
        entries, actor = self.new_actor(env, rng)
        state = entries | {
            "env": env,
            "seed": seed,
            "squashed": True,
            "round": 0,
            "replay": Ring.empty(replay.row_type(env), self.buffer_size, self._iteration_steps),
            "episodes": np.zeros(self._worlds, int),
            "running": np.zeros(self._worlds),
            "discounted": Normaliser.empty(1).to_arrays(),
            "largest_return": 0.0,
            "log_std": np.full(env.actions.size, _FIRST_LOG_STD, np.float32),
            "first_noise": 1.0,
            "collector": Collector(env).init(self._worlds, seed),
        }
        return state | self._new_networks(state, actor, rng)

    def init_from(self, state: State, policy: Policy) -> State:
        """Starts from a policy's normaliser and network. It stays as it is during `warm_up_steps`."""
        if policy.network.initial_memory().size:
            raise InputError("SAC cannot start from a policy with memory. Use PPO.")
        self = self.resolve(state["env"])
        state = state | self.actor_from(state, policy, self.policy(state).parameters) | {"first_noise": 0.0}
        return state | self._new_networks(state, policy.parameters, np.random.default_rng(state["seed"]))

    def init_critic(self, state: State, earlier: State) -> State:
        """After `init_from`, takes the rest of what the same run had learned, but not its replay buffer."""
        if "learned" not in earlier or shapes_of(earlier["learned"]["critic"]) != shapes_of(state["learned"]["critic"]):
            raise InputError("init_critic needs a run of SAC with the same hidden and observations.")
        kept = {"learned", "log_std", "discounted", "largest_return", "critic_normaliser"}
        return state | {name: earlier[name] for name in kept & earlier.keys()}

    def init_buffer(self, state: State, steps: LoggedSteps) -> State:
        rows = replay.logged_rows(state["env"], steps, self.resolve(state["env"])._worlds)
        ended = np.diff(rows["episode"], axis=0, append=np.zeros((1, rows.shape[1]))) != 0
        observed = Normaliser.of(critic_view(state)[0].encode(steps.observations))
        return self._remember(state, rows, ended, observed) | {"episodes": state["episodes"] + steps.episodes[-1] + 1}

    def policy(self, state: State) -> Policy:
        return self.actor(state, unprefixed(state["learned"]["actor"], "mean_"))

    def step(self, rl: Tasks, state: State) -> tuple[State, Metrics]:
        self, collector, first = self.resolve(state["env"]), Collector(state["env"]), state["collector"]
        reports: list[Metrics] = []
        episodes = 0
        for _ in range(self.rounds):
            policy, start = self.policy(state), state["round"] * self._horizon
            floor = annealed(state["first_noise"], 0.0, start * self._worlds + 1, self.exploration_steps + 1)
            std = np.maximum(np.exp(state["log_std"]), floor)
            noise = pink_noise(state["seed"], start, self._horizon, self._worlds, policy.actions.size)
            collection = collector.start(rl, state["collector"], policy, self._horizon, std, noise=noise)
            with collection.cancelled_on_error():
                state = self._learn(state, reports)
            experience = collection.result()
            actions = np.tanh(experience.samples) if state["squashed"] else experience.samples.clip(-1, 1)
            rows, numbers = replay.as_rows(state["env"], experience, actions, state["episodes"])
            state = self._remember(state, rows, experience.ended, experience.observed)
            state |= {"round": state["round"] + 1, "episodes": numbers, "collector": collection.state}
            episodes += state["collector"].finished
        losses = {name: float(np.mean([report[name] for report in reports])) for name in reports[0]} if reports else {}
        require_finite(losses | state["learned"]["actor"], first.iteration // self.rounds)
        return state, collector.metrics(state["collector"], since=first) | {"episodes": episodes} | losses

    def release(self, rl: Tasks, state: State) -> None:
        Collector(state["env"]).release(rl, state["collector"])

    def _new_networks(self, state: State, actor: Parameters, rng: np.random.Generator) -> State:
        layout, actions = critic_view(state)[0], state["env"].actions.size
        critic = new_convolutions(rng, layout.example()) if layout.raw_images else {}
        sizes = [convolve(critic, layout.example(), 1).shape[-1] + actions, *self.hidden, 1]
        critic |= prefixed(new_layers(rng, sizes, 0.1), "first_") | prefixed(new_layers(rng, sizes, 0.1), "second_")
        spread = new_layers(rng, [layout.size + 1, _SPREAD_WIDTH, actions], 0.01)
        trained: dict[str, Any] = {
            "actor": prefixed(actor, "mean_") | prefixed(spread, "spread_"),
            "critic": critic,
            "temperature": {"log": np.array(math.log(_FIRST_TEMPERATURE), np.float32)},
        }
        for name, parameters in list(trained.items()):
            zeros = {key: np.zeros_like(array) for key, array in parameters.items()}
            trained[f"{name}_moments"] = {"count": np.zeros((), np.int32), "mu": zeros, "nu": zeros}
        return {"learned": trained | {"target": critic}}

    def _remember(self, state: State, rows: Array, ended: Array, observed: Normaliser) -> State:
        """Takes in rows shaped [time, worlds]."""
        if self.her:
            relabelled = hindsight.with_own_goals(rows["observation"].ravel())
            observed = observed.merge(Normaliser.of(critic_view(state)[0].encode(relabelled)))
        returns, running = running_returns(rows["reward"], ended, state["running"], self.gamma)
        discounted = Normaliser.from_arrays(state["discounted"]).merge(Normaliser.of(returns.reshape(-1, 1)))
        changes = {
            "replay": state["replay"].appended(rows.ravel()),
            "running": running,
            "discounted": discounted.to_arrays(),
            "largest_return": max(state["largest_return"], float(np.abs(returns).max())),
        }
        return state | with_observed(state, observed) | changes

    def _learn(self, state: State, reports: list[Metrics]) -> State:
        """The gradient steps of one round."""
        # Imported here, so that only a process that computes gradients loads JAX.
        from rlspark.learn.sac.update import Batch, Networks, Rates, update

        ring, size, steps = state["replay"], state["env"].actions.size, self._worlds * self._horizon
        if ring.stop < max(self.warm_up_steps // 2, 1):
            return state
        rate = self.learning_rate * annealed(1.0, self.final_learning_share, state["round"] * steps, self.anneal_steps)
        is_warm = state["round"] * steps >= self.warm_up_steps
        rates = Rates(rate, rate * is_warm, self.tau, self.target_entropy * size)
        networks = Networks(self.policy(state).network, len(self.hidden), state["activation"], state["squashed"])
        groups = math.ceil(steps * self.updates_per_step / self.policy_delay)
        most = max(_BYTES_AT_ONCE // (self.policy_delay * self.minibatch * ring.storage.itemsize), 1)
        at_once = next(count for count in range(min(most, groups), 0, -1) if groups % count == 0)
        rng = np.random.default_rng([state["seed"], state["round"]])
        for _ in range(groups // at_once):
            shape = at_once, self.policy_delay, self.minibatch
            noise = (rng.standard_normal((*each, size), np.float32) for each in (shape, shape[::2]))
            learned, metrics = update(networks, state["learned"], Batch(self._sample(state, shape, rng), *noise), rates)
            log_std = metrics.pop("log_std")
            state = state | {"learned": learned} | ({"log_std": log_std} if is_warm else {})
            reports.append(metrics)
        return state

    def _sample(self, state: State, shape: tuple[int, ...], rng: np.random.Generator) -> replay.Transitions:
        ring, policy, (layout, normaliser) = state["replay"], self.policy(state), critic_view(state)
        numbers = rng.integers(ring.start, ring.stop, math.prod(shape))
        if self.her:
            steps = hindsight.relabel(state["env"], ring, numbers, self._worlds, self.gamma, rng)
        else:
            steps = replay.n_step(ring, numbers, self._worlds, self.n_step, self.gamma)
        steps = replay.Transitions(*(column.reshape(*shape, *column.shape[1:]) for column in steps))

        def seen(records: Array) -> tuple[Any, Any, Array]:
            flat = normaliser(layout.encode(records))
            everything = layout.unflatten(flat, records)
            own = everything if policy.observations == layout else policy.inputs(records)
            return own, everything, np.concatenate([flat, np.ones((*shape, 1), np.float32)], axis=-1)

        scale = Normaliser.from_arrays(state["discounted"]).reward_scale
        scale = min(scale, _LARGEST_RETURN / (state["largest_return"] or 1))
        return steps._replace(
            observations=seen(steps.observations), rewards=steps.rewards * scale, following=seen(steps.following)
        )
