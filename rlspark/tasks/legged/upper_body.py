"""What a biped has above its legs: the joints that help it to balance, and the links that can strike each other."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from rlspark.sim.outlines import solid_geoms
from rlspark.tasks.legged.legs import Leg, Skeleton
from rlspark.tasks.legged.stance import pitch_joints

# Shares of the robot's mass: a waist carries more than the first, and a shoulder more than the second.
_TORSO, _ARM = 0.2, 0.03


def helping_joints(skeleton: Skeleton, legs: Sequence[Leg]) -> list[int]:
    """Those of the legs and the waist, and the shoulders that swing the arms. Noise on more would slow learning."""
    model, in_legs = skeleton.model, [joint for leg in legs for joint in leg.joints]
    bodies = model.jnt_bodyid[skeleton.joints]
    shares = model.body_subtreemass[bodies] / skeleton.robot.mass
    in_waist = [joint for joint in range(len(bodies)) if shares[joint] > _TORSO and joint not in in_legs]
    shoulders = [
        joint
        for joint, body in enumerate(bodies)
        if set(skeleton.chain(body)) - set(in_waist) == {joint} and shares[joint] > _ARM
    ]
    return sorted({*in_legs, *in_waist, *(joint for joint in shoulders if abs(skeleton.axis(joint)[1]) > 0.7)})


def striking_pairs(skeleton: Skeleton, legs: Sequence[Leg]) -> tuple[tuple[str, str], ...]:
    """The names of the links below one knee with those below the other, and of each hand with the thigh beside it."""
    model, names = skeleton.model, skeleton.robot.link_names
    solid = np.isin(skeleton.links, model.geom_bodyid[solid_geoms(model)])
    chains = {link: skeleton.chain(body) for link, body in enumerate(skeleton.links) if solid[link]}
    in_legs = {joint for leg in legs for joint in leg.joints}
    others = {link: chain for link, chain in chains.items() if len(chain) > 2 and not in_legs & set(chain)}
    hands = [link for link, chain in others.items() if not any(set(chain) < set(each) for each in others.values())]
    shins, pairs = [], list[tuple[int, int]]()
    for leg in legs:
        hip, knee = pitch_joints(skeleton, leg)
        shins.append([link for link, chain in chains.items() if knee in chain])
        thighs = [link for link, chain in chains.items() if hip in chain and knee not in chain]
        is_left = skeleton.foot(leg)[1] > 0
        pairs += product(
            [hand for hand in hands if (skeleton.data.xpos[skeleton.links[hand], 1] > 0) == is_left], thighs
        )
    return tuple((names[first], names[second]) for first, second in [*product(*shins), *pairs])
