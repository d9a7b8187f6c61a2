"""Bundles a URDF with the convex hulls of its collision meshes."""

from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from rlspark.errors import InputError
from rlspark.sim.files.documents import check_size
from rlspark.sim.files.packages import Packages
from rlspark.sim.files.records import RobotFiles
from rlspark.sim.files.urdf.meshes import read_hulls
from rlspark.sim.files.urdf.tree import read_tree


def gather(root: Element, path: Path) -> RobotFiles:
    """Each mesh's `filename` becomes its keys in the bundle: one for a visual, and one for each hull of a collision."""
    read_tree(root, path)  # A fault of the file itself is named before any mesh is read.
    subfolder = "".join(compiler.get("meshdir", "") for compiler in root.findall("mujoco/compiler")[:1])
    root[:] = [element for element in root if element.tag in ("link", "joint", "material")]
    packages = Packages(path, [mesh.get("filename", "") for mesh in root.iter("mesh")])
    assets: dict[str, bytes] = {}
    keys: dict[Path, str] = {}
    for link in root.findall("link"):
        for mesh in link.findall("collision/geometry/mesh"):
            reference = mesh.get("filename", "")
            try:
                if (file := packages.file(reference, subfolder)) not in keys:
                    hulls = {f"hull{len(assets) + n}": hull.tobytes() for n, hull in enumerate(read_hulls(file))}
                    assets |= hulls
                    keys[file] = " ".join(hulls)
            except InputError as error:
                subject = f"The collision mesh {reference} of link {link.get('name')}"
                raise InputError(f"{subject} cannot be used. {error}") from None
            mesh.set("filename", keys[file])
    check_size(assets, path)
    visuals = {}
    for number, mesh in enumerate(root.findall("link/visual/geometry/mesh")):
        with suppress(InputError):
            visuals[f"visual{number}"] = str(packages.file(mesh.get("filename", ""), subfolder))
        mesh.set("filename", f"visual{number}")
    return RobotFiles(str(path), tostring(root, "utf-8"), assets, visuals)
