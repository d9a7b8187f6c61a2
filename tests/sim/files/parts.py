"""Pieces of robot files, and what MuJoCo makes of them."""

import itertools
import struct

import mujoco
import numpy as np

from rlspark.sim.files import build_spec, read_files

LIMIT = '<limit lower="-1" upper="1" effort="5" velocity="9"/>'
_SIDES = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]
FACES = np.array([face for a, b, c, d in _SIDES for face in ((a, b, c), (a, c, d))])


def link(name, mass=1, moments=(0.01, 0.01, 0.01), shape="", more="", origin=""):
    entries = 'ixx="{}" iyy="{}" izz="{}" ixy="0" ixz="0" iyz="0"'.format(*moments)
    inertial = "" if mass is None else f'<inertial>{origin}<mass value="{mass}"/><inertia {entries}/></inertial>'
    collision = shape and f"<collision><geometry>{shape}</geometry></collision>"
    return f'<link name="{name}">{inertial}{collision}{more}</link>'


def joint(parent, child, kind="revolute", inside=f'<axis xyz="0 0 1"/>{LIMIT}'):
    return f'<joint name="to_{child}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>{inside}</joint>'


def mesh(name):
    return f'<mesh filename="{name}"/>'


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def urdf(folder, *parts, name="toy.urdf"):
    return write(folder / name, '<?xml version="1.0"?>\n<robot name="toy">\n' + "\n".join(parts) + "\n</robot>")


def load(path, visual=False):
    robot = build_spec(read_files(path), visual)
    return robot, robot.spec.compile()


def corners(*halves, centre=(0, 0, 0)):
    return np.array(list(itertools.product((-1, 1), repeat=3))) * halves + centre


def stl(points):
    triangles = (struct.pack("<12fH", 0, 0, 0, *points[face].ravel(), 0) for face in FACES)
    return bytes(80) + struct.pack("<I", len(FACES)) + b"".join(triangles)


def posed(model):
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    return data


def bounds(model, geom=0):
    """The lowest and the highest corner of a mesh, in the world."""
    data, shape = posed(model), model.mesh(model.geom_dataid[geom])
    points = model.mesh_vert[shape.vertadr[0] :][: shape.vertnum[0]]
    points = points @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom]
    return np.array([points.min(axis=0), points.max(axis=0)])


def acceleration(model, name, torque=1):
    """Of one joint from rest, with no gravity."""
    model.opt.gravity, data = 0, mujoco.MjData(model)
    data.joint(name).qfrc_applied = torque
    mujoco.mj_forward(model, data)
    return data.joint(name).qacc_smooth[0]
