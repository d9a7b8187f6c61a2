import pickle
from dataclasses import asdict, dataclass, replace

import gymnasium
import pytest

from rlspark import ARS, ES, PPO, SAC, InputError, LocalAveraging, Simulator, train
from rlspark.learn.presets import PresetSettings
from rlspark.runs.settings import settings_of
from rlspark.runtime.inline import InlineContext
from rlspark.settings import Count, setting
from tests.robots.balance import Balance

WALKER = "Walker2DBulletEnv-v0"


def negated():
    return gymnasium.wrappers.TransformReward(gymnasium.make("Walker2DBulletEnv-v0"), lambda reward: -reward)


@pytest.mark.parametrize(("env", "gait"), [(WALKER, True), ("Hopper-v5", False), ("Pendulum-v1", False)])
def test_the_settings_of_a_gait_are_for_the_pybullet_walkers_alone(env, gait):
    resolved = PPO().resolve(Simulator(env))
    assert (resolved.gamma < 0.99) == gait


@pytest.mark.parametrize(
    ("env", "fitness"),
    [
        (Simulator(WALKER, max_episode_steps=9), "distance"),
        (Simulator("Hopper-v5"), "distance"),
        (Simulator(negated), "return"),
        (Simulator("Hopper-v5", forward_reward_weight=-1), "return"),
        (Simulator("CartPole-v1"), "return"),
    ],
    ids=repr,
)
def test_distance_is_the_default_fitness_only_for_unmodified_robots(env, fitness):
    assert ES().resolve(env).fitness == ARS().resolve(env).fitness == fitness


def test_what_the_caller_sets_wins_even_at_its_default_and_resolving_again_changes_nothing():
    env = Simulator(WALKER)
    resolved = PPO(gamma=0.99, clip=None, num_envs=6).resolve(env)
    assert (resolved.gamma, resolved.clip, resolved.num_envs) == (0.99, 0.3, 6)
    assert resolved.resolve(env) == resolved.resolve(Simulator("CartPole-v1")) == resolved
    assert LocalAveraging(PPO()).resolve(env).algorithm == PPO().resolve(env)


def test_an_unknown_preset_is_named():
    with pytest.raises(InputError, match="Did you mean 'default'"):
        PPO.preset("defualt")


def test_a_subclass_keeps_its_own_defaults_and_a_replaced_algorithm_its_preset():
    @dataclass(frozen=True, kw_only=True)
    class Noisy(ES):
        sigma: float = 0.5

    env = Simulator(WALKER)
    assert Noisy().resolve(env).sigma == 0.5
    assert replace(PPO(), clip=0.2).resolve(env) == PPO(clip=0.2).resolve(env)
    assert replace(ES(learning_rate=0.5), pairs=3).resolve(env) == ES(learning_rate=0.5, pairs=3).resolve(env)


def test_a_setting_with_the_name_of_an_optional_method_is_refused():
    @dataclass(frozen=True, kw_only=True)
    class Named(ARS):
        budget: int = 1

    with pytest.raises(InputError, match="budget has the name of an optional method"):
        train(InlineContext(), "CartPole-v1", Named(pairs=1))


def test_settings_at_their_defaults_outlast_every_way_of_copying():
    a1 = Simulator("rlspark.tasks.a1:Walk").with_stepping(engine="compiled")
    assert (PPO().resolve(a1).epochs, PPO().resolve(a1).optimiser) == (2, "muon")
    ppo = PPO(epochs=10, optimiser="adam")
    for copy in (ppo, replace(ppo), PPO(**asdict(ppo)), pickle.loads(pickle.dumps(ppo))):
        assert copy.resolve(a1) == replace(PPO().resolve(a1), epochs=10, optimiser="adam")


@pytest.mark.parametrize("kind", [PPO, SAC, ES, ARS, LocalAveraging])
def test_a_setting_is_none_until_it_is_resolved_and_never_after(kind):
    assert set(vars(kind()).values()) == {None}
    assert None not in settings_of(kind().resolve(Simulator("Pendulum-v1"))).values()


@pytest.mark.parametrize("kind", [PPO, SAC, ES, ARS, LocalAveraging])
def test_an_algorithm_of_ones_own_may_pass_its_calls_on_to_a_built_in_one_that_is_not_resolved(kind):
    env = Simulator("Pendulum-v1")
    kind().check(env)
    assert kind().parallelism(env) == kind().resolve(env).parallelism(env)


class Configured(Balance):
    def __init__(self, training):
        self.training = training


def configured(training):
    return Simulator(Configured, training=training).with_stepping(engine="compiled")


def test_a_tasks_config_lies_between_the_kind_of_environment_and_the_caller():
    env = configured({"PPO": {"gamma": 0.9, "clip": 0.1, "epochs": 7}, "ppo:fast": {"clip": 0.4, "steps": 5000}})
    usual, fast = PPO(epochs=10).resolve(env), PPO.preset("fast").resolve(env)
    assert (usual.horizon, usual.gamma, usual.clip, usual.epochs) == (32, 0.9, 0.1, 10)
    assert (fast.gamma, fast.clip, fast.anneal_steps, fast.budget(env)) == (0.9, 0.4, 5000, 5000)
    assert SAC().resolve(env).gamma == 0.98


@pytest.mark.parametrize(
    ("training", "message"),
    [
        ({"ppo": {"gama": 0.9}}, "training config of Configured.*Did you mean 'gamma'"),
        ({"ppo": {"gamma": 2}}, "gamma must be a number"),
        ({"gamma": 0.9}, "must hold settings by algorithm"),
        ({"ppo:quick": {}}, 'Only "fast"'),
    ],
)
def test_a_slip_in_a_tasks_config_is_named(training, message):
    with pytest.raises(InputError, match=message):
        PPO().resolve(configured(training))


@dataclass(frozen=True, kw_only=True)
class Newcomer(PresetSettings):
    """Written as docs/contributing.md says, and registered nowhere."""

    pace: Count = setting(10, "Steps in an iteration.")

    def init(self, env, seed):
        return ARS().init(env, seed)

    def step(self, rl, state):
        return state, {"steps": self.pace}

    def policy(self, state):
        return ARS().policy(state)


def test_a_new_algorithm_needs_no_entry_in_any_table_of_presets(tmp_path):
    def run(algorithm, iterations):
        options = {"iterations": iterations, "out": tmp_path, "resume": True, "progress": False}
        return train(InlineContext(), "CartPole-v1", algorithm, **options).metrics[-1]["steps"]

    assert Newcomer().resolve(configured({"newcomer": {"pace": 2}})).pace == 2
    assert Newcomer().resolve(Simulator("CartPole-v1")).pace == 10
    assert (run(Newcomer(pace=3), 1), run(Newcomer(), 2)) == (3, 6)
