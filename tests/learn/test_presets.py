from dataclasses import dataclass, replace

import gymnasium
import pytest

from rlspark import ARS, ES, PPO, InputError, LocalAveraging, Simulator, train
from rlspark.runtime.inline import InlineContext

WALKER = "Walker2DBulletEnv-v0"


def negated():
    return gymnasium.wrappers.TransformReward(gymnasium.make("Walker2DBulletEnv-v0"), lambda reward: -reward)


@pytest.mark.parametrize(("env", "gait"), [(WALKER, True), ("Hopper-v5", False), ("Pendulum-v1", False)])
def test_the_settings_of_a_gait_are_for_the_pybullet_walkers_alone(env, gait):
    resolved = PPO().resolve(Simulator(env))
    assert (resolved.gamma < 0.99, resolved.drill_steps > 0) == (gait, gait)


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
    resolved = PPO(drill_steps=0, gamma=None, shards=3).resolve(env)
    assert (resolved.drill_steps, resolved.gamma, resolved.num_envs) == (0, 0.98, 6)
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
    assert replace(PPO(drill_steps=0), clip=0.2).resolve(env).drill_steps == 0


def test_a_setting_may_have_the_name_of_an_optional_method():
    @dataclass(frozen=True, kw_only=True)
    class Named(ARS):
        budget: int = 1
        parallelism: int = 1
        release: int = 1

    run = train(InlineContext(), "CartPole-v1", Named(pairs=1), callback=lambda _: False, progress=False)
    assert len(run.metrics) == 1
