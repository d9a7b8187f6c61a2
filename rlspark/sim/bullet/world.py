"""One PyBullet client that holds a description's scene."""

import math
from collections.abc import Callable
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from rlspark.sim.bullet.client import Body, import_pybullet, silenced
from rlspark.sim.bullet.forces import JointForces
from rlspark.sim.bullet.loading import load, write_rotors, write_tree
from rlspark.sim.bullet.parts import Part, Placement, trees
from rlspark.sim.bullet.surfaces import Surfaces
from rlspark.sim.bullet.translation import gears, scene
from rlspark.sim.description import BALL, Description
from rlspark.sim.simulation import Array

Setup = Callable[[int, int], object]

_ANY_FORCE = 1e30
_SWEEPS_FOR_RATIO = 4


class Place(NamedTuple):
    """PyBullet's link of a part, which is -1 for a base."""

    tree: int
    link: int
    part: Part


class Blueprint:
    """What all the worlds of a description share. Its files last until `close`.

    Attributes:
        bodies: The main part of each of the description's bodies.
        joints: The part of each of its joints, but for free ones.
        geared: Which of the hinges and slides have armature.
    """

    def __init__(self, description: Description, solver_iterations: int, visual: bool = False) -> None:
        self.description, self.model = description, description.model
        self.surfaces, self.forces = Surfaces(description), JointForces(description)
        # A sweep passes on only a link's share of what stops it to the link's armature.
        ratio = (self.forces.armatures / self.forces.bare_inertias).max(initial=0)
        sweeps = max(solver_iterations, math.ceil(_SWEEPS_FOR_RATIO * ratio))
        self.scene = scene(description, self.surfaces, self.forces.pieces, sweeps)
        self.trees = trees(description, self.surfaces)
        self.places = [
            Place(tree, number - 1, part) for tree, parts in enumerate(self.trees) for number, part in enumerate(parts)
        ]
        self.bodies = {place.part.body: place for place in self.places if place.part.is_main}
        self.joints = {place.part.joint: place for place in self.places if place.part.joint is not None}
        self.geared = np.flatnonzero(self.forces.armatures)
        self._folder = TemporaryDirectory(prefix="rlspark-")
        for tree, parts in enumerate(self.trees):
            write_tree(self.model, parts, self.path(tree), visual)
        write_rotors(self.forces.armatures[self.geared], self.path("rotors"))

    def path(self, name: int | str) -> Path:
        return Path(self._folder.name, f"{name}.urdf")

    def close(self) -> None:
        self._folder.cleanup()


