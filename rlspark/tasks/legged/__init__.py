"""Tasks that take any legged robot's file, and the parts that find its legs, its stance and its gains."""

from rlspark.tasks.legged.tracking.track import Track
from rlspark.tasks.legged.walk import Walk

__all__ = ["Track", "Walk"]
