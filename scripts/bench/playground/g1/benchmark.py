"""Trains G1 through the command line, exports its controller, and has EnvPool score that."""

import tempfile
import time
from pathlib import Path

from scripts.bench import Results, Samples
from scripts.bench.playground import host
from scripts.bench.playground.g1.task import Joystick
from scripts.bench.timing import scaled
from scripts.bench.trials import Size

JUDGE, SCENE = "scripts.bench.playground.g1.judge", "g1/xmls/scene_mjx_feetonly_flat_terrain.xml"
_EPISODES = 100


def measure(size: Size) -> Results:
    return host.measure_seeds(train_and_score, size)


def train_and_score(scale: float, seed: int) -> Samples:
    with tempfile.TemporaryDirectory() as folder:
        run, started = Path(folder, "joystick"), time.perf_counter()
        host.train(Joystick, host.scene(SCENE), run, scaled(Joystick.training_steps, scale**2), seed)
        seconds = time.perf_counter() - started
        return {"seed": [seed], "seconds": [seconds], **host.score(JUDGE, run, scaled(_EPISODES, scale))}
