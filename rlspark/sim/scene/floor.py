"""Our floor, for a file that has none, and standing the robot on a floor."""

import mujoco
import numpy as np

from rlspark.sim.description import SLIDE
from rlspark.sim.scene.draft import Draft
from rlspark.sim.scene.settings import SceneSettings
from rlspark.sim.scene.start import Start
from rlspark.sim.simulation import Array

_PLANE, _HEIGHT_FIELD = int(mujoco.mjtGeom.mjGEOM_PLANE), int(mujoco.mjtGeom.mjGEOM_HFIELD)
_FAR = 1e6
_TOUCHING_METRES = 1e-3
# A keyframe has soft feet a little inside the floor. Past this share of the base's height, it is for another floor.
_KEYFRAME_DEPTH = 0.1
# A mounted robot that dips less than this share of its reach into the floor, as an outstretched arm may, is on a table.
_GRAZING_DEPTH = 0.05


def stand(draft: Draft, settings: SceneSettings, start: Start) -> None:
    """Adds a floor if the file has none. A free base that the settings and the file leave open stands on the floor."""
    floor = None if _has_floor(draft, start) else _add_floor(draft)
    model, data = draft.model, draft.posed(start.qpos)
    gaps = _gaps(draft, data)
    joint = draft.free_joint(draft.links[0])
    if joint is None:
        if floor is not None:
            _clear_floor(draft, floor, data, gaps)
        return
    if not gaps and floor is not None:
        draft.repairs.append(
            "None of its shapes collides, so it falls through the floor. If it has a scene, give that."
        )
    if not gaps or settings.base_position is not None:
        return
    gap, height = min(gaps.values()), model.jnt_qposadr[joint] + 2
    is_reposed = settings.joint_positions is not None or settings.base_orientation is not None
    allowed_depth = _KEYFRAME_DEPTH * (start.qpos[height] - gap) if start.is_keyframe else 0
    if not draft.is_mjcf or is_reposed or (floor is not None and gap < -allowed_depth):
        start.qpos[height] -= gap


def _has_floor(draft: Draft, start: Start) -> bool:
    """Whether the scene has a plane, a height field, or another fixed shape under the base."""
    model, data = draft.model, draft.posed(start.qpos)
    is_fixed = (model.body_weldid[model.geom_bodyid] == 0) & ~draft.is_robot_geom
    axes = data.geom_xmat.reshape(-1, 3, 3)
    is_level = np.isin(model.geom_type, (_PLANE, _HEIGHT_FIELD)) & (axes[:, 2, 2] > 0.5)
    offsets = data.xpos[draft.links[0]] - data.geom_xpos - np.einsum("gij,gj->gi", axes, model.geom_aabb[:, :3])
    halves = np.einsum("gij,gj->gi", np.abs(axes), model.geom_aabb[:, 3:])
    is_under = (np.abs(offsets[:, :2]) <= halves[:, :2]).all(axis=1) & (offsets[:, 2] > 0)
    is_solid = (model.geom_contype | model.geom_conaffinity) != 0
    # A pedestal is no floor for a robot that is bolted to it.
    carries = is_under & is_solid & (model.body_jntnum[draft.links[0]] > 0)
    return bool((is_fixed & (is_level | carries)).any())


def _add_floor(draft: Draft) -> mujoco.MjsGeom:
    """In MJCF it takes the file's default contact, as the plane of a scene that included the file would."""
    model, is_ours = draft.model, draft.is_robot_geom
    floor = draft.spec.worldbody.add_geom(draft.empty.default, type=_PLANE, size=(0, 0, 0.05))
    for name in ("friction", "solref", "solimp", "margin", "gap", "priority"):
        setattr(floor, name, getattr(draft.spec.default.geom, name))
    floor.name = "floor" if draft.spec.geom("floor") is None else "rlspark_floor"
    floor.condim = max(draft.spec.default.geom.condim, 3)
    masks = int(np.bitwise_or.reduce((model.geom_contype | model.geom_conaffinity)[is_ours]))
    floor.contype = floor.conaffinity = 1 if masks & 1 or not masks else masks
    if draft.is_visual:
        _dress(draft.spec, floor, draft.body(draft.links[0]))
    draft.compile()
    return floor


