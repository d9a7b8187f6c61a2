"""A user's program. It trains Walk on MuJoCo from a robot's files that no executor can see.

Its arguments are an empty folder that only the driver sees, and the run folder.
"""

import os
import shutil
import sys
from pathlib import Path

import pybullet_data

import rlspark

ALGORITHM = rlspark.PPO(num_envs=8, horizon=16, minibatch=64, epochs=1, hidden=(16,))


def write_robot(folder):
    """A1's meshes are only seen, and so need not travel. This copy's trunk also collides as one."""
    source = Path(pybullet_data.getDataPath(), "a1")
    shutil.copytree(source / "meshes", Path(folder, "meshes"))
    shutil.copy(source / "meshes/trunk.obj", Path(folder, "shell.obj"))
    before, after = (source / "a1.urdf").read_text().split('<box size="0.267 0.194 0.114"/>')
    Path(folder, "dog.urdf").write_text(f'{before}<mesh filename="shell.obj"/>{after}')
    return os.path.abspath(f"{folder}/dog.urdf")


def train(rl, robot, out=None):
    task = rlspark.Simulator("rlspark.tasks.legged:Walk", robot=robot)
    return rlspark.train(rl, task, ALGORITHM, steps=3 * 128, simulator="mujoco", out=out, progress=False)


def train_from_the_drivers_files(rl, folder, out):
    robot = write_robot(folder)
    assert not rl.sync(rl.submit(os.path.exists, robot)), "the executors see the robot's file"
    train(rl, robot, out)


def assert_is_a_local_runs_policy(run, scratch):
    local = train(rlspark.InlineContext(), write_robot(scratch))
    assert rlspark.load_policy(run).to_bytes() == local.policy.to_bytes()


if __name__ == "__main__":
    with rlspark.RLContext(max_workers=1, startup_timeout=600) as rl:
        train_from_the_drivers_files(rl, *sys.argv[1:])
