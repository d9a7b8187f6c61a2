"""What changes in a run of SAC."""

from typing import NamedTuple

from rlspark.envs.simulator import Simulator
from rlspark.learn.networks import Architecture, Groups, Observer
from rlspark.learn.returns import ReturnStatistics
from rlspark.learn.sac.ring import Ring
from rlspark.learn.sac.update import Learned
from rlspark.policy.normaliser import Normaliser
from rlspark.policy.parameters import Array
from rlspark.rollout.state import CollectorState
from rlspark.storage.states import stored_as


@stored_as("sac")
class SACState(NamedTuple):
    """Everything that changes in a run.

    Attributes:
        log_std: The log of the noise with which the workers collect: the actor's mean over its latest minibatches.
        first_noise: Where the floor under that noise starts. It is 0 for an actor that was trained before.
        episodes: The number of each world's running episode, as in the replay buffer.
    """

    env: Simulator
    seed: int
    round: int
    architecture: Architecture
    normalisers: Groups[Normaliser]
    learned: Learned
    log_std: Array
    first_noise: float
    returns: ReturnStatistics
    replay: Ring
    episodes: Array
    collector: CollectorState

    @property
    def observer(self) -> Observer:
        return Observer(self.architecture.layouts(self.env), self.normalisers)
