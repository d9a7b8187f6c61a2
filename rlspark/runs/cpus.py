"""Records what a run's weights depend on in its CPUs, and reports a driver or a worker that differs."""

import hashlib
import logging
import platform
from contextlib import suppress
from enum import Enum, auto

import numpy as np

from rlspark.cpu import cpu_flags, cpu_name
from rlspark.errors import RLSparkError
from rlspark.learn.backends import compiles
from rlspark.learn.registry import ALGORITHMS
from rlspark.policy.parameters import Array
from rlspark.runs.spec import RunSpec
from rlspark.runs.store.manifest import Cpu
from rlspark.runtime.current import Tasks
from rlspark.runtime.futures import Future
from rlspark.runtime.options import pinned

log = logging.getLogger(__name__)

# Their own arithmetic is the compiler's, or so plain that IEEE 754 fixes its result. A subclass may add any other.
_PORTABLE_ALGORITHMS = {ALGORITHMS[name] for name in ("ppo", "es", "ars")}


class Depends(Enum):
    """What decides how one side of a run rounds. Each includes those before it."""

    ON_FMA = auto()
    ON_NUMPY = auto()
    ON_MODEL = auto()


def this_cpu(depends: Depends) -> Cpu:
    rounding = [f"{platform.machine()} with FMA" if "fma" in cpu_flags() else platform.machine()]
    if depends is not Depends.ON_FMA:
        rounding.append(f"NumPy digest {_numpy_digest()}")
    if depends is Depends.ON_MODEL:
        rounding.append(cpu_name())
    return Cpu(name=cpu_name(), rounding="; ".join(rounding))


def dependences(spec: RunSpec, state: object) -> tuple[Depends, Depends]:
    """That of the driver, which learns, and that of the workers, which step the worlds."""
    kind = type(spec.algorithm)
    is_portable = f"{kind.__module__}:{kind.__qualname__}" in _PORTABLE_ALGORITHMS
    if not (is_portable and compiles(spec.algorithm.policy(state).network)):
        return Depends.ON_MODEL, Depends.ON_MODEL
    if spec.env.stepping.engine != "compiled":
        return Depends.ON_FMA, Depends.ON_MODEL
    return Depends.ON_FMA, Depends.ON_NUMPY if spec.env.task else Depends.ON_FMA


class CpuWatch:
    """Keeps the first driver's and the first worker's CPU in the manifest, and warns once of one that differs."""

    def __init__(self, rl: Tasks, spec: RunSpec, state: object, label: str = "") -> None:
        self._rl, self._label = rl, label
        self._recorded: dict[str, Cpu] = spec.manifest.setdefault("cpu", {})
        of_driver, self._of_workers = dependences(spec, state)
        self._asked: set[str] = set()
        self._answers: list[Future[Cpu]] = []
        self._has_warned = False
        self._compare("driver", this_cpu(of_driver))

    def ask(self) -> None:
        """Asks each worker that is new."""
        for worker in sorted(set(self._rl.worker_ids()) - self._asked):
            self._asked.add(worker)
            self._answers.append(self._rl.submit(pinned(this_cpu, worker), self._of_workers))

    def read(self) -> bool:
        """Takes the answers that have come, since a worker may be busy for long. Returns whether the manifest grew."""
        before = len(self._recorded)
        for answer in [answer for answer in self._answers if answer.done()]:
            self._answers.remove(answer)
            with suppress(RLSparkError):  # the training itself reports a worker that fails
                self._compare("worker", answer.result())
        return len(self._recorded) > before

    def _compare(self, role: str, now: Cpu) -> None:
        first = self._recorded.setdefault(role, now)
        if first["rounding"] != now["rounding"] and not self._has_warned:
            self._has_warned = True
            log.warning(
                "%sThis run may not repeat bit for bit: its first %s had %s, and another has %s. Training goes on.",
                self._label,
                role,
                _described(first),
                _described(now),
            )


def _described(cpu: Cpu) -> str:
    name, rounding = cpu["name"], cpu["rounding"]
    return f"{name} ({rounding.removesuffix(f'; {name}')})"


def _numpy_digest() -> str:
    """Of the results themselves, so that it holds for any build of NumPy, any BLAS and any C library."""
    digest = hashlib.sha256()
    for dtype in (np.float32, np.float64):
        numbers: Array = np.random.default_rng(0).uniform(0.1, 4, (61, 37)).astype(dtype)
        results = [function(numbers) for function in (np.exp, np.log, np.sin, np.tan, np.tanh, np.arctan)]
        results += [numbers**numbers, numbers[:13] @ numbers[13:].T, numbers @ numbers[0]]
        digest.update(b"".join(result.tobytes() for result in results))
    return digest.hexdigest()[:8]
