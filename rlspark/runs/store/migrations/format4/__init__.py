"""From format 3 to format 4."""

from pkgutil import resolve_name

from rlspark.envs.simulator import Simulator
from rlspark.runs.store.migrations.format4 import episodes, learners, settings
from rlspark.runs.store.migrations.step import Manifest

_LAZY_STATES = "rlspark.deeprm.migrations.states:type_state"


def manifest(manifest: Manifest) -> Manifest:
    return settings.update_manifest(manifest)


def state(state: object, manifest: Manifest, env: Simulator) -> object:
    state = resolve_name(_LAZY_STATES)(state, manifest)
    return learners.type_learners(episodes.type_collectors(state, manifest, env))
