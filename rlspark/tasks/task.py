"""`RobotTask`, the class that a user's task extends."""

from rlspark.tasks.definition import TaskDefinition
from rlspark.tasks.env import TaskEnv


class RobotTask(TaskDefinition):
    """A subclass sets `robot`, and writes `reward`, and either declares `sensors` or writes `observe`.

    It is accepted wherever an environment is. If it has a `__str__`, that is logged before training.

    Every method works on many worlds at once, with a row for each, and no row may depend on another. A step calls
    `control`, moves the robot, and calls `reward`, `terminated`, `info`, `update` and `observe`.

    Attributes:
        max_episode_steps: The time limit, by default 1,000.
        action_size: How many actions `control` gets, by default one for each actuator.
        sensors: All that the actor sees. What `observe` gives is then for the critic alone.
        action_scale: With position control, how far from the start pose an action of 1 asks a joint to be. It is one
            number, by default 1, or one for each.
        action_mode: Another meaning for the actions, such as changes of the targets. `targets` then holds those.
        training_steps: How long training lasts, and anneals over, on the compiled engine if it is given no steps. By
            default 10 million.
        training: The settings that it learns well with, by algorithm, as in `{"ppo": {"gamma": 0.9}}`.
        random: Draws a row for each world, with `uniform(low, high, size)` and `normal(size)`.
        steps: How many steps each world's episode has had.
    """

    def as_env(self, engine: str = "stock") -> TaskEnv:
        """One world, as a Gymnasium environment."""
        return TaskEnv(self, engine)
