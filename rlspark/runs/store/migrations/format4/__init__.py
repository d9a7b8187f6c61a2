"""From format 3 to format 4."""

from rlspark.envs.simulator import Simulator
from rlspark.runs.store.migrations.format4 import episodes, learners
from rlspark.runs.store.migrations.step import Manifest


def manifest(manifest: Manifest) -> Manifest:
    return manifest


def state(state: object, manifest: Manifest, env: Simulator) -> object:
    return learners.type_learners(episodes.type_collectors(state, manifest, env))
