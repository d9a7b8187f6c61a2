"""The checkpoint: a tree of arrays and plain values as one .npz file, with no pickles."""

import io
import json
import sys
import zipfile
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlspark.errors import InputError
from rlspark.learn.sac.ring import Ring
from rlspark.policy.parameters import Array
from rlspark.runs.store import pieces
from rlspark.storage.states import TYPE, fields_of, stored_name

MAX_DEPTH = 64
_PLAIN = (bool, int, float, str)


def pack(tree: Mapping[str, object], env: object, rings: list[Ring] | None = None) -> bytes:
    """The tree's bytes. `env` may be a leaf: it is stored as a marker. `rings` gets those whose pieces are needed."""
    arrays: dict[str, Any] = {}

    def store(value: object, path: str) -> str:
        array = np.asarray(value)
        if array.dtype.hasobject or (array.dtype.kind == "V" and array.dtype.names is None):
            raise InputError(f"{path} is an array of {array.dtype}, which a checkpoint cannot hold. Use a NumPy type.")
        arrays[key := str(len(arrays))] = array
        return key

    def encode(node: object, path: str, depth: int) -> object:
        if depth > MAX_DEPTH:
            raise InputError(f"{path[:60]}... is nested more than {MAX_DEPTH} levels deep, or contains itself.")
        if node is None or type(node) in _PLAIN:
            return node
        if isinstance(node, type(env)):
            if node != env:
                raise InputError(f"{path} is another Simulator than the run's own, which a checkpoint cannot hold.")
            return {"env": None}
        if isinstance(node, Ring) and rings is not None:
            rings.append(node)
            return {"ring": [len(rings) - 1, encode(pieces.outline(node), path, depth)]}
        if isinstance(node, np.generic):
            return {"scalar": store(node, path)}
        if isinstance(node, bytes):
            return {"bytes": store(np.frombuffer(node, np.uint8), path)}
        if hasattr(node, "__array__"):
            return {"array": store(node, path)}
        if isinstance(node, dict):
            return {
                "dict": [[encode(part, f"{path}[{item[0]!r}]", depth + 1) for part in item] for item in node.items()]
            }
        if isinstance(node, list | tuple) and type(node) in (list, tuple):
            children = [encode(child, f"{path}[{index}]", depth + 1) for index, child in enumerate(node)]
            return {type(node).__name__: children}
        if name := stored_name(node):
            fields = {key: encode(child, f"{path}.{key}", depth + 1) for key, child in fields_of(node).items()}
            return {"typed": [name, fields]}
        home = [type(node).__module__, type(node).__qualname__]
        if _named_tuple(*home) is type(node):
            return {"named": [*home, encode(fields_of(node), path, depth)]}
        raise InputError(
            f"{path} is a {type(node).__name__}, which a checkpoint cannot hold. An algorithm's state is made of "
            "dicts, lists, tuples, a module's named tuples, arrays, numbers, strings, bytes and None."
        )

    outline = json.dumps({name: encode(branch, name, 0) for name, branch in tree.items()}).encode()
    stream = io.BytesIO()
    np.savez(stream, outline=np.frombuffer(outline, np.uint8), **arrays)
    return stream.getvalue()


def unpack(content: bytes, env: object, read_piece: Callable[[str], Array] | None = None) -> dict[str, Any]:
    """The tree again, with `env` at its markers. Raises ValueError if the bytes are damaged.

    Typed states are still dicts, for the migrations, and so is a named tuple whose "module:Class" is not loaded.
    Without `read_piece`, each ring is left out.
    """

    def decode(node: object) -> Any:
        if not isinstance(node, dict):
            return node
        [(kind, value)] = node.items()
        match kind:
            case "env":
                return env
            case "ring":
                return read_piece and pieces.rebuild(decode(value[1]), value[0], read_piece)
            case "scalar":
                return arrays[value][()]
            case "bytes":
                return arrays[value].tobytes()
            case "array":
                return arrays[value]
            case "dict":
                return {decode(key): decode(child) for key, child in value}
            case "list":
                return [decode(child) for child in value]
            case "tuple":
                return tuple(decode(child) for child in value)
            case "typed":
                name, fields = value
                return {TYPE: name} | {key: decode(child) for key, child in fields.items()}
            case "named":
                module, name, fields = value
                if named := _named_tuple(module, name):
                    return named(**decode(fields))
                return {TYPE: f"{module}:{name}"} | decode(fields)
        raise ValueError(f"unknown kind of value {kind!r}")

    try:
        if broken := zipfile.ZipFile(io.BytesIO(content)).testzip():
            raise ValueError(f"wrong checksum for {broken}")
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            return {name: decode(branch) for name, branch in json.loads(arrays["outline"].tobytes()).items()}
    except InputError:
        raise
    except Exception as error:  # zipfile and NumPy answer damage with a dozen types
        raise ValueError(str(error) or type(error).__name__) from error


def _named_tuple(module: str, name: str) -> type | None:
    """The named tuple class, such as an optax state, or None. A file never causes an import."""
    found = vars(sys.modules[module]).get(name) if module in sys.modules else None
    return found if isinstance(found, type) and issubclass(found, tuple) and hasattr(found, "_fields") else None
