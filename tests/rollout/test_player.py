from contextlib import nullcontext

import gymnasium
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import rlspark
from rlspark.policy.network import GRU
from rlspark.rollout import jobs
from rlspark.rollout.player import Player
from rlspark.rollout.solo import SoloEpisode
from rlspark.tasks.batch import Transition


class Countdown:
    """Episode i ends after `lengths[i]` steps. A world observes its steps left, and earns its action."""

    def __init__(self, size, lengths):
        self.observations, self.lengths, self.playing = np.zeros(size, int), np.array(lengths), np.zeros(size, int)

    def reset(self, rows, episodes):
        self.observations[rows], self.playing[rows] = self.lengths[episodes], episodes

    def step(self, actions, rows, episodes, before):
        return Transition(before - 1, actions, before == 1, np.zeros(len(rows), bool))

    def summaries(self, rows):
        return [{"episode": episode} for episode in self.playing[rows]]

    def acting(self, rows, episodes):
        return nullcontext(lambda observations: observations + 100.0 * episodes)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 5), st.lists(st.integers(1, 9), min_size=1, max_size=12), st.integers(1, 10))
def test_each_episode_counts_its_own_steps_in_any_number_of_worlds(size, lengths, max_steps):
    game = Countdown(size, lengths)
    player = Player(game, game, len(lengths), max_steps)
    player.play()
    played = [range(length, 0, -1)[:max_steps] for length in lengths]
    assert player.lengths.tolist() == list(map(len, played))
    assert player.returns.tolist() == [sum(seen) + 100 * index * len(seen) for index, seen in enumerate(played)]
    assert player.summaries == [{"episode": index} for index in range(len(lengths))]


class InPlace(gymnasium.Env):
    """Changes one array, and observes it inside a dict."""

    def reset(self, *, seed=None, options=None):
        self.count = np.zeros(1)
        return {"count": self.count}, {}

    def step(self, action):
        self.count += 1
        return {"count": self.count}, 2.0, False, False, {}


def test_a_watcher_sees_the_start_and_each_step_with_the_action_as_it_was_given():
    episode = SoloEpisode(rlspark.Simulator(InPlace).make_world(), lambda seen: seen["count"], 0, None, max_steps=3)
    seen = [(step.reward, episode.length and episode.action[0]) for step in episode.steps()]
    assert seen == [(0, 0), (2, 0), (2, 1), (2, 2)]
    assert episode.figures == {"return": 6, "length": 3}


def test_playing_in_this_process_leaves_a_policys_memory_alone():
    env, network = rlspark.Simulator("CartPole-v1"), GRU((4,), "tanh")
    parameters = network.init(np.random.default_rng(0), np.zeros((1, 4), np.float32), 2, 1.0)
    policy = rlspark.Policy.of(network, parameters, rlspark.Normaliser.empty(4), env.observations, env.actions)
    rlspark.evaluate(rlspark.InlineContext(), env, policy, episodes=1)
    assert policy.memory is None


def test_more_jobs_than_are_in_flight_come_back_in_order(rl, monkeypatch):
    monkeypatch.setattr(jobs, "JOBS_IN_FLIGHT", 4)
    for on_crash in (None, print):
        assert jobs.run_jobs(rl, pow, 2, range(11), on_crash) == [2**power for power in range(11)]
