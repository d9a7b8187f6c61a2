import numpy as np
import pytest

from rlspark import ES, PPO, Collector, InlineContext, InputError, Robot, Simulator
from rlspark.tasks.controller import find_symmetry
from rlspark.tasks.sensors import JointPositions, LastAction, Sensors
from tests.robots.test_sensors import BIRD, Flap

SMALL = {"num_envs": 4, "horizon": 16, "minibatch": 32, "epochs": 4, "hidden": (8,), "actor_obs": ("sensors",)}


class Limp(Flap):
    """Rewards moving one wing and not the other."""

    def __init__(self, file):
        super().__init__(Robot(file), Sensors(JointPositions(), LastAction()))

    def reward(self, state, actions):
        return {"lopsided": -np.abs(actions - [0.6, 0.0]).sum(axis=1)}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("robot") / "bird.xml"
    path.write_text(BIRD)
    return str(path)


@pytest.fixture(scope="module")
def env(file):
    return Simulator(Limp, file=file)


def test_the_policy_becomes_symmetric_in_the_raw_readings(env, file):
    mirrors = find_symmetry(Limp(file))

    def asymmetry(weight):
        algorithm, rl = PPO(**SMALL, learning_rate=0.01, gamma=0.0, symmetry=weight), InlineContext()
        state = algorithm.init(env, 0)
        for _ in range(15):
            state, _ = algorithm.step(rl, state)
        policy = algorithm.policy(state)
        _, experience = Collector(env).collect(rl, state.collector, policy, 16, std=0.3)
        seen = experience.observations["observation['sensors']"].reshape(-1, policy.observations.size)
        gaps = policy({"sensors": mirrors.observation(seen)}) - mirrors.actions(policy({"sensors": seen}))
        return np.abs(gaps).mean()

    assert asymmetry(10.0) < 0.25 * asymmetry(0.0)


@pytest.mark.parametrize(
    ("settings", "message"), [({"actor_obs": ("truth",)}, "only what the sensors read"), ({"network": "gru"}, "memory")]
)
def test_an_actor_that_cannot_be_mirrored_is_refused(env, settings, message):
    with pytest.raises(InputError, match=message):
        PPO(**SMALL | settings, symmetry=1.0).resolve(env).check(env)


def test_an_environment_with_no_sensors_is_refused():
    env = Simulator("Pendulum-v1")
    with pytest.raises(InputError, match=r"RobotTask with sensors.*symmetry=0"):
        PPO(symmetry=1.0).resolve(env).check(env)


def test_a_search_sees_only_the_sensors_and_takes_over_from_ppo(env):
    search = ES(pairs=2, horizon=5)
    for state in (search.init(env, 0), search.init_from(search.init(env, 0), PPO().policy(PPO().init(env, 0)))):
        policy = search.policy(search.step(InlineContext(), state)[0])
        assert [part.path for part in policy.observations.parts] == [("sensors",)]
        assert policy.normaliser.count == 20
    privileged = PPO(actor_obs=("sensors", "truth"))
    with pytest.raises(InputError, match="sees every key"):
        search.init_from(state, privileged.policy(privileged.init(env, 0)))
