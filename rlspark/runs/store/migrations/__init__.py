"""Brings what an earlier version stored up to today's format.

To change what run.json or an algorithm's state holds, append a `Migration`. That also raises the format's number.
"""

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.runs.store.migrations import format2, format3, format4
from rlspark.runs.store.migrations.step import Manifest as Manifest
from rlspark.runs.store.migrations.step import Migration as Migration

# The first leads from format 1 to format 2.
MIGRATIONS = [
    Migration(format2.pin_defaults, format2.adopt_collector),
    Migration(format3.pin_simulator),
    Migration(format4.manifest, format4.state),
]


def current_format() -> int:
    return len(MIGRATIONS) + 1


def migrate_manifest(manifest: Manifest, source: str) -> Manifest:
    for migration in _steps_from(manifest["format"], source):
        manifest = migration.manifest(manifest)
    return {**manifest, "format": current_format()}


def migrate_state(state: object, found: int, manifest: Manifest, env: Simulator, source: str) -> object:
    for migration in _steps_from(found, source):
        state = migration.state(state, manifest, env)
    return state


def require_readable(found: int, source: str) -> None:
    if found > current_format():
        raise InputError(
            f"{source} has format {found}, newer than the {current_format()} that this version reads. Upgrade rlspark."
        )


def _steps_from(found: int, source: str) -> list[Migration]:
    require_readable(found, source)
    return MIGRATIONS[max(found, 1) - 1 :]
