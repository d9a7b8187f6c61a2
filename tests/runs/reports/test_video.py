import ctypes.util
import subprocess
import sys

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence

import rlspark
from rlspark.errors import InputError
from tests.runs.toys import Reach


@pytest.fixture(autouse=True)
def _no_display(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)


def test_a_gif_of_a_robot_moves_at_its_own_speed(tmp_path):
    video = rlspark.record_video("HopperBulletEnv-v0", lambda _: np.ones(3) / 10, tmp_path / "a.gif", seconds=0.2)
    frames = [
        (np.array(f.convert("L")), f.info["duration"]) for f in ImageSequence.Iterator(Image.open(tmp_path / "a.gif"))
    ]
    assert sum(duration for _, duration in frames) == 200
    assert frames[0][0].std() > 10 and (frames[0][0] != frames[-1][0]).any()
    assert video._repr_html_().startswith('<img src="data:image/gif')


@pytest.mark.skipif(not ctypes.util.find_library("EGL"), reason="MuJoCo needs EGL to draw without a display")
def test_mujoco_draws_without_a_display():
    code = "import rlspark; print(rlspark.record_video('InvertedPendulum-v5', lambda _: [0.0], seconds=0.1))"
    assert b"GIF" in subprocess.check_output([sys.executable, "-c", code])  # OpenGL would stay loaded in this process


def test_an_mp4_of_any_width(tmp_path):
    rlspark.record_video("CartPole-v1", lambda _: 0, tmp_path / "a.MP4", width=151, seconds=1)
    header, *frames = imageio_ffmpeg.read_frames(str(tmp_path / "a.MP4"))
    assert header["size"] == (152, 102) and len(set(frames)) > 2
    assert len(frames) == 25  # several episodes, as the pole falls in a fifth of a second


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "cannot be filmed"),
        ({"out": "a.avi"}, r"\.gif or \.mp4"),
        ({"seconds": 0}, "seconds must be"),
        ({"width": 8}, "width must be .* from 16 to 4,096"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        rlspark.record_video(Reach, lambda _: [0.0], **options)
