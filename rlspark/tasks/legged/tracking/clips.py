"""Reads a motion clip from a CSV or an NPZ file, as the public retargeted sets have them."""

import csv
import io
import re
import zipfile
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import chardet
import numpy as np

from rlspark.errors import InputError
from rlspark.runtime.bundle import read_file
from rlspark.sim.files import plain_from_disk
from rlspark.sim.simulation import Array

MAX_NUMBERS = 50_000_000
SUFFIXES = (".csv", ".tsv", ".txt", ".npz")
Order = Literal["xyzw", "wxyz"]
# The keys of a base's positions, its quaternions and the joints' positions, by the order of those quaternions.
_LAYOUTS: Mapping[tuple[str, str, str], Order] = {
    ("root_pos", "root_rot", "dof_pos"): "xyzw",
    ("body_pos_w", "body_quat_w", "joint_pos"): "wxyz",
}
_BASE_COLUMNS = 7
# The likeliest first: a file with semicolons may have decimal commas too.
_SEPARATORS, _SEPARATOR_SAMPLE = "\t;|, ", 1000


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
    return clip._replace(joint_names=[each.strip() for each in ",".join(joints).split(",")]) if joints else clip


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
    """Rows of a position, a quaternion and the joints. A header may name the joints, and a column of times."""
    lines = content.decode(chardet.detect(content)["encoding"] or "utf-8", errors="replace").splitlines()
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    # Any line that has no separator of its own has this last one.
    separator = sniffer.sniff(max(lines, key=len, default="")[:_SEPARATOR_SAMPLE] + " ", _SEPARATORS).delimiter
    header: list[str] = []
    rows: list[list[float]] = []
    has_index = False
    for number, line in enumerate(lines, 1):
        cells = [
            cell.strip()
            for cell in next(
                csv.reader([line.strip() if rows else line.strip("# ")], delimiter=separator, skipinitialspace=True)
            )
        ]
        if not any(cells) or (rows and cells[0].startswith("#")):
            continue
        cells = cells[: max(at for at, cell in enumerate(cells) if cell) + 1]
        if not rows and cells[-3:] == [str(len(cells) - (cells[0] == "") - back) for back in (3, 2, 1)]:
            has_index = cells[0] == ""  # This is the header that pandas gives columns with no names.
            continue
        cells = cells[has_index:]
        try:
            values = [float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")) for cell in cells]
        except ValueError as error:
            if rows or sum(bool(re.fullmatch(r"[-+.,\de]+", cell)) for cell in cells) > _BASE_COLUMNS:
                raise InputError(f"{name}, line {number}: {error}. Each cell of a frame must be a number.") from None
            header = cells if len(cells) > _BASE_COLUMNS else header
            continue
        if len(values) <= _BASE_COLUMNS and not rows:  # a title
            continue
        if len(values) != (width := len(header or (rows or [values])[0])):
            raise InputError(f"{name}, line {number}: there are {len(values)} cells, where a frame has {width}.")
        rows.append(values)
    if not rows:
        raise InputError(f"{name} has no frames. Each row needs x, y, z, a quaternion and the joints' angles.")
    table = np.array(rows)
    return _named(name, table, header) if header else Clip(table[:, :_BASE_COLUMNS], table[:, _BASE_COLUMNS:])


def _named(name: str, table: Array, header: list[str]) -> Clip:
    titles, fps = [title.lower() for title in header], None
    times = [
        at for at, title in enumerate(titles) if re.fullmatch(r"(t|time|timestamp|seconds)[\W_]*(s|sec|ms)?\W*", title)
    ]
    if times and len(table) > 1:
        moments = table[:, times[0]] * (0.001 if re.search(r"ms\W*$", titles[times[0]]) else 1)
        gaps, even = np.diff(moments), np.linspace(moments[0], moments[-1], len(moments))
        # Rounding moves a time by less than half a frame.
        if gaps.min() <= 0 or np.abs(moments - even).max() > 0.45 * gaps.mean():
            raise InputError(
                f"The times of {name} are {gaps.min():g} to {gaps.max():g} s apart. Give evenly spaced frames."
            )
        fps = float(f"{1 / gaps.mean():.4g}")
    kept = [at for at, title in enumerate(titles) if at not in times and title not in ("", "frame", "index")]
    base, joints = kept[:_BASE_COLUMNS], kept[_BASE_COLUMNS:]
    letters = "".join(titles[at][-1] for at in base)
    if letters[:3] != "xyz" or letters[3:] not in ("xyzw", "wxyz"):
        raise InputError(
            f"The columns of {name} start with {', '.join(header[at] for at in base)}. They must be the base's "
            "x, y and z, and then its quaternion, as in qx, qy, qz, qw."
        )
    order: Order = "xyzw" if letters[3] == "x" else "wxyz"
    return Clip(table[:, base], table[:, joints], order, fps, [header[at] for at in joints])
