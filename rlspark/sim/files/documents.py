"""Reads files within the limits of size, and XML as robots' files have it."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from rlspark.errors import InputError

MAX_BYTES = 256 * 2**20
MAX_DEPTH = 490  # MuJoCo's own parser stops at 500.


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB. Use a simpler one.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def check_size(assets: dict[str, bytes], path: Path) -> None:
    if sum(map(len, assets.values())) > MAX_BYTES:
        raise InputError(f"The meshes of {path} pass the limit of {MAX_BYTES >> 20} MiB. Use simpler ones.")


def tidy(content: bytes) -> bytes:
    """Without what ROS and MuJoCo accept and XML forbids: `--` in a comment, text before `<?xml`, and a last NUL."""
    content = re.sub(rb"<!--.*?(-->|\Z)", lambda comment: b"\n" * comment[0].count(b"\n"), content, flags=re.DOTALL)
    content = re.sub(rb"(?<=</robot>)[\s\0]+\Z", b"", content)
    return re.sub(rb"\A(?:\xef\xbb\xbf)?(\s+)(<\?xml.*?\?>)", rb"\2\1", content)


def parse(content: bytes, name: object) -> Element:
    """The elements and their attributes. Written out again, each is on its old line, for MuJoCo's messages."""
    # ElementTree's own parser refuses the undeclared prefixes that Gazebo's tags have.
    parser, builder = expat.ParserCreate(), TreeBuilder()
    line, depth, place = 1, 0, ""

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal line, depth, place
        if depth:
            builder.data("\n" * (parser.CurrentLineNumber - line))
            line = parser.CurrentLineNumber
        if (depth := depth + 1) > MAX_DEPTH:
            raise InputError(f"{name} nests its elements deeper than the limit of {MAX_DEPTH}.")
        if tag in ("link", "body") and "name" in attributes:
            place = f", in or after link {attributes['name']}"
        builder.start(tag, attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    parser.StartElementHandler, parser.EndElementHandler = start, end
    try:
        parser.Parse(tidy(content), True)
    except InputError:
        raise
    except (expat.ExpatError, LookupError, ValueError) as error:  # The last two are for a declared encoding.
        raise InputError(f"{name} cannot be read as XML: {error}{place}.") from None
    return builder.close()
