"""With default settings, ES, ARS and local averaging solve two tasks, with the same weights on 1 and 2 workers."""

import pytest

import rlspark


@pytest.mark.scores
@pytest.mark.parametrize("algorithm", ["es", "ars", "averaging"])
@pytest.mark.parametrize(("env", "solved"), [("CartPole-v1", 475), ("InvertedPendulumBulletEnv-v0", 950)])
def test_defaults_solve_and_repeat(rl, rl_with, algorithm, env, solved):
    run = rlspark.train(rl, env, algorithm, steps=500_000, eval_every=50_000, progress=False)
    first = next(record["steps"] for record in run.metrics if record.get("eval_return", 0) >= solved)
    final = rlspark.evaluate(rl, env, run.policy, episodes=20).mean_return
    print(f"{algorithm} on {env}: solved at {first:,} steps, final return {final:.0f}")
    assert first <= 500_000
    assert final >= solved

    with rl_with(workers=1) as one:
        short = [rlspark.train(context, env, algorithm, steps=40_000, progress=False) for context in (one, rl)]
    assert short[0].policy.to_bytes() == short[1].policy.to_bytes()
