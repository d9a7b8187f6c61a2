"""What runs in EnvPool's own Python. It imports nothing of rlspark."""

from scripts.bench import Samples
from scripts.bench.playground.pool import Controller, play

# The parts of EnvPool's observation, under the names of the controller's inputs.
_PARTS = {
    "velocity": slice(0, 3),
    "gyro": slice(3, 6),
    "gravity": slice(6, 9),
    "command": slice(9, 12),
    "joint_positions": slice(12, 41),
    "joint_velocities": slice(41, 70),
    "phase": slice(99, 103, 2),
}


def score(file: str, episodes: int, seed: int) -> Samples:
    return play("G1JoystickFlatTerrain-v1", Controller(file, _PARTS), episodes, seed)
