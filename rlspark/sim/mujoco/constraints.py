"""What the solver knows of a constraint, whether it is on joints or a contact."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from rlspark.sim.compiler import Memory, Scalar, Vector
from rlspark.sim.compiler.memory import Row
from rlspark.sim.mujoco.costs import Response


class Motion(NamedTuple):
    """One velocity or acceleration of the whole scene, in the form that each kind of constraint reads."""

    dofs: Vector
    bodies: Memory
    """A spatial vector in each body's row."""
    tiles: Memory
    """`dofs` again, three to a row."""


class Slot(NamedTuple):
    """A vector that outlives the pass that stored it."""

    memory: Memory
    row: Row = 0

    def load(self) -> Vector:
        return self.memory.load(self.row)

    def store(self, values: Vector) -> None:
        self.memory.store(values, self.row)


@dataclass(frozen=True)
class Constraint(ABC):
    """Its residual at an acceleration x and a velocity v is J x + damping J v + offset."""

    cost: Callable[[Vector], Response]
    damping: Scalar
    offset: Vector
    invweights: Vector
    """For each element of the residual, about the acceleration that a unit of force gives."""
    residual: Slot
    move: Slot
    """J times the solver's present step."""

    def response(self) -> Response:
        """At the solver's present accelerations."""
        return self.cost(self.residual.load())

    @abstractmethod
    def times(self, motion: Motion) -> Vector:
        """J times the motion."""
