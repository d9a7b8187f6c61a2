"""`export_onnx` and `export_c`: a run as a whole controller if its task has sensors, and otherwise its policy alone."""

import logging
from contextlib import closing
from pathlib import PurePath

import numpy as np

from rlspark.envs.building import changing_wrapper
from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.policy.network import is_built_in
from rlspark.policy.policy import Policy
from rlspark.runs.export.c_file import c_source
from rlspark.runs.export.graph import Graph
from rlspark.runs.export.onnx_file import onnx_bytes
from rlspark.runs.export.tracing import controller_graph, policy_graph
from rlspark.runs.reports.media import kind_of
from rlspark.runs.run import Run, as_policy, env_for, manifest_of
from rlspark.runs.store.environment import environment_to_play
from rlspark.runs.store.manifest import Manifest
from rlspark.storage.files import Location, as_location, write_file
from rlspark.tasks.controller import RECORD_KEY, Controller
from rlspark.tasks.definition import sensors_of
from rlspark.tasks.env import TaskEnv
from rlspark.tasks.sensors import SENSED

log = logging.getLogger(__name__)


def export_onnx(policy: object, out: Location, *, env: object = None) -> None:
    """Writes an .onnx file with the normaliser and the clipping inside. Its first axis is the batch.

    A run of a task with sensors gives a whole controller: each sensor and `memory` in, and `joint_targets` and
    `next_memory` out, with the joints' names and gains as metadata.

    Otherwise the input is `observation`, or one input for each part of a Dict or Tuple, such as `observation.angle`:
    float32 for numbers, int64 for categories, and its own type for an image that a CNN reads. The output is `action`.
    A policy with memory also takes `memory`, which is zeros as an episode starts, and gives `next_memory`.

    An input that the policy would refuse gives NaN outputs or, where actions are whole numbers, the runtime's error.

    Args:
        policy: A policy, a `Run`, a run folder or a policy file.
        env: The task whose controller it is, as in `export_onnx(run.best_policy, "walk.onnx", env=run.env)`.
    """
    kind_of(out, ["onnx"])
    write_file(out, onnx_bytes(_graph(policy, env)))


def export_c(policy: object, out: Location, *, env: object = None) -> None:
    """Writes what `export_onnx` does as one C99 file, with no dependencies and no allocation.

    walk.c defines `int walk_step(...)`, which takes an array for each input and output, and returns 0 unless a number
    is not finite. Inputs and outputs must be float32, and the network must have no convolutions.
    """
    kind_of(out, ["c"])
    write_file(out, c_source(_graph(policy, env), PurePath(as_location(out)).stem).encode())


def controller_manifest(policy: object, source: object) -> Manifest | None:
    """That of the policy's run, if its task has sensors. Any other run exports without its environment's code."""
    if not isinstance(policy, Policy) or (SENSED,) not in (part.path for part in policy.observations.parts):
        return None
    manifest = manifest_of(source)
    return manifest if manifest and RECORD_KEY in (manifest["task"] or {}) else None


def _graph(source: object, env: object) -> Graph:
    policy = as_policy(source)
    if not (isinstance(policy, Policy) and is_built_in(policy.network)):
        other = "network of your own" if isinstance(policy, Policy) else type(policy).__name__
        raise InputError(f"Only the built-in networks of rlspark.Policy export, not a {other}.")
    if not all(np.isfinite(array).all() for array in (*policy.parameters.values(), policy.normaliser.shift)):
        raise InputError("The policy's weights are not all finite, so its training diverged. Export an earlier one.")
    if env is None and (manifest := controller_manifest(policy, source)):
        env = source.env if isinstance(source, Run) else environment_to_play(manifest, {})
    elif env is not None:
        env = env_for(source, env)
    controller = _controller(env, policy) if isinstance(env, Simulator) else None
    graph = policy_graph(policy) if controller is None else controller_graph(controller, policy)
    log.info("It takes %s, and gives %s.", ", ".join(graph.inputs), " and ".join(graph.outputs))
    return graph


def _controller(simulator: Simulator, policy: Policy) -> Controller | None:
    policy.check(simulator.observations, simulator.actions, simulator.name)
    with closing(simulator.make()) as env:
        inner = env.unwrapped
        if not isinstance(inner, TaskEnv) or sensors_of(inner.task) is None:
            return None
        try:
            if wrapper := changing_wrapper(env):
                raise InputError(f"A controller cannot hold what the wrapper {wrapper} does. Train without it.")
            return Controller(inner.task)
        except InputError as error:
            raise InputError(f"{error} Or export the policy alone, with --policy-only or as run.policy.") from None
