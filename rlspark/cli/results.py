"""`rlspark eval`, `stress-test`, `plot`, `video` and `export`: the commands that read a run."""

import argparse
import json
import logging
import math
from pathlib import PurePath
from typing import TYPE_CHECKING

from rlspark.cli import shared
from rlspark.errors import InputError
from rlspark.storage.files import inside
from rlspark.storage.secrets import without_credentials

if TYPE_CHECKING:
    from rlspark.envs.simulator import Simulator
    from rlspark.policy.policy import Policy

log = logging.getLogger(__name__)


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    for add in (_add_eval, _add_stress_test, _add_plot, _add_video, _add_export):
        add(subparsers)


def _add_eval(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "eval",
        help="score a trained policy",
        description="Plays episodes on the stock environment: on this machine, or where the Spark flags say.",
    )
    add_playing_flags(parser)
    parser.add_argument("--episodes", type=shared.count, default=20, metavar="N", help="default: 20")
    parser.add_argument("--max-steps", type=shared.count, metavar="N", help="cut each episode (default: 100,000)")
    shared.add_log_info_flag(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    shared.add_context_flags(parser)
    parser.set_defaults(run=_run_eval)


def _run_eval(arguments: argparse.Namespace) -> int:
    with shared.running_user_code():
        from rlspark.runs.experiments.evaluation import evaluate
        from rlspark.runs.experiments.evaluator import MAX_STEPS
        from rlspark.runtime.inline import InlineContext

        policy, env = _read_policy_and_environment(arguments)
        with shared.open_context(arguments) if _needs_workers(arguments, env) else InlineContext() as rl:
            max_steps = arguments.max_steps or MAX_STEPS
            result = evaluate(
                rl,
                env,
                policy,
                episodes=arguments.episodes,
                seed=arguments.seed,
                max_steps=max_steps,
                log_info=arguments.log_info,
            )
    summary = {name: getattr(result, name) for name in ("mean_return", "std_return", "mean_distance", "mean_length")}
    summary |= {f"mean_{name}": value for name, value in result.figures.items()}
    summary |= result.info
    summary["episodes"] = len(result)
    if result.env_errors:
        summary["env_errors"] = result.env_errors
    # JSON has no NaN, which is the mean if no episode was whole.
    summary = {name: value if value is None or math.isfinite(value) else None for name, value in summary.items()}
    print(json.dumps(summary | ({"terrain": result.terrain} if result.terrain else {})) if arguments.json else result)
    return 0


def _needs_workers(arguments: argparse.Namespace, env: "Simulator") -> bool:
    """Unasked, only a robot's episodes are long enough to repay the start of workers, and never that of a JVM."""
    from rlspark.runs.store.folder import RunFolder
    from rlspark.runtime.driver.spark.session import is_spark_set_up, local_cores
    from rlspark.tasks.catalogue import built_in

    if shared.context_flags_given(arguments):
        return True
    manifest = None if arguments.env else RunFolder(_run_folder(arguments)).read_manifest()
    is_robot = built_in(env.spec, env.kwargs) or (manifest and manifest["task"])
    arguments.workers = min(local_cores(), arguments.episodes)
    return bool(is_robot) and arguments.workers > 1 and not is_spark_set_up()


def _add_stress_test(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "stress-test",
        help="find where a robot's policy fails",
        description="Plays a task's policy in the real simulator, over delay, payload, friction, pushes and terrain.",
    )
    add_playing_flags(parser)
    parser.add_argument("--episodes", type=shared.count, default=6, metavar="N", help="at each level (default: 6)")
    parser.add_argument("--seconds", type=float, metavar="T", help="cut episodes (default: 5, unless they can succeed)")
    parser.add_argument("--out", metavar="FILE", help="the chart: .png, .svg or .pdf (default: stress.png inside RUN)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    shared.add_context_flags(parser)
    parser.set_defaults(run=_run_stress_test)


def _run_stress_test(arguments: argparse.Namespace) -> int:
    out = _output_path(arguments, "stress.png")
    with shared.running_user_code():
        from rlspark.runs.experiments.stress import stress_test, task_of
        from rlspark.runs.reports.curves import KINDS
        from rlspark.runs.reports.media import kind_of
        from rlspark.settings import Positive, checked

        # Bad input is refused before Spark starts.
        kind_of(out, KINDS)
        seconds = checked("--seconds", arguments.seconds, Positive | None)
        policy, env = _read_policy_and_environment(arguments)
        task_of(env)
        with shared.open_context(arguments) as rl:
            report = stress_test(rl, env, policy, episodes=arguments.episodes, seconds=seconds, seed=arguments.seed)
    print(json.dumps(report.to_dict()) if arguments.json else report)
    report.chart(out)
    log.info("The chart is %s", without_credentials(out))
    return 0


def _add_plot(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "plot", help="draw learning curves", description="Draws the mean and spread over the seeds of each setting."
    )
    parser.add_argument("folders", nargs="+", metavar="RUN", help="a run folder, or a folder of runs such as a sweep")
    parser.add_argument("--out", metavar="FILE", help=".png, .svg or .pdf (default: plot.png, inside a single RUN)")
    parser.add_argument("--x", default="steps", metavar="COLUMN", help="default: steps")
    parser.add_argument("--y", default="mean_return", metavar="COLUMN", help="default: mean_return")
    parser.set_defaults(run=_run_plot)


def _run_plot(arguments: argparse.Namespace) -> int:
    from rlspark.runs.reports.plots import plot

    out = arguments.out or (inside(arguments.folders[0], "plot.png") if len(arguments.folders) == 1 else "plot.png")
    plot(arguments.folders, out, x=arguments.x, y=arguments.y)
    print(without_credentials(out))
    return 0


def _add_video(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser("video", help="film a policy", description="Films a policy, with no display.")
    add_playing_flags(parser)
    parser.add_argument("--out", metavar="FILE", help=".gif or .mp4 (default: video.gif inside RUN)")
    parser.add_argument("--seconds", type=float, default=10, metavar="T", help="how long to film (default: 10)")
    parser.add_argument("--width", type=shared.count, metavar="PIXELS", help="scale the frames to this width")
    shared.add_py_files_flag(parser)
    parser.set_defaults(run=_run_video)


def _run_video(arguments: argparse.Namespace) -> int:
    out = _output_path(arguments, "video.gif")
    with shared.running_user_code():
        from rlspark.runs.reports.video import record_video

        policy, env = _read_policy_and_environment(arguments)
        record_video(env, policy, out, seconds=arguments.seconds, seed=arguments.seed, width=arguments.width)
    print(without_credentials(out))
    return 0


def _add_export(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "export",
        help="write a controller or a policy as ONNX or C",
        description="A task with sensors gives a whole controller, from raw readings to joint targets. Any other run "
        "gives its policy, with the normaliser and clipping inside.",
    )
    _add_policy_flags(parser)
    parser.add_argument("--out", metavar="FILE", help=".onnx or .c (default: .onnx, beside the policy file)")
    parser.add_argument("--policy-only", action="store_true", help="from observation to action, even with sensors")
    parser.add_argument("--env", metavar="ENV", help="the task whose controller it is, if the run cannot find it")
    shared.add_env_arg_flag(parser)
    shared.add_py_files_flag(parser)
    parser.set_defaults(run=_run_export, simulator=None, trust=False)


def _run_export(arguments: argparse.Namespace) -> int:
    from rlspark.runs.export.files import controller_manifest, export_c, export_onnx
    from rlspark.runs.reports.media import kind_of

    name = PurePath(arguments.folder).stem if arguments.folder.endswith(".npz") else "policy"
    out = _output_path(arguments, "best_policy.onnx" if arguments.best else f"{name}.onnx")
    export = export_c if kind_of(out, ["onnx", "c"]) == "c" else export_onnx
    with shared.running_user_code():
        policy, env = _read_policy(arguments), None
        if not arguments.policy_only and (arguments.env or controller_manifest(policy, arguments.folder)):
            policy, env = _read_policy_and_environment(arguments)
        export(policy, out, env=env)
    print(without_credentials(out))
    return 0


def add_playing_flags(parser: argparse.ArgumentParser) -> None:
    """The flags that choose a policy and the environment to play it in."""
    _add_policy_flags(parser)
    parser.add_argument("--seed", type=shared.whole, default=0, metavar="S", help="of the first episode (default: 0)")
    parser.add_argument("--env", metavar="ENV", help="another environment than the run's own")
    shared.add_env_arg_flag(parser)
    shared.add_simulator_flag(parser)
    parser.add_argument("--trust", action="store_true", help="run a network of your own that has loops or native calls")


def _add_policy_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="a run folder, its URL, or a policy file")
    parser.add_argument("--best", action="store_true", help="the best policy of --eval-every, in place of the latest")


def _run_folder(arguments: argparse.Namespace) -> str:
    folder: str = arguments.folder
    return (folder.rpartition("/")[0] or ".") if folder.endswith(".npz") else folder


def _output_path(arguments: argparse.Namespace, default_name: str) -> str:
    return str(arguments.out or f"{_run_folder(arguments).rstrip('/')}/{default_name}")


def _read_policy(arguments: argparse.Namespace, trust: bool = False) -> "Policy":
    from rlspark.policy.files import load_policy
    from rlspark.runs.store.folder import BEST_POLICY, RunFolder

    if arguments.folder.endswith(".npz") and not arguments.best:
        return load_policy(arguments.folder, trust=trust)
    folder = RunFolder(_run_folder(arguments))
    if folder.read_manifest() and arguments.best and folder.read(BEST_POLICY) is None:
        raise InputError(f"{folder.name} has no {BEST_POLICY}. Train with --eval-every to keep one.")
    return load_policy(inside(_run_folder(arguments), BEST_POLICY) if arguments.best else arguments.folder, trust=trust)


def _read_policy_and_environment(arguments: argparse.Namespace) -> tuple["Policy", "Simulator"]:
    """A policy and a simulator that are known to fit each other."""
    from rlspark.runs.run import as_policy

    shared.py_files(arguments)
    policy, overrides = _read_policy(arguments, arguments.trust), shared.assignments("--env-arg", arguments.env_arg)
    with shared.arguments_on_trial(overrides):
        env = read_environment(arguments, overrides)
        if overrides:
            env.check()
    return as_policy(policy, env), env


def read_environment(arguments: argparse.Namespace, overrides: dict[str, object]) -> "Simulator":
    from rlspark.envs.simulator import Simulator
    from rlspark.runs.store import environment
    from rlspark.runs.store.folder import MANIFEST, RunFolder

    folder = RunFolder(_run_folder(arguments))
    if arguments.env is None:
        if (manifest := folder.read_manifest()) is None:
            raise InputError(f"{folder.name} has no {MANIFEST} that names the environment. Name it with --env.")
        return environment.environment_to_play(manifest, overrides, arguments.simulator)
    env = Simulator(arguments.env, **overrides).in_simulator(arguments.simulator)
    if arguments.folder.endswith(".npz") or (manifest := folder.read_manifest()) is None:
        return env
    if env.spec is None:  # the run's own code is named to find it or to trust it, and an id to get its defaults
        env = environment.with_recorded_arguments(env, manifest["environment"])
    if dropped := sorted(manifest["environment"]["kwargs"].keys() - env.kwargs.keys()):
        log.warning("--env leaves out the run's arguments %s. Give them with --env-arg.", ", ".join(dropped))
    return environment.as_trained(env, manifest)
