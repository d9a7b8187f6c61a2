"""MJCF, which MuJoCo reads itself. What is done here is to find its files, and to leave out what is only seen."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, tostring

import mujoco

from rlspark.core.errors import InputError
from rlspark.sim.files.bundle import RobotFiles, RobotSpec
from rlspark.sim.files.documents import check_size, parse, read_bytes

MAX_DOCUMENTS = 256

# The compiler's setting that holds the folder of each element's files.
_FOLDERS = dict.fromkeys(("mesh", "hfield", "skin", "flexcomp"), "meshdir") | {"texture": "texturedir"}


def gather(root: Element, path: Path) -> RobotFiles:
    finder = _Finder()
    finder.add_model(root, path)
    xml = tostring(root, "utf-8")
    assets = {key: tostring(document, "utf-8") for key, document in finder.documents.items()}
    assets |= {key: read_bytes(file) for key, file in finder.files.items() if key.startswith("flexcomp")}
    spec = _parse(RobotFiles(str(path), xml, assets, {}))
    _remove_visuals(spec, set())
    for element in (*spec.meshes, *spec.hfields):
        if element.file:
            assets[element.file] = read_bytes(finder.files[element.file])
    check_size(assets, path)
    return RobotFiles(str(path), xml, assets, {k: str(file) for k, file in finder.files.items() if k not in assets})


def build(files: RobotFiles, visual: bool) -> RobotSpec:
    spec = _parse(files)
    seen = {key: Path(file) for key, file in files.visuals.items() if visual and os.path.isfile(file)}
    if not visual or len(seen) < len(files.visuals):
        _remove_visuals(spec, set(seen))
    spec.assets = files.assets | {key: read_bytes(file) for key, file in seen.items()}
    bodies = spec.bodies[1:]
    if not bodies:
        raise InputError(f"{files.path} has no <body>. Give the file of the robot, or of a scene that includes it.")
    joints = [
        joint for joint in spec.joints if joint.type in (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE)
    ]
    for kind, elements in {"body": bodies, "joint": joints}.items():
        for number, element in enumerate(elements):
            element.name = element.name or f"unnamed_{kind}{number}"
    base = max(spec.worldbody.bodies, key=lambda body: len(body.find_all("joint")))
    couplings = [each for each in spec.equalities if each.type == mujoco.mjtEq.mjEQ_JOINT and each.active]
    return RobotSpec(
        spec=spec,
        base=base.name,
        floats=any(joint.type == mujoco.mjtJoint.mjJNT_FREE for joint in base.joints),
        link_names=tuple(body.name for body in bodies),
        joint_names=tuple(joint.name for joint in joints),
        effort_limits={
            j.name: float(abs(j.actfrcrange).max()) for j in joints if j.actfrclimited and j.actfrcrange.any()
        },
        velocity_limits={},
        mimics={each.name1: each.name2 for each in couplings if each.name2},
        contacts={},
        repairs=(),
    )


class _Finder:
    """Finds the files that a model names, where MuJoCo would, and puts a key in the place of each name."""

    def __init__(self) -> None:
        self.documents: dict[str, Element] = {}
        self.files: dict[str, Path] = {}

    def add_model(self, root: Element, path: Path) -> None:
        elements = list(self._walk(root, path, path.parent))
        settings: dict[str, str] = {}
        for compiler in (element for element, _ in elements if element.tag == "compiler"):
            if (both := compiler.attrib.pop("assetdir", None)) is not None:
                settings |= {"meshdir": both, "texturedir": both}
            settings |= {
                name: compiler.attrib.pop(name)
                for name in ("meshdir", "texturedir", "strippath")
                if name in compiler.attrib
            }
        for element, source in elements:
            if element.tag == "model" and "file" in element.attrib:
                self.add_model(*self._open(element, source, path.parent))
            elif element.tag in _FOLDERS:
                self._add_asset(element, source, path.parent, settings)

    def _walk(self, root: Element, source: Path, home: Path) -> Iterator[tuple[Element, Path]]:
        """Each element with the file that holds it, and those of included files in their place."""
        for element in root.iter():
            yield element, source
            if element.tag == "include":
                yield from self._walk(*self._open(element, source, home), home)

    def _open(self, element: Element, source: Path, home: Path) -> tuple[Element, Path]:
        if len(self.documents) == MAX_DOCUMENTS:
            raise InputError(f"{source} includes itself, or passes the limit of {MAX_DOCUMENTS} included files.")
        name = element.get("file", "").replace("\\", "/")
        file = _first_file(home / name, source.parent / name)
        element.set("file", key := f"{len(self.documents)}-{file.stem}.xml")
        self.documents[key] = parse(read_bytes(file), file)
        return self.documents[key], file

    def _add_asset(self, element: Element, source: Path, home: Path, settings: dict[str, str]) -> None:
        for attribute in [name for name in element.attrib if name.startswith("file")]:
            name = Path(element.attrib[attribute].replace("\\", "/"))
            if settings.get("strippath") == "true":
                name = Path(name.name)
            if attribute == "file":
                element.attrib.setdefault("name", name.stem)
            element.set(attribute, key := f"{element.tag}{len(self.files)}-{name.name}")
            folder = settings.get(_FOLDERS[element.tag], "").replace("\\", "/")
            self.files[key] = _first_file(home / folder / name, source.parent / name)


def _first_file(*places: Path) -> Path:
    return next(filter(os.path.isfile, places), places[0])


@contextmanager
def _refusing(path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"MuJoCo cannot load {path}. {' '.join(str(error).split())}") from None


def _parse(files: RobotFiles) -> Any:
    with _refusing(files.path), mujoco.MjVfs() as vfs:
        for key, content in files.assets.items():
            vfs[key] = content
        return mujoco.MjSpec.from_string(files.xml.decode(), vfs=vfs)


def _remove_visuals(spec: Any, kept: set[str]) -> None:
    """Deletes the textures, skins and meshes that the physics does not use, but for those whose files are `kept`."""
    named = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    named |= {name for sensor in spec.sensors for name in (sensor.objname, sensor.refname) if name}
    meshes = {mesh.name: mesh for mesh in spec.meshes if mesh.file and mesh.file not in kept}
    users = [geom for geom in spec.geoms if geom.meshname in meshes]
    needed = named | {geom.meshname for geom in users if geom.name in named or _is_physical(geom)}
    for geom in users:
        if geom.meshname not in needed:
            spec.delete(geom)
    for name in meshes.keys() - needed:
        spec.delete(meshes[name])
    lost = [texture for texture in spec.textures if {texture.file, *texture.cubefiles} - {""} - kept or not kept]
    names = {texture.name for texture in lost}
    for material in spec.materials:
        material.textures = ["" if name in names else name for name in material.textures]
    for element in (*lost, *(skin for skin in spec.skins if skin.file not in kept)):
        spec.delete(element)


def _is_physical(geom: Any) -> bool:
    """Whether it collides, meets a fluid, or gives its body mass."""
    compiler = geom.compiler
    source = mujoco.mjtInertiaFromGeom(int(compiler.inertiafromgeom))
    infers = source == source.mjINERTIAFROMGEOM_TRUE or (
        source == source.mjINERTIAFROMGEOM_AUTO and not geom.parent.explicitinertial
    )
    first, last = compiler.inertiagrouprange
    weighs = infers and first <= geom.group <= last and (geom.mass > 0 or (geom.mass != 0 and geom.density > 0))
    return bool(geom.contype or geom.conaffinity or geom.fluid_ellipsoid or weighs)
