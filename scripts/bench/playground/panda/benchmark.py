"""Trains Panda through the command line, exports its policy, and has EnvPool score that."""

import tempfile
import time
from pathlib import Path

from scripts.bench import Results, Samples
from scripts.bench.playground import host
from scripts.bench.playground.panda.task import PickCube
from scripts.bench.timing import scaled
from scripts.bench.trials import Size

JUDGE, SCENE = "scripts.bench.playground.panda.judge", "franka_emika_panda/xmls/mjx_single_cube.xml"
_EPISODES = 200


def measure(size: Size) -> Results:
    return host.measure_seeds(train_and_score, size)


def train_and_score(scale: float, seed: int) -> Samples:
    with tempfile.TemporaryDirectory() as folder:
        run, started = Path(folder, "pick"), time.perf_counter()
        host.train(PickCube, host.scene(SCENE), run, scaled(PickCube.training_steps, scale**2), seed)
        seconds = time.perf_counter() - started
        return {"seed": [seed], "seconds": [seconds], **host.score(JUDGE, run, scaled(_EPISODES, scale))}
