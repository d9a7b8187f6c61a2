"""Trains Panda through the command line, exports its policy, and has EnvPool score that."""

from scripts.bench import Results, Samples
from scripts.bench.playground import host
from scripts.bench.playground.panda.task import PickCube
from scripts.bench.trials import Size

JUDGE, SCENE = "scripts.bench.playground.panda.judge", "franka_emika_panda/xmls/mjx_single_cube.xml"
_EPISODES = 200


def measure(size: Size) -> Results:
    return host.measure_seeds(train_and_score, size)


def train_and_score(scale: float, seed: int) -> Samples:
    return host.train_and_score(PickCube, SCENE, JUDGE, _EPISODES, scale, seed)
