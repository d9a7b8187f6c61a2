"""What a `Terrain` builds, as MuJoCo's own rays see it."""

import io
import pickle
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from rlspark import InputError, Robot, Terrain
from rlspark.sim.terrain.compiled_scanner import CompiledScanner
from rlspark.sim.terrain.scanner import RayScanner
from rlspark.sim.terrain.tiles import Tiles

BALL = '<body pos="0 0 .1"><freejoint/><geom name="ball" size=".1" {}/></body>'
FLOOR = '<geom name="floor" type="plane" size="0 0 1" {}/>'
FIELD = '<asset><hfield name="h" nrow="3" ncol="4" size="1 .6 .4 .1" elevation="0 3 1 2 5 0 4 1 2 2 0 3"/></asset>'
RAMP = np.array([[0.0, 0.2, 0.4], [0.6, 0.8, 1.0]])


def ball(folder, terrain, scenery="", extra="", geom=""):
    path = folder / "ball.xml"
    path.write_text(f"<mujoco>{extra}<worldbody>{scenery}{BALL.format(geom)}</worldbody></mujoco>")
    return Robot(path, terrain=terrain)


def profile(robot, column, level):
    """The ground at every centimetre of a way from the centre of a tile to its rim."""
    tiles = Tiles(robot.terrain)
    x, y = tiles.centres[column, level]
    return RayScanner(robot.description.ground)(x + np.arange(0, tiles.crossing, 0.01), y + 0.05)


def test_each_kind_has_the_size_of_its_level_above_the_files_floor(tmp_path):
    kinds = "stairs_up,stairs_down,slope_up,slope_down,roughness,gaps,blocks"
    terrain = Terrain(kinds=kinds, levels=2, step_height=0.2, slope=40, roughness=0.1, gap=0.3, tread=(0.25, 0.35))
    robot = ball(tmp_path, terrain, FLOOR.format('pos="0 0 -1" friction="2" priority="3"'))
    treads = set()
    for level, share in enumerate((0.5, 1)):
        up, down, uphill, downhill, rough, gaps, blocks = (profile(robot, column, level) for column in range(7))
        for stairs, rise in ((up, 0.2), (down, -0.2)):
            risers = np.flatnonzero(np.abs(np.diff(stairs)) > 1e-4)
            np.testing.assert_allclose(np.diff(stairs)[risers], [rise * share] * 5, atol=1e-4)
            assert stairs.min() == pytest.approx(-1) and 24 <= np.diff(risers).min() <= np.diff(risers).max() <= 36
            treads.add(risers[-1] - risers[0])
        slopes = np.degrees(np.arctan([np.diff(uphill)[100:200] / 0.01, np.diff(downhill)[100:200] / -0.01]))
        np.testing.assert_allclose(slopes, 40 * share, atol=0.2)
        assert 0.5 * share < np.ptp(rough) / 0.1 <= share and np.ptp(rough[:55]) == 0
        assert (gaps < -0.99).sum() == pytest.approx(3 * 30 * share, abs=3)
        assert 0 < blocks.max() + 1 <= 0.18 * share + 1e-4
    model = robot.description.model
    assert len(treads) > 2 and set(model.geom_friction[:-1, 0]) == {2} and set(model.geom_priority[:-1]) == {3}


def test_a_seed_decides_the_ground():
    first, same, other = (Tiles(Terrain(levels=2, seed=seed)) for seed in (1, 1, 2))
    for part in (Tiles.boxes, lambda tiles: tiles.field().heights):
        assert np.array_equal(part(first), part(same)) and not np.array_equal(part(first), part(other))


def test_the_kernel_sees_what_mujocos_rays_do(tmp_path):
    random = np.random.default_rng(0)
    boxes = "".join(
        '<geom type="box" pos="{} {} {}" size=".5 .3 .1" euler="{} {} {}" rgba="0 0 0 0"/>'.format(*numbers)
        for numbers in random.uniform((-2, -2, 0, -60, -60, -180), (2, 2, 0.6, 60, 60, 180), (12, 6))
    )
    scenery = f"""<body pos=".2 0 0">{boxes}</body><geom type="plane" size="1 1 1" pos="0 0 -.3" euler="2 3 0"/>
    <geom type="hfield" hfield="h" pos="1 -1 .1" euler="0 0 25"/>"""
    for robot in (ball(tmp_path, Terrain(kinds="scene"), scenery, FIELD), ball(tmp_path, Terrain(levels=2))):
        ground = robot.description.ground
        x, y = random.uniform(ground.bounds[0, :2] - 1, ground.bounds[1, :2] + 1, (3001, 2)).astype(np.float32).T
        expected, heights = RayScanner(ground)(x, y), CompiledScanner(ground)(x, y)
        assert len(set(expected.round(3))) > 100
        np.testing.assert_allclose(heights, expected, atol=1e-4)
    x[::2] = np.nan
    assert CompiledScanner(ground, width=4)(x, y)[1::2].tobytes() == heights[1::2].tobytes()


def png(pixels, **options):
    file = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(file, **{"format": "PNG"} | options)
    return file.getvalue()


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def deep_png(channels):
    """16 bits in each of several channels, which Pillow cannot write."""

    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    pixels = np.dstack(channels).astype(">u2")
    header = struct.pack(">IIBBxxx", *pixels.shape[1::-1], 16, {2: 4, 3: 2, 4: 6}[len(channels)])
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + rows) + chunk(b"IEND")


def with_a_wrong_checksum(content):
    return content[:-13] + bytes([content[-13] ^ 1]) + content[-12:]


