"""A stored run's environment: building it again, and noticing that its robot or its task has been edited."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from typing import Any

from rlspark.envs import trust
from rlspark.envs.description import recorded_files
from rlspark.envs.simulator import Simulator
from rlspark.envs.world import Stepping
from rlspark.errors import InputError
from rlspark.policy.files import policy_from_bytes
from rlspark.runs.store.folder import POLICY, RunFolder
from rlspark.runs.store.manifest import Manifest, environment_name
from rlspark.storage.changes import NOT_SET, changes
from rlspark.storage.json_values import decode_each, encode

log = logging.getLogger(__name__)


def rebuild_environment(manifest: Manifest, overrides: Mapping[str, object]) -> Simulator:
    """The run's environment, with `overrides` on top of the recorded arguments."""
    env = with_recorded_robots(from_description(manifest["environment"], overrides), manifest)
    stepping = stepping_of(manifest["options"])
    return env.with_stepping(**vars(stepping) | {"isolate": stepping.isolate or stepping.wants_isolation or None})


def from_description(recorded: Manifest, overrides: Mapping[str, object]) -> Simulator:
    source = recorded["source"]
    if source and ".py:" in recorded["name"] and not os.path.exists(source.rpartition(":")[0]):
        source = recorded["name"]  # on another machine, the path as it was typed may still hold
    return Simulator.from_description({**recorded, "source": source}, overrides)


def stepping_of(options: Mapping[str, Any]) -> Stepping:
    chosen = {field.name: options[field.name] for field in fields(Stepping) if field.name in options}
    chosen["log_info"] = tuple(options.get("log_info", ()))
    return Stepping(**chosen)


def is_named(env: Simulator, recorded: Manifest) -> bool:
    """Whether `env` is the recorded environment. A program names by `make` what a command names `robot.py:make`."""
    names = {environment_name(name) for name in (env.name, recorded["name"])}
    return len(names) == 1 or names in ({name, name.rpartition(":")[2]} for name in names)


def with_recorded_arguments(env: Simulator, recorded: Manifest) -> Simulator:
    """`env` with the arguments that it leaves out, if it is the recorded environment."""
    if not is_named(env, recorded):
        return env
    arguments = decode_each(recorded["kwargs"])
    missing = {name: value for name, value in arguments.items() if name not in env.kwargs}
    trust.check_arguments(missing)
    return env.with_files(recorded_files(recorded, missing.values())).with_kwargs(**missing)


def with_recorded_robots(env: Simulator, manifest: Manifest) -> Simulator:
    """`env` with the run's defaults for a robot, and in the run's simulator unless it has chosen one."""
    env = env.with_robot_defaults(manifest.get("robot_defaults"))
    return env.in_simulator(None if env.robot_simulator else manifest["simulator"], if_task=True)


def describe_task(env: Simulator) -> Manifest:
    """The entries of run.json for a task's simulator, robot and layout."""
    defaults = {"robot_defaults": dict(env.robot_defaults)} if env.robot_defaults else {}
    return {"simulator": env.task and env.task.simulator, "task": env.task and encode(env.task.record)} | defaults


def edits(manifest: Manifest, env: Simulator) -> list[str]:
    """In words, how the robot and the task's layout differ from what the run recorded."""
    before = manifest["task"] or {}
    now = (describe_task(env)["task"] or {}) if before else {}
    return [
        "the robot's files have been edited" if key == "robot file" else str(change)
        for key in before
        for change in changes(key, before[key], now.get(key, NOT_SET))
    ]


def on_robot(found: list[str]) -> list[str]:
    """Those edits that change what a policy's inputs and outputs mean."""
    return [edit for edit in found if edit.startswith(("the robot", "robot"))]


def require_same_spaces(folder: RunFolder, manifest: Manifest, env: Simulator) -> None:
    """For a run with no record of its robot, only the policy shows that the robot has other joints or links."""
    if manifest["task"] or not env.task:
        return
    try:
        policy = policy_from_bytes(folder.read(POLICY) or b"", POLICY)
    except InputError:  # it is only a copy, which the resume writes again
        return
    try:
        policy.check(env.observations, env.actions, env.name)
    except InputError as error:
        raise InputError(
            f"Cannot resume {folder.name}, because it was trained on another robot or task. {error} "
            "See how the file is read with `rlspark check-robot`, and edit it or the task, or train in a new folder."
        ) from None


def environment_to_play(manifest: Manifest, overrides: Mapping[str, object], simulator: str | None = None) -> Simulator:
    """The run's environment, for a caller that has named none and so expects the robot that was trained."""
    env = rebuild_environment(manifest, overrides).in_simulator(simulator)
    found = edits(manifest, env)
    if not overrides and (refused := on_robot(found)):
        raise InputError(
            f"Since the run was trained, {'; '.join(refused)}. Change that back, or play the robot as it is with "
            f"--env {manifest['environment']['source']} (in Python, pass the task as env)."
        )
    _warn_of(found)
    return env


def as_trained(env: Simulator, manifest: Manifest) -> Simulator:
    """An environment that the caller has named, in the run's simulator if it is the run's and has chosen none."""
    if not is_named(env, manifest["environment"]):
        return env
    env = with_recorded_robots(env, manifest)
    with suppress(InputError):  # it may be fit to play and not to train in, or get its arguments from a grid
        _warn_of(edits(manifest, env))
    return env


def _warn_of(found: list[str]) -> None:
    if found:
        log.warning("This is not quite the task that the run trained on: %s.", "; ".join(found))
