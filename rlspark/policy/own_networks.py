"""A user's own network, compiled by JAX and stored as a program. Importing this module loads JAX."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias

import cloudpickle
import jax
import numpy as np

from rlspark.errors import InputError
from rlspark.policy.device import on_device
from rlspark.policy.network import Inputs, Network, leaves
from rlspark.policy.parameters import Array, Parameters, prefixed, unprefixed
from rlspark.policy.programs import beyond_arithmetic

_PREFIX = "own/"
_TRACEBACKS = "jax_traceback_in_locations_limit"

_Apply: TypeAlias = Callable[..., tuple[Array, Array]]


@dataclass(frozen=True)
class OwnNetwork:
    """Gives the network one leading axis, [rows], wherever it runs. Equal keys share a compilation."""

    key: str
    inner: Network = field(compare=False)

    @classmethod
    def around(cls, network: object) -> "OwnNetwork":
        """`network` is a `Network`, or a Flax module from an observation to the outputs."""
        homes = {".".join(base.__module__.split(".")[:2]) for base in type(network).__mro__}
        inner = network
        if "flax.linen" in homes:
            inner = _Linen(network)
        elif "flax.nnx" in homes:
            inner = _NNX(network)
        if isinstance(network, type) or not isinstance(inner, Network):
            raise InputError(
                f'network must be "mlp", "cnn", "gru", a Flax module or an rlspark.Network, not {network!r}.'
            )
        return cls(hashlib.sha256(cloudpickle.dumps(inner)).hexdigest(), inner)

    def init(self, rng: np.random.Generator, observation: Inputs, outputs: int, gain: float) -> Parameters:
        found = self.inner.init(rng, observation, outputs, gain)
        parameters = prefixed({name: np.asarray(array, np.float32) for name, array in found.items()}, _PREFIX)
        result, _ = jax.eval_shape(self._apply, parameters, observation, self.initial_memory()[None])
        if (shape := getattr(result, "shape", type(result).__name__)) != (1, outputs):
            raise InputError(f"For one observation the network has to give the shape (1, {outputs}), not {shape}.")
        return parameters

    def apply(self, parameters: Parameters, observation: Inputs, memory: Array) -> tuple[Array, Array]:
        if memory.ndim == 2:
            return self._apply(parameters, observation, memory)
        return _by_block(_compiled(self), parameters, observation, memory)

    def initial_memory(self) -> Array:
        return np.asarray(self.inner.initial_memory(), np.float32)

    def _apply(self, parameters: Parameters, observation: Inputs, memory: Array) -> tuple[Array, Array]:
        return self.inner.apply(unprefixed(parameters, _PREFIX), observation, memory)


@dataclass(frozen=True)
class Exported:
    """A network as a policy file holds it: `jax.export`'s program for one row, and the first memory."""

    program: bytes
    memory: tuple[float, ...]
    untrusted_parts: tuple[str, ...] = ()
    """What a file that nobody vouched for holds beyond arithmetic. Such a network is neither run nor saved."""

    @classmethod
    def of(cls, network: Network, parameters: Parameters, example: Inputs) -> "Exported":
        if isinstance(network, Exported):
            network.require_trust()
            return network
        arrays, structure = jax.tree.flatten(example)

        def policy(parameters: Parameters, arrays: list[Array], memory: Array) -> tuple[Array, Array]:
            return network.apply(parameters, jax.tree.unflatten(structure, arrays), memory)

        # The program would otherwise name the files and lines of its callers, and differ from save to save.
        before, memory = getattr(jax.config, _TRACEBACKS), network.initial_memory()
        jax.config.update(_TRACEBACKS, 0)  # type: ignore[no-untyped-call]
        try:
            exported = jax.export.export(jax.jit(policy), platforms=["cpu", "cuda"])(parameters, arrays, memory[None])
        finally:
            jax.config.update(_TRACEBACKS, before)  # type: ignore[no-untyped-call]
        return cls(bytes(exported.serialize()), tuple(memory.tolist()))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], trust: bool) -> "Exported":
        program = arrays["program"].tobytes()
        return cls(program, tuple(arrays["memory"].tolist()), () if trust else tuple(beyond_arithmetic(program)))

    def require_trust(self) -> None:
        if self.untrusted_parts:
            raise InputError(
                f"The policy's network holds {' and '.join(self.untrusted_parts)}, so using it would run code from its "
                "file. If you trust the file, open it with rlspark.load_policy(path, trust=True)."
            )

    def to_arrays(self) -> dict[str, Array]:
        return {"program": np.frombuffer(self.program, np.uint8), "memory": self.initial_memory()}

    def init(self, rng: np.random.Generator, observation: Inputs, outputs: int, gain: float) -> Parameters:
        raise InputError("A network that was read from a file cannot be trained. Give the original as network=.")

    def apply(self, parameters: Parameters, observation: Inputs, memory: Array) -> tuple[Array, Array]:
        self.require_trust()
        leading, count = memory.shape[:-1], int(np.prod(memory.shape[:-1]))
        *rows, before = (x.reshape(count, 1, *x.shape[len(leading) :]) for x in (*leaves(observation), memory))
        outputs, after = _by_block(_loaded(self.program), parameters, rows, before)
        return outputs.reshape(*leading, -1), after.reshape(memory.shape)

    def initial_memory(self) -> Array:
        return np.array(self.memory, np.float32)


