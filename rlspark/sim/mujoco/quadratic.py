"""The quadratic that each of Newton's steps minimises, as does the integrator."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rlspark.sim.algebra import dot, force_from, inertia_from, motion_at, symmetric
from rlspark.sim.compiler import Scalar, Vector, maximum
from rlspark.sim.dynamics import Entries, LowerTriangle, joint_forces, joint_space
from rlspark.sim.factor import Factor
from rlspark.sim.mujoco.kinematics import AT_REST, Kinematics
from rlspark.sim.tiles import TiledFactor, factorise

# As a share of the joint's inertia in the file's pose. Where hinges line up, a pivot may round to below zero.
_LEAST_PIVOT = 1e-4


@dataclass(frozen=True)
class Quadratic:
    """Of the accelerations. It has terms in each body's spatial acceleration, and terms in the joints' own."""

    kinematics: Kinematics
    body_terms: Callable[[int], tuple[Vector, Vector]]
    """The gradient and the Hessian for a body with joints. It is called at their use, to spare registers."""
    gradient: Vector
    hessian: LowerTriangle

    def assembled(self) -> tuple[Vector, Entries]:
        """The whole gradient and Hessian."""
        tree, motions, arms = self.kinematics.tree, self.kinematics.motions, self.kinematics.arms
        nothing = AT_REST, np.outer(AT_REST, AT_REST)
        terms = [self.body_terms(body) if dofs else nothing for body, dofs in enumerate(tree.own_dofs)]
        hessian = self._with_own_terms(joint_space(tree, motions, [inertia for _, inertia in terms], arms))
        return joint_forces(tree, motions, [force for force, _ in terms], arms) + self.gradient, hessian

    def minimum(self) -> tuple[Vector, Scalar]:
        """The step to it, and how fast the quadratic falls along that."""
        if all(row == column for row, column in self.hessian):
            return self._by_articulated_bodies()
        gradient, hessian = self.assembled()
        return minimum_by(factorise(dict(hessian)), gradient)

    def _with_own_terms(self, entries: Entries) -> Entries:
        own = dict(self.hessian)
        for place, entry in entries:
            yield place, entry + own.pop(place, 0.0)
        yield from own.items()

    def _by_articulated_bodies(self) -> tuple[Vector, Scalar]:
        """The articulated-body algorithm (Featherstone, 2008, section 7.3), whose work is linear in the joints."""
        model, tree, motions = self.kinematics.model, self.kinematics.tree, self.kinematics.motions
        arms = self.kinematics.arms
        carriers, descent = model.body_weldid[model.body_parentid].tolist(), 0.0
        moving = [body for body, dofs in enumerate(tree.own_dofs) if dofs]
        step, couplings = self.gradient * 0.0, {}
        from_children: dict[int, list[tuple[Vector, Vector]]] = {body: [] for body in (*carriers, *moving)}
        for body in reversed(moving):
            force, inertia = self.body_terms(body)
            for child_force, child_inertia in from_children[body]:
                force, inertia = force + child_force, inertia + child_inertia
            for dof in reversed(tree.own_dofs[body]):
                momentum = inertia @ motions[dof]
                pivot = motions[dof] @ momentum + self.hessian[dof, dof]
                inverse = 1 / maximum(pivot, _LEAST_PIVOT / float(model.dof_invweight0[dof]))
                slope = motions[dof] @ force + self.gradient[dof]
                step[dof], couplings[dof] = -slope * inverse, momentum * inverse
                descent = descent - slope * step[dof]
                force = force + momentum * step[dof]
                inertia = symmetric(inertia - np.outer(momentum, couplings[dof]))
            from_children[carriers[body]].append((force_from(force, arms[body]), inertia_from(inertia, arms[body])))
        accelerations = dict.fromkeys(carriers, AT_REST)
        for body in moving:
            acceleration = motion_at(accelerations[carriers[body]], arms[body])
            for dof in tree.own_dofs[body]:
                step[dof] -= couplings[dof] @ acceleration
                acceleration = acceleration + motions[dof] * step[dof]
            accelerations[body] = acceleration
        return step, descent


def minimum_by(factor: Factor | TiledFactor, gradient: Vector) -> tuple[Vector, Scalar]:
    """`Quadratic.minimum`, from the factor of a whole Hessian."""
    half = factor.solve_transposed(-gradient)
    return factor.solve(half), dot(half, half)
