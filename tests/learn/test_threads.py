"""The threads of an update on JAX."""

import os
import subprocess
import sys

import numpy as np
import pytest

from rlspark import PPO, SAC, Simulator
from rlspark.learn import backends, gradients
from rlspark.policy.device import on_device
from rlspark.runtime.inline import InlineContext

PROGRAM = """
import hashlib, os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(os.environ["PJRT_NPROC"])])
from rlspark import PPO, SAC, Simulator
from rlspark.runtime.inline import InlineContext
from rlspark.learn import backends
backends._has_accelerator = lambda: True  # so that JAX takes these dense networks too
algorithm = eval(sys.argv[1])
state, metrics = algorithm.step(InlineContext(), algorithm.init(Simulator("Pendulum-v1"), 0))
print(metrics["value_loss"], hashlib.sha256(algorithm.policy(state).to_bytes()).hexdigest())
"""


@pytest.mark.parametrize(
    "algorithm", ["PPO(epochs=1)", "SAC(hidden=(256, 256), minibatch=1024, horizon=5, rounds=3, warm_up_steps=2)"]
)
def test_the_update_does_not_depend_on_the_number_of_cores(algorithm):
    command = [sys.executable, "-c", PROGRAM, algorithm]
    # XLA sizes its thread pool by this variable in place of the core count.
    runs = [subprocess.Popen(command, env={**os.environ, "PJRT_NPROC": n}, stdout=subprocess.PIPE) for n in ("1", "16")]
    one, many = (run.communicate()[0] for run in runs)
    assert one == many != b""


@pytest.fixture
def clients(monkeypatch):
    """The JAX client of each descent. All networks go to JAX, and none learns."""
    used = []

    def noting(steps, data, orders, learned, rates):
        used.append(orders[0].device.client)
        return learned, {"kl": 0.0, "log_std": np.zeros(())}

    monkeypatch.setattr(backends, "_has_accelerator", lambda: True)
    monkeypatch.setattr(gradients, "_scan", noting)
    return used


def test_the_actor_and_the_critic_do_not_wait_for_one_thread(clients):
    ppo = PPO(horizon=8, minibatch=16, epochs=1, hidden=(4,))
    ppo.step(InlineContext(), ppo.init(Simulator("CartPole-v1"), 0))
    actor, critic = clients
    assert actor is not critic


@pytest.mark.parametrize(("settings", "threads"), [({}, 1), ({"hidden": (256, 256), "minibatch": 256}, 2)])
def test_only_large_networks_take_a_second_thread(clients, settings, threads):
    sac = SAC(rounds=2, warm_up_steps=2, **settings)
    sac.step(InlineContext(), sac.init(Simulator("Pendulum-v1"), 0))
    assert clients == [on_device(np.zeros(1), threads=threads).device.client]
