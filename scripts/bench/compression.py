"""Score and bytes on the wire of local averaging, for each share of pruning and each precision.

Run as `python scripts/bench/compression.py`. It prints a Markdown table.
"""

import argparse
from statistics import mean
from typing import NamedTuple

import rlspark
from rlspark.runtime.current import Tasks

# Each is (prune, bits). The first is the baseline.
SETTINGS = [
    (0.0, 32),
    (0.04, 32),
    (0.08, 32),
    (0.12, 32),
    (0.16, 32),
    (0.2, 32),
    (0.0, 8),
    (0.0, 4),
    (0.08, 4),
    (0.0, 2),
]


class Result(NamedTuple):
    score: float
    bytes_down: float
    bytes_up: float


def measure(rl: Tasks, env: str, prune: float, bits: int, rounds: int, seed: int) -> Result:
    # A tolerance that nothing exceeds makes every round prune the whole share, whatever that costs.
    algorithm = rlspark.LocalAveraging(
        replicas=2, iterations=2, prune=prune, prune_tolerance=1e9, prune_episodes=1, bits=bits
    )
    run = rlspark.train(rl, env, algorithm, iterations=rounds, seed=seed, progress=False)
    score = rlspark.evaluate(rl, env, run.policy, episodes=20).mean_return
    columns = ("bytes_down", "bytes_up")
    return Result(score, *(mean(record[column] for record in run.metrics) for column in columns))


def spread(values: list[float]) -> str:
    return f"{mean(values):.0f} ({min(values):.0f} to {max(values):.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()

    print("| Pruned | Bits | Score | kB down | kB up | Bytes against the first row |")
    print("|---|---|---|---|---|---|")
    baseline = 0.0
    with rlspark.RLContext(min_workers=2, max_workers=2) as rl:
        for prune, bits in SETTINGS:
            results = [measure(rl, args.env, prune, bits, args.rounds, seed) for seed in range(args.seeds)]
            scores, downs, ups = map(list, zip(*results, strict=True))
            down, up = mean(downs), mean(ups)
            baseline = baseline or down + up
            print(
                f"| {prune:.0%} | {bits} | {spread(scores)} | {down / 1000:.1f} | {up / 1000:.1f} "
                f"| {(down + up) / baseline:.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
