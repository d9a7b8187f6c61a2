"""`Run`: the result of training, fresh from `train` or read back from its folder."""

import html
import math
import os
from dataclasses import dataclass
from typing import Any, cast

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.policy.files import load_policy, policy_from_bytes
from rlspark.policy.policy import Policy
from rlspark.runs.reports.curves import draw_curves
from rlspark.runs.reports.media import Media
from rlspark.runs.store.environment import as_trained, environment_to_play
from rlspark.runs.store.folder import BEST_POLICY, MANIFEST, METRICS, POLICY, RunFolder
from rlspark.runs.store.manifest import Manifest
from rlspark.runs.store.metrics import Record, parse_metrics
from rlspark.storage.files import Location, as_location


@dataclass(frozen=True, repr=False, eq=False)
class Run:
    """A notebook shows it as a summary with its learning curve.

    Attributes:
        metrics: One dict for each iteration, as in metrics.csv.
        policy: The latest policy. None if the folder has no policy file, as when the policy is a plain function.
        best_policy: The policy with the highest periodic evaluation, or None without `eval_every`.
        stop_reason: "steps", "iterations", "target_return", "max_seconds", "callback", "pruned", "interrupted" or
            "error". None while the run goes on, and after a kill.
        out: The run folder, or None.
        manifest: The content of run.json.
    """

    metrics: list[Record]
    policy: Policy
    best_policy: Policy | None
    stop_reason: str | None
    out: str | None
    manifest: Manifest
    _env: Simulator | None = None
    _state: object = None

    @property
    def env(self) -> Simulator:
        """The environment that the run trained on. Raises `InputError` if its robot has been edited since."""
        return self._env or environment_to_play(self.manifest, {})

    def __repr__(self) -> str:
        return f"<Run {self}>"

    def __str__(self) -> str:
        last = self.metrics[-1]
        returns = (record["mean_return"] for record in reversed(self.metrics))
        latest = next((value for value in returns if not math.isnan(value)), math.nan)
        return (
            f"{self.manifest['algorithm']['name']} on {self.manifest['environment']['name']}: "
            f"{last['steps']:,} steps in {last['seconds']:,.1f} s, mean return {latest:,.1f}, "
            + (f"stopped by {self.stop_reason}" if self.stop_reason else "unfinished")
        )

    def _repr_html_(self) -> str:
        curve = Media(draw_curves({"": [self.metrics]}), "png")
        return f"<p>{html.escape(str(self))}</p>{curve._repr_html_()}"


def load_run(location: Location) -> Run:
    """Reads a run folder, from a path or an fsspec URL. The run may still be training."""
    folder = RunFolder(location)
    manifest = folder.read_manifest()
    metrics, policy, best = map(folder.read, (METRICS, POLICY, BEST_POLICY))
    if manifest is None:
        raise InputError(f"{folder.name} is not a run folder: it has no {MANIFEST}. Give the --out of a training run.")
    records = [] if metrics is None else parse_metrics(metrics, (folder.path / METRICS).name)
    if not records:
        raise InputError(
            f"{folder.name} has no {METRICS} with results. "
            "Wait for its first checkpoint, or run its training command again with --resume."
        )
    return Run(
        records,
        cast(Policy, None if policy is None else policy_from_bytes(policy, (folder.path / POLICY).name)),
        None if best is None else policy_from_bytes(best, (folder.path / BEST_POLICY).name),
        manifest["stop_reason"],
        folder.name,
        manifest,
    )


def learned_state(source: object, env: Simulator) -> object:
    """The algorithm's state at the end of a `Run`, or in a run folder's checkpoint."""
    if isinstance(source, Run) and source._state is not None:
        return source._state
    location = source.out if isinstance(source, Run) else source
    if isinstance(location, str | os.PathLike) and not str(location).endswith(".npz"):
        folder = RunFolder(location)
        if manifest := folder.read_manifest():
            return folder.read_checkpoint(manifest, env, with_rings=False).state
    raise InputError(f"init_critic needs a run or a run folder as init_from, and a policy has no critic: {source!r}.")


def manifest_of(source: object) -> Manifest | None:
    """That of a `Run`, of a run folder or of the folder that a policy file is in. A policy itself has none."""
    if not isinstance(source, str | os.PathLike):
        return source.manifest if isinstance(source, Run) else None
    location = as_location(source)
    folder = (os.path.dirname(location) or ".") if location.endswith(".npz") else location
    return RunFolder(folder).read_manifest()


def env_for(source: object, env: object, simulator: str | None = None) -> Simulator:
    """`env`, for the policy `source` to play in. Without `simulator`, a run plays its task where it was trained."""
    named = (env if isinstance(env, Simulator) else Simulator(env)).in_simulator(simulator)
    if isinstance(source, Run):
        return named if named is source._env else as_trained(named, source.manifest)
    if not isinstance(source, str | os.PathLike) or str(source).endswith(".npz"):
        return named
    manifest = RunFolder(source).read_manifest()
    return named if manifest is None else as_trained(named, manifest)


def as_policy(source: object, env: Simulator | None = None) -> Any:
    """A policy, from itself, a `Run`, a run folder or a policy file. With `env`, it has to fit that."""
    if isinstance(source, str | os.PathLike):
        source = load_policy(source)
    policy = source.policy if isinstance(source, Run) else source
    if policy is None and isinstance(source, Run):
        raise InputError(f"{source.out} has no {POLICY}. Run its training command again with --resume (resume=True).")
    if not callable(policy):
        raise InputError(f"Expected a policy, a run or a run folder, not {source!r}.")
    if env is not None and isinstance(policy, Policy):
        policy.check(env.observations, env.actions, env.name)
    return policy
