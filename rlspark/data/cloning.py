"""Behaviour cloning: a policy that repeats the actions in a table."""

import math
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, Annotated, Any, Literal

import numpy as np
from msgspec import Meta
from tqdm.auto import tqdm

from rlspark.data.losses import Batch, CloningLoss, Rates, targets_for
from rlspark.data.reading import Columns, StepTable
from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError, unknown_name
from rlspark.learn.actor_settings import ActorSettings
from rlspark.learn.backends import backend_for
from rlspark.learn.forward import Forward
from rlspark.learn.networks import new_actor, observe, optimiser_for
from rlspark.learn.optimisers import Adam, Learner, annealed
from rlspark.learn.protocol import require_finite
from rlspark.learn.update import Update, descend
from rlspark.policy.actions import DiscreteActions
from rlspark.policy.normaliser import Normaliser
from rlspark.policy.parameters import Array
from rlspark.policy.policy import Policy
from rlspark.runtime.current import Tasks
from rlspark.settings import Count, Positive, Whole, checked, setting

_BLOCK_BYTES = 2**22
_USUAL_UPDATES, _MOST_EPOCHS = 30_000, 300
_ADAM, _MAX_NORM = Adam(epsilon=1e-5), 1.0


@dataclass(frozen=True, kw_only=True)
class Cloning(ActorSettings):
    epochs: Count | None = setting(
        None, "Passes over the table. By default enough for 30,000 gradient steps, up to 300."
    )
    minibatch: Annotated[int, Meta(ge=1, le=65_536)] = setting(256, "Rows in each gradient step.")
    optimiser: Literal["adam", "muon"] = setting("muon", "Muon for hidden layers and Adam for the rest, or Adam alone.")
    learning_rate: Positive = setting(2e-3, "The step size at the start. It falls to nearly 0.")
    holdout: Annotated[float, Meta(ge=0, le=0.9)] = setting(0.1, "The share of the episodes that only test the policy.")


