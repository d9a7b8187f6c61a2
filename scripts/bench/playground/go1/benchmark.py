"""Trains Go1 through the command line, exports its controller, and has EnvPool score that."""

import tempfile
import time
from pathlib import Path

from scripts.bench import Results, Samples
from scripts.bench.playground import host
from scripts.bench.playground.go1.task import Joystick, Trot
from scripts.bench.timing import scaled
from scripts.bench.trials import Size

JUDGE, SCENE = "scripts.bench.playground.go1.judge", "go1/xmls/scene_mjx_feetonly_flat_terrain.xml"
_EPISODES = 100


def measure(size: Size) -> Results:
    return host.measure_seeds(train_and_score, size)


def train_and_score(scale: float, seed: int) -> Samples:
    with tempfile.TemporaryDirectory() as folder:
        first, second, scene = Path(folder, "trot"), Path(folder, "joystick"), host.scene(SCENE)
        started = time.perf_counter()
        host.train(Trot, scene, first, scaled(Trot.training_steps, scale**2), seed)
        steps = scaled(Joystick.training_steps, scale**2)
        host.train(Joystick, scene, second, steps, seed, "--init-from", first, "--init-critic")
        seconds = time.perf_counter() - started
        return {"seed": [seed], "seconds": [seconds], **host.score(JUDGE, second, scaled(_EPISODES, scale))}
