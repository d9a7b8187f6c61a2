"""Replays runs recorded from the original DeepRM (Mao et al., github.com/hongzimao/deeprm, MIT licence).

Set DEEPRM_ORACLE to a file of the same shape to replay more.
"""

import json
import os
import zlib
from pathlib import Path

import numpy as np
import pytest

from rlspark.deeprm import DeepRMEnv, Job

ORACLE = json.loads(Path(os.environ.get("DEEPRM_ORACLE", Path(__file__).with_name("oracle.json"))).read_text())
RUNS = [
    pytest.param(jobset, name, id=f"{jobset['id']}-{name}") for jobset in ORACLE["jobsets"] for name in jobset["runs"]
]


def jobs_of(jobset):
    entries = enumerate(zip(jobset["duration"], jobset["demand"], strict=True))
    return [Job(tick, duration, tuple(demand)) for tick, (duration, demand) in entries if duration]


def as_bytes(observation):
    if observation.ndim == 1:
        return observation.astype(np.uint8)
    return np.hstack([observation[:, :-1] > 0, np.rint(observation[:, -1:] * 10)]).astype(np.uint8)


@pytest.mark.parametrize("kind", ["image", "compact"])
@pytest.mark.parametrize(("jobset", "name"), RUNS)
def test_a_recorded_run_is_reproduced(jobset, name, kind):
    run = jobset["runs"][name]
    # The original charges some jobs for a tick after their end. The record lists the corrections.
    expected = [dict(run["reward_fixes"]).get(step, reward) for step, reward in enumerate(run["rewards"])]
    count = run["n_steps_fixed"]
    env = DeepRMEnv(slots=jobset["num_nw"], ticks=jobset["simu_len"], observation=kind)
    observation, _ = env.reset(options={"jobs": jobs_of(jobset)})
    seen, rewards = [], []
    for step, action in enumerate(run["actions"][:count]):
        seen.append(as_bytes(observation))
        assert name == "random" or env.heuristic_action(name) == action
        observation, reward, terminated, truncated, info = env.step(action)
        rewards.append(reward)
        assert (terminated, truncated) == (step == count - 1, False)

    assert rewards == pytest.approx(expected[:count], abs=1e-5)
    assert zlib.crc32(np.stack(seen).tobytes()) == run[f"{kind}_crc32"]
    assert [info[key].tolist() for key in ("arrival", "start", "finish")] == [run["enter"], run["start"], run["finish"]]
    assert sorted({job.arrival for job in jobs_of(jobset)} - set(run["enter"])) == run["dropped"]
    assert info["dropped"] == len(run["dropped"])
    assert info["mean_slowdown"] == pytest.approx(run["mean_slowdown"], abs=1e-8)
    if name == "random" and (snapshot := jobset["snapshot"]):
        cells = snapshot[kind] if kind == "compact" else [[int(cell, 16) for cell in row] for row in snapshot[kind]]
        assert seen[snapshot["step"]].tolist() == cells