GREY = np.uint8(RAMP * 255)
FINE, OPAQUE = np.array([[0, 1, 300], [5000, 65000, 65535]]), np.full((2, 3), 65535)


@pytest.mark.parametrize("channels", [[FINE, OPAQUE], [FINE] * 3, [FINE] * 3 + [OPAQUE]], ids=["LA", "RGB", "RGBA"])
def test_a_png_keeps_all_16_bits_in_any_channels(tmp_path, channels):
    (path := tmp_path / "map.png").write_bytes(deep_png(channels))
    np.testing.assert_allclose(Terrain(height_map=path, map_height=6.5535).map_heights, FINE / 1e4, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("map.png", png(GREY)),
        ("map.png", png(np.uint16(RAMP * 65535))),
        ("MAP.PNG", png(Image.fromarray(GREY).convert("RGBA"))),
        ("map.png", png(Image.fromarray(GREY).convert("RGB").quantize())),
        ("map.npy", npy(np.asfortranarray(RAMP * 2 + 300))),
        (None, None),
    ],
    ids=["8 bits", "16 bits", "RGBA", "palette", "npy", "list"],
)
def test_a_height_map_lies_as_it_is_seen_from_above_and_travels_without_its_file(tmp_path, name, content):
    if name:
        (tmp_path / name).write_bytes(content)
    source = tmp_path / name if name else (2 * RAMP).tolist()
    terrain = Terrain(height_map=source, resolution=0.5, map_height=2 if str(name).lower().endswith("png") else None)
    if name:
        source.unlink()
    ground = pickle.loads(pickle.dumps(ball(tmp_path, terrain))).description.ground
    (west, south, _), (east, north, _) = ground.bounds
    heights = RayScanner(ground)(*np.meshgrid(west + np.array([1e-4, 0.5, 0.9999]), [north - 1e-4, south + 1e-4]))
    assert (east - west, north - south) == pytest.approx((1, 0.5))
    np.testing.assert_allclose(heights - 0.05, 2 * RAMP, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("map.png", png(np.zeros((2050, 2050), np.uint8)), "2,050 by 2,050 points, and the limit is 4,198,401"),
        ("map.png", png(np.random.default_rng(0).integers(256, size=(40, 40), dtype=np.uint8))[:900], "is damaged"),
        ("map.png", png(GREY, format="JPEG"), "is no PNG"),
        ("map.png", b"", "is damaged"),
        ("map.png", png(GREY)[:33] + png(GREY)[-12:], "is damaged"),
        ("map.png", with_a_wrong_checksum(png(GREY)), "is damaged"),
        ("map.npy", npy(GREY), "whole numbers that span 255, on ground that is only 0.1 m long"),
        ("map.png", png(np.dstack([GREY, GREY, 255 - GREY])), "has colours"),
        ("map.npy", npy(RAMP)[:-5], "not a whole .npy file"),
        ("map.npy", npy(np.array([[None] * 2] * 2)), "not a whole .npy file of numbers"),
        ("map.npy", npy(np.where(RAMP == 0.8, np.nan, RAMP)), "row 1, column 1"),
        ("map.npy", npy(RAMP[0]), r"shape \(3,\)"),
        ("map.npy", npy(RAMP * 5000), "span 5000 m"),
        ("map.tif", b"", "neither a .png nor a .npy"),
        ("map.png", None, "There is no height map"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_height_map_is_refused_by_name(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message) as refusal:
        Terrain(height_map=tmp_path / name, map_height=1 if name.endswith("png") else None)
    assert name in str(refusal.value)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda _: Terrain(kinds="stair_up"), "stairs_up"),
        (lambda _: Terrain(kinds="scene,gaps"), "give it alone"),
        (lambda _: Terrain(kinds="gaps", height_map=RAMP), "one of height_map and kinds"),
        (lambda _: Terrain(height_map=[[0, 1], [0]]), "differ in length"),
        (lambda _: Terrain(height_map=RAMP, map_height=2), "in metres already"),
        (lambda _: Terrain(height_map=Image.fromarray(GREY)), "multiply them into metres"),
        (lambda _: Robot("a1/a1.urdf", simulator="pybullet", terrain=Terrain(levels=1)), "but no slopes, roughness"),
        (lambda _: Terrain(tread=(0.4, 0.3)), "lower bound first"),
        (lambda _: Terrain(levels=50), "limit is 400"),
        (lambda _: Terrain(step_height=18), "step_height must be"),
        (lambda folder: ball(folder, "rough"), "must be an rlspark.Terrain"),
        (lambda folder: ball(folder, Terrain(kinds="scene")), "no fixed boxes or height fields"),
        (lambda folder: ball(folder, Terrain(), '<geom type="hfield" hfield="h"/>', FIELD), "level plane"),
        (
            lambda folder: ball(
                folder,
                Terrain(),
                FLOOR.format(""),
                '<contact><pair geom1="floor" geom2="ball"/></contact>',
                'contype="0" conaffinity="0"',
            ),
            "ball meets the floor only through a <pair>",
        ),
    ],
)
def test_what_makes_no_terrain_is_refused_with_the_fix(tmp_path, make, message):
    with pytest.raises(InputError, match=message):
        make(tmp_path)


def test_scenery_that_a_scan_misses_is_named(tmp_path):
    robot = ball(tmp_path, Terrain(kinds="flat"), '<geom name="post" type="cylinder" size=".1 1" pos="2 0 0"/>')
    assert "misses post" in robot.warnings[0]
