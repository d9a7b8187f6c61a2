"""Judges an exported controller of `Track` in plain MuJoCo: `python -m scripts.bench.judge_track ONNX SCENE CLIP`.

Like `judge_controller`, it imports nothing of rlspark. Each trial starts as the clip does.
"""

import argparse
from pathlib import Path

import mujoco
import numpy as np

from scripts.bench.judge_controller import BIPED, Array, Episodes, Rig, play, save_film


def read_frames(rig: Rig, clip: Path, fps: float, start: float, seconds: float) -> Array:
    """A row of qpos for each step of the controller. The CSV has x, y, z, a quaternion as xyzw, and the joints."""
    rows = np.loadtxt(clip, delimiter=",")
    rows[:, 3:7] = np.roll(rows[:, 3:7], 1, axis=1)
    moments = (start + np.arange(rig.steps(seconds) + 1) * rig.period) * fps
    return np.column_stack([np.interp(moments, np.arange(len(rows)), column) for column in rows.T])


def trials(rig: Rig, frames: Array, count: int, is_at_rest: bool) -> Episodes:
    random = np.random.default_rng(0)
    starts = np.tile(frames[0], (count, 1))
    starts[:, rig.positions] += random.uniform(-0.02, 0.02, (count, len(rig.positions)))
    data = mujoco.MjData(rig.model)
    for start in starts:
        start[2] -= rig.clearance(data, start)
    delays, frictions = random.uniform((0, 0.6), (BIPED.delay, 1.25), (count, 2)).T
    if not is_at_rest:
        mujoco.mj_differentiatePos(rig.model, data.qvel, rig.period, frames[0], frames[1])
    commands = np.zeros((len(frames) - 1, count, 3))
    return Episodes(commands, delays=delays, frictions=frictions, starts=starts, start_qvel=data.qvel.copy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("controller", type=Path, help="the .onnx file")
    parser.add_argument("scene", type=Path, help="MJCF with a flat floor")
    parser.add_argument("clip", type=Path, help="a CSV file with no header")
    parser.add_argument("--fps", type=float, default=30)
    parser.add_argument("--start", type=float, default=0)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--at-rest", action="store_true", help="leave out the velocity of the first frame")
    parser.add_argument("--film", type=Path, metavar="FILE.gif")
    given = parser.parse_args()
    rig = Rig(given.controller, given.scene, None, with_visuals=given.film is not None)
    frames = read_frames(rig, given.clip, given.fps, given.start, given.seconds)
    errors, poses, fallen = [], [], np.zeros(given.trials, bool)
    played = play(rig, trials(rig, frames, given.trials, given.at_rest))
    for frame, (batch, fallen) in zip(frames[1:], played, strict=True):
        errors.extend(np.abs(batch.qpos - frame)[~fallen][:, rig.positions].mean(axis=1))
        poses.append(batch.qpos[0].copy())
    print(f"{(~fallen).sum()} of {given.trials} reach the end. The mean joint error is {np.mean(errors):.3f} rad.")
    if given.film:
        save_film(rig, poses, given.film)


if __name__ == "__main__":
    main()
