"""Refuses a resume that would train something else than the stored run did."""

import logging
from collections.abc import Iterable
from contextlib import closing, suppress

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn.protocol import AnyAlgorithm
from rlspark.runs.settings import defaults_of, settings_of
from rlspark.runs.store.environment import is_named
from rlspark.runs.store.manifest import Manifest, encode_settings, setting_label
from rlspark.runs.store.migrations.format3 import is_only_masked_otherwise
from rlspark.settings import Layer
from rlspark.storage.changes import NOT_SET, Change, changes, changes_by_name

log = logging.getLogger(__name__)


def refuse(folder: str, differences: Iterable[Change | str]) -> None:
    """Raises `InputError` that names them all, unless each is harmless."""
    refused = []
    for each in differences:
        if isinstance(each, str) or not (each.is_harmless or is_only_masked_otherwise(each)):
            refused.append(str(each))
        elif each.is_harmless:
            log.warning("Since the run was saved, %s. Start a new folder if that matters to training.", each)
    if refused:
        raise InputError(
            f"Cannot resume {folder} with other settings: {'; '.join(dict.fromkeys(refused))}. "
            "Change them back, or start a new folder from these weights with --init-from (init_from=)."
        )


def algorithm_changes(name: str, stored: Layer, algorithm: AnyAlgorithm) -> list[Change | str]:
    """A setting that is newer than the run counts as having had its default, and one that is gone is passed over."""
    if name != type(algorithm).__name__:
        return [f"algorithm was {name} and is now {type(algorithm).__name__}"]
    now = encode_settings(settings_of(algorithm))
    before = now | encode_settings(defaults_of(algorithm)) | dict(stored)
    names = {key: setting_label(key) for key in now}
    return [*changes_by_name({names[key]: before[key] for key in names}, {names[key]: now[key] for key in names})]


def environment_changes(before: Manifest, env: Simulator, now: Manifest) -> list[Change | str]:
    """Between two descriptions, of which `now` is that of `env`."""
    if not is_named(env, before):
        return [f"environment was {before['name']} and is now {now['name']}"]
    found = _changed_values(before, now)
    by_itself = _changed_values(now, _described_after_use(env)) if found else []
    return [_judged(change, by_itself) for change in found]


def _changed_values(before: Manifest, now: Manifest) -> list[Change]:
    found = changes_by_name(*({f"env.{name}": data for name, data in each["kwargs"].items()} for each in (before, now)))
    if "factory" in before and "factory" in now:
        found += changes("environment", before["factory"], now["factory"], captured=True)
    return found


def _judged(change: Change, by_itself: list[Change]) -> Change | str:
    """What the environment changes as it is built and stepped, such as a tally, says nothing of the caller."""
    if any(change.is_part_of(each) or each.is_part_of(change) for each in by_itself):
        return change._replace(is_harmless=True)
    is_missing_argument = change.now is NOT_SET and change.name.rpartition(".")[0] == "env"
    return f"the run does not record {change.name}, so give it again" if is_missing_argument else change


def _described_after_use(env: Simulator) -> Manifest:
    with suppress(Exception), closing(env.make_world()) as world:  # the refusal or the trial says what is wrong
        world.reset(0)
        world.step(world.env.action_space.sample())
    return env.describe()
