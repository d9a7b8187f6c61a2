"""The slips in a task that the trial names, and the right tasks that it must let through."""

import functools
import random
import traceback

import gymnasium
import numpy as np
import pytest

from rlspark import InputError, Randomisation, Simulator
from rlspark.envs.engines import make_batch, with_engine
from tests.robots.balance import Balance, variant


def term(function):
    return {"reward": lambda self, state, actions: {"it": function(self, state)}}


def updating(name, function):
    return {"update": lambda self, state, actions: setattr(self, name, function(self, state))}


def starting(name, function):
    def start(self, state, options):
        Balance.start(self, state, options)
        setattr(self, name, function(self, state))

    return {"start": start}


def at_step(step, function):
    """A new goal, from code that runs only if a world is at that step."""

    def goal(self, state):
        return np.where(self.steps == step, function(self), self.goal) if (self.steps == step).any() else self.goal

    return updating("goal", goal)


class InADict(Balance):
    def __init__(self):
        self.memory = {}

    def start(self, state, options):
        super().start(state, options)
        self.memory["goal"] = self.goal

    def reward(self, state, actions):
        return {"miss": state.joint_positions[:, 0] - self.memory["goal"]}


class InAList(Balance):
    def __init__(self):
        self.history = [0.0]

    def control(self, actions):
        self.history.append(actions)
        return (actions + self.history.pop(0)) * (50, 0)


class OwnGenerator(Balance):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def observe(self, state):
        return super().observe(state) + self.rng.normal(0, 0.01, (len(state), 5))


class SetsItself(Balance):
    def __init__(self):
        self.action_scal = 2


class CountsItsSteps(Balance):
    def update(self, state, actions):
        self.steps[self.goal > -2] += 1


class Annealed(Balance):
    total = 0

    def reward(self, state, actions):
        Annealed.total += 1
        return {"alive": 0.5 + Annealed.total / 10_000_000}


ROWS = "differs between a world alone and the same world among others"
OUTSIDE = "came out differently for the same seeds"
SLIPS = {
    "norm": (term(lambda self, state: np.linalg.norm(state.joint_positions)), f"reward/it {ROWS}"),
    "tiny mean": (term(lambda self, state: 1e-4 * (self.goal - self.goal.mean())), f"reward/it {ROWS}"),
    "first row": (term(lambda self, state: self.goal[0]), f"reward/it {ROWS}"),
    "any": ({"terminated": lambda self, state: (np.abs(state.joint_positions) > 3).any()}, f"terminated {ROWS}"),
    "all": ({"terminated": lambda self, state: (np.abs(state.joint_positions) > 1).all()}, f"terminated {ROWS}"),
    "max": ({"control": lambda self, actions: actions / np.abs(actions).max() * (9, 0)}, f"control {ROWS}"),
    "start": (starting("goal", lambda self, state: self.goal / np.linalg.norm(self.goal)), f"self.goal {ROWS}"),
    "late, for all": (updating("goal", lambda self, state: self.goal + (self.steps == 250).any()), f"self.goal {ROWS}"),
    "dict": (InADict, f"reward/miss {OUTSIDE}"),
    "slow counter": (Annealed, f"reward/alive {OUTSIDE}"),
    "list": (InAList, f"control {OUTSIDE}"),
    "generator": (OwnGenerator, f"the observation {OUTSIDE}"),
    "unseeded": (at_step(290, lambda self: np.random.default_rng().random()), f"self.goal {OUTSIDE}"),
    "np.random": (at_step(250, lambda self: np.random.random()), "draws from np.random"),
    "unused draw": (term(lambda self, state: 0 * np.random.random()), "draws from np.random"),
    "random": (at_step(77, lambda self: random.random()), "draws from Python's random"),
    "american": ({"randomization": Randomisation(mass=(1, 2))}, "'randomization'.*Did you mean 'randomisation'"),
    "singular": ({"max_episode_step": 5}, "Did you mean 'max_episode_steps'"),
    "synonym": ({"max_steps": 5}, "Did you mean 'max_episode_steps'"),
    "time limit": ({"time_limit": 5}, "Did you mean 'max_episode_steps'"),
    "a dict of ranges": ({"randomization": {"mass": (1, 2)}}, "Did you mean 'randomisation'"),
    "getter": ({"get_info": lambda self, state: {}}, "Did you mean 'info'"),
    "truncated": ({"truncated": lambda self, state: self.steps > 5}, "cut off at max_episode_steps"),
    "stray push": ({"push": 0.5}, r"Randomisation\(push="),
    "in __init__": (SetsItself, "Did you mean 'action_scale'"),
    "method": ({"terminate": lambda self, state: state}, "Did you mean 'terminated'"),
    "own steps": (starting("steps", lambda self, state: np.zeros(len(state), int)), "self.steps, which is rlspark's"),
    "steps in place": (CountsItsSteps, "self.steps, which is rlspark's"),
    "steps of the class": ({"steps": 5}, "self.steps, which is rlspark's"),
    "own random": (starting("random", lambda self, state: self.goal), "self.random, which is rlspark's"),
    "own reward": (starting("reward", lambda self, state: self.goal), "self.reward, which is rlspark's"),
    "own limit": (starting("max_episode_steps", lambda self, state: self.goal), "max_episode_steps, which is"),
    **{
        f"no {method}": ({method: lambda self, *_: None}, f"Variant.{method} returned nothing")
        for method in ("placement", "control", "reward", "terminated", "info", "observe")
    },
    "no term": (term(lambda self, state: None), "The term it in Variant is None"),
    "no robot": ({"robot": None}, "needs a robot"),
    "no Randomisation": ({"randomisation": {"mass": (1, 2)}}, "must be an rlspark.Randomisation"),
    "fixed and pushed": ({"randomisation": Randomisation(push=1)}, "cannot be pushed"),
    "one row": ({"observe": lambda self, state: state.joint_positions[0]}, "a row for each of the 1 worlds"),
    "no terms": ({"reward": lambda self, state, actions: 1.0}, "must return named terms"),
    "wide term": (term(lambda self, state: state.joint_positions), "The term it .* one number for each"),
    "new array": (updating("last", lambda self, state: self.goal), "Set it in start"),
    "new array over a constant": ({"last": 0} | updating("last", lambda self, state: self.goal), "Set it in start"),
    "new shape": (updating("goal", lambda self, state: state.joint_positions), "self.goal in Variant started as"),
}


