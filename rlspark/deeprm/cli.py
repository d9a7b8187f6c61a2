"""`rlspark deeprm train` and `rlspark deeprm compare`."""

import argparse
import json
import logging
import os
from typing import TYPE_CHECKING, Any

from rlspark.cli import shared
from rlspark.errors import InputError
from rlspark.storage.secrets import without_credentials

if TYPE_CHECKING:
    from rlspark.deeprm.comparison import Comparator, Comparison
    from rlspark.envs.simulator import Simulator
    from rlspark.runs.run import Run

log = logging.getLogger(__name__)

_LOG_OPTIONS = (
    *("arrival_column", "duration_column", "start_column", "end_column", "estimate_column", "resource_columns"),
    *("date_order", "decimal", "timezone", "tick", "holdout", "window", "estimates"),
)
_RANDOM_OPTIONS = ("rate", "ticks", "resources")
_TICK_OPTIONS = (*_RANDOM_OPTIONS, "slots", "horizon", "tick")


def add_commands(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    train = commands.add_parser("train", help="train a scheduler", description="Trains a scheduler into a run folder.")
    add = train.add_argument
    add("--preset", metavar="NAME", help="default, paper (with 5 slots) or paper-full")
    add(
        "--iterations",
        type=shared.count,
        metavar="N",
        help="in total (default: 1,000 after any warm start; 200 in a replay)",
    )
    add("--steps", type=shared.count, metavar="N", help="stop at this many environment steps in total")
    add("--max-seconds", type=float, metavar="T", help="stop after training for this long")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="changes a setting of the preset; repeatable")
    add("--seed", type=shared.whole, metavar="S", help="one seed gives one result (default: 0)")
    add("--out", default="runs/deeprm", metavar="DIR", help="a folder or a URL (default: runs/deeprm)")
    add("--resume", action="store_true", help="continue what is in --out, or start if there is nothing")
    add("--init-from", metavar="RUN", help="start from the weights of another run")
    add("--max-wait", type=float, metavar="SECONDS", help="with --replay: a job that has waited so long is next")
    _add_workload_flags(train)
    shared.add_context_flags(train)
    train.set_defaults(run=run_train)

    about = "Prints each scheduler's mean slowdown on unseen job sets. Flags that are left out follow RUN."
    compare = commands.add_parser("compare", help="compare the schedulers, and draw the figures", description=about)
    add = compare.add_argument
    add("folder", nargs="?", metavar="RUN", help="a trained run; without it, the heuristics alone")
    add("--jobsets", type=shared.count, metavar="N", help="default: 100, up to 1,000 from a log, and all in a replay")
    add("--seed", type=shared.whole, default=0, metavar="S", help="picks the job sets (default: 0)")
    add("--knob", type=float, default=1 / 128, metavar="K", help="weight of Packer's score in Tetris (default: 1/128)")
    add("--training", action="store_true", help="use job sets that the run trained on instead")
    add("--json", action="store_true", help='print {"sjf": ..., "packer": ..., "learned": ...}')
    add("--figures", metavar="DIR", help="where to draw the figures (default: into RUN, unless --json is given)")
    _add_workload_flags(compare)
    compare.set_defaults(run=run_compare)


def _add_workload_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("cluster and jobs").add_argument
    add("--rate", type=float, metavar="R", help="chance that a job arrives in a tick (default: 0.7)")
    add("--slots", type=shared.count, metavar="M", help="waiting jobs that a scheduler sees (default: 10)")
    add("--ticks", type=shared.count, metavar="N", help="ticks with arrivals in a job set (default: 50)")
    add("--resources", type=shared.count, metavar="N", help="kinds of resource (default: 2)")
    add("--capacity", type=_numbers, metavar="C,...", help="of each resource (default: 10, or from the log)")
    add("--horizon", type=shared.count, metavar="H", help="ticks booked ahead (default: 20, and 64 for a log)")
    add = parser.add_argument_group("job log").add_argument
    add("--trace", metavar="FILE", help="take the jobs from a CSV or SWF file, which may be compressed")
    add("--replay", action="store_true", help="simulate in seconds, with no ticks or clipping")
    add("--estimates", action=argparse.BooleanOptionalAction, help="with --replay: schedulers see the requested times")
    add("--arrival-column", metavar="NAME", help="default: arrival, submit or the like")
    add("--duration-column", metavar="NAME", help="default: duration, runtime, elapsed or the like")
    add("--start-column", metavar="NAME", help="with --end-column, in place of a duration")
    add("--end-column", metavar="NAME", help="default: end, finish, deletion_time or the like")
    add("--estimate-column", metavar="NAME", help="for --estimates (default: timelimit, requested_time or the like)")
    add("--resource-columns", type=_names, metavar="NAME,...", help="default: cpu, memory, gpu and the like")
    add("--tick", type=float, metavar="SECONDS", help="default: the shortest that leaves 99%% of the jobs unclipped")
    add("--holdout", type=float, metavar="SHARE", help="the last part, for testing (default: 0.2; 1 if nothing trains)")
    add(
        "--window", type=shared.count, metavar="N", help="consecutive jobs in a job set (default: 100; all in a replay)"
    )
    add("--date-order", metavar="dmy|mdy", help="for dates such as 01/02/2024")
    add("--decimal", metavar="point|comma", help="for numbers such as 1.234")
    add("--timezone", metavar="ZONE", help="of dates with no offset, such as Europe/Berlin (default: UTC)")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _numbers(text: str) -> list[float]:
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers, such as 64,256") from None
    return [int(number) if number.is_integer() else number for number in numbers]


