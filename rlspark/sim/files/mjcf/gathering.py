"""Bundles an MJCF file with the files that it includes, and the assets that its physics uses."""

import os
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from rlspark.errors import InputError
from rlspark.sim.files.documents import check_size, parse, read_bytes
from rlspark.sim.files.mjcf.building import parse_spec
from rlspark.sim.files.mjcf.visuals import remove_visuals
from rlspark.sim.files.packages import homes_of
from rlspark.sim.files.records import RobotFiles

MAX_INCLUDES = 256

# The compiler's setting that holds the folder of each element's files.
_FOLDERS = dict.fromkeys(("mesh", "hfield", "skin", "flexcomp"), "meshdir") | {"texture": "texturedir"}


def gather(root: Element, path: Path) -> RobotFiles:
    finder = _Finder()
    finder.add_model(root, path)
    xml = tostring(root, "utf-8")
    assets = {key: tostring(document, "utf-8") for key, document in finder.documents.items()}
    # The parser itself reads a flexible body's mesh.
    assets |= {key: read_bytes(file) for key, file in finder.files.items() if key.startswith("flexcomp")}
    spec = parse_spec(xml, assets, str(path))
    remove_visuals(spec, kept=None)
    for asset in (each for each in (*spec.meshes, *spec.hfields) if each.file in finder.files):
        try:
            assets[asset.file] = read_bytes(finder.files[asset.file])
        except InputError as error:
            raise InputError(f"{path} needs {asset.name} for its contacts or its mass. {error}") from None
        check_size(assets, path)
    visuals = {key: str(file) for key, file in finder.files.items() if key not in assets}
    return RobotFiles(str(path), xml, assets, visuals)


class _Finder:
    """Finds the files that a model names, where MuJoCo would, and puts a key in the place of each name."""

    def __init__(self) -> None:
        self.documents: dict[str, Element] = {}
        self.files: dict[str, Path] = {}

    def add_model(self, root: Element, path: Path) -> None:
        elements = list(self._walk(root, path, path))
        settings = _take_path_settings([element for element, _ in elements if element.tag == "compiler"])
        for element, source in elements:
            _refuse_nan(element, source)
            if element.tag == "model" and "file" in element.attrib:
                self.add_model(*self._open(element, source, path))
            elif element.tag in _FOLDERS:
                self._add_asset(element, source, path, settings)

    def _walk(self, root: Element, source: Path, model: Path) -> Iterator[tuple[Element, Path]]:
        """Each element with the file that holds it, and those of included files in their place."""
        for element in root.iter():
            yield element, source
            if element.tag == "include":
                yield from self._walk(*self._open(element, source, model), model)

    def _open(self, element: Element, source: Path, model: Path) -> tuple[Element, Path]:
        if len(self.documents) == MAX_INCLUDES:
            raise InputError(f"{source} includes itself, or passes the limit of {MAX_INCLUDES} included files.")
        file = _find(element.get("file", ""), "", source, model)
        element.set("file", key := f"{len(self.documents)}-{file.stem}.xml")
        self.documents[key] = parse(read_bytes(file), file)
        return self.documents[key], file

    def _add_asset(self, element: Element, source: Path, model: Path, settings: dict[str, str]) -> None:
        for attribute in [name for name, value in element.items() if name.startswith("file") and value]:
            name = element.attrib[attribute].replace("\\", "/")
            if settings.get("strippath") == "true":
                name = os.path.basename(name)
            file = _find(name, settings.get(_FOLDERS[element.tag], ""), source, model)
            if attribute == "file":
                element.attrib.setdefault("name", file.stem)
            element.set(attribute, key := f"{element.tag}{len(self.files)}-{file.name}")
            self.files[key] = file


def _take_path_settings(compilers: list[Element]) -> dict[str, str]:
    """Removes them too, since a key is in no folder."""
    settings: dict[str, str] = {}
    for compiler in compilers:
        if "assetdir" in compiler.attrib:
            settings |= dict.fromkeys(("meshdir", "texturedir"), compiler.attrib.pop("assetdir"))
        for name in compiler.attrib.keys() & {"meshdir", "texturedir", "strippath"}:
            settings[name] = compiler.attrib.pop(name)
    return settings


def _find(name: str, subfolder: str, source: Path, model: Path) -> Path:
    """From the model's own file, or else from the included file that holds the name."""
    name, subfolder = name.replace("\\", "/"), subfolder.replace("\\", "/")
    places = [home / subfolder / name for home in homes_of(model)]
    if source != model:
        places += [home / folder / name for home in homes_of(source) for folder in ("", subfolder)]
    return next(filter(os.path.isfile, places), places[0])


def _refuse_nan(element: Element, source: Path) -> None:
    """MuJoCo refuses other text in the place of a number, and only warns of this."""
    for name, value in element.items():
        if {"nan", "-nan"} & set(value.lower().split()) and name != "name":
            raise InputError(f'{source} has <{element.tag} {name}="{value}">. Write a number in the place of NaN.')
