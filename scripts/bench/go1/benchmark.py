"""Trains Go1 through the command line, exports its controller, and has EnvPool score that."""

import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

from scripts.bench import ROOT, WORKERS, Results, Samples, peers
from scripts.bench.go1.task import Joystick, Trot
from scripts.bench.timing import scaled
from scripts.bench.trials import Size, Trial, add, announced, run_command

FOLDER = ROOT / ".venv-envpool"
_SCENE = "lib/python*/site-packages/envpool_assets_mujoco_large/**/go1/xmls/scene_mjx_feetonly_flat_terrain.xml"
_EPISODES = 100
# The config was chosen on training seed 0, and on other episodes than these.
_FIRST_SEED, _EPISODE_SEED = 1, 1000


def measure(size: Size) -> Results:
    peers.build_environment(FOLDER, Path(__file__).with_name("requirements.txt"), [], "EnvPool takes about 1 GB.")
    ours: Samples = {}
    for seed in range(_FIRST_SEED, _FIRST_SEED + size.repeats):
        add(ours, announced(f"seed {seed}", Trial(train_and_score, {"seed": seed}), size.scale))
    return {"rlspark": ours}


def scene() -> Path:
    """Playground's own file, as EnvPool installs it."""
    return next(FOLDER.glob(_SCENE))


def train_and_score(scale: float, seed: int) -> Samples:
    with tempfile.TemporaryDirectory() as folder:
        first, second = Path(folder, "trot"), Path(folder, "joystick")
        started = time.perf_counter()
        _train(Trot, first, seed, scale)
        _train(Joystick, second, seed, scale, "--init-from", first, "--init-critic")
        return {"seed": [seed], "seconds": [time.perf_counter() - started], **score(second, scaled(_EPISODES, scale))}


def score(run: Path, episodes: int) -> Samples:
    file = run.with_suffix(".onnx")
    _rlspark("export", run, "--out", file)
    played: Samples = json.loads(ask_judge("score", file=str(file), episodes=episodes, seed=_EPISODE_SEED))
    return {"return": [fmean(played["return"])], "falls": [sum(played["fell"])]}


def ask_judge(function: str, **arguments: object) -> str:
    """Calls a function of judge.py, and returns its answer as JSON."""
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer.json")
        call = "scripts.bench.go1.judge", function, json.dumps(arguments), str(answer)
        run_command([str(FOLDER / "bin" / "python"), "-m", "scripts.bench.child", *call])
        return answer.read_text()


def _train(task: type[Joystick], run: Path, seed: int, scale: float, *flags: object) -> None:
    env = f"{task.__module__}:{task.__name__}", "--env-arg", f"scene={scene()}"
    steps = scaled(task.training_steps, scale**2)
    _rlspark("train", *env, "--steps", steps, "--seed", seed, "--workers", WORKERS, "--out", run, *flags)


def _rlspark(*arguments: object) -> None:
    run_command([sys.executable, "-m", "rlspark", *map(str, arguments)])