def run_train(arguments: argparse.Namespace) -> int:
    with shared.prints_on_stderr():
        from rlspark.deeprm.learning.evolution import BackfillES
        from rlspark.deeprm.learning.presets import preset
        from rlspark.runs.options import Options
        from rlspark.runs.spec import RunRequest
        from rlspark.runs.store.environment import rebuild_environment
        from rlspark.runs.store.folder import RunFolder
        from rlspark.runs.training import Training

        stored = RunFolder(arguments.out).started_run() if arguments.resume else None
        trained_by = stored and stored["algorithm"]["name"]
        inherited = {"slots": 5 if arguments.preset == "paper" else 10}
        if stored is not None and trained_by in ("DeepRM", "BackfillES"):
            inherited = rebuild_environment(stored, {}).kwargs
        replay, settings = arguments.replay or trained_by == "BackfillES", shared.assignments("--set", arguments.set)
        algorithm = BackfillES() if replay else preset(arguments.preset or "default")
        if isinstance(algorithm, BackfillES):
            _refuse(arguments, ("preset",), "is for ticks, so it cannot go with a replay")
            settings = _given(arguments, ("window", "max_wait")) | settings
        else:
            _refuse(arguments, ("max_wait",), "needs --replay")
            if arguments.preset is not None:  # so that a run of another preset is refused, not continued
                settings = {"network": algorithm.filled().network} | settings
        env = _environment(arguments, inherited, holdout=0.2, replay=replay)
        options = Options(
            **_given(arguments, ("iterations", "steps", "max_seconds", "seed", "out", "resume", "init_from"))
        )
        training = Training(RunRequest(env, algorithm, settings, counts_iterations=True), options)
        with training:
            if training.complete:
                run = training.run(None)
            else:
                training.warm_up()
                with shared.open_context(arguments) as rl:
                    run = training.run(rl)
    print(f"{run}. Saved in {run.out}")
    return 0


def run_compare(arguments: argparse.Namespace) -> int:
    from rlspark.deeprm.comparison import Comparator
    from rlspark.runs.run import as_policy, load_run

    run = None if arguments.folder is None else load_run(arguments.folder)
    trained_by = run and run.manifest["algorithm"]["name"]
    if run is not None and trained_by not in ("DeepRM", "BackfillES"):
        raise InputError(f"{run.out} was not trained by `rlspark deeprm train`. Use `rlspark eval` for other runs.")
    if arguments.training and run is None:
        raise InputError("--training needs a RUN.")
    inherited = {} if run is None else dict(run.env.kwargs)
    if trained_by == "DeepRM":
        inherited["horizon"] = as_policy(run).cluster.horizon
    replay = arguments.replay or trained_by == "BackfillES"
    env = _environment(arguments, inherited, holdout=1, replay=replay)
    folder = arguments.figures or (None if arguments.json else arguments.folder)
    if replay:
        _replay(env, run, folder, arguments)
        return 0
    comparator = Comparator(env, run, seed=arguments.seed, knob=arguments.knob)
    comparison = comparator.in_training(run) if run and arguments.training else comparator.unseen(arguments.jobsets)
    print(json.dumps(comparison) if arguments.json else comparison, flush=True)
    if unfinished := [name for name, result in comparison.results.items() if result.unfinished.any()]:
        log.warning("Jobs that %s never started count as run one by one at the end.", " and ".join(unfinished))
    if folder:
        _draw(folder, comparator, comparison, run, arguments)
    return 0


def _replay(env: "Simulator", run: "Run | None", folder: str | None, arguments: argparse.Namespace) -> None:
    from rlspark.deeprm.joblog.trace import as_trace
    from rlspark.deeprm.replay_comparison import replay

    window = arguments.window or (run.manifest["algorithm"]["settings"].get("window") if run else None)
    trace = as_trace(env.kwargs["trace"], env.kwargs.get("capacity"))
    comparison = replay(trace, run, window=window, jobsets=arguments.jobsets, held_out=not arguments.training)
    print(json.dumps(comparison) if arguments.json else comparison, flush=True)
    if folder:
        from rlspark.deeprm.figures import replay_bars

        _save(folder, {"replay.png": replay_bars(comparison.measures)})


