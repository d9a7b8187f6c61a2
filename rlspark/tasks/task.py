"""`RobotTask`, the class that a user's task extends."""

from rlspark.tasks.definition import TaskDefinition
from rlspark.tasks.env import TaskEnv


class RobotTask(TaskDefinition):
    """A subclass sets `robot`, and writes `reward`, and either declares `sensors` or writes `observe`.

    It is accepted wherever an environment is. `TaskDefinition` has its methods and settings.
    """

    def as_env(self, engine: str = "stock") -> TaskEnv:
        """One world, as a Gymnasium environment."""
        return TaskEnv(self, engine)
