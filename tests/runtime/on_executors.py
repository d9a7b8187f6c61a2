"""Runs on separate executor processes, in a process of its own, and prints what it saw as JSON."""

import hashlib
import json
import threading
import time

import psutil

import rlspark

ALGORITHM = rlspark.PPO(num_envs=4, horizon=32, minibatch=64, epochs=2, hidden=(16,))
ITERATIONS = 12


def await_both_workers(rl, without=None):
    deadline = time.monotonic() + 240
    while [node.state for node in rl.status().nodes if node.name != without] != ["idle", "idle"]:
        assert time.monotonic() < deadline, rl.status()
        time.sleep(0.05)


def processes_of(node):
    controller = psutil.Process(node.pid)
    executor = next(parent for parent in controller.parents() if parent.name() == "java")
    return executor, controller, controller.children()[0]


def once_busy(rl, strike):
    """Holds a compute process still until a rollout is waiting for it, so that the blow always costs work."""
    node = rl.status().nodes[0]
    executor, controller, compute = processes_of(node)
    compute.suspend()

    def watch():
        while not any(now.load for now in rl.status().nodes if now.name == node.name):
            time.sleep(0.001)
        time.sleep(0.02)
        strike(node, executor, controller, compute)

    thread = threading.Thread(target=watch)
    thread.start()
    return thread


def train(rl, blows):
    names, threads = [], []

    def disturb(record):
        while threads:
            threads.pop().join()
            await_both_workers(rl)
        names.append(sorted(node.name for node in rl.status().nodes))
        if record["iteration"] in blows:
            threads.append(once_busy(rl, blows[record["iteration"]]))

    # The compiled engine would step these few worlds in one task, and leave a node with no work to lose.
    options = {"engine": "stock", "iterations": ITERATIONS, "seed": 3, "callback": disturb}
    run = rlspark.train(rl, "HopperBulletEnv-v0", ALGORITHM, **options)
    return hashlib.sha256(run.policy.to_bytes()).hexdigest(), len({name for seen in names for name in seen})


def main():
    with rlspark.RLContext(master="local-cluster[2,1,1024]", min_workers=2) as rl:

        def kill_compute(node, executor, controller, compute):
            compute.kill()

        def kill_executor(node, executor, controller, compute):
            executor.kill()
            await_both_workers(rl, without=node.name)

        def freeze_and_thaw(node, executor, controller, compute):
            executor.suspend()
            controller.suspend()
            while node.name in [now.name for now in rl.status().nodes]:
                time.sleep(0.05)
            for process in (executor, controller, compute):
                process.resume()

        seen = {
            "executors": len({processes_of(node)[0].pid for node in rl.status().nodes}),
            "undisturbed": train(rl, {})[0],
        }
        seen["disturbed"], seen["nodes"] = train(rl, {3: kill_compute, 6: freeze_and_thaw, 9: kill_executor})
        seen["reruns"] = rl.status().reruns
        seen["own job"] = rl.spark_context.range(10, numSlices=2).sum()
    print(json.dumps(seen))


if __name__ == "__main__":
    main()