class World:
    """The floor is body 0 and the robot body 1. Everything is at its start when `setup` is called.

    Attributes:
        bodies: One for each of the blueprint's trees.
        rotors: The body that stands for the armature, if there is any.
    """

    def __init__(self, blueprint: Blueprint, setup: Setup | None) -> None:
        self._blueprint, self._pybullet = blueprint, import_pybullet()
        with silenced():
            self.client = self._pybullet.connect(self._pybullet.DIRECT)
        try:
            self._build()
            self.place(blueprint.description.start_qpos, np.zeros(blueprint.model.nv))
            if setup is not None:
                setup(self.client, self.bodies[0].number)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._pybullet.disconnect(self.client)

    def place(self, qpos: Array, qvel: Array) -> None:
        """From the description's coordinates."""
        blueprint, model = self._blueprint, self._blueprint.model
        for body, (base, *_) in zip(self.bodies, blueprint.trees, strict=True):
            frame, linear, angular = base.origin, np.zeros(3), np.zeros(3)
            if base.mass:
                pose = qpos[model.jnt_qposadr[model.body_jntadr[base.body]] :][:7]
                frame = Placement.of(pose[:3], pose[3:] / np.linalg.norm(pose[3:]))
                linear, angular = qvel[model.body_dofadr[base.body] :][:6].reshape(2, 3)
                angular = frame.rotation @ angular
            centre = frame.then(base.inertial)
            body.resetBasePositionAndOrientation(centre.position, centre.quaternion)
            linear = linear + np.cross(angular, centre.position - frame.position)
            body.resetBaseVelocity(linear.tolist(), angular.tolist())
        for joint, (tree, link, _) in blueprint.joints.items():
            positions, speeds = qpos[model.jnt_qposadr[joint] :], qvel[model.jnt_dofadr[joint] :]
            if model.jnt_type[joint] == BALL:
                self.bodies[tree].resetJointStateMultiDof(link, positions[[1, 2, 3, 0]].tolist(), speeds[:3].tolist())
            else:
                self.bodies[tree].resetJointState(link, positions[0], speeds[0])
        if self.rotors:
            for rotor, speed in enumerate(qvel[model.jnt_dofadr[blueprint.forces.joints[blueprint.geared]]]):
                self.rotors.resetJointState(rotor, 0, speed)

    def _build(self) -> None:
        pybullet, blueprint, settings = self._pybullet, self._blueprint, self._blueprint.scene
        on = {"physicsClientId": self.client}
        pybullet.setGravity(*settings.gravity, **on)
        pybullet.setPhysicsEngineParameter(
            fixedTimeStep=settings.substep_seconds,
            numSolverIterations=settings.solver_sweeps,
            erp=settings.joint_erp,
            contactERP=settings.contact_erp,
            deterministicOverlappingPairs=1,
            **on,
        )
        plane = pybullet.createCollisionShape(pybullet.GEOM_PLANE, **on)
        self.floor = Body(self.client, pybullet.createMultiBody(0, plane, -1, (0, 0, settings.floor_height), **on))
        self.floor.changeDynamics(-1, lateralFriction=settings.floor_friction)
        self._add_trees()
        self.rotors = self._add_rotors() if blueprint.geared.size else None
        for gear in gears(blueprint.model):
            follower, leader = blueprint.joints[gear.follower], blueprint.joints[gear.leader]
            body = self.bodies[follower.tree]
            self._gear(body, follower.link, body, leader.link, gear.ratio, relativePositionTarget=gear.offset, erp=1)

    def _add_trees(self) -> None:
        blueprint, surfaces = self._blueprint, self._blueprint.surfaces
        solids = [place for place in blueprint.places if place.part.geoms]
        hits = {(a, b): surfaces.hit(a.part.geoms[0], b.part.geoms[0]) for a, b in combinations(solids, 2)}
        self_colliding = {a.tree for (a, b), hit in hits.items() if hit and a.tree == b.tree}
        self.bodies = [
            load(self.client, blueprint.path(tree), not parts[0].mass, tree in self_colliding)
            for tree, parts in enumerate(blueprint.trees)
        ]
        for (a, b), hit in hits.items():
            if not hit and (a.tree != b.tree or a.tree in self_colliding):
                self.bodies[a.tree].setCollisionFilterPair(self.bodies[b.tree].number, a.link, b.link, False)
        for tree, link, part in solids:
            body, surface = self.bodies[tree], part.surface
            if not surfaces.hit(part.geoms[0], surfaces.floor):
                body.setCollisionFilterPair(self.floor.number, link, -1, False)
            body.changeDynamics(
                link,
                lateralFriction=surface.friction,
                spinningFriction=surface.spinning_friction,
                rollingFriction=surface.rolling_friction,
                restitution=surface.restitution,
            )
            if surface.softness:
                body.changeDynamics(link, contactStiffness=surface.softness[0], contactDamping=surface.softness[1])

    def _add_rotors(self) -> Body:
        blueprint = self._blueprint
        rotors = load(self.client, blueprint.path("rotors"), is_fixed=True)
        # The rails run along x, which is turned across gravity.
        axes = np.linalg.svd([blueprint.scene.gravity])[2][::-1].T
        rotors.resetBasePositionAndOrientation((0, 0, 0), Placement(rotation=axes * np.linalg.det(axes)).quaternion)
        for rotor, joint in enumerate(blueprint.forces.joints[blueprint.geared]):
            tree, link, _ = blueprint.joints[joint]
            self._gear(self.bodies[tree], link, rotors, rotor, 1)
        return rotors

    def _gear(self, body: Body, link: int, leader: Body, leader_link: int, ratio: float, **settings: float) -> None:
        zero = (0, 0, 0)
        gear = body.createConstraint(link, leader.number, leader_link, self._pybullet.JOINT_GEAR, (1, 0, 0), zero, zero)
        self._pybullet.changeConstraint(
            gear, gearRatio=-ratio, maxForce=_ANY_FORCE, physicsClientId=self.client, **settings
        )
