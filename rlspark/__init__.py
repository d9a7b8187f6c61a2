"""Reinforcement learning for robots on Spark.

Names load on first use, so that importing the package costs nothing and a robot can run a policy with NumPy alone.
"""

from importlib import import_module
from typing import Any

from rlspark.version import VERSION as __version__

_HOMES = {
    "RLContext": "runtime.context",
    "InlineContext": "runtime.inline",
    "Future": "runtime.futures",
    "Limits": "runtime.limits",
    "remote": "runtime.options",
    "current": "runtime.current",
    "RLSparkError": "errors",
    "InputError": "errors",
    "NoWorkersError": "errors",
    "PipelineError": "errors",
    "RemoteError": "errors",
    "SerializationError": "errors",
    "TaskFailedError": "errors",
    "Kafka": "runtime.pipeline.kafka.settings",
    "Simulator": "envs.simulator",
    "Robot": "robots.robot",
    "Object": "sim.scene.objects",
    "Terrain": "sim.terrain.settings",
    "RobotTask": "tasks.task",
    "Randomisation": "tasks.randomness",
    "Policy": "policy.policy",
    "load_policy": "policy.files",
    "PPO": "learn.ppo.algorithm",
    "SAC": "learn.sac.algorithm",
    "ES": "learn.evolution.es",
    "ARS": "learn.evolution.ars",
    "LocalAveraging": "learn.averaging.algorithm",
    "Distill": "runs.distillation.algorithm",
    "Algorithm": "learn.protocol",
    "Collector": "rollout.collector",
    "Network": "policy.network",
    "Normaliser": "policy.normaliser",
    "train": "runs.train",
    "evaluate": "runs.experiments.evaluation",
    "evaluate_grid": "runs.experiments.grid",
    "stress_test": "runs.experiments.stress",
    "rollouts": "runs.experiments.rollouts",
    "clone": "data.cloning",
    "policy_udf": "data.udf",
    "sweep": "runs.experiments.sweeps",
    "Run": "runs.run",
    "load_run": "runs.run",
    "plot": "runs.reports.plots",
    "record_video": "runs.reports.video",
    "play": "runs.viewer.play",
    "export_onnx": "runs.export.files",
    "export_c": "runs.export.files",
}

__all__ = ["__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rlspark' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"rlspark.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
