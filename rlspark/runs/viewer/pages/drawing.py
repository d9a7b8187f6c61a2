"""Draws a figure in viser's scene, or else an environment's own pictures."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import trimesh
import viser
from PIL import Image
from trimesh.visual.material import PBRMaterial

from rlspark.runs.viewer.figures import Figure
from rlspark.runs.viewer.framing import Framing
from rlspark.runs.viewer.shapes import Shape

_FIELD_OF_VIEW = math.radians(40)
# From the robot to the camera, in the robot's size.
_VIEWPOINT = 1.0, -1.9, 0.7
# From the usual height, the stairs round a pit would hide a robot in it.
_VIEWPOINT_ON_TERRAIN = 1.0, -1.9, 1.5
_MARK_COLOUR, _MARK_SHARE = (25, 205, 75), 0.035
_MOST_TEXTURE_PIXELS = 1024
# Ground that lies level with the floor would flicker through it.
_FLOOR_SINK_METRES = 0.002


class FigureDrawing:
    """The scene moves and the cameras stay, so that the view follows a robot while each user turns it freely."""

    def __init__(self, server: viser.ViserServer, figure: Figure) -> None:
        self._server, self._figure = server, figure
        self._framing = Framing(figure, figure.poses())
        self._seconds = 0.0
        scene, size = server.scene, self._framing.size
        self._world = scene.add_frame("/world", show_axes=False)
        bodies = sorted({shape.body for shape in (*figure.shapes, *figure.collision_shapes)})
        self._bodies = {body: scene.add_frame(f"/world/{body}", show_axes=False) for body in bodies}
        self._visual = self._add("visual", figure.shapes)
        self._collision = self._add("collision", figure.collision_shapes)
        self.show_collision_shapes(False)
        self._marks: list[viser.IcosphereHandle] = []
        self._floor = None if figure.floor_height is None else _add_floor(scene, size)
        camera = server.initial_camera
        camera.position = size * np.array(_VIEWPOINT_ON_TERRAIN if figure.has_terrain else _VIEWPOINT)
        camera.look_at, camera.fov, camera.near = (0, 0, 0), _FIELD_OF_VIEW, size / 20
        # viser's light from all round bleaches the ground and its shadows, and with none, stairs have black risers.
        scene.configure_environment_map(None)
        scene.add_light_ambient("/ambient", intensity=0.8)
        self.draw(0.0)

    def show_collision_shapes(self, are_shown: bool) -> None:
        for _, mesh in self._collision:
            mesh.visible = are_shown

    def show_visual_shapes(self, are_shown: bool) -> None:
        for body, mesh in self._visual:
            mesh.visible = are_shown or body not in self._figure.framed

    def draw(self, seconds: float) -> None:
        """As the figure is now, so many `seconds` into its episode."""
        poses = self._figure.poses()
        self._framing.follow(poses, seconds - self._seconds)
        self._seconds, centre = seconds, self._framing.centre
        turns = np.roll(poses.orientations, 1, axis=1)
        with self._server.atomic():
            self._world.position = -centre
            for body, frame in self._bodies.items():
                frame.position, frame.wxyz = poses.positions[body], turns[body]
            for body, mesh in (*self._visual, *self._collision):
                if mesh.scale != (scale := float(poses.scales[body])):
                    mesh.scale = scale
            while len(self._marks) < len(poses.marks):
                self._marks.append(self._add_mark())
            for mark, point in zip(self._marks, poses.marks, strict=False):
                mark.position = point
            if self._floor is not None and (height := self._figure.floor_height) is not None:
                # It moves by whole metres, which its lines do not show.
                self._floor.position = round(centre[0]), round(centre[1]), height - _FLOOR_SINK_METRES

    def _add(self, kind: str, shapes: Sequence[Shape]) -> list[tuple[int, viser.MeshHandle | viser.GlbHandle]]:
        scene = self._server.scene
        return [(each.body, _add_mesh(scene, f"/world/{each.body}/{kind} {n}", each)) for n, each in enumerate(shapes)]

    def _add_mark(self) -> viser.IcosphereHandle:
        name, radius = f"/world/mark {len(self._marks)}", _MARK_SHARE * self._framing.size
        return self._server.scene.add_icosphere(name, radius, _MARK_COLOUR, opacity=0.45)


class PictureDrawing:
    def __init__(self, server: viser.ViserServer, picture: Callable[[], Image.Image]) -> None:
        self._picture = picture
        first = picture()
        width, height = np.divide(first.size, max(first.size)).tolist()
        upright = math.sqrt(0.5), -math.sqrt(0.5), 0, 0
        self._screen = server.scene.add_image("/screen", np.asarray(first), width, height, format="jpeg", wxyz=upright)
        camera = server.initial_camera
        camera.position, camera.look_at, camera.fov = (0, -1.8, 0), (0, 0, 0), _FIELD_OF_VIEW

    def draw(self, seconds: float) -> None:
        self._screen.image = np.asarray(self._picture())


def _add_floor(scene: viser.SceneApi, size: float) -> viser.GridHandle:
    return scene.add_grid(
        "/world/floor",
        width=200,
        height=200,
        cell_size=0.25,
        fade_distance=25 * size,
        shadow_opacity=0.25,
        plane_color=(215, 222, 232),
        plane_opacity=1.0,
    )


def _add_mesh(scene: viser.SceneApi, name: str, shape: Shape) -> viser.MeshHandle | viser.GlbHandle:
    red, green, blue, alpha = shape.colour
    if shape.texture is None:
        colour, opacity = (round(255 * red), round(255 * green), round(255 * blue)), alpha if alpha < 1 else None
        return scene.add_mesh_simple(
            name, shape.vertices, shape.faces, color=colour, opacity=opacity, flat_shading=not shape.is_smooth
        )
    picture = Image.fromarray(shape.texture.pixels)
    picture.thumbnail((_MOST_TEXTURE_PIXELS, _MOST_TEXTURE_PIXELS))
    material = PBRMaterial(baseColorTexture=picture, baseColorFactor=shape.colour, metallicFactor=0.0)  # type: ignore[no-untyped-call]
    across, down = shape.texture.coordinates.T
    visual = trimesh.visual.TextureVisuals(np.column_stack([across, 1 - down]), material)  # type: ignore[no-untyped-call]
    return scene.add_mesh_trimesh(name, trimesh.Trimesh(shape.vertices, shape.faces, visual=visual, process=False))