def _refuse(arguments: argparse.Namespace, names: tuple[str, ...], problem: str) -> None:
    for name in _given(arguments, names):
        raise InputError(f"--{name.replace('_', '-')} {problem}.")


def _given(arguments: argparse.Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _environment(arguments: argparse.Namespace, inherited: dict[str, Any], holdout: float, replay: bool) -> "Simulator":
    """The flags on top of the `inherited` arguments. `holdout` is the default for a log that is not inherited."""
    from rlspark.deeprm import ENV_ID
    from rlspark.deeprm.env import PAPER_BACKLOG, scenario_of
    from rlspark.deeprm.joblog.jobs import load_jobs
    from rlspark.deeprm.joblog.ticks import LogWorkload
    from rlspark.deeprm.joblog.trace import as_trace
    from rlspark.envs.simulator import Simulator

    kwargs = inherited | _given(arguments, ("slots", "horizon"))
    for_random, for_log = _given(arguments, _RANDOM_OPTIONS), _given(arguments, _LOG_OPTIONS)
    trace = kwargs.pop("trace", None)
    if replay:
        _refuse(arguments, _TICK_OPTIONS, "is for ticks, so it cannot go with a replay")
        if arguments.trace is None and trace is None:
            raise InputError("--replay needs a job log. Name one with --trace.")
        for_log.pop("window", None)  # a replay's windows are its own, and have no limit
    else:
        _refuse(arguments, ("estimates", "estimate_column"), "needs --replay")
    if arguments.trace is not None or (trace is not None and not for_random):
        _refuse(arguments, _RANDOM_OPTIONS, "describes random jobs, so it cannot go with --trace")
        if trace is None:
            kwargs = {name: kwargs[name] for name in ("slots", "horizon") if name in kwargs}
        trace = {"holdout": holdout} if trace is None else trace if isinstance(trace, dict) else {"path": trace}
        if arguments.trace is not None:
            trace = trace | {"path": os.path.abspath(os.path.expanduser(arguments.trace))}
        kwargs["trace"] = trace | for_log
    else:
        _refuse(arguments, _LOG_OPTIONS, "describes a job log. Name one with --trace")
        if trace is not None:
            kwargs = {name: kwargs[name] for name in ("slots", "horizon") if name in kwargs}
        kwargs = {"rate": 0.7, "ticks": 50} | kwargs | for_random
        if kwargs["ticks"] - 1 > kwargs.get("backlog", PAPER_BACKLOG) + kwargs.get("slots", 10):
            kwargs["backlog"] = kwargs["ticks"]
    if arguments.capacity is not None:
        kwargs["capacity"] = arguments.capacity if len(arguments.capacity) > 1 else arguments.capacity[0]
    env = Simulator(ENV_ID, **kwargs)
    if replay:
        log.info("%s", load_jobs(as_trace(kwargs["trace"], kwargs.get("capacity"))).report)
    elif isinstance(workload := scenario_of(env)[1], LogWorkload):
        log.info("%s", workload.report)
    return env


def _draw(
    folder: str, comparator: "Comparator", comparison: "Comparison", run: "Run | None", arguments: argparse.Namespace
) -> None:
    from rlspark.deeprm import figures
    from rlspark.deeprm.comparison import TITLES, Comparator

    sweep = [comparator.unseen(arguments.jobsets or 100, workload) for workload in comparator.workload.load_sweep()]
    if not arguments.json:
        print(f"\n{'load':<10}" + "".join(f"{each.load:>7.0%} " for each in sweep).rstrip())
        for name in comparison:
            print(f"{TITLES[name]:<10}" + "".join(f"{each[name]:>7.2f} " for each in sweep).rstrip())
    images = {"slowdown_cdf.png": figures.slowdown_cdf(comparison), "load.png": figures.slowdown_by_load(sweep)}
    if run is not None:
        try:
            levels = Comparator(run.env, knob=arguments.knob).in_training(run)
            images["learning.png"] = figures.learning_curves(run.metrics, levels)
        except InputError as error:  # the run's own log has moved
            log.warning("The learning curve is left out. %s", error)
    _save(folder, images)


def _save(folder: str, images: dict[str, bytes]) -> None:
    from rlspark.storage.files import inside, write_file

    for name, image in images.items():
        write_file(inside(folder, name), image)
    log.info("Drew %s in %s.", ", ".join(images), without_credentials(folder))
