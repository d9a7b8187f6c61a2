"""What MLflow is sent: names that it accepts, settings without the user's text, and a model that needs no install."""

import dataclasses
import hashlib
import os
import re
import shutil
import tempfile
import typing
import zipfile
from collections.abc import Iterable, Iterator
from importlib import metadata, resources
from pathlib import Path

from rlspark.learn.registry import ALGORITHMS, built_in
from rlspark.policy.archive import unpack
from rlspark.policy.files import POLICY_FILE
from rlspark.policy.network import NETWORKS
from rlspark.runs.reports.mlflow_model import CODE_ARCHIVE
from rlspark.runs.store.manifest import Manifest, environment_name, setting_label
from rlspark.runtime.package import source_files
from rlspark.storage.json_values import as_text
from rlspark.storage.secrets import names_a_secret

TEXT_VARIABLE = "RLSPARK_MLFLOW_TEXT"
"""Names the settings whose text may be sent, with commas between them."""

MAX_NAME_LENGTH = 250
_MAX_VALUE_LENGTH = 6000
_PLAIN_SEGMENT = re.compile(r"\w([\w. -]*\w)?")
_LOADER = "rlspark_model"


class Names:
    """Gives different names different ones in MLflow, and leaves a name as it is where every store can hold it.

    A store may keep a name as a path, or ignore case. The result depends on the order, so a resume keeps the order.
    """

    def __init__(self) -> None:
        self._given: dict[str, str] = {}
        self._files: set[str] = set()
        self._folders: set[str] = set()

    def __getitem__(self, name: str) -> str:
        self.reserve([name])
        return self._given[name]

    def reserve(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._given:
                self._given[name] = name if self._claim(name) else _with_digest(name)

    def _claim(self, name: str) -> bool:
        if not all(map(_PLAIN_SEGMENT.fullmatch, name.split("/"))) or len(name.encode()) > MAX_NAME_LENGTH:
            return False
        file = name.casefold()
        folders = {file[: slash.start()] for slash in re.finditer("/", file)}
        if file in self._files or file in self._folders or folders & self._files:
            return False
        self._files.add(file)
        self._folders |= folders
        return True


def _with_digest(name: str) -> str:
    readable = re.sub(r"\W+", "_", name)[:60]
    return f"{readable}-{hashlib.sha256(name.encode(errors='backslashreplace')).hexdigest()[:8]}"


def parameters_of(manifest: Manifest, algorithm: object) -> dict[str, str]:
    """The run's settings as text. A server has more readers than a run folder, and any text may hold a secret."""
    environment, settings = manifest["environment"], manifest["algorithm"]["settings"]
    values = {f"env.{name}": data for name, data in environment["kwargs"].items()}
    values |= {"the setting engine" if name == "engine" else setting_label(name): settings[name] for name in settings}
    asked = os.environ.get(TEXT_VARIABLE, "").replace(",", " ").split()
    choices = _choices_in([type(algorithm), *filter(None, map(built_in, ALGORITHMS))])
    parameters = {
        "environment": environment_name(environment["name"]),
        "algorithm": manifest["algorithm"]["name"],
        "seed": str(manifest["seed"]),
        "engine": manifest["engine"],
    }
    for name, data in values.items():
        if names_a_secret(name) and not isinstance(data, bool | float | None):
            parameters[name] = "<a secret>"
        else:
            parameters[name] = (as_text(data) if name in asked else _without_text(data, choices))[:_MAX_VALUE_LENGTH]
    return parameters


def _choices_in(algorithms: list[type]) -> set[str]:
    """The words that code offers as the values of settings. These are no user's text."""

    def literals(kinds: Iterable[object]) -> Iterator[str]:
        for kind in kinds:
            arguments = typing.get_args(kind)
            yield from map(str, arguments) if typing.get_origin(kind) is typing.Literal else literals(arguments)

    fields = [field for each in algorithms if dataclasses.is_dataclass(each) for field in dataclasses.fields(each)]
    return {*literals(field.type for field in fields), *NETWORKS, *(each.__name__ for each in algorithms)}


def _without_text(data: object, choices: set[str]) -> str:
    """`as_text` of an encoded value, with a placeholder for each text. A dict's keys are text too."""
    match data:
        case None | bool() | int() | float():
            return as_text(data)
        case str():
            return as_text(data) if data in choices else "<text>"
        case {"$float": text}:
            return str(float(text))
        case {"$loose": inner} | {"$array": inner}:
            return _without_text(inner, choices)
        case {"$tuple": items} | [*items]:
            return f"[{', '.join(_without_text(item, choices) for item in items)}]"
        case {"kind": kind, "parts": parts, "$withheld": _} if kind != "function":
            return f"{kind}({', '.join(f'{name}={_without_text(part, choices)}' for name, part in parts.items())})"
        case {"$withheld": _}:
            return "<withheld>"
    return "<dict>"


def save_model(folder: Path, policy: bytes) -> None:
    """rlspark is on no package index, so the model holds its source, and asks only for what the policy imports."""
    from mlflow import pyfunc

    is_own_network = unpack(policy)[0]["kind"] == "exported"
    packages = ["numpy", *(["jax", "flatbuffers", "cloudpickle"] if is_own_network else [])]
    with tempfile.TemporaryDirectory() as scratch:
        file, loader, code, saved = (Path(scratch, name) for name in (POLICY_FILE, f"{_LOADER}.py", CODE_ARCHIVE, "m"))
        file.write_bytes(policy)
        loader.write_bytes(resources.files(__package__).joinpath("mlflow_model.py").read_bytes())
        with zipfile.ZipFile(code, "w", zipfile.ZIP_DEFLATED) as archive:
            for path, content in source_files():
                archive.writestr(path, content)
        needs = [f"{name}=={metadata.version(name)}" for name in packages]
        pyfunc.save_model(saved, _LOADER, str(file), [str(loader), str(code)], pip_requirements=needs)
        # MLflow adds these from the working directory, and they may name private indexes with their logins.
        shutil.copytree(saved, folder, ignore=shutil.ignore_patterns("uv.lock", "pyproject.toml", ".python-version"))
