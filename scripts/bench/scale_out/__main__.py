"""Measures how `Walk` on a terrain scales with workers. Each stage adds to the saved results."""

import argparse
import json
import os
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import rlspark
from scripts.bench import ROOT
from scripts.bench.scale_out import (
    costs,
    local_context,
    recipe_for,
    report,
    scoring,
    sleepers,
    usual_steps,
    walk_on_terrain,
)
from scripts.bench.scale_out.model import Trace

FOLDER = ROOT / "runs" / "bench" / "scale-out"
_SCORED, _MODELLED, _SLEEPING = (2, 16, 32), (4, 8, 16, 32), (8, 16, 32)
_SEED = 2

Saved = dict[str, Any]


def scores(env: rlspark.Simulator, saved: Saved) -> Saved:
    """A recipe gives the same run on any number of workers, so this machine's will do. A finished run is kept."""
    found = {}
    with local_context(os.cpu_count() or 1) as rl:
        for workers in _SCORED:
            out = FOLDER / f"for-{workers}"
            if not (out / "run.json").exists():
                rlspark.train(rl, env, recipe_for(env, workers), steps=usual_steps(env, workers), seed=_SEED, out=out)
            run = rlspark.load_run(out)
            found[str(workers)] = {"steps": run.metrics[-1]["steps"], **scoring.score(env, run.policy)}
    return found


def traces(env: rlspark.Simulator, saved: Saved) -> Saved:
    return {str(workers): costs.trace_of(env, recipe_for(env, workers), workers, _policy()) for workers in _MODELLED}


def overheads(env: rlspark.Simulator, saved: Saved) -> Saved:
    with TemporaryDirectory() as folder:
        return {"network": costs.network(), "driver": costs.driver_seconds(env, recipe_for(env, 32), _policy(), folder)}


def real(env: rlspark.Simulator, saved: Saved) -> Saved:
    """Seconds for an iteration, on as many workers as this machine has cores for."""
    found = {}
    for workers in (count for count in (1, 2, *_MODELLED) if count <= (os.cpu_count() or 1)):
        with TemporaryDirectory() as folder:
            found[str(workers)] = costs.iteration_seconds(env, recipe_for(env, workers), workers, _policy(), folder)
    return found


def sleeping(env: rlspark.Simulator, saved: Saved) -> Saved:
    return {str(count): sleepers.iteration_seconds(Trace(*saved["traces"][str(count)]), count) for count in _SLEEPING}


def load(env: rlspark.Simulator, saved: Saved) -> Saved:
    found = {}
    for workers in (2, 32):
        with TemporaryDirectory() as folder:
            found[str(workers)] = costs.driver_load(env, recipe_for(env, 32), workers, _policy(), folder)
    return found


def _policy() -> rlspark.Policy:
    return rlspark.load_policy(FOLDER / "for-2")


STAGES: dict[str, Callable[[rlspark.Simulator, Saved], Saved]] = {
    stage.__name__: stage for stage in (scores, traces, overheads, real, sleeping, load)
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.bench.scale_out", description=__doc__)
    parser.add_argument("robot", help="a quadruped's file")
    parser.add_argument("--only", nargs="*", choices=STAGES, default=STAGES, help="with none, it only reports")
    parser.add_argument("--figure", type=Path, default=FOLDER / "scaling.png")
    args = parser.parse_args()
    env, results = walk_on_terrain(args.robot), FOLDER / "results.json"
    FOLDER.mkdir(parents=True, exist_ok=True)
    saved = json.loads(results.read_text()) if results.exists() else {}
    for name in args.only:
        results.write_text(json.dumps(saved | {name: STAGES[name](env, saved)}))
        saved = json.loads(results.read_text())
    if missing := STAGES.keys() - saved.keys():
        print(f"A report also needs --only {' '.join(sorted(missing))}.")
        return
    print(report.tables(env, saved))
    report.chart(env, saved).savefig(args.figure, dpi=110)


if __name__ == "__main__":
    main()
