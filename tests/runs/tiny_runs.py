"""Trains tiny runs in this process, and prints the digests of their weights as JSON, with the compiler's CPU.

python -m tests.runs.tiny_runs [--width N] [--held] RUN...
"""

import argparse
import hashlib
import json
import os

from rlspark.cpu import hold_numpy

WALKER = "HopperBulletEnv-v0"


def train(name):
    import rlspark
    from tests.runs.swing import Swing

    ppo = rlspark.PPO(num_envs=16, horizon=16, minibatch=128, epochs=2, hidden=(20, 12), optimiser="muon")
    env, algorithm = {
        "ppo": (WALKER, ppo),
        "es": (WALKER, rlspark.ES(pairs=9, hidden=(6,), horizon=30)),
        "task": (Swing, ppo),
    }[name]
    with rlspark.InlineContext() as rl:
        run = rlspark.train(rl, env, algorithm, iterations=3, seed=5, engine="compiled", progress=False)
    policy = run.policy
    arrays = [*policy.parameters.values(), policy.normaliser.mean, policy.normaliser.squares]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--width", type=int)
    parser.add_argument("--held", action="store_true", help="hold NumPy to one type of CPU, as a worker does")
    arguments = parser.parse_args()
    if arguments.held:
        hold_numpy(os.environ)

    from llvmlite import binding as llvm

    from rlspark.sim import compiler

    if arguments.width:
        compiler.native_width = lambda: arguments.width
    print(json.dumps({"cpu": llvm.get_host_cpu_name(), "weights": {name: train(name) for name in arguments.runs}}))


if __name__ == "__main__":
    main()
