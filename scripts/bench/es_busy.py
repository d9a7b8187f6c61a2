"""The share of the time for which workers are busy during ES on Walker2D, and the steps a second.

Run as `python scripts/bench/es_busy.py` on a quiet machine.
"""

import argparse
import time

import rlspark
from rlspark.runtime.context import RLContext


def measure(rl: RLContext, seconds: float, init_from: str | None = None) -> tuple[float, float]:
    """The busy share and the steps a second for each worker, after a few generations that build the worlds."""
    algorithm = rlspark.ES()
    state = algorithm.init(rlspark.Simulator("Walker2DBulletEnv-v0"), seed=0)
    if init_from:
        state = algorithm.init_from(state, rlspark.load_policy(init_from))
    for _ in range(3):
        state, _ = algorithm.step(rl, state)
    before, started, first_step = rl.status(), time.perf_counter(), state.steps
    while time.perf_counter() - started < seconds:
        state, _ = algorithm.step(rl, state)
    steps = state.steps - first_step
    worker_seconds = (time.perf_counter() - started) * before.workers
    return (rl.status().busy_seconds - before.busy_seconds) / worker_seconds, steps / worker_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--init-from", metavar="RUN", help="start from this run's policy, whose episodes are longer")
    args = parser.parse_args()
    with RLContext(min_workers=args.workers, max_workers=args.workers) as rl:
        busy, rate = measure(rl, args.seconds, args.init_from)
    print(f"{args.workers} workers: busy {busy:.1%} of the time, {rate:,.0f} steps a second each")


if __name__ == "__main__":
    main()
