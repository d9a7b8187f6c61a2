"""Where a robot on two legs needs other settings than one on four or more."""

from typing import NamedTuple

from rlspark.settings import Layer


class Build(NamedTuple):
    """Lengths are in legs, and times and torques in the body's own units. The defaults are a quadruped's."""

    extensions: tuple[float, ...] = (0.7, 0.75, 0.8, 0.85)
    """Shares of a leg's full length to stand at. A bent leg has room to stride, and a straighter one spares its knee."""
    usable_extensions: tuple[float, float] = (0.5, 0.93)
    """The file's own pose is kept within these."""
    stiffness: float = 1.15
    saturating_error: float = 0.4
    """A servo reaches its motor's limit no sooner than at this error, in radians."""
    top_speed: float = 1.75
    """In m/s. A large robot is asked for no more speed, and no less precision, than one of a dog's size."""
    stride_seconds: float = 0.44
    """Where a leg is 0.28 m long."""
    payload: float = 0.22
    """As a share of its mass."""
    # Factors on what its footing gives.
    step_height: float = 1.0
    joint_reach: float = 1.0
    push: float = 1.0
    push_seconds: float = 1.0
    most_sag: float = 1.0
    training_steps: float = 1.0
    ppo: Layer = {}


BIPED = Build(
    extensions=(0.94,),
    usable_extensions=(0.88, 0.97),
    stiffness=0.6,
    saturating_error=0.8,
    top_speed=1.35,
    stride_seconds=0.52,
    payload=0.1,
    step_height=0.7,
    joint_reach=0.8,
    push=0.7,
    push_seconds=1.4,
    most_sag=0.55,
    training_steps=2.0,
    ppo={"gamma": 0.98, "log_std": -1.5},
)


def build_of(legs: int) -> Build:
    return BIPED if legs == 2 else Build()
