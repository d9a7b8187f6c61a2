"""An environment as JSON data, as in run.json, and back."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlspark.envs import own_code, sources, trust
from rlspark.envs.capture import Capture, capture
from rlspark.errors import InputError
from rlspark.runtime.bundle import Bundle, File
from rlspark.sim.files import paths_among, plain_from_disk, read_from_disk
from rlspark.sim.scene.objects import MESH_SUFFIXES
from rlspark.storage.json_values import decode_each, encode

# Those of meshes, height maps and clips, which name no further files.
_PLAIN_SUFFIXES = (*MESH_SUFFIXES, ".png", ".npy", ".npz", ".csv", ".tsv", ".txt")


def describe(env: Capture) -> dict[str, Any]:
    """`name`, `kwargs` and `factory` identify the environment. `source`, `registered` and `files` only locate it."""
    description = dict(encode({"name": env.name, "kwargs": env.live.kwargs, "source": env.reference}))
    if env.spec is None:
        factory = encode(env.live.creator)
        if "parts" in factory:
            description["factory"] = factory
    elif not env.spec.additional_wrappers:  # another program may lack the call that registered it
        entry = env.spec.entry_point
        if entry_point := entry if isinstance(entry, str) else sources.reference_to(entry):
            defaults = {**env.spec.kwargs, "max_episode_steps": env.spec.max_episode_steps}
            description["registered"] = encode({"source": entry_point, "kwargs": defaults})
    # Last, because this builds the environment, which may change what its arguments and its factory hold.
    places = {name: file.path for name, file in env.bundle.files.items() if _is_in_working_directory(name, file)}
    return description | ({"files": encode(places)} if places else {})


def _is_in_working_directory(name: str, file: File) -> bool:
    return not os.path.isabs(os.path.expanduser(name)) and not own_code.is_installed(Path(file.path))


def recorded_files(description: Mapping[str, Any], names: Iterable[object]) -> dict[str, File]:
    """The files among `names`, read from where their paths led when the environment was described.

    One that is gone from there is left to the working directory.
    """
    places = decode_each(description.get("files", {}))
    files = {}
    for name in places.keys() & paths_among(names):
        with suppress(InputError):
            read = plain_from_disk if name.lower().endswith(_PLAIN_SUFFIXES) else read_from_disk
            files[name] = read(str(places[name]))
    return files


def rebuild(description: Mapping[str, Any], overrides: Mapping[str, object]) -> Capture:
    """Raises `InputError` if the description lacks something, or names what `trust` refuses."""
    name = description["name"]
    kwargs = {**decode_each(description["kwargs"]), **overrides}
    if withheld := [key for key in description["kwargs"] if key not in kwargs]:
        raise InputError(
            f"Cannot rebuild the environment {name}: its argument {withheld[0]} was not recorded. "
            f"Give it again with --env-arg {withheld[0]}=VALUE, or through env= in Python."
        )
    try:
        trust.check_arguments([value for key, value in kwargs.items() if key not in overrides])
        # A path that is given anew starts at today's working directory.
        files = recorded_files(description, description.get("files", {}).keys() - paths_among(overrides.values()))
        with Bundle(files=files).open():
            source, defaults = _trusted_source(description)
    except InputError as error:
        raise InputError(
            f"Cannot rebuild the environment {name}. {error} Name the environment yourself: "
            "with --env file.py:factory, as ENV of `rlspark train`, or as env in Python."
        ) from None
    return capture(name, source, {**defaults, **kwargs}).with_files(files)


def _trusted_source(description: Mapping[str, Any]) -> tuple[sources.Source, dict[str, object]]:
    """The code, and the defaults of its arguments if it stands in for an id that this program has not registered."""
    if description["source"] is None:
        raise InputError("Its code exists only in the program that defined it.")
    try:
        return trust.resolve(description["source"]), {}
    except InputError:
        registered = decode_each(dict(description)).get("registered")
        if not registered:
            raise
        trust.check_arguments(registered["kwargs"])
        return trust.resolve(registered["source"]), registered["kwargs"]
