"""Proximal policy optimisation (Schulman et al., 2017)."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn.actors import critic_kind, critic_view, with_observed
from rlspark.learn.descent import Descent, Learners
from rlspark.learn.optimisers import Learner, no_moments
from rlspark.learn.ppo.objective import LEARNED_STD, Critic, Hyperparameters, Objective
from rlspark.learn.ppo.settings import PPOSettings
from rlspark.learn.protocol import Metrics, State, require_finite
from rlspark.learn.returns import running_returns
from rlspark.policy.actions import DiscreteActions
from rlspark.policy.normaliser import Normaliser
from rlspark.policy.parameters import Array, Parameters, flatten, prefixed, shapes_of, unprefixed
from rlspark.policy.policy import Policy
from rlspark.rollout.collection import Collection
from rlspark.rollout.collector import Collector
from rlspark.rollout.experience import Experience
from rlspark.rollout.state import CollectorState
from rlspark.runtime.current import Tasks


@dataclass(frozen=True, kw_only=True)
class PPO(PPOSettings):
    """PPO with separate policy and value networks."""

    def init(self, env: Simulator, seed: int) -> State:
        self, rng = self.resolve(env), np.random.default_rng(seed)
        entries, actor = self.new_actor(env, rng)
        state = entries | {
            "env": env,
            "seed": seed,
            "iteration": 0,
            "discounted": Normaliser.empty(1).to_arrays(),
            "running": np.zeros(self._worlds),
            "collector": Collector(env).init(self._worlds, seed),
        }
        return state | self._new_model(state, actor, rng)

    def init_from(self, state: State, policy: Policy) -> State:
        """Starts from a policy's normaliser and network, whatever its layers. The value network starts untrained."""
        self = self.resolve(state["env"])
        state = state | self.actor_from(state, policy, self.policy(state).parameters)
        return state | self._new_model(state, policy.parameters, np.random.default_rng(state["seed"]))

    def init_critic(self, state: State, earlier: State) -> State:
        """After `init_from`, takes the rest of what the same run had learned: critic, noise, moments and scales."""
        if "discounted" not in earlier or shapes_of(earlier["model"]) != shapes_of(state["model"]):
            raise InputError("init_critic needs a run of PPO with the same hidden, learn_std and observations.")
        return state | {
            name: earlier[name] for name in earlier.keys() & {"model", "adam", "discounted", "critic_normaliser"}
        }

    def policy(self, state: State) -> Policy:
        parameters = unprefixed(state["model"], "actor_")
        return self.actor(state, {name: array for name, array in parameters.items() if name != LEARNED_STD})

    def warm_up(self, state: State) -> None:
        """Loads JAX and compiles the update, if that is the driver's."""
        self = self.resolve(state["env"])
        if self.learner == "driver":
            experience = Experience.blank(state["env"].observations, self.policy(state), self.horizon, self._worlds)
            self._descent(state, 1.0).on_driver(self._learners(state), experience)

    def step(self, rl: Tasks, state: State) -> tuple[State, Metrics]:
        self = self.resolve(state["env"])
        worlds, experience = state["collector"], state.get("ahead")
        if not experience:
            collection = self._start(rl, state, worlds)
            experience, worlds = collection.result(), collection.state
        if self.overlap:
            collection = self._start(rl, state, worlds)

        # Rewards are divided by the deviation of the discounted return, so that one learning rate suits any scale.
        returns, running = running_returns(experience.rewards, experience.ended, state["running"], self._gamma)
        discounted = Normaliser.from_arrays(state["discounted"]).merge(Normaliser.of(returns.reshape(-1, 1)))
        descent = self._descent(state, discounted.reward_scale)
        with collection.cancelled_on_error():
            if self.learner == "workers":
                learners, losses = descent.on_workers(rl, self._learners(state), collection)
            else:
                learners, losses = descent.on_driver(self._learners(state), experience)
            require_finite(
                {name: value for name, value in losses.items() if name != "kl"} | _model(learners)["model"],
                state["iteration"],
            )
        changes = (
            _model(learners)
            | with_observed(state, experience.observed)
            | {
                "iteration": state["iteration"] + 1,
                "discounted": discounted.to_arrays(),
                "running": running,
                "ahead": collection.result() if self.overlap else None,
                "ahead_log_std": self._noise(state),
                "collector": collection.state,
            }
        )
        return state | changes, Collector(state["env"]).metrics(collection.state, since=state["collector"]) | losses

    def release(self, rl: Tasks, state: State) -> None:
        Collector(state["env"]).release(rl, state["collector"])

    def _new_model(self, state: State, actor: Parameters, rng: np.random.Generator) -> State:
        network, env = critic_kind(state)(self.hidden, state["activation"]), state["env"]
        example = np.zeros(1, env.observations.dtype), self.actor(state, actor).network.initial_memory()[None]
        critic = network.init(rng, Critic(network, {}, *critic_view(state)).inputs(*example), 1, 1.0)
        if self.learn_std and not isinstance(env.actions, DiscreteActions):
            actor = actor | {LEARNED_STD: np.full(env.actions.size, self.log_std, np.float32)}
        networks = {"actor": actor, "critic": critic}
        return _model({name: Learner(each, no_moments(flatten(each).size)) for name, each in networks.items()})

    def _start(self, rl: Tasks, state: State, worlds: CollectorState) -> Collection:
        collector, policy = Collector(state["env"]), self.policy(state)
        std = 1.0 if isinstance(policy.actions, DiscreteActions) else np.exp(self._noise(state))
        return collector.start(rl, worlds, policy, self.horizon, std, keep=self._group(state["env"]))

    def _noise(self, state: State) -> float | Array:
        scheduled = self._annealed(state["iteration"], self.log_std, self.final_log_std)
        return cast(float | Array, state["model"].get(f"actor_{LEARNED_STD}", scheduled))

    def _descent(self, state: State, reward_scale: float) -> Descent:
        policy, values, iteration = self.policy(state), unprefixed(state["model"], "critic_"), state["iteration"]
        critic = Critic(critic_kind(state).of(values, state["activation"]), values, *critic_view(state))
        sequence = self._sequence if policy.network.initial_memory().size else 1
        objective = Objective(policy, critic, reward_scale, self._gamma, cast(float, self.gae_lambda), sequence)
        learning_rate = self.learning_rate * self._annealed(iteration, 1.0, self.final_learning_share)
        noise = self._noise(state), state["ahead_log_std"] if state.get("ahead") else self._noise(state)
        rates = Hyperparameters(learning_rate, self.max_grad_norm, *noise, self.clip, self.entropy)
        key = state["seed"], iteration, self._worlds
        return Descent(objective, rates, key, self._batch, self.minibatch, self.epochs, sequence)

    def _learners(self, state: State) -> Learners:
        return {name: Learner(unprefixed(state["model"], f"{name}_"), each) for name, each in state["adam"].items()}


def _model(learners: Learners) -> State:
    model = prefixed(learners["actor"].parameters, "actor_") | prefixed(learners["critic"].parameters, "critic_")
    return {"model": model, "adam": {name: learner.moments for name, learner in learners.items()}}
