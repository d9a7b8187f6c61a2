"""Steps for each CPU second along trained policies' episodes: the compiled engine, PyBullet's physics, and MuJoCo's.

`python -m scripts.bench.engine [ROBOT]...` prints them for any of the five walkers.
"""

import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

import gymnasium
import mujoco
import numpy as np
from mujoco import rollout

from rlspark.policy.parameters import Array
from rlspark.tasks.walkers.kernels import WalkerBatch
from scripts.bench import Results
from scripts.bench.one_step import gait, stock_env, walker
from scripts.bench.timing import scaled, seconds_of
from scripts.bench.trials import Size, add

WORLDS = 256
_STEPS = 400
_MUJOCO_STEPS = 25
# MuJoCo refuses most of PyBullet's files, so it gets Gymnasium's versions of the same robots.
_MUJOCO_FILES = {"Walker2D": "walker2d_v5", "HalfCheetah": "half_cheetah"}

_cpu_seconds = partial(seconds_of, clock=time.process_time)


def measure(size: Size, robots: tuple[str, ...] = ("Walker2D", "Ant", "Humanoid")) -> Results:
    contenders = {"rlspark": _compiled, "stepSimulation": _pybullet, "mujoco.rollout": _mujoco}
    results: Results = {name: {} for name in contenders}
    for robot in robots * size.repeats:
        for name, rate in contenders.items():
            add(results[name], {robot: [rate(robot, size.scale)]})
    return results


def _compiled(robot: str, scale: float) -> float:
    """With observations, rewards and resets. The policy runs between the steps, and is not timed."""
    batch, policy, steps = WalkerBatch(walker(robot), WORLDS), gait(robot), scaled(_STEPS, scale)
    observations, seconds = batch.reset(range(WORLDS), range(WORLDS)), 0.0
    for step in range(1, steps + 1):
        actions, started = policy(observations), time.process_time()
        observations, _, terminated = batch.step(actions)
        if len(fallen := np.flatnonzero(terminated)):
            observations[fallen] = batch.reset(fallen, step * WORLDS + fallen)
        seconds += time.process_time() - started
    return steps * WORLDS / seconds


def _pybullet(robot: str, scale: float) -> float:
    """An episode is recorded first and then timed, so that no other work pushes the physics out of the CPU's caches."""
    stock, policy, steps, seconds = stock_env(robot), gait(robot), 0, 0.0
    while steps < scaled(2 * _STEPS, scale):
        (observation, _), terminated = stock.reset(seed=steps), False
        actions: list[Array] = []
        while len(actions) < scaled(_STEPS, scale) and not terminated:
            actions.append(policy(observation[None])[0])
            observation, _, terminated, _, _ = stock.step(actions[-1])
        stock.reset(seed=steps)
        for action in actions:
            stock.robot.apply_action(action)
            seconds += _cpu_seconds(stock._p.stepSimulation)
        steps += len(actions)
    return steps / seconds


def _mujoco(robot: str, scale: float) -> float:
    """Physics alone, with the same substeps and its cheapest integrator, in short episodes under random actions."""
    path = Path(gymnasium.__file__).parent / "envs/mujoco/assets" / f"{_MUJOCO_FILES.get(robot, robot.lower())}.xml"
    model, scene = mujoco.MjModel.from_xml_path(str(path)), walker(robot).model.scene
    model.opt.timestep, model.opt.integrator = scene.substep_seconds, mujoco.mjtIntegrator.mjINT_EULER
    data, worlds = mujoco.MjData(model), scaled(WORLDS, scale)
    start = np.hstack([data.time, data.qpos, data.qvel])
    controls = np.random.default_rng(0).uniform(-0.4, 0.4, (worlds, _MUJOCO_STEPS, model.nu)).repeat(scene.substeps, 1)
    return worlds * _MUJOCO_STEPS / _cpu_seconds(partial(rollout.rollout, model, data, start, controls))


if __name__ == "__main__":
    for robot in sys.argv[1:] or ["Walker2D"]:
        rates = {name: median(samples[robot]) for name, samples in measure(Size("full", 1, 3), (robot,)).items()}
        for name, rate in rates.items():
            print(f"{robot:12} {name:15} {rate:10,.0f} steps/s {rate / rates['stepSimulation']:6.1f} x stepSimulation")
