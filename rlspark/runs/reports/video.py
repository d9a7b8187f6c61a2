"""Films a policy, with no display."""

import io
import itertools
import math
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

import gymnasium
import numpy as np
from msgspec import Meta
from PIL import Image

from rlspark.envs.simulator import Simulator
from rlspark.envs.world import World
from rlspark.errors import InputError
from rlspark.robots.rendering import EGL_ADVICE
from rlspark.rollout.solo import PolicyFunction, SoloEpisode
from rlspark.runs.experiments.evaluator import with_own_memory
from rlspark.runs.reports.media import Media, kind_of
from rlspark.runs.run import as_policy, env_for
from rlspark.settings import Whole, checked
from rlspark.storage.files import Location

MOST_FPS = 25
MAX_SECONDS = 600
_NO_PICTURES = (
    "cannot be filmed. It has to take the argument render_mode, and with render_mode='rgb_array' "
    "its render() has to return an RGB array."
)


def record_video(
    env: object,
    policy: object,
    out: Location | None = None,
    *,
    seconds: float = 10,
    seed: int = 0,
    width: int | None = None,
    simulator: str | None = None,
) -> Media:
    """Films the policy in this process, at the environment's own speed. A notebook shows the result inline.

    Args:
        policy: A policy, a `Run`, a run folder, or any function from an observation to an action.
        out: A .gif or .mp4 file to write. Without it the result is a GIF.
        seconds: How long to film. When an episode ends, the next begins with the next seed.
        width: Scales the frames to this many pixels across.
        simulator: "mujoco" or "pybullet", to film a `RobotTask` in another simulator than its own.
    """
    kind = "gif" if out is None else kind_of(out, ("gif", "mp4"))
    seconds = checked("seconds", seconds, Annotated[float, Meta(gt=0, le=MAX_SECONDS)])
    width = checked("width", width, Annotated[int, Meta(ge=16, le=4096)] | None)
    filmed = env_for(policy, env, simulator)
    actor = with_own_memory(as_policy(policy, filmed))
    seed = checked("seed", seed, Whole)
    with closing(with_camera(filmed)) as live, _without_a_display():
        steps_a_second = live.metadata.get("render_fps") or 30
        stride = math.ceil(steps_a_second / MOST_FPS)
        fps = steps_a_second / stride
        length = math.ceil(seconds * steps_a_second)
        steps = _endless_steps(World(live, filmed.name), actor, seed, length)
        moments = itertools.islice(steps, 0, length, stride)
        frames = (frame_of(live, filmed.name, width) for _ in moments)
        video = Media(_gif(frames, fps) if kind == "gif" else _mp4(frames, fps), kind)
    if out is not None:
        video.save(out)
    return video


def _endless_steps(world: World, policy: PolicyFunction, first_seed: int, max_steps: int) -> Iterator[object]:
    for seed in itertools.count(first_seed):
        yield from SoloEpisode(world, policy, seed, None, max_steps).steps()


def with_camera(simulator: Simulator) -> gymnasium.Env[object, object]:
    try:
        return simulator.make(render_mode="rgb_array")
    except (InputError, TypeError) as error:
        if "render_mode" not in str(error):
            raise
    return simulator.make()  # a factory may have set the mode itself


@contextmanager
def _without_a_display() -> Iterator[None]:
    """Points MuJoCo at EGL, because its first choice fails where there is no display."""
    needed = sys.platform == "linux" and not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"}
    if needed:
        os.environ["MUJOCO_GL"] = "egl"
    try:
        yield
    finally:
        if needed:
            del os.environ["MUJOCO_GL"]


def frame_of(env: gymnasium.Env[object, object], name: str, width: int | None) -> Image.Image:
    try:
        pixels = np.asarray(env.render())
    except NotImplementedError:
        raise InputError(f"{name} {_NO_PICTURES}") from None
    except gymnasium.error.DependencyNotInstalled as error:
        raise InputError(f"{name} cannot be filmed: {error}") from error
    except Exception as error:
        if not hasattr(env.unwrapped, "mujoco_renderer"):
            raise
        raise InputError(f"MuJoCo cannot draw {name} ({error}). {EGL_ADVICE}") from error
    if pixels.ndim != 3 or pixels.shape[2] not in (3, 4):
        raise InputError(f"{name} {_NO_PICTURES}")
    frame = Image.fromarray(pixels[..., :3].astype(np.uint8))
    if width is None:
        return frame
    return frame.resize((width, max(2, round(frame.height * width / frame.width))), Image.Resampling.LANCZOS)


def _gif(frames: Iterator[Image.Image], fps: float) -> bytes:
    # Undithered frames compress to a fraction of the size.
    reduced = (frame.quantize(64, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE) for frame in frames)
    stream = io.BytesIO()
    next(reduced).save(stream, "GIF", save_all=True, append_images=reduced, duration=round(100 / fps) * 10, loop=0)
    return stream.getvalue()


def _mp4(frames: Iterator[Image.Image], fps: float) -> bytes:
    try:
        import imageio_ffmpeg
    except ImportError as error:
        raise InputError("MP4 needs an extra package: pip install 'rlspark[mp4]'. A .gif needs none.") from error
    first = next(frames)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "video.mp4")
        writer = imageio_ffmpeg.write_frames(
            str(path), first.size, fps=fps, macro_block_size=2, ffmpeg_log_level="error"
        )
        with closing(writer):
            writer.send(None)
            for frame in itertools.chain([first], frames):
                writer.send(frame.tobytes())
        return path.read_bytes()
