"""Trains G1 through the command line, exports its controller, and has EnvPool score that."""

from scripts.bench import Results, Samples
from scripts.bench.playground import host
from scripts.bench.playground.g1.task import Joystick
from scripts.bench.trials import Size

JUDGE, SCENE = "scripts.bench.playground.g1.judge", "g1/xmls/scene_mjx_feetonly_flat_terrain.xml"
_EPISODES = 100


def measure(size: Size) -> Results:
    return host.measure_seeds(train_and_score, size)


def train_and_score(scale: float, seed: int) -> Samples:
    return host.train_and_score(Joystick, SCENE, JUDGE, _EPISODES, scale, seed)
