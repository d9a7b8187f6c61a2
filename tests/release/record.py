"""Records what a release stores and documents.

With the release on PYTHONPATH: python tests/release/record.py tests/release/format2 RELEASE/docs
It makes the calls of the folder's calls.py, and writes runs/, steps/ and actions.json there, and interface.json here.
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

import interface
import numpy as np

import rlspark
from rlspark.runtime.inline import InlineContext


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
    rl = InlineContext()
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


def documented(path, docs):
    """The name, with those of its members that the user's manual shows."""
    pages = [page for page in docs.glob("*.md") if page.stem not in ("architecture", "contributing")]
    text = "\n".join(page.read_text() for page in pages)
    section = re.search(rf"^## (\w+\.)?{path.partition(':')[2]}\n(.*?)^## ", text, re.DOTALL | re.MULTILINE)
    listed = re.findall(r"`(\w+)", section[2] if section else "")
    examples = "".join(re.findall(r"```python(.*?)```", text, re.DOTALL))
    shown = {*listed, *re.findall(r"\w\.(\w+)", text), *re.findall(r"(\w+)(?:,| =) ", examples)}
    found = interface.describe(path)
    return found | {"members": {name: each for name, each in found["members"].items() if name in shown}}


if __name__ == "__main__":
    folder, docs = (Path(argument).resolve() for argument in sys.argv[1:])
    # run.json names the folder of a user's file, so the runs are made in one that no reader has.
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(shutil.copytree(folder, scratch, dirs_exist_ok=True))
        sys.path.insert(0, scratch)
        runs = record_runs(import_module("calls"))
        write_json(folder / "actions.json", {name: played(run) for name, run in runs.items() if name != "deeprm"})
        with rlspark.RLContext(master="local[1]") as rl:
            rlspark.rollouts(rl, "Pendulum-v1", runs["es"], episodes=2, max_steps=10, out=folder / "steps")
        shutil.copytree("runs", folder / "runs")
    names = {path: documented(path, docs) for path in interface.public_paths()}
    write_json(folder.parent / "interface.json", {"names": names, "commands": interface.flags()})
