"""Names, text and numbers as C source. Whatever a user wrote goes through here, and none of it into a comment."""

import re
import textwrap
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

_LARGEST = np.finfo(np.float32).max


def identifier(text: str) -> str:
    """Its ASCII letters and digits, with underscores between them."""
    return "_".join(re.findall(r"[A-Za-z0-9]+", text))


def string(text: str) -> str:
    """In UTF-8. An octal escape ends after three digits, and with no question mark left there is no trigraph."""
    escaped = re.sub(rb"[^\w .,:+-]", lambda match: b"\\%03o" % ord(match[0]), text.encode())
    return f'"{escaped.decode()}"'


def numbers(values: ArrayLike) -> list[str]:
    """Float32 literals that read back exactly. An infinite bound becomes the largest finite number."""
    finite = np.clip(values, -_LARGEST, _LARGEST).astype(np.float32).ravel()
    return [np.format_float_scientific(each, trim="0") + "f" for each in finite]


def table(declaration: str, literals: Iterable[str]) -> str:
    rows = textwrap.wrap(", ".join(literals), 116, break_on_hyphens=False)
    return "\n    ".join([f"{declaration} = {{", *rows]) + "\n};"
