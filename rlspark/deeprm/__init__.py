"""DeepRM (Mao, Alizadeh, Menache and Kandula, HotNets 2016): learning to schedule the jobs of a cluster.

Gymnasium's id "rlspark.deeprm:DeepRM-v0" imports this package, which then registers the environment. The other names
load on first use, so that making the environment stays quick.
"""

from contextlib import suppress
from importlib import import_module
from typing import Any

ENV_ID = "rlspark.deeprm:DeepRM-v0"

_MODULES = {
    "Job": "simulation.jobs",
    "Trace": "joblog.trace",
    "DeepRMEnv": "env",
    "DeepRM": "learning.reinforce",
    "preset": "learning.presets",
    "compare": "comparison",
    "BackfillES": "learning.evolution",
    "replay": "replay_comparison",
}

__all__ = ["ENV_ID", *_MODULES]

# A trained scheduler loads from this package too, and that needs NumPy alone.
with suppress(ModuleNotFoundError):
    import gymnasium

    gymnasium.register("DeepRM-v0", entry_point="rlspark.deeprm.env:DeepRMEnv")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'rlspark.deeprm' has no attribute {name!r}")
    return getattr(import_module(f"rlspark.deeprm.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
