"""The container of policy.npz: a NumPy archive of named arrays and a JSON header. It holds no pickles."""

import io
import json
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from rlspark.policy.parameters import Array

FORMAT = 2
"""What is written. Format 1 has the same layout, with fewer kinds of network."""

Header: TypeAlias = Mapping[str, Any]
"""JSON data, whose entries depend on the `kind` of policy."""


def pack(header: Header, arrays: Mapping[str, Array]) -> bytes:
    buffer = io.BytesIO()
    text = json.dumps({"format": FORMAT, **header})
    np.savez(buffer, allow_pickle=False, header=np.array(text), **arrays)
    return buffer.getvalue()


def unpack(data: bytes) -> tuple[Header, dict[str, Array]]:
    with np.lib.npyio.NpzFile(io.BytesIO(data)) as archive:
        arrays = dict(archive)
    return json.loads(str(arrays.pop("header"))), arrays
