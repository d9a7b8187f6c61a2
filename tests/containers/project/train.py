"""A user's program. It trains twice, and the second time asks the test to kill a worker in mid-training.

Then it trains a robot whose files are outside the mounted folder.
"""

import json
import socket
import sys
import tempfile
import time
from pathlib import Path

from greeting import read_greeting
from walk import train_from_the_drivers_files

import rlspark

ALGORITHM = rlspark.PPO(num_envs=8, horizon=64, minibatch=128, epochs=2, hidden=(16,))


def ask_for_a_kill(record):
    if record["iteration"] == 3:
        print("kill a worker", flush=True)
        while not Path("killed").exists():
            time.sleep(0.01)


def train(rl, out, callback=None):
    rlspark.train(rl, "HopperBulletEnv-v0", ALGORITHM, steps=8 * 512, seed=1, out=out, callback=callback)
    return sorted(node.host for node in rl.status().nodes)


def uses_kafka():
    import psutil

    broker = (socket.gethostbyname("kafka"), 9092)
    return any(connection.raddr == broker for connection in psutil.net_connections())


with rlspark.RLContext(min_workers=2) as rl:
    report = {
        "arguments": sys.argv[1:],
        "greeting": rl.sync(rl.submit(read_greeting)),
        "uses_kafka": rl.sync(rl.submit(uses_kafka)),
        "before": train(rl, "runs/undisturbed"),
        "after": train(rl, "runs/disturbed", ask_for_a_kill),
    }
    train_from_the_drivers_files(rl, tempfile.mkdtemp(), "runs/walk")
print(json.dumps(report))
