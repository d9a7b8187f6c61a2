"""Reads a user's height map: an array, a .npy file or a PNG."""

import io
import os
import warnings

import numpy as np
from numpy.typing import ArrayLike

from rlspark.errors import InputError
from rlspark.runtime.bundle import File, read_file
from rlspark.sim.files import plain_from_disk
from rlspark.sim.simulation import Array

MAX_POINTS = 2049**2
MAX_SPAN_METRES = 1000
_SUFFIXES = (".png", ".npy")


def is_height_map(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def _from_disk(typed: str) -> File:
    if not os.path.isfile(os.path.expanduser(typed)):
        raise InputError(f"There is no height map {typed}. Give the path of a PNG or a .npy file.")
    return plain_from_disk(typed)


def read_heights(source: ArrayLike | str | os.PathLike[str], map_height: float | None, resolution: float) -> Array:
    """Float32 metres. `map_height` is that of white in a PNG, and `resolution` the metres between two points."""
    if not isinstance(source, str | os.PathLike):
        name, heights = "height_map", source
    elif not is_height_map(name := os.fspath(source)):
        raise InputError(f"The height map {name} is neither a .png nor a .npy file. Convert it, or give an array.")
    elif name.lower().endswith(".npy"):
        heights = _from_npy(name, read_file(name, _from_disk).content)
    else:
        shades = _from_png(name, read_file(name, _from_disk).content)
        if map_height is None:
            raise InputError(
                f"{name} does not say how high its white is. Give map_height in metres, "
                f"as in terrain={{'height_map': {name!r}, 'map_height': 0.5}}."
            )
        return _checked(name, shades * map_height)
    if map_height is not None:
        raise InputError(f"map_height is that of a PNG, and {name} is in metres already. Leave it out.")
    metres = _checked(name, heights)
    side = (max(metres.shape) - 1) * resolution
    if np.asarray(heights).dtype.kind in "iu" and metres.max() > side:
        raise InputError(
            f"{name} holds whole numbers that span {metres.max():g}, on ground that is only {side:g} m long. "
            "If they are shades or steps, multiply them into metres. If they are metres, give them as floats."
        )
    return metres


def _from_npy(name: str, content: bytes) -> Array:
    try:
        return np.asarray(np.lib.format.read_array(io.BytesIO(content), allow_pickle=False))
    except (ValueError, EOFError, MemoryError) as error:
        raise InputError(f"The height map {name} is not a whole .npy file of numbers: {error}") from None


def _from_png(name: str, content: bytes) -> Array:
    """From 0 for black to 1 for white."""
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(content), formats=["PNG"])
        _check_shape(name, image.size[::-1])
        # Decoding alone reads no checksum of the pixels.
        image.verify()
        pixels = _rgba(content)
    except Image.DecompressionBombError:
        raise InputError(f"The height map {name} is far over the limit of {MAX_POINTS:,} points. Shrink it.") from None
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, IndexError):
        raise InputError(f"The height map {name} is damaged, or is no PNG. Save it again as a grey PNG.") from None
    if (pixels[..., :3] != pixels[..., :1]).any() or (pixels[..., 3] < 1).any():
        raise InputError(f"The height map {name} has colours or transparency, which are no heights. Save it in grey.")
    return np.asarray(pixels[..., 0])


def _rgba(content: bytes) -> Array:
    """[rows, columns, 4], from 0 to 1.

    Of 16 bits in several channels, as Blender saves them, Pillow keeps the high 8. That would make terraces of a slope.
    """
    from PIL import Image

    def decoded(layout: str) -> Array:
        image = Image.open(io.BytesIO(content))
        image.tile = [tile._replace(args=layout) for tile in image.tile]
        return np.asarray(image.convert("RGBA"), np.uint16)

    image = Image.open(io.BytesIO(content))
    match layout := image.tile[0][3]:
        case "I;16B":
            return np.dstack([*[np.asarray(image) / 65535] * 3, np.ones(image.size[::-1])])
        case "LA;16B":
            grey_and_alpha = decoded("RGBA")
            return np.asarray((grey_and_alpha[..., [0, 0, 0, 2]] * 256 + grey_and_alpha[..., [1, 1, 1, 3]]) / 65535)
        case "RGB;16B" | "RGBA;16B":
            # Read in the other byte order, the low bytes are the ones that it keeps.
            return np.asarray((decoded(layout) * 256 + decoded(layout.replace("16B", "16L"))) / 65535)
    return np.asarray(np.asarray(image.convert("RGBA")) / 255)


def _checked(name: str, values: ArrayLike) -> Array:
    try:
        heights = np.asarray(values)
    except ValueError:
        raise InputError(f"The rows of {name} differ in length. Give a grid of heights in metres.") from None
    if heights.dtype.kind not in "iuf":
        raise InputError(f"{name} must hold heights in metres, not {heights.dtype}.")
    _check_shape(name, heights.shape)
    for row, column in np.argwhere(~np.isfinite(heights) | np.ma.getmask(values))[:1]:
        raise InputError(f"{name} has no finite height in row {row}, column {column}. Fill in its holes.")
    lowest = float(heights.min())
    if (span := float(heights.max()) - lowest) > MAX_SPAN_METRES:
        raise InputError(f"The heights of {name} span {span:g} m, and the limit is {MAX_SPAN_METRES}. Give metres.")
    return np.ascontiguousarray(heights.astype(float) - lowest, np.float32)


def _check_shape(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or min(shape) < 2:
        raise InputError(f"{name} must be a grid of at least 2 by 2 heights, not of shape {shape}.")
    if shape[0] * shape[1] > MAX_POINTS:
        raise InputError(
            f"{name} has {shape[0]:,} by {shape[1]:,} points, and the limit is {MAX_POINTS:,} in all. "
            "Crop it, or shrink it and give a coarser resolution."
        )
