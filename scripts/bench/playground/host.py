"""Our side of a benchmark: EnvPool's environment, its files, and the commands that train and score."""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

from rlspark.tasks.task import RobotTask
from scripts.bench import ROOT, WORKERS, Results, Samples, peers
from scripts.bench.timing import scaled
from scripts.bench.trials import Size, Trial, add, announced, run_command

FOLDER = ROOT / ".venv-envpool"
# Each config was chosen on training seed 0, and on other episodes than these.
_FIRST_SEED, _EPISODE_SEED = 1, 1000


def measure_seeds(train_and_score: Callable[..., Samples], size: Size) -> Results:
    peers.build_environment(FOLDER, Path(__file__).with_name("requirements.txt"), [], "EnvPool takes about 1 GB.")
    ours: Samples = {}
    for seed in range(_FIRST_SEED, _FIRST_SEED + size.repeats):
        add(ours, announced(f"seed {seed}", Trial(train_and_score, {"seed": seed}), size.scale))
    return {"rlspark": ours}


def train_and_score(task: type[RobotTask], file: str, judge: str, episodes: int, scale: float, seed: int) -> Samples:
    """For a task that trains in one stage, on the scene `file`."""
    with tempfile.TemporaryDirectory() as folder:
        run, started = Path(folder, "run"), time.perf_counter()
        train(task, scene(file), run, scaled(task.training_steps, scale**2), seed)
        seconds = time.perf_counter() - started
        return {"seed": [seed], "seconds": [seconds], **score(judge, run, scaled(episodes, scale))}


def scene(name: str) -> Path:
    """Playground's own file, as EnvPool installs it."""
    return next(FOLDER.glob(f"lib/python*/site-packages/envpool_assets_*/**/mujoco_playground/**/{name}"))


def train(task: type, scene: Path, run: Path, steps: int, seed: int, *flags: object) -> None:
    env = f"{task.__module__}:{task.__name__}", "--env-arg", f"scene={scene}"
    _rlspark("train", *env, "--steps", steps, "--seed", seed, "--workers", WORKERS, "--out", run, *flags)


def score(judge: str, run: Path, episodes: int) -> Samples:
    """Exports the run, and has the module `judge` score that."""
    file = run.with_suffix(".onnx")
    _rlspark("export", run, "--out", file)
    played: Samples = json.loads(ask_judge(judge, "score", file=str(file), episodes=episodes, seed=_EPISODE_SEED))
    return {"return": [fmean(played["return"])], "falls": [sum(played["fell"])]}


def ask_judge(judge: str, function: str, **arguments: object) -> str:
    """Calls a function of the module `judge` in EnvPool's Python, and returns its answer as JSON."""
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer.json")
        call = judge, function, json.dumps(arguments), str(answer)
        run_command([str(FOLDER / "bin" / "python"), "-m", "scripts.bench.child", *call])
        return answer.read_text()


def _rlspark(*arguments: object) -> None:
    run_command([sys.executable, "-m", "rlspark", *map(str, arguments)])