def _dress(spec: mujoco.MjSpec, floor: mujoco.MjsGeom, base: mujoco.MjsBody) -> None:
    """Tiles that show how the robot moves, a sky, and a light for its shadow."""
    kinds, patterns = mujoco.mjtTexture, mujoco.mjtBuiltin
    tiles = spec.add_texture(name="rlspark_tiles", type=kinds.mjTEXTURE_2D, builtin=patterns.mjBUILTIN_CHECKER)
    tiles.width, tiles.height, tiles.rgb1, tiles.rgb2 = 256, 256, (0.8, 0.82, 0.85), (0.55, 0.62, 0.72)
    material = spec.add_material(name="rlspark_floor", texuniform=True, texrepeat=(2, 2), rgba=(1, 1, 1, 1))
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = tiles.name
    floor.material, floor.rgba = material.name, (0.5, 0.5, 0.5, 1)
    sky = spec.add_texture(name="rlspark_sky", type=kinds.mjTEXTURE_SKYBOX, builtin=patterns.mjBUILTIN_GRADIENT)
    sky.width, sky.height, sky.rgb1, sky.rgb2 = 64, 64, (0.55, 0.7, 0.9), (1, 1, 1)
    spec.visual.headlight.ambient = 0.45, 0.45, 0.45
    if not spec.lights:
        lamp = base.add_light(mode=mujoco.mjtCamLight.mjCAMLIGHT_TRACK, pos=(0, 0, 4), dir=(0, 0, -1))
        lamp.diffuse, lamp.specular = (0.35, 0.35, 0.35), (0, 0, 0)


def _gaps(draft: Draft, data: mujoco.MjData) -> dict[int, float]:
    """For each moving geom of the robot that can meet a level plane, its height above that."""
    model = draft.model
    planes = np.flatnonzero((model.geom_type == _PLANE) & (data.geom_xmat[:, 8] > 0.999)).tolist()
    moving = np.flatnonzero(draft.is_robot_geom & (model.body_weldid[model.geom_bodyid] > 0)).tolist()
    pairs = set(map(frozenset, zip(model.pair_geom1.tolist(), model.pair_geom2.tolist(), strict=True)))
    types, affinities = model.geom_contype, model.geom_conaffinity
    gaps: dict[int, float] = {}
    for plane in planes:
        for geom in moving:
            if types[plane] & affinities[geom] or types[geom] & affinities[plane] or frozenset((plane, geom)) in pairs:
                gaps[geom] = min(gaps.get(geom, _FAR), mujoco.mj_geomDistance(model, data, plane, geom, _FAR, None))
    return gaps


def _clear_floor(draft: Draft, floor: mujoco.MjsGeom, data: mujoco.MjData, gaps: dict[int, float]) -> None:
    """Lowers the floor under a mounted robot that starts in it: out of reach for a hand, or a cart on a rail."""
    model = draft.model
    inside = sorted({model.geom_bodyid[geom] for geom, gap in gaps.items() if gap < -_TOUCHING_METRES})
    if not inside:
        return
    can_fall = ((model.jnt_bodyid == draft.links[0]) & (model.jnt_type == SLIDE) & (abs(data.xaxis[:, 2]) > 0.5)).any()
    depth, reach = -min(gaps.values()), _reach(draft, list(gaps))
    floor.pos[2] = -depth - (_TOUCHING_METRES if can_fall or depth < _GRAZING_DEPTH * reach else reach)
    draft.repairs.append(
        f"The floor is lowered to z = {floor.pos[2]:.3f} m, because these links start below z = 0: "
        f"{', '.join(model.body(link).name for link in inside)}. For a floor at 0, give a higher base_position."
    )
    draft.compile()


def _reach(draft: Draft, geoms: list[int]) -> float:
    """None of these geoms gets further than this from the base, slides apart."""
    model = draft.model
    chains: Array = np.zeros(model.nbody)
    for link in draft.links:
        if parent := model.body_parentid[link]:
            chains[link] = chains[parent] + np.linalg.norm(model.body_pos[link])
    ends = chains[model.geom_bodyid] + np.linalg.norm(model.geom_pos, axis=1) + model.geom_rbound
    return float(ends[geoms].max())
