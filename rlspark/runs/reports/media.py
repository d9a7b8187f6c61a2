"""A picture or a video that a notebook shows inline."""

import base64
import os
from collections.abc import Collection
from dataclasses import dataclass

from rlspark.errors import InputError
from rlspark.storage.files import Location, as_location, write_file

_TYPES = {"png": "image/png", "svg": "image/svg+xml", "gif": "image/gif", "mp4": "video/mp4", "pdf": "application/pdf"}


@dataclass(frozen=True, repr=False)
class Media:
    """The bytes of a file, and its kind, such as "png"."""

    content: bytes
    kind: str

    def save(self, out: Location) -> None:
        """Writes to a path or an fsspec URL."""
        kind_of(out, [self.kind])
        write_file(out, self.content)

    def __repr__(self) -> str:
        return f"<{self.kind.upper()} of {len(self.content):,} bytes>"

    def _repr_html_(self) -> str:
        source = f"data:{_TYPES[self.kind]};base64,{base64.b64encode(self.content).decode()}"
        if self.kind == "mp4":
            return f'<video src="{source}" controls loop></video>'
        return f'<embed src="{source}">' if self.kind == "pdf" else f'<img src="{source}" alt="{self.kind}">'


def kind_of(out: Location, kinds: Collection[str]) -> str:
    """The kind of file that `out` asks for by its ending."""
    kind = os.path.splitext(as_location(out))[1][1:].lower()
    if kind not in kinds:
        endings = " or ".join(f".{known}" for known in kinds)
        raise InputError(f"The file's name must end in {endings}, which {os.path.basename(out)!r} does not.")
    return kind
