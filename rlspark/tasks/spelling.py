"""Finds a task's setting or method that would do nothing, because its name is not quite ours."""

import dis
import inspect
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from numbers import Number
from types import CodeType

from rlspark.errors import InputError
from rlspark.tasks.definition import NAMES, TaskDefinition
from rlspark.tasks.randomness import Randomisation
from rlspark.tasks.sensors import Sensors

# What other libraries call them.
_SYNONYMS = {
    **dict.fromkeys(["max_steps", "episode_steps", "episode_length", "max_episode_length"], "max_episode_steps"),
    **dict.fromkeys(["time_limit", "episode_seconds", "episode_length_s"], "max_episode_steps"),
    **dict.fromkeys(["total_steps", "total_timesteps"], "training_steps"),
    **dict.fromkeys(["num_actions", "action_dim"], "action_size"),
    **dict.fromkeys(["done", "is_done", "terminal", "termination"], "terminated"),
    **dict.fromkeys(["observation", "observations", "obs"], "observe"),
    "reset": "start",
    "step": "update",
}
_ELSEWHERE = {
    "truncated": "An episode is cut off at max_episode_steps, and ends early where terminated(state) says so.",
    **{name: f"Write randomisation = rlspark.Randomisation({name}=...)." for name in ("push", "push_seconds")},
}
_METHODS = {name for name in NAMES if inspect.isfunction(vars(TaskDefinition).get(name))}
_READS = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "LOAD_CONST"}
_NUMBERS = {"max_episode_steps", "action_scale", "action_size", "training_steps"}


def check_spelling(task: TaskDefinition) -> None:
    """Refuses a name that is close to one of ours, stands in its place, and is read nowhere in the task."""
    namespaces = [vars(task), *(vars(each) for each in type(task).__mro__ if each not in TaskDefinition.__mro__)]
    for namespace in namespaces:
        for name, value in namespace.items():
            if name in _ELSEWHERE and _is_idle(task, name, value) and name not in _names_read(namespaces):
                raise InputError(f"{type(task).__name__} has {name!r}, which nothing uses. {_ELSEWHERE[name]}")
            ours = _meant(name, value)
            if ours and ours not in namespace and name not in _names_read(namespaces):
                raise InputError(
                    f"{type(task).__name__} has {name!r}, which nothing uses. Did you mean {ours!r}? "
                    f"If it is your own, rename it, as in '_{name}'."
                )


def _is_idle(task: TaskDefinition, name: str, value: object) -> bool:
    """The class body may have passed the value on, which no method shows."""
    return name == "truncated" or (isinstance(value, Number) and value != getattr(task.randomisation, name))


def _meant(name: str, value: object) -> str | None:
    """The name of ours that `name` resembles, among those that take such a value."""
    if name in NAMES or name.startswith("_"):
        return None
    if isinstance(value, Sensors):
        return "sensors"
    if isinstance(value, Randomisation | dict):
        return "randomisation" if "rand" in name.lower() else None
    name = re.sub("^(get|compute|check)_", "", name) if inspect.isfunction(value) else name
    is_number = isinstance(value, Number | tuple | list | property) or hasattr(value, "shape")
    candidates = _METHODS if inspect.isfunction(value) else _NUMBERS if is_number else set()
    if _SYNONYMS.get(name) in candidates:
        return _SYNONYMS[name]
    return next(iter(get_close_matches(name.lower(), candidates, n=1, cutoff=0.82)), None)


def _names_read(namespaces: list[Mapping[str, object]]) -> set[str]:
    """The attributes and texts in the task's methods, and in the functions of their modules that those mention."""
    waiting = [value for namespace in namespaces for value in namespace.values()]
    names, seen = set(), set()
    while waiting:
        member = waiting.pop()
        # Properties, partials and decorators hold the function that was written.
        waiting += [getattr(member, name) for name in ("fget", "func", "__wrapped__") if name in dir(member)]
        if not inspect.isfunction(member) or member in seen:
            continue
        seen.add(member)
        for instruction in _instructions(member.__code__):
            if instruction.opname == "LOAD_GLOBAL":
                waiting.append(member.__globals__.get(instruction.argval))
            elif instruction.opname in _READS and isinstance(instruction.argval, str):
                names.add(instruction.argval)
    return names


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
