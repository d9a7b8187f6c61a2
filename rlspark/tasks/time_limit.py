"""The one place to ask how long an episode may last."""

import math

from rlspark.tasks.batch import Env
from rlspark.tasks.env import TaskEnv


def time_limit(env: Env) -> float:
    """The steps after which a live environment truncates its episodes, or infinity if it declares none."""
    limits = [math.inf]
    if env.has_wrapper_attr("_max_episode_steps"):
        limits.append(env.get_wrapper_attr("_max_episode_steps") or math.inf)
    if isinstance(env.unwrapped, TaskEnv):
        limits.append(env.unwrapped.task.max_episode_steps)
    return float(min(limits))
