"""MuJoCo's renderer, on an OpenGL context that needs no display.

`mujoco.Renderer` takes its kind of context from MUJOCO_GL as MuJoCo is imported, and by default that needs a display.
"""

import os
import sys
import weakref
from typing import Any

import mujoco
import numpy as np

from rlspark.errors import InputError
from rlspark.sim.simulation import Array

EGL_ADVICE = "With no display it needs EGL: apt install libegl1 libgl1 libgl1-mesa-dri."
_SPARE_GEOMS = 10_000
_MARK, _MARK_SHARE = np.array([0.1, 0.8, 0.3, 0.4], np.float32), 0.02


class Renderer:
    def __init__(self, model: mujoco.MjModel, width: int, height: int) -> None:
        self._model, self._viewport = model, mujoco.MjrRect(0, 0, width, height)
        model.vis.global_.offwidth, model.vis.global_.offheight = width, height
        try:
            self._gl = _new_gl_context(width, height)
            self._gl.make_current()
            self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        except Exception as error:  # Each missing library fails in a way of its own.
            raise InputError(f"MuJoCo cannot draw here ({error}). {EGL_ADVICE}") from error
        self.close = weakref.finalize(self, _free, self._gl, self._context)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene = mujoco.MjvScene(model, model.ngeom + _SPARE_GEOMS)
        self._scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        self._options = mujoco.MjvOption()
        self._options.sitegroup[:] = 0

    def draw(self, data: mujoco.MjData, view: mujoco.MjvCamera, marks: Array) -> Array:
        self._gl.make_current()
        mujoco.mjv_updateScene(self._model, data, self._options, None, view, mujoco.mjtCatBit.mjCAT_ALL, self._scene)
        for point in marks[: _SPARE_GEOMS // 2]:
            ball, size = self._scene.geoms[self._scene.ngeom], np.full(3, _MARK_SHARE * view.distance)
            mujoco.mjv_initGeom(ball, mujoco.mjtGeom.mjGEOM_SPHERE, size, point.astype(float), np.eye(3).ravel(), _MARK)
            self._scene.ngeom += 1
        mujoco.mjr_render(self._viewport, self._scene, self._context)
        pixels = np.empty((self._viewport.height, self._viewport.width, 3), np.uint8)
        mujoco.mjr_readPixels(pixels, None, self._viewport, self._context)
        return pixels[::-1].copy()


def _new_gl_context(width: int, height: int) -> Any:
    if sys.platform != "linux" or os.environ.get("MUJOCO_GL", "").strip().lower() not in ("", "egl"):
        return mujoco.GLContext(width, height)
    from mujoco.egl import GLContext

    return GLContext(width, height)


def _free(gl: Any, context: mujoco.MjrContext) -> None:
    with gl.as_current():  # The garbage collector may call this while another renderer draws.
        context.free()
    gl.free()
