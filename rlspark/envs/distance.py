"""How far a robot has walked."""

from typing import Any

import gymnasium


def forward_position(env: gymnasium.Env[Any, Any]) -> float | None:
    """The torso's position along the track in metres, or None for an environment that is not a walking robot.

    The metres walked in an episode are its value at the end less its value after the reset.
    """
    inner: Any = env.unwrapped
    torso = getattr(getattr(inner, "robot", None), "body_real_xyz", None)
    if torso is not None:
        return float(torso[0])
    # Gymnasium's MuJoCo robots that are rewarded for moving forward keep that position first.
    if hasattr(inner, "_forward_reward_weight") and hasattr(inner, "data"):
        return float(inner.data.qpos[0])
    return None


def trailing_metres(env: gymnasium.Env[Any, Any]) -> float:
    """How far behind a walking robot's torso its hindmost foot is (in MuJoCo, its hindmost body), or else 0."""
    inner: Any = env.unwrapped
    torso = forward_position(env)
    if torso is None:
        return 0.0
    if hasattr(inner, "robot"):
        parts = [foot.get_position() for foot in getattr(inner.robot, "feet", ())]
    else:
        parts = inner.data.xpos[1:]
    return max([0.0, *(torso - float(position[0]) for position in parts)])
