"""Measures rlspark beside its peers, prints the tables and draws the figures."""

import argparse
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from rlspark.cli.shared import count
from rlspark.errors import InputError, unknown_name
from scripts.bench import ROOT, WORKERS, figures, peers, records, report
from scripts.bench.catalogue import BENCHMARKS
from scripts.bench.trials import Size, TrialError

_FULL, _QUICK, _SMOKE = Size("full", 1, 3), Size("quick", 0.5, 1), Size("smoke", 0.05, 1)
_PAGE = ROOT / "docs" / "benchmarks.md"


def main() -> int:
    arguments = _parse()
    size = replace(arguments.size, repeats=arguments.repeats or arguments.size.repeats)
    folder = (arguments.out or ROOT / "runs" / "bench") / size.name
    names = _names(arguments.only, size)
    folder.mkdir(parents=True, exist_ok=True)
    failed = [] if arguments.report else _measure(names, size, folder)

    saved = records.load(folder)
    measured = {name: record["results"] for name, record in saved.items()}
    sections = {"machine": records.provenance(saved), **report.sections(measured)}
    print("\n\n".join(f"## {name.capitalize()}\n\n{text}" for name, text in sections.items()))
    files = figures.draw(measured, folder)
    print(f"\nRaw results and figures are in {folder}.", file=sys.stderr)
    if arguments.publish:
        _publish(sections, {section: folder / file for section, file in files.items()})
    if failed:
        print(f"These benchmarks failed, and any figures of theirs are older: {', '.join(failed)}.", file=sys.stderr)
    return 1 if failed else 0


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m scripts.bench", description=__doc__)
    sizes = parser.add_mutually_exclusive_group()
    sizes.add_argument("--quick", dest="size", action="store_const", const=_QUICK, help="short trials, once each")
    sizes.add_argument("--smoke", dest="size", action="store_const", const=_SMOKE, help="only check that trials run")
    sizes.add_argument("--publish", action="store_true", help="write the results into docs/benchmarks.md")
    parser.add_argument("--only", metavar="NAME,...", help=", ".join(BENCHMARKS))
    parser.add_argument("--repeats", type=count, metavar="N", help="trials of each contender (default: 3)")
    parser.add_argument("--report", action="store_true", help="measure nothing, and show the saved results")
    parser.add_argument("--out", type=Path, metavar="DIR", help="for raw results and figures (default: runs/bench)")
    parser.set_defaults(size=_FULL)
    return parser.parse_args()


def _names(text: str | None, size: Size) -> list[str]:
    if text is None:
        return [name for name, benchmark in BENCHMARKS.items() if size.name in benchmark.runs_in]
    names = [name.strip().lower() for name in text.split(",") if name.strip()]
    for name in names or [text]:
        if name not in BENCHMARKS:
            raise unknown_name("benchmark", name, BENCHMARKS)
    return names


def _measure(names: list[str], size: Size, folder: Path) -> list[str]:
    """Saves each benchmark's results as it ends. Returns the names of those that failed."""
    if any(BENCHMARKS[name].needs_peers for name in names):
        peers.install()
    cores, failed = _keep_to_two_cores(), []
    for name in names:
        print(name, file=sys.stderr)
        started = time.monotonic()
        try:
            if results := BENCHMARKS[name].measure(size):
                records.save(folder / f"{name}.json", results, cores, time.monotonic() - started)
        except TrialError as error:
            print(error, file=sys.stderr)
            failed.append(name)
    return failed


def _keep_to_two_cores() -> int:
    """Otherwise a peer's extra processes would get cores that our workers do not use. Returns the number of cores."""
    if not hasattr(os, "sched_setaffinity"):
        return os.cpu_count() or 1
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:WORKERS])
    return len(os.sched_getaffinity(0))


def _publish(sections: dict[str, str], pictures: dict[str, Path]) -> None:
    for section, picture in pictures.items():
        _PAGE.with_name(picture.name).write_bytes(picture.read_bytes())
        sections[section] += f"\n\n![The {section} as a chart]({picture.name})"
    between_markers = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
    page = between_markers.sub(lambda found: f"{found[1]}{sections[found[2]]}\n{found[3]}", _PAGE.read_text("utf-8"))
    _PAGE.write_text(page, "utf-8")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running trial is ended too
    try:
        sys.exit(main())
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    except subprocess.CalledProcessError:
        sys.exit("The peers could not be installed. Benchmarks that need none still run with --only.")
    except KeyboardInterrupt:
        sys.exit(130)
