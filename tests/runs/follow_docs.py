"""Follows the examples of the given pages as a reader would, on one Spark with two executor processes.

A block whose first line is a comment with a file name is saved as that file. Other Python blocks run in `__main__`,
and each line of a `sh` block is an `rlspark` command. Whatever they train is scored, and scores.json lists it.
"""

import json
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np

import rlspark
from rlspark.runs.training import Training
from rlspark.runtime.inline import InlineContext

SCORES = []
TRAINED = []


def follow(page):
    from rlspark.cli.main import main

    blocks = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    for number, (language, text) in enumerate(blocks):
        if named := re.match(r"(?:#|<!--) ([\w/]+\.\w+)\s", text):
            Path(named[1]).parent.mkdir(exist_ok=True)
            Path(named[1]).write_text(text)
        elif language == "python":
            exec(compile(text, page.name, "exec"), globals())
        elif language == "sh":
            for line in text.splitlines():
                program, *words = shlex.split(line, comments=True)
                run = visit_viewer if words[0] == "play" else main
                assert program == "rlspark" and run(words) == 0, line
        while TRAINED:
            SCORES.append({"example": f"{page.stem} {number}", **score(*TRAINED.pop())})


def visit_viewer(words):
    """Opens the page that `rlspark play` serves, presses Ctrl-C, and returns the exit status."""
    with subprocess.Popen([sys.executable, "-m", "rlspark", *words], stdout=subprocess.PIPE, text=True) as viewer:
        try:
            with build_opener(ProxyHandler({})).open(viewer.stdout.readline().strip(), timeout=60) as page:
                assert b"<html" in page.read()
            viewer.send_signal(signal.SIGINT)
            return viewer.wait(60)
        finally:
            viewer.kill()


def score(method, env, policy):
    """The policy's return, and that of doing nothing: no force, or the first choice."""
    nothing = np.zeros(env.action_space.shape, env.action_space.dtype)[()]
    trained, idle = (rlspark.evaluate(InlineContext(), env, each, episodes=5) for each in (policy, lambda _: nothing))
    return {"method": method, "env": env.name, "trained": trained.mean_return, "idle": idle.mean_return}


def note_what_is_trained():
    run, clone = Training.run, rlspark.clone

    def noting_run(training, rl):
        result = run(training, rl)
        TRAINED.append((type(training.algorithm).__name__, result.env, result.policy))
        return result

    def noting_clone(rl, steps, env, **options):
        policy = clone(rl, steps, env, **options)
        TRAINED.append(("clone", rlspark.Simulator(env), policy))
        return policy

    Training.run, rlspark.clone = noting_run, noting_clone


if __name__ == "__main__":
    from rlspark.runtime.driver.spark.session import open_session

    sys.path[0] = str(Path.cwd())
    note_what_is_trained()
    spark = open_session(None, "local-cluster[2,1,1024]", None, 1)
    try:
        for path in sys.argv[1:]:
            follow(Path(path))
    finally:
        spark.close()
        Path("scores.json").write_text(json.dumps(SCORES))
