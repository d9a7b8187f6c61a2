"""Where a robot on two legs needs other settings than one on four or more."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from rlspark.settings import Layer


class Build(NamedTuple):
    """The defaults are a quadruped's."""

    extensions: tuple[float, ...] = (0.7, 0.75, 0.8, 0.85)
    """Shares of a leg's full length to stand at. A bent leg can stride, and a straighter one spares its knee."""
    usable_extensions: tuple[float, float] = (0.5, 0.93)
    """The file's own pose is kept within these."""
    top_speed: float = 1.75
    """In m/s. A large robot is asked for no more speed, and no less precision, than one of a dog's size."""
    start_spread: float = 0.15
    """How far each joint may start from its pose."""
    history: int = 1
    payload: float = 0.22
    """As a share of its mass."""
    # Factors on what its footing gives.
    step_height: float = 1.0
    joint_reach: float = 1.0
    push: float = 1.0
    push_seconds: float = 1.0
    most_sag: float = 1.0
    training_steps: float = 1.0
    ppo: Layer = MappingProxyType({})
    terms: Mapping[str, float] = MappingProxyType({})
    """Factors on some terms of the reward."""


BIPED = Build(
    extensions=(0.94,),
    usable_extensions=(0.88, 0.97),
    top_speed=1.35,
    history=2,
    start_spread=0.06,
    payload=0.1,
    step_height=0.7,
    joint_reach=0.6,
    push=0.7,
    push_seconds=1.4,
    most_sag=0.55,
    training_steps=1.5,
    # Where the next foot lands decides all else, and a biped that is paid for its posture falls upright.
    terms={"stride": 8.0, "tilt": 0.6, "turn": 1.8},
    ppo={"num_envs": 512, "horizon": 12, "minibatch": 768, "gamma": 0.97, "gae_lambda": 0.8, "log_std": -1.5},
)


def build_of(legs: int) -> Build:
    return BIPED if legs == 2 else Build()
