"""Holds NumPy and its BLAS to one type of CPU, since they otherwise pick their code, and so their rounding, by the CPU.

Both read their variables once, as NumPy loads, so this module does not import it.
"""

import os
import re
from collections.abc import MutableMapping, Set
from functools import cache
from importlib import metadata
from pathlib import Path

NATIVE = "RLSPARK_NATIVE_NUMPY"
"""The variable that turns this off."""

# The level x86-64-v3 (Haswell and later), as Linux spells it. Asking a CPU for more than it has would crash NumPy.
_HASWELL = frozenset(["avx", "avx2", "fma", "f16c", "bmi1", "bmi2", "abm", "movbe"])
_FEATURES_BEFORE_NUMPY_2_4 = "SSSE3 SSE41 POPCNT SSE42 AVX F16C FMA3 AVX2"


def hold_numpy(environment: MutableMapping[str, str], flags: Set[str] | None = None) -> None:
    """Sets the variables for a process that has yet to load NumPy. `flags` are the CPU's, by default this one's."""
    if environment.get(NATIVE, "0") not in ("", "0") or not (cpu_flags() if flags is None else flags) >= _HASWELL:
        return
    # Naming what is allowed works with any build, while one that needs AVX-512 refuses to load with that disabled.
    environment.pop("NPY_DISABLE_CPU_FEATURES", None)
    environment["NPY_ENABLE_CPU_FEATURES"] = _numpy_features()
    environment["OPENBLAS_CORETYPE"] = "Haswell"


def cpu_flags() -> frozenset[str]:
    """The features of an x86 CPU under Linux, and otherwise none."""
    return frozenset(_first_cpu().get("flags", "").split())


def cpu_name() -> str:
    """A cloud may give several generations one name, so this has the model's numbers too."""
    cpu = _first_cpu()
    numbers = [f"{key} {cpu[key]}" for key in ("cpu family", "model", "CPU implementer", "CPU part") if key in cpu]
    return ", ".join([cpu.get("model name") or os.uname().machine, *numbers])


@cache
def _first_cpu() -> dict[str, str]:
    try:
        text = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    except OSError:
        return {}
    return dict(re.findall(r"^(.+?)\s*: (.*)$", text, re.MULTILINE))


@cache
def _numpy_features() -> str:
    version = tuple(map(int, metadata.version("numpy").split(".")[:2]))
    return "X86_V3" if version >= (2, 4) else _FEATURES_BEFORE_NUMPY_2_4
