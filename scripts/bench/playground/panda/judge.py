"""What runs in EnvPool's own Python. It imports nothing of rlspark."""

import numpy as np

from scripts.bench import Samples
from scripts.bench.playground.panda.view import view
from scripts.bench.playground.pool import Rows, open_model, play


def score(file: str, episodes: int, seed: int) -> Samples:
    session = open_model(file)

    def act(observations: Rows) -> Rows:
        return np.asarray(session.run(["action"], {"observation.view": view(observations)})[0], float)

    return play("PandaPickCube-v1", act, episodes, seed)