class _Spool:
    """Records in a nameless file on the driver's disk, read back in blocks."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.count = file, 0

    def write(self, records: Array) -> None:
        self._file.write(records.tobytes())
        self._dtype, self.count = records.dtype, self.count + len(records)

    def blocks(self, least: int = 1, rng: np.random.Generator | None = None) -> Iterator[Array]:
        size = max(_BLOCK_BYTES // self._dtype.itemsize, least)
        starts = np.arange(0, self.count, size)
        for start in starts if rng is None else rng.permutation(starts):
            self._file.seek(int(start) * self._dtype.itemsize)
            yield np.frombuffer(self._file.read(size * self._dtype.itemsize), self._dtype)


def clone(
    rl: Tasks,
    steps: object,
    env: object,
    *,
    seed: int = 0,
    observation: Columns = "observation",
    action: str | Sequence[str] = "action",
    episode: str = "episode",
    progress: bool = True,
    **settings: Any,
) -> Policy:
    """Learns a policy from logged steps. Its `held_out_error` is on episodes that it did not learn from.

    That is the root mean square error in the action's units, or for discrete actions the share that is wrong.

    Args:
        steps: A Spark DataFrame, or a folder of Parquet files. It passes through the driver's disk, not its memory.
        env: Gives the shapes and the bounds. It is not played, unless its space says uint8 and the table has
            fractions: a few steps then show whether it scales its pixels.
        observation: A column, several to lay side by side, or for a Dict a struct or a dict of those by key.
        action: A column, or several.
        episode: The column that tells episodes apart. Without one, single rows are held out.
        epochs: Passes over the table. By default enough for 30,000 gradient steps, up to 300.
        minibatch, learning_rate: By default 256 rows, and a first step size of 0.002.
        optimiser: "muon", which is the default, or "adam".
        holdout: The share of the episodes that only test the policy, by default 0.1.
        settings: Beside those five, `network`, `hidden`, `activation` and `actor_obs`, as for PPO.
    """
    for name in settings.keys() - Cloning.__dataclass_fields__.keys():
        raise unknown_name("setting of clone", name, Cloning.__dataclass_fields__)
    env, cloning = Simulator(env), Cloning(**settings)
    rng = np.random.default_rng(checked("seed", seed, Whole))
    table = StepTable(rl, steps, episode)
    if episode != "episode" and not table.has_episodes:
        raise unknown_name("column", episode, table.frame.columns)
    seen = env.observations.select(cloning.actor_obs) if cloning.actor_obs else env.observations
    if table.has_scaled_pixels(seen, observation):
        env.check()  # only an observation shows whether the environment's own are scaled too
    cloning = cloning.resolve(env)
    architecture, (normaliser, _), parameters = new_actor(cloning, env, rng)
    if architecture.policy(env, normaliser, parameters, cloning._own_network).network.initial_memory().size:
        raise InputError("clone learns from single steps, so it cannot train a network with memory.")
    table.add_observations(layout := architecture.layouts(env).actor, observation)
    table.add_actions(env, action)
    with ExitStack() as files:
        training, held_out = (_Spool(files.enter_context(tempfile.TemporaryFile())) for _ in range(2))
        for records in table.records():
            is_held = records["episode"] % 1000 < 1000 * cloning.holdout
            training.write(records[~is_held])
            held_out.write(records[is_held])
        if not training.count:  # of very few episodes, all may have been drawn
            training, held_out = held_out, training
        for records in training.blocks():
            normaliser = normaliser.merge(Normaliser.of(layout.encode(records)))
        untrained = architecture.policy(env, normaliser, parameters, cloning._own_network)
        policy = _fit(cloning, untrained, training, rng, progress)
        policy.held_out_error = _error(policy, held_out)
    unit = "episodes" if table.has_episodes else "rows"
    report = f"Cloned from {training.count:,} steps. On {held_out.count:,} steps of held-out {unit}, the error is"
    if progress:
        tqdm.write(f"{report} {policy.held_out_error:.3g}.", file=sys.stderr)
    return policy


def _fit(cloning: Cloning, policy: Policy, spool: _Spool, rng: np.random.Generator, progress: bool) -> Policy:
    size, actions = min(cloning.minibatch, spool.count), policy.actions
    epochs = cloning.epochs or min(math.ceil(_USUAL_UPDATES * size / spool.count), _MOST_EPOCHS)
    optimiser = optimiser_for(cloning, policy.parameters, actions.size, _ADAM, _MAX_NORM)
    update = Update((CloningLoss(Forward(policy.network), actions),), optimiser)
    backend, learner, done = backend_for(policy.network), Learner.new(policy.parameters), 0
    for epoch in tqdm(range(epochs), "Cloning", unit="epoch", leave=False, disable=None if progress else True):
        for records in spool.blocks(size, rng):
            order = np.resize(rng.permutation(len(records)), (math.ceil(len(records) / size), size))
            rates = Rates(annealed(cloning.learning_rate, 0.0, done, epochs * spool.count))
            learner, losses = descend(backend, update, learner, _batch(policy, records), order.astype(np.int32), rates)
            require_finite(losses, epoch)
            done += len(records)
    return Policy.of(policy.network, learner.parameters, policy.normaliser, policy.observations, actions)


def _batch(policy: Policy, records: Array) -> Batch:
    targets = targets_for(records["action"], policy.actions)
    return Batch(observe(policy.observations, policy.normaliser, records), targets)


def _error(policy: Policy, spool: _Spool) -> float:
    is_discrete, total = isinstance(policy.actions, DiscreteActions), 0.0
    for records in spool.blocks():
        misses = (policy.act(policy.observations.encode(records), records) - records["action"]).reshape(
            len(records), -1
        )
        total += float((misses.any(axis=1) if is_discrete else np.square(misses).mean(axis=1)).sum())
    return float((total / spool.count) ** (1 if is_discrete else 0.5)) if spool.count else math.nan
