"""With default settings, ES, ARS and local averaging solve two tasks, with the same weights on 1 and 2 workers."""

import pytest

import rlspark


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["es", "ars", "averaging"])
@pytest.mark.parametrize(("env", "solved"), [("CartPole-v1", 475), ("InvertedPendulumBulletEnv-v0", 950)])
def test_defaults_solve_and_repeat(rl, rl_with, algorithm, env, solved):
    def train(context):
        return rlspark.train(context, env, algorithm, steps=500_000, target_return=solved, progress=False)

    run = train(rl)
    assert run.metrics[-1]["steps"] <= 500_000
    assert rlspark.evaluate(rl, env, run.policy, episodes=20).mean_return >= solved
    with rl_with(workers=1) as one:
        assert train(one).policy.to_bytes() == run.policy.to_bytes()
