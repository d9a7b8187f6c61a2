"""Which body hangs on which, and which degrees of freedom move each."""

from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Tree:
    """Bodies are numbered depth first. Body 0 is the root: a robot's base, or the world, which makes it a forest."""

    parents: tuple[int, ...]
    """For each body. That of the root means nothing."""
    dof_bodies: tuple[int, ...]
    """For each degree of freedom, the body that it moves against its parent. In rising order."""

    @cached_property
    def subtrees(self) -> list[range]:
        """Each body with its descendants."""
        ends = list(range(1, len(self.parents) + 1))
        for body in reversed(range(1, len(self.parents))):
            ends[self.parents[body]] = max(ends[self.parents[body]], ends[body])
        return [range(body, end) for body, end in enumerate(ends)]

    @cached_property
    def own_dofs(self) -> list[list[int]]:
        """For each body, the degrees of freedom between it and its parent."""
        return [
            [dof for dof, moved in enumerate(self.dof_bodies) if moved == body] for body in range(len(self.parents))
        ]

    @cached_property
    def body_dofs(self) -> list[list[int]]:
        """For each body, the degrees of freedom between it and the world, in rising order."""
        return [
            [dof for dof, moved in enumerate(self.dof_bodies) if body in self.subtrees[moved]]
            for body in range(len(self.parents))
        ]

    @cached_property
    def dof_ancestors(self) -> list[list[int]]:
        """For each degree of freedom, those between it and the world, nearest first."""
        return [
            [other for other in reversed(self.body_dofs[body]) if other < dof]
            for dof, body in enumerate(self.dof_bodies)
        ]
