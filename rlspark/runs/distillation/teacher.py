"""A teacher: where it comes from, what a student's run keeps of it, and its actions in the student's states."""

import hashlib
import json
import os
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.policy.files import policy_from_bytes
from rlspark.policy.parameters import Array
from rlspark.policy.policy import Policy
from rlspark.rollout.experience import Experience
from rlspark.rollout.forward import shared_forward
from rlspark.runs.distillation.inputs import require_same_parts, sensed_part, with_sensors_of
from rlspark.runs.run import Run, as_policy, manifest_of
from rlspark.runs.store.environment import describe_task, edits, on_robot, rebuild_environment, with_recorded_robots
from rlspark.runs.store.manifest import Manifest
from rlspark.storage.states import stored_as
from rlspark.tasks.sensors import SENSED, TEACHER_SENSED


class Named(str):
    """An object as a setting. run.json records the text, and a resume compares it."""

    value: object

    @classmethod
    def of(cls, value: object, text: str) -> Self:
        named = cls(text)
        named.value = value
        return named


def named_teacher(teacher: object) -> str | None:
    """A folder's or a file's path, or for an object a digest of its weights."""
    if teacher is None:
        return None
    if isinstance(teacher, str | os.PathLike):
        return os.fspath(teacher)
    policy = teacher.policy if isinstance(teacher, Run) else teacher
    if not isinstance(policy, Policy):
        raise InputError(f"Distill's teacher must be a run folder, a Run, a Policy or a policy file, not {teacher!r}.")
    return Named.of(teacher, f"policy {hashlib.sha256(policy.to_bytes()).hexdigest()[:12]}")


def named_env(env: object) -> str | None:
    if isinstance(env, str | None):
        return env
    simulator = Simulator(env)
    return Named.of(simulator, repr(simulator))


@stored_as("teacher")
class StoredTeacher(NamedTuple):
    """A resume reads this, and never the teacher's folder.

    Attributes:
        policy: The content of its policy file.
        task: For a teacher with sensors, the entries of run.json that rebuild its task, as JSON.
    """

    policy: bytes
    task: str | None


class Teacher:
    """Raises `InputError` unless the student's worlds can give it the inputs that it was trained on.

    Attributes:
        env: The student's environment, which also reads the teacher's sensors if it has any.
    """

    def __init__(self, source: object, own_env: object, env: Simulator, stored: StoredTeacher | None) -> None:
        source = source.value if isinstance(source, Named) else source
        policy = _policy_bytes(source) if stored is None else stored.policy
        # The copy acts from the start, so that a resumed run has the same labels.
        self.policy = policy_from_bytes(policy, "The teacher's policy")
        if stored is None:
            # This text may come from a stored run, which does not get to name code.
            if own_env is not None and not isinstance(own_env, Named):
                raise InputError(f"teacher_env is the text {own_env!r}. Give rlspark.Simulator(...), in Python.")
            home = _home(source, own_env, manifest_of(source))
            require_same_parts(self.policy, home, env)
            sensing = home if home and sensed_part(self.policy, home) else None
            stored = StoredTeacher(policy, None if sensing is None else _described(sensing))
        else:
            sensing = None if stored.task is None else _home(source, own_env, json.loads(stored.task))
            if sensing is not None:
                self.policy.check(sensing.observations, sensing.actions, "the teacher's task")
        self.stored = stored
        self.env = env if sensing is None else with_sensors_of(sensing, env)

    def label(self, experience: Experience, memory: Array) -> tuple[Array, Array]:
        """Its actions, by time and then by world, and its memory of each world afterwards."""
        records = np.empty(experience.ended.shape, self.policy.observations.dtype)
        for part in self.policy.observations.parts:
            is_sensed = self.stored.task is not None and part.path == (SENSED,)
            held_in = replace(part, path=(TEACHER_SENSED,)) if is_sensed else part
            records[part.name] = experience.observations[held_in.name][:-1]
        forward, first_memory = shared_forward(self.policy, block=1), self.policy.network.initial_memory()
        outputs = []
        for observations, ended in zip(records, experience.ended, strict=True):
            output, memory = forward(observations, memory)
            memory = np.where(ended[:, None], first_memory, memory)
            outputs.append(output)
        return self.policy.actions.decode(np.concatenate(outputs)), memory


def _policy_bytes(source: object) -> bytes:
    policy = as_policy(source)
    if not isinstance(policy, Policy):
        raise InputError(f"The teacher {source} is a {type(policy).__name__}. Give one that PPO, SAC or ES trained.")
    if not all(np.isfinite(array).all() for array in policy.parameters.values()):
        raise InputError("The teacher's weights are not all finite, so its training diverged. Give an earlier policy.")
    return policy.to_bytes()


def _home(source: object, own_env: object, manifest: Manifest | None) -> Simulator | None:
    """The environment that the teacher trained in, or None if nothing says which that is."""
    given = Simulator(own_env.value) if isinstance(own_env, Named) else None
    if manifest is None:
        return given
    if given is not None:
        home = with_recorded_robots(given, manifest)
    else:
        home = source._env if isinstance(source, Run) and source._env else _rebuilt(manifest)
    if changed := on_robot(edits(manifest, home)):
        raise InputError(f"Since the teacher was trained, {'; '.join(changed)}. Change that back, or train it again.")
    return home


def _rebuilt(manifest: Manifest) -> Simulator:
    try:
        home = rebuild_environment(manifest, {})
        home.check()
    except InputError as error:
        reason = str(error).partition(" Name the environment yourself")[0]
        raise InputError(
            f"Only the teacher's own environment says what its inputs mean, and it cannot be built. {reason} "
            "Restore its files or, in Python, give it as Distill(teacher, teacher_env=...)."
        ) from None
    return home


def _described(home: Simulator) -> str:
    return json.dumps({"environment": home.describe(), "options": {}, **describe_task(home)})
