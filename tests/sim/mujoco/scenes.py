import mujoco
import numpy as np

from rlspark.sim.description import FREE, SLIDE, Description
from scripts.bench.mujoco_states import States

ROCK = np.random.default_rng(1).normal(size=(60, 3))
ROCK = ROCK / np.linalg.norm(ROCK, axis=1, keepdims=True) * (0.07, 0.05, 0.04)
PRISM = [(0.06 * np.cos(a), 0.045 * np.sin(a), z) for a in np.linspace(0, 5.7, 9) ** 1.03 for z in (-0.02, 0.02)]
ASSETS = "<asset>{}</asset>".format(
    "".join(
        f'<mesh name="{name}" vertex="{" ".join(map(str, np.ravel(points)))}"/>'
        for name, points in {"rock": ROCK, "prism": PRISM}.items()
    )
)
SHAPES = {
    "sphere": 'size=".05"',
    "capsule": 'type="capsule" size=".03 .05"',
    "box": 'type="box" size=".06 .05 .03"',
    "cylinder": 'type="cylinder" size=".05 .03"',
    "ellipsoid": 'type="ellipsoid" size=".07 .05 .03"',
    "rock": 'type="mesh" mesh="rock"',
    "prism": 'type="mesh" mesh="prism"',
}


def described(xml, substeps=1, **settings):
    """The first tree is the robot."""
    model = mujoco.MjModel.from_xml_string(f"<mujoco>{xml}</mujoco>")
    links = tuple(np.flatnonzero(model.body_rootid == 1).tolist())
    joints = tuple(np.flatnonzero((model.jnt_type >= SLIDE) & np.isin(model.jnt_bodyid, links)).tolist())
    settings = {"speed_limits": np.full(model.nu, np.inf), "speed_slopes": np.zeros(model.nu)} | settings
    return Description(model, substeps, links, joints, model.qpos0.copy(), **settings)


def wandered(model, episodes=8, steps=160, spread=1.0, spin=3.0):
    """States along MuJoCo's own trajectories, from random starts and under random controls."""
    random, data, states = np.random.default_rng(0), mujoco.MjData(model), []
    kinds, places = model.jnt_type[model.dof_jntid], np.arange(model.nv) - model.jnt_dofadr[model.dof_jntid]
    turns = (kinds != SLIDE) & ((kinds != FREE) | (places >= 3))
    for _ in range(episodes):
        mujoco.mj_resetData(model, data)
        mujoco.mj_integratePos(model, data.qpos, random.uniform(-spread, spread, model.nv) * turns, 1)
        data.qvel = random.normal(size=model.nv) * np.where(turns, spin, 0.1)
        for step in range(steps):
            if step % 20 == 0:
                data.ctrl = random.normal(size=model.nu)
            if step % 4 == 3:
                states.append([getattr(data, name).copy() for name in States._fields])
            mujoco.mj_step(model, data)
    return States(*map(np.array, zip(*states, strict=True)))


def contact_counts(model, states):
    data, counts = mujoco.MjData(model), []
    for data.qpos in states.qpos:
        mujoco.mj_forward(model, data)
        counts.append(data.ncon)
    return np.array(counts)
