"""The built-in algorithms, by the names that `--algo` and `train` take."""

from pkgutil import resolve_name

ALGORITHMS = {
    "ppo": "rlspark.learn.ppo.algorithm:PPO",
    "sac": "rlspark.learn.sac.algorithm:SAC",
    "es": "rlspark.learn.evolution.es:ES",
    "ars": "rlspark.learn.evolution.ars:ARS",
    "averaging": "rlspark.learn.averaging.algorithm:LocalAveraging",
    "distill": "rlspark.runs.distillation.algorithm:Distill",
}


def built_in(name: str) -> type | None:
    """The class that has this name above, or as its own, which is how run.json spells it."""
    for short_name, path in ALGORITHMS.items():
        if name.lower() in (short_name, path.rpartition(":")[2].lower()):
            found: type = resolve_name(path)
            return found
    return None


def import_all() -> None:
    """Makes their states known to a checkpoint. A user's algorithm may hold one, and import its class only later."""
    for path in ALGORITHMS.values():
        resolve_name(path)
