"""The time from a command to its first piece of work. Each program prints the time at which that is done."""

import re
import sys
import tempfile
import time

from scripts.bench import WORKERS, Results, Samples
from scripts.bench.trials import Size, Trial, interleave, run_command

_PROGRAMS = {
    "PySpark": f"""
import time, pyspark
sc = pyspark.SparkContext("local[{WORKERS}]", conf=pyspark.SparkConf().set("spark.ui.enabled", "false"))
sc.parallelize(range({WORKERS}), {WORKERS}).map(abs).collect()
print("done at", time.time())
sc.stop()
""",
    "RLContext": f"""
import time, rlspark
with rlspark.RLContext(master="local[{WORKERS}]") as rl:
    rl.sync(rl.map(abs, range({WORKERS})))
    print("done at", time.time())
""",
}


def measure(size: Size) -> Results:
    return interleave({name: Trial(trial, {"program": name}) for name in ("rlspark train", *_PROGRAMS)}, size)


def trial(scale: float, program: str) -> Samples:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--steps", "1", "--workers", str(WORKERS), "--out", f"{folder}/run"]
        train = ["-m", "rlspark", "train", "scripts/bench/simulators.py:AnnouncedWalker", *flags]
        started = time.time()
        output = run_command([sys.executable, *(["-c", _PROGRAMS[program]] if program in _PROGRAMS else train)])
    return {"seconds": [min(map(float, re.findall(r"done at ([\d.]+)", output))) - started]}
