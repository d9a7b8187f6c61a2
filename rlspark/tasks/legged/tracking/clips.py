"""Reads a motion clip from a CSV or an NPZ file, as the public retargeted sets have them."""

import io
import re
import zipfile
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from rlspark.errors import InputError
from rlspark.runtime.bundle import read_file
from rlspark.settings import split_names
from rlspark.sim.files import plain_from_disk
from rlspark.sim.simulation import Array
from rlspark.tasks.legged.tracking.table import read_table

MAX_NUMBERS = 50_000_000
SUFFIXES = (".csv", ".tsv", ".txt", ".npz")
Order = Literal["xyzw", "wxyz"]
# The keys of a base's positions, its quaternions and the joints' positions, by the order of those quaternions.
_LAYOUTS: Mapping[tuple[str, str, str], Order] = {
    ("root_pos", "root_rot", "dof_pos"): "xyzw",
    ("body_pos_w", "body_quat_w", "joint_pos"): "wxyz",
}
_BASE_COLUMNS = 7
_TIME = r"(t|time|timestamp|seconds)[\W_]*(s|sec|ms)?\W*"
_OWNER = r"(root|base|pelvis|body)?[\W_]*(joint)?[\W_]*"
_BASE_TITLES = (
    *(rf"{_OWNER}(p|t|pos|position|trans|translation)?[\W_]*{axis}[\W_]*m?\W*" for axis in "xyz"),
    *(rf"{_OWNER}(q|r|quat|quaternion|rot|rotation|ori|orientation)[\W_]*{axis}" for axis in "xyzw"),
)


class Clip(NamedTuple):
    """A row for each frame. What the file does not state is None."""

    base: Array
    """A position and a quaternion."""
    joints: Array
    order: Order | None = None
    fps: float | None = None
    joint_names: Sequence[str] | None = None


def read_clip(name: str, joints: Sequence[str] | None = None) -> Clip:
    """`joints` names its columns, in one text with commas or in several."""
    if not name.lower().endswith(SUFFIXES):
        raise InputError(f"The clip {name} must end with one of {', '.join(SUFFIXES)}. Save it as CSV or NPZ.")
    content = read_file(name, plain_from_disk).content
    clip = _from_npz(name, content) if name.lower().endswith(".npz") else _from_csv(name, content)
    if len(clip.base) < 2 or len(clip.base) != len(clip.joints) or clip.base.shape[1:] != (_BASE_COLUMNS,):
        raise InputError(f"{name} needs two frames or more, each with a position, a quaternion and the joints' angles.")
    for frame in np.flatnonzero(~np.isfinite(np.hstack([clip.base, clip.joints])).all(axis=1)):
        raise InputError(f"Frame {frame} of {name} has a number that is not finite. Mend it, or cut the clip there.")
    return clip._replace(joint_names=split_names(joints)) if joints else clip


def _from_npz(name: str, content: bytes) -> Clip:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > 8 * MAX_NUMBERS:
            raise InputError(f"{name} holds more than the limit of {MAX_NUMBERS:,} numbers. Give a part of it.")
        file = np.load(io.BytesIO(content), allow_pickle=False)
        fps = next((float(file[key].item()) for key in ("fps", "frequency") if key in file), None)
        names = next(
            (file[key].astype(str).ravel().tolist() for key in ("joint_names", "dof_names") if key in file), None
        )
        if "qpos" in file:
            base, joints = np.split(file["qpos"].astype(float), [_BASE_COLUMNS], axis=1)
            # MuJoCo's names include that of the base's free joint.
            return Clip(base, joints, "wxyz", fps, names and names[-joints.shape[1] :])
        for keys, order in _LAYOUTS.items():
            if set(keys) <= file.keys():
                positions, quaternions, joints = (file[key].astype(float) for key in keys)
                base = np.concatenate([positions, quaternions], axis=-1)
                return Clip(base[:, 0] if base.ndim == 3 else base, joints.reshape(len(joints), -1), order, fps, names)
    except InputError:
        raise
    except (ValueError, IndexError, zipfile.BadZipFile) as error:
        raise InputError(f"{name} cannot be read ({error}). Save plain arrays of numbers and of text in it.") from None
    layouts = "; or ".join(map(", ".join, _LAYOUTS))
    raise InputError(f"{name} has the arrays {', '.join(file)}. A clip has qpos; or {layouts}.")


def _from_csv(name: str, content: bytes) -> Clip:
    header, columns = read_table(name, content, least_width=_BASE_COLUMNS + 1)
    if header is None:
        return Clip(columns[:, :_BASE_COLUMNS], columns[:, _BASE_COLUMNS:])
    titles = [title.lower() for title in header]
    times = [at for at, title in enumerate(titles) if re.fullmatch(_TIME, title)]
    base = [[at for at, title in enumerate(titles) if re.fullmatch(each, title)] for each in _BASE_TITLES]
    if any(len(found) != 1 for found in base):
        raise InputError(
            f"The columns of {name} are {', '.join(header)}. Name the base's x, y, z, qx, qy, qz and qw, once each."
        )
    places = [found[0] for found in base]
    joints = [at for at, title in enumerate(titles) if at not in places + times and title not in ("frame", "index")]
    fps = _rate(name, titles[times[0]], columns[:, times[0]]) if times and len(columns) > 1 else None
    return Clip(columns[:, places], columns[:, joints], "xyzw", fps, [header[at] for at in joints])


def _rate(name: str, title: str, times: Array) -> float:
    seconds = times * (0.001 if re.search(r"ms\W*$", title) else 1)
    gaps, even = np.diff(seconds), np.linspace(seconds[0], seconds[-1], len(seconds))
    # Rounding moves a time by less than half a frame.
    if not (gaps.min() > 0 and np.abs(seconds - even).max() < 0.45 * gaps.mean()):
        raise InputError(f"The times of {name} are {gaps.min():g} to {gaps.max():g} s apart. Space the frames evenly.")
    return float(f"{1 / gaps.mean():.4g}")
