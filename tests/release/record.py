"""Records what a release stores.

With the release on PYTHONPATH: python tests/release/record.py tests/release/format2
It makes the calls of the folder's calls.py, and writes runs/, steps/ and actions.json there.
"""

import json
import os
import re
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np

import rlspark


def played(run):
    """Observations from the run's environment, and the action that its policy takes on each."""
    env = run.env.make()
    observation, pairs = env.reset(seed=0)[0], []
    run.policy.reset()
    for _ in range(3):
        action = run.policy(observation)
        pairs.append([np.asarray(observation).tolist(), np.asarray(action).tolist()])
        observation = env.step(action)[0]
    env.close()
    return pairs


def write_json(path, value):
    path.write_text(re.sub(r"\n {3,}|\n {2}(?=[\]}])", " ", json.dumps(value, indent=1)) + "\n")


def record_runs(calls):
    rl = rlspark.InlineContext()
    with mock.patch("rlspark.runs.store.pieces._PIECE_BYTES", 0):  # the smallest pieces, to keep the folder small
        runs = {
            name: rlspark.train(rl, env, algorithm, iterations=2, out=f"runs/{name}", progress=False, **options)
            for name, (env, algorithm, options) in calls.RUNS.items()
        }
    grid = {"settings": {"sigma": [0.1, 0.2]}, "env_args": {"g": [9.0]}, "seeds": [1], "concurrency": 1}
    swept = rlspark.sweep(rl, "Pendulum-v1", calls.ES, **grid, iterations=2, out="runs/sweep", progress=False)
    for spare in (*Path("runs").rglob("curve.png"), *Path("runs").rglob(".lock")):
        spare.unlink()
    return runs | {f"sweep/{name}": run for name, run in zip(swept.names, swept, strict=True)}


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    # run.json names the folder of a user's file, so the runs are made in one that no reader has.
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(shutil.copytree(folder, scratch, dirs_exist_ok=True))
        sys.path.insert(0, scratch)
        runs = record_runs(import_module("calls"))
        write_json(folder / "actions.json", {name: played(run) for name, run in runs.items() if name != "deeprm"})
        with rlspark.RLContext(master="local[1]") as rl:
            rlspark.rollouts(rl, "Pendulum-v1", runs["es"], episodes=2, max_steps=10, out=folder / "steps")
        shutil.copytree("runs", folder / "runs")
