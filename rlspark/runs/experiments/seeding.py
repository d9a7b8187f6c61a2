"""Gives a function policy random numbers of its own in each episode.

Each task gets a copy of the policy, so a generator in it would otherwise repeat its draws in every task.
"""

import gc
import random
import sys
import sysconfig
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Protocol, TypeAlias, TypeGuard

import numpy as np

from rlspark.errors import InputError
from rlspark.policy.policy import Policy

_GENERATORS = np.random.Generator, np.random.RandomState, random.Random
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("purelib", "platlib"))


class _Tensor(Protocol):
    def tolist(self) -> list[int]: ...


class _TorchGenerator(Protocol):
    def get_state(self) -> _Tensor: ...
    def set_state(self, state: _Tensor, /) -> object: ...
    def manual_seed(self, seed: int, /) -> object: ...


_Generator: TypeAlias = np.random.Generator | np.random.RandomState | random.Random | _TorchGenerator


class PolicyRandomness:
    """The generators that a policy can reach, and the global ones of NumPy, Python and PyTorch."""

    def __init__(self, policy: object) -> None:
        self._policy = policy
        self._generators: list[tuple[_Generator, int]] = []
        self._jax_keys: set[bytes] = set()
        if isinstance(policy, Policy):  # which draws nothing
            return
        reached = list(_reachable(policy))
        # A generator's own seed still matters. The global ones come last, as their state differs between workers.
        self._generators += [(each, _digest_of(each)) for each in reached if _is_generator(each)]
        self._generators += [(each, index) for index, each in enumerate(_global_generators())]
        self._jax_keys = _jax_keys(reached)

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Seeds them for one episode, and then puts them back as they were."""
        with ExitStack() as stack:
            for generator, own_seed in self._generators:
                stack.callback(_restorer(generator))
                _seed(generator, np.random.SeedSequence(seed, spawn_key=[own_seed]))
            yield
        if self._jax_keys and self._jax_keys != _jax_keys(list(_reachable(self._policy))):
            raise InputError(
                "The policy splits a JAX key that it holds, so each task would repeat the same draws. Take each key "
                "from a NumPy generator, which is seeded for each episode: jax.random.key(rng.integers(2**31))."
            )
        self._jax_keys = set()


def _is_generator(value: object) -> TypeGuard[_Generator]:
    torch = sys.modules.get("torch")
    kinds = (*_GENERATORS, torch.Generator) if torch else _GENERATORS
    return isinstance(value, kinds) and not isinstance(value, random.SystemRandom)


def _global_generators() -> list[_Generator]:
    torch = sys.modules.get("torch")
    return [np.random.mtrand._rand, random._inst, *([torch.default_generator] if torch else [])]


def _digest_of(generator: _Generator) -> int:
    state: object
    if isinstance(generator, random.Random):
        state = generator.getstate()
    elif isinstance(generator, np.random.RandomState):
        state = generator.get_state(legacy=False)
    elif isinstance(generator, np.random.Generator):
        state = generator.bit_generator.state
    else:
        state = generator.get_state().tolist()
    return zlib.crc32(repr(state).encode())


def _restorer(generator: _Generator) -> Callable[[], object]:
    """A function that puts the generator back in the state that it has now."""
    if isinstance(generator, random.Random):
        return partial(generator.setstate, generator.getstate())
    if isinstance(generator, np.random.RandomState):
        return partial(generator.set_state, generator.get_state(legacy=False))
    if isinstance(generator, np.random.Generator):
        return partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    return partial(generator.set_state, generator.get_state())


def _seed(generator: _Generator, seeds: np.random.SeedSequence) -> None:
    if isinstance(generator, random.Random):
        generator.seed(seeds.generate_state(4).tobytes())
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(dict(type(generator._bit_generator)(seeds).state))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seeds).state
    else:
        generator.manual_seed(int(seeds.generate_state(1)[0]))


def _jax_keys(objects: list[object]) -> set[bytes]:
    if (jax := sys.modules.get("jax")) is None:
        return set()
    arrays = [each for each in objects if isinstance(each, jax.Array)]
    keys = [jax.random.key_data(each) for each in arrays if jax.dtypes.issubdtype(each.dtype, jax.dtypes.prng_key)]
    keys += [each for each in arrays if (each.shape, each.dtype) == ((2,), np.uint32)]
    return {np.asarray(key).tobytes() for key in keys}


def _reachable(root: object) -> Iterator[object]:
    package = _package_of(root)
    waiting = [root]
    seen = {id(root): root}
    # Modules count as seen, so that none is entered whole.
    modules = [each for each in list(sys.modules.values()) if type(each) is ModuleType]
    seen |= {id(each): each for module in modules for each in (module, vars(module))}
    while waiting:
        current = waiting.pop()
        yield current
        for child in _children(current, package):
            if id(child) not in seen and not (type(child) in weakref.ProxyTypes and _is_gone(child)):
                seen[id(child)] = child
                waiting.append(child)


def _is_gone(proxy: object) -> bool:
    """Even `isinstance` raises for a weak proxy whose object is gone."""
    try:
        isinstance(proxy, ModuleType)
    except ReferenceError:
        return True
    return False


def _children(value: object, package: str) -> list[object]:
    """What it refers to. Of a module, only what the user's code or `package` names, or everything would be reached."""
    if issubclass(type(value), type) and _is_from_library(value, package):
        return []
    if _package_of(type(value)) in ("jax", "jaxlib"):  # which lead to all of its caches
        return []
    if type(value) is not FunctionType:
        return gc.get_referents(value)
    held: list[object] = [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
    if _is_from_library(value, package):
        return held
    names = set(_names_in(value.__code__))
    named = [value.__globals__[name] for name in names & value.__globals__.keys()]
    modules = [vars(each) for each in named if isinstance(each, ModuleType)]
    return [*held, *named, *(module[name] for module in modules for name in names & module.keys())]


def _is_from_library(value: object, package: str) -> bool:
    if (home := _package_of(value)) in sys.stdlib_module_names:
        return True
    return home != package and str(getattr(sys.modules.get(home), "__file__", "")).startswith(_INSTALLED)


def _package_of(value: object) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names_in(inner) if isinstance(inner, CodeType) else ()