def _by_block(
    apply: _Apply, parameters: Parameters, inputs: Inputs | list[Array], memory: Array
) -> tuple[Array, Array]:
    """A call for each block, because XLA's rounding depends on the number of rows."""
    placed = on_device(parameters)
    arrays, structure = jax.tree.flatten(inputs)
    blocks = (jax.tree.unflatten(structure, block) for block in zip(*arrays, strict=True))
    results = [apply(placed, block, before) for block, before in zip(blocks, memory, strict=True)]
    outputs, memories = zip(*results, strict=True)
    return np.array(outputs), np.array(memories)


@cache
def _compiled(network: OwnNetwork) -> _Apply:
    return jax.jit(network._apply)


@cache
def _loaded(program: bytes) -> _Apply:
    return jax.jit(jax.export.deserialize(bytearray(program)).call)


@dataclass(frozen=True)
class _Linen:
    module: Any

    def init(self, rng: np.random.Generator, observation: Inputs, outputs: int, gain: float) -> Parameters:
        from flax.traverse_util import flatten_dict

        variables = self.module.init(jax.random.key(rng.integers(2**31)), observation)
        if others := sorted(variables.keys() - {"params"}):
            raise InputError(f"The network keeps {others[0]}, and only params are trained. Use LayerNorm, say.")
        return dict(flatten_dict(variables["params"], sep="/"))  # type: ignore[no-untyped-call]

    def apply(self, parameters: Parameters, observation: Inputs, memory: Array) -> tuple[Array, Array]:
        from flax.traverse_util import unflatten_dict

        nested = unflatten_dict(parameters, sep="/")  # type: ignore[no-untyped-call]
        return self.module.apply({"params": nested}, observation), memory

    def initial_memory(self) -> Array:
        return np.zeros(0, np.float32)


class _NNX(_Linen):
    """Such a module has weights already, and training starts from those."""

    def init(self, rng: np.random.Generator, observation: Inputs, outputs: int, gain: float) -> Parameters:
        from flax import nnx

        found = jax.tree.leaves_with_path(nnx.state(self.module, nnx.Param))
        return {jax.tree_util.keystr(path): array for path, array in found}

    def apply(self, parameters: Parameters, observation: Inputs, memory: Array) -> tuple[Array, Array]:
        from flax import nnx

        graph, trained, *rest = nnx.split(self.module, nnx.Param, ...)
        trained = jax.tree.map_with_path(lambda path, _: parameters[jax.tree_util.keystr(path)], trained)
        return nnx.merge(graph, trained, *rest, copy=True)(observation), memory
