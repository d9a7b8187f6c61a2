"""Leaves out of a model the meshes and textures that are only seen, which take most of the time to load."""

from collections.abc import Set

import mujoco


def remove_visuals(spec: mujoco.MjSpec, kept: Set[str] | None) -> None:
    """Deletes those whose files are not among `kept`, and with None, the textures that have no file too."""
    _remove_meshes(spec, kept or set())
    lost = [each for each in spec.textures if kept is None or {each.file, *each.cubefiles} - {""} - kept]
    names = {texture.name for texture in lost}
    for material in spec.materials:
        material.textures = ["" if name in names else name for name in material.textures]
    for light in (each for each in spec.lights if each.texture and each.texture in names):
        light.texture = ""
    for element in (*lost, *(skin for skin in spec.skins if kept is None or (skin.file and skin.file not in kept))):
        spec.delete(element)


def _remove_meshes(spec: mujoco.MjSpec, kept: Set[str]) -> None:
    meshes = {mesh.name: mesh for mesh in spec.meshes if mesh.file and mesh.file not in kept}
    users = [geom for geom in spec.geoms if geom.meshname in meshes]
    named = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    named |= {name for sensor in spec.sensors for name in (sensor.objname, sensor.refname) if name}
    named |= {name for custom in spec.tuples for name in custom.objname}
    needed = named | {site.meshname for site in spec.sites}
    needed |= {geom.meshname for geom in users if geom.name in named or _is_physical(geom)}
    for geom in (each for each in users if each.meshname not in needed):
        spec.delete(geom)
    for name in meshes.keys() - needed:
        spec.delete(meshes[name])


def _is_physical(geom: mujoco.MjsGeom) -> bool:
    """Whether it collides, meets a fluid or gives its body mass. A tendon may wrap a shape that is fitted to a mesh."""
    is_fitted = geom.type != mujoco.mjtGeom.mjGEOM_MESH
    return bool(geom.contype or geom.conaffinity or geom.fluid_ellipsoid or is_fitted or _gives_mass(geom))


def _gives_mass(geom: mujoco.MjsGeom) -> bool:
    body, modes = geom.parent, mujoco.mjtInertiaFromGeom
    mode = modes(int(body.compiler.inertiafromgeom))
    is_inferred = mode == modes.mjINERTIAFROMGEOM_TRUE or (
        mode == modes.mjINERTIAFROMGEOM_AUTO and not body.explicitinertial
    )
    first, last = body.compiler.inertiagrouprange
    has_mass = geom.mass > 0 or (geom.mass != 0 and geom.density > 0)  # A mass that is not given is NaN.
    return bool(is_inferred and has_mass and first <= geom.group <= last and body.name != "world")