@pytest.mark.parametrize(("task", "message"), SLIPS.values(), ids=SLIPS)
def test_a_slip_is_named(task, message):
    with pytest.raises(InputError, match=message):
        Simulator(variant(**task) if isinstance(task, dict) else task).check()


def scaled(task, values):
    return task.action_scales * values


class Thorough(Balance):
    """Everything here is allowed, and resembles a slip."""

    action_scales, max_steps = np.float32([100, 0]), 40
    max_episode_steps = max_steps
    mixing = np.random.default_rng(0).normal(size=(2, 64)).astype(np.float32)
    track = np.linspace(0, 1, max_steps + 1)

    def __init__(self):
        self.constants, self.calls = {}, []

    @functools.cache  # noqa: B019
    def rewards(self):
        return 2.0

    def placement(self, options):
        return {"friction": 0.7, "joint_positions": np.array([0.0, 0.1])}

    def start(self, state, options):
        super().start(state, options)
        self.action_scale = self.random.uniform(0.5, 1, 1)
        self.history = np.zeros((len(state), 3, 2))

    def control(self, actions):
        return scaled(self, self.action_scale * actions)

    def reward(self, state, actions):
        self.calls.append(len(state))
        assert np.abs(state.joint_positions).max() < 5, "no real state is so far out"
        features = np.tanh(state.joint_velocities @ self.mixing) @ self.mixing.T
        bonus = self.constants.setdefault("bonus", np.log(self.rewards()))
        return {"bonus": bonus, "track": self.track[self.steps], "features": features.sum(axis=1)}

    def terminated(self, state):
        return False

    def update(self, state, actions):
        self.history[:, 1:], self.history[:, 0] = self.history[:, :-1].copy(), state.joint_positions
        if (due := self.steps % 7 == 0).any():
            self.goal[due] = self.random.uniform(-1, 1)[due]

    def observe(self, state):
        return {"noisy": super().observe(state) + 0.01 * self.random.normal(5), "past": self.history[:, -1]}


def test_a_right_task_passes_and_a_draw_for_some_worlds_shifts_no_other():
    env = with_engine(Simulator(Thorough).checked(), "compiled")
    pair, alone = make_batch(env, 2), make_batch(env, 1)
    for step in range(12):
        if step == 3:
            pair.reset(np.array([0]), np.array([5])), alone.reset(np.array([0]), np.array([5]))
        together, single = pair.step(np.zeros((2, 1))), alone.step(np.zeros((1, 1)))
        assert together.observations[:1].tobytes() == single.observations.tobytes()


def misspelt(self, *_):
    return self.mispelt


class Broken(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)
    observation_space = property(misspelt)


@pytest.mark.parametrize(
    "env", [variant(reward=misspelt), variant(start=misspelt), variant(robot=property(misspelt)), Broken]
)
def test_a_typo_shows_the_users_own_error_and_line(env):
    with pytest.raises(AttributeError, match="mispelt") as caught:
        Simulator(env).check()
    assert traceback.extract_tb(caught.tb)[-1].line == "return self.mispelt"


def test_the_record_tells_edits_apart_and_a_snapshot_of_another_layout_is_refused():
    plain, edited = Simulator(Balance), Simulator(variant(**term(lambda self, state: 1.0)))
    record = plain.task.record
    assert (record["terms"], edited.task.record["terms"]) == (["reward/alive", "reward/miss"], ["reward/it"])
    assert (record["arrays"], record["observations"]) == ({"goal": "float32 []"}, {"observation": [5]})
    before, after = (make_batch(with_engine(env, "compiled"), 2) for env in (plain, edited))
    with pytest.raises(InputError, match="have been edited"):
        after.restore(before.snapshot())
