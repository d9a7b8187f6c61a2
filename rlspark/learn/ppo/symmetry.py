"""A loss that asks for the mirrored action in the mirrored situation (Yu, Turk and Liu, 2018)."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn.arrays import Figures, stop_gradient
from rlspark.learn.forward import Forward
from rlspark.learn.networks import Observer, observe
from rlspark.learn.ppo.batch import Batch, Rates
from rlspark.learn.ppo.state import PPOState
from rlspark.policy.network import Network
from rlspark.policy.observations import Observations
from rlspark.policy.parameters import Array, Parameters
from rlspark.rollout.experience import Experience
from rlspark.tasks.controller import Symmetry, find_symmetry
from rlspark.tasks.mirror import Mirror
from rlspark.tasks.sensors import SENSED

_MIRRORED = "mirrored"


@dataclass(frozen=True)
class SymmetryLoss:
    """Only the mirrored side learns, so a good action teaches its image and is not pulled towards it."""

    actor: Forward
    actions: Mirror
    weight: float

    def __call__(self, parameters: Parameters, batch: Batch, rates: Rates) -> tuple[Array, Figures]:
        outputs = stop_gradient(self.actor(parameters, batch.observations.actor))
        xp = outputs.__array_namespace__()
        matrix = self.actions(np.eye(len(self.actions.order), dtype=np.float32))
        gaps = self.actor(parameters, batch.extras[_MIRRORED]) - outputs @ matrix
        errors = xp.mean(gaps * gaps, axis=-1)
        return self.weight * errors, {"asymmetry": errors}


def loss_term(state: PPOState, actor: Forward, weight: float) -> SymmetryLoss:
    return SymmetryLoss(actor, mirrors(state.env, state.observer.layouts.actor, actor.network).actions, weight)


def with_mirror_images(state: PPOState, batch_of: Callable[[Experience], Batch]) -> Callable[[Experience], Batch]:
    return partial(_mirrored_batch, batch_of, state.observer, _symmetry_of(state.env).observation)


def mirrors(env: Simulator, seen: Observations, network: Network) -> Symmetry:
    """Raises `InputError` unless the mirror image of all that the actor gets is known."""
    symmetry = _symmetry_of(env)
    if [(part.path, part.size) for part in seen.parts] != [((SENSED,), len(symmetry.observation.order))]:
        raise InputError(
            f'symmetry can mirror only what the sensors read. Set actor_obs=["{SENSED}"] and let no wrapper change '
            "that key, or set symmetry=0."
        )
    if network.initial_memory().size:
        raise InputError("symmetry cannot mirror a network's memory. Give the sensors a history, or set symmetry=0.")
    return symmetry


def _mirrored_batch(
    batch_of: Callable[[Experience], Batch], observer: Observer, mirror: Mirror, experience: Experience
) -> Batch:
    """The raw readings are mirrored, because the normaliser's statistics differ from side to side."""
    batch, layout = batch_of(experience), observer.layouts.actor
    [part] = layout.parts
    images = np.empty(experience.rewards.size, layout.dtype)
    images[part.name] = mirror(experience.observations[part.name][:-1]).reshape(len(images), -1)
    return batch._replace(extras=batch.extras | {_MIRRORED: observe(layout, observer.normalisers.actor, images)})


@lru_cache(maxsize=8)
def _symmetry_of(env: Simulator) -> Symmetry:
    if env.task is None:
        raise InputError(f"symmetry needs a RobotTask with sensors, and {env.name} is none. Set symmetry=0.")
    with closing(env.make()) as live:
        try:
            return find_symmetry(live.get_wrapper_attr("task"))
        except InputError as error:
            raise InputError(f"{error} To train without a mirror, set symmetry=0.") from None
