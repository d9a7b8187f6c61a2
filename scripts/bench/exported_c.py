"""A run's C file beside its ONNX model along an episode, and its speed: `python -m scripts.bench.exported_c RUN`."""

import argparse
import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

import rlspark
from rlspark.runs.experiments.stress import task_of
from rlspark.tasks.definition import sensors_of
from rlspark.tasks.episodes import TaskEpisodes
from rlspark.tasks.sensors import Moment

STEPS, PASSES = 1000, 100
FLAGS = ["-std=c99", "-O2", "-Wall", "-Wextra", "-pedantic", "-Werror", "-shared", "-fPIC"]
# `rows` has each step's inputs side by side. Python's own cost for a call would be as large as the step's.
TIMER = """#include <time.h>
int walk_step();
double seconds(const float *rows, float *out) {{
    const clock_t start = clock();
    for (long step = 0; step < {calls}; step++) {{
        const float *row = rows + step % {steps} * {width};
        walk_step({arguments}, out, out + {joints});
    }}
    return (double)(clock() - start) / CLOCKS_PER_SEC / {calls};
}}
"""


def compiled(*sources: Path) -> ctypes.CDLL:
    library = sources[-1].with_suffix(".so")
    subprocess.run(["cc", *FLAGS, *sources, "-o", library], check=True)
    return ctypes.CDLL(str(library))


def measure(run: rlspark.Run, folder: Path) -> str:
    """Each file keeps its own memory. The ONNX model's actions drive the robot, from readings without noise."""
    rlspark.export_onnx(run, folder / "walk.onnx")
    rlspark.export_c(run, folder / "walk.c")
    session, step = onnxruntime.InferenceSession(folder / "walk.onnx"), compiled(folder / "walk.c").walk_step
    task, ports = task_of(run.env), session.get_inputs()
    sensors, joints = sensors_of(task), len(task.robot.joint_names)
    assert sensors is not None
    memory, c_memory = np.zeros((2, 1, ports[-1].shape[1]), np.float32)
    c_targets, rows, worst = np.zeros(joints, np.float32), [], 0.0
    with task.robot.worlds(1, "stock") as worlds:
        episodes = TaskEpisodes(task, worlds)
        for _ in range(STEPS):
            own = argparse.Namespace(**episodes.own)
            moment = Moment(task.robot, episodes.state, np.zeros((1, 3)), own, wander=np.zeros((1, 3)))
            readings = [np.array(sensor.measure(moment), np.float32) for sensor in sensors.measured]
            rows.append(np.hstack([*readings, memory]))
            targets, memory = session.run(
                None, {port.name: x for port, x in zip(ports, [*readings, memory], strict=True)}
            )
            step(*(array.ctypes for array in (*readings, c_memory, c_targets, c_memory)))
            worst = np.maximum(worst, np.abs(targets - c_targets).max())
            episodes.step(memory[:, : task.action_size])

    *starts, width = np.cumsum([0, *(port.shape[1] for port in ports)])
    arguments = ", ".join(f"row + {start}" for start in starts)
    source = TIMER.format(calls=STEPS * PASSES, steps=STEPS, width=width, arguments=arguments, joints=joints)
    (folder / "timer.c").write_text(source)
    timer = compiled(folder / "walk.c", folder / "timer.c").seconds
    timer.restype = ctypes.c_double
    seconds = timer(np.array(rows).ctypes, np.zeros(joints + memory.size, np.float32).ctypes)
    return f"{run.policy}: {seconds * 1e6:.1f} µs of CPU a step, and targets within {worst:.1e} over {STEPS} steps"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    with tempfile.TemporaryDirectory() as temporary:
        print(measure(rlspark.load_run(parser.parse_args().run), Path(temporary)))
