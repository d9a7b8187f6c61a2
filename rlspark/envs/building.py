"""Builds an environment from its creator, and refuses those that rlspark cannot drive."""

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import gymnasium
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv

from rlspark.envs.first_world import FirstWorld
from rlspark.envs.sources import Creator
from rlspark.errors import InputError, unknown_name
from rlspark.settings import Count, checked
from rlspark.tasks.task import RobotTask

Env: TypeAlias = gymnasium.Env[Any, Any]
"""An environment with any spaces."""

_TIME_LIMIT = "max_episode_steps"
# These change no observation and no action.
_HARMLESS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, wrappers.RecordEpisodeStatistics)
_PORTING = (
    "Derive it from gymnasium.Env with spaces from gymnasium.spaces, so that reset(seed=None, options=None) returns "
    "(observation, info) and step(action) returns (observation, reward, terminated, truncated, info); "
    "or wrap it in shimmy.GymV21CompatibilityV0."
)


def build(name: str, creator: Creator, kwargs: dict[str, object]) -> Env:
    limit = kwargs.get(_TIME_LIMIT)
    if limit is not None:
        kwargs = {**kwargs, _TIME_LIMIT: checked(_TIME_LIMIT, limit, Count)}
    try:
        env = _from_spec(name, creator, kwargs) if isinstance(creator, EnvSpec) else _call(name, creator, kwargs)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise InputError(f"{name} cannot be built: {error}") from error
    if isinstance(env, RobotTask):
        return env.as_env()
    if isinstance(env, VectorEnv):
        takes_seed = callable(creator) and "seed" in inspect.signature(creator).parameters.keys() - kwargs.keys()
        return FirstWorld(env, (lambda seed: _call(name, creator, kwargs | {"seed": seed})) if takes_seed else None)  # type: ignore[arg-type, return-value]
    if not isinstance(env, gymnasium.Env):
        if hasattr(env, "step"):
            raise old_gym(name, "it is not a gymnasium.Env")
        raise InputError(f"{name} has to return a Gymnasium environment, and returned {env!r}.")
    return env


def _from_spec(name: str, spec: EnvSpec, kwargs: dict[str, Any]) -> object:
    entry_point: Any = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    if isinstance(entry_point, type) and not issubclass(entry_point, gymnasium.Env):
        raise old_gym(name, "it is not a gymnasium.Env")
    _check_arguments(name, entry_point, {**spec.kwargs, **kwargs})
    return gymnasium.make(spec, **{"disable_env_checker": True, **kwargs})


def _call(name: str, factory: Callable[..., object], kwargs: dict[str, Any]) -> object:
    _check_arguments(name, factory, kwargs)
    if _TIME_LIMIT not in kwargs or _TIME_LIMIT in inspect.signature(factory).parameters:
        return factory(**kwargs)
    env = factory(**{key: value for key, value in kwargs.items() if key != _TIME_LIMIT})
    if isinstance(env, RobotTask):
        env.max_episode_steps = kwargs[_TIME_LIMIT] or env.max_episode_steps
    if isinstance(env, VectorEnv):
        raise InputError(f"{name} is a vector environment, which has to keep its own time limit. Set it in there.")
    if isinstance(env, gymnasium.Env) and kwargs[_TIME_LIMIT] is not None:
        return gymnasium.wrappers.TimeLimit(env, kwargs[_TIME_LIMIT])
    return env


def _check_arguments(name: str, factory: Callable[..., object], kwargs: dict[str, object]) -> None:
    parameters = inspect.signature(factory).parameters
    if not takes_any_keyword(factory):
        for key in kwargs.keys() - {*parameters, _TIME_LIMIT}:
            raise unknown_name(f"argument of {name}", key, [*parameters, _TIME_LIMIT])
    for key in required_arguments(factory):
        if key not in kwargs:
            raise InputError(f"{name} needs the argument {key!r}: Simulator(..., {key}=...) or --env-arg {key}=...")


def required_arguments(function: Callable[..., object]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    named = (each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
    return [each.name for each in named if each.default is each.empty]


def takes_any_keyword(function: Callable[..., object]) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in inspect.signature(function).parameters.values())


def changing_wrapper(env: Env) -> str | None:
    """The name of the outermost wrapper that may change an observation or an action."""
    while isinstance(env, gymnasium.Wrapper):
        if not isinstance(env, _HARMLESS):
            return type(env).__name__
        env = env.env
    return None


def old_gym(name: str, symptom: str) -> InputError:
    return InputError(f"{name} looks like an environment for the old Gym: {symptom}. {_PORTING}")
