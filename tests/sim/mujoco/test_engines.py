"""Real and compiled MuJoCo behind the calls of a Simulation."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest

from rlspark import InputError
from rlspark.sim.mujoco.compiled import CompiledMujoco
from rlspark.sim.mujoco.stock import StockMujoco
from rlspark.sim.simulation import Pose, Report, Variation, split
from scripts.bench.mujoco_states import nominal_start
from tests.sim.mujoco.scenes import ASSETS, SHAPES, described

CRAB = """
<option integrator="implicitfast" cone="elliptic" timestep=".004"/>
<default><joint axis="0 1 0" damping=".1" armature=".01" frictionloss=".1" actuatorfrcrange="-3 3"/></default>
<worldbody>
  <geom type="plane" size="0 0 1"/>
  <body pos="0 0 .15"><freejoint/><geom type="box" size=".12 .06 .03"/>
    <body pos=".1 0 0"><joint name="front"/><geom type="capsule" fromto="0 0 0 .05 0 -.1" size=".02"/>
      <body pos=".05 0 -.1"><joint name="toe"/><geom type="capsule" fromto="0 0 0 -.12 .01 0" size=".02"/></body>
    </body>
    <body pos="-.1 0 0"><joint name="back"/><geom type="capsule" fromto="0 0 0 0 0 -.1" size=".02"/>
      <body pos="0 0 -.1"><geom size=".03"/></body>
    </body>
  </body>
  <body pos=".3 0 .05"><freejoint/><geom type="ellipsoid" size=".05 .04 .05"/></body>
</worldbody>
<actuator>
  <position joint="front" kp="10" kv=".2" forcerange="-4 4"/><velocity joint="toe" kv=".3"/>
  <motor joint="back" gear="2"/>
</actuator>"""
WORLDS = 19


@pytest.fixture(scope="module")
def crab():
    return described(CRAB, substeps=3, speed_limits=np.array([2, np.inf, 3]), speed_slopes=np.array([1, 0, 0.3]))


def random_starts(description, count=WORLDS):
    random, (poses, variations) = np.random.default_rng(0), nominal_start(description, count)
    poses[:] = random.normal(size=poses.shape) * 0.4
    pose = Pose(*split(poses, Pose.widths(description.sizes)))
    pose.base_position[:] = 0, 0, 0.17
    pose.base_orientation[:, 3] = 2
    variations *= random.uniform(0.6, 1.5, variations.shape)
    offsets = Variation(*split(variations, Variation.widths(description.sizes))).com_offset
    offsets[:] = random.uniform(-0.02, 0.02, offsets.shape)
    return poses, variations


def commands(steps, count=WORLDS):
    return np.random.default_rng(1).normal(size=(steps, count, 3)) * 2


def played(engine, starts, steps):
    rows = np.arange(len(starts[0]))
    first = engine.start(rows, *starts)
    engine.push(rows, np.full((len(rows), 3), 0.2))
    return np.array([first, *(engine.step(each) for each in steps)])


def test_both_engines_report_the_same_under_every_variation(crab):
    starts, widths = random_starts(crab), Report.widths(crab.sizes)
    real, compiled = (played(engine(crab, WORLDS), starts, commands(12)) for engine in (StockMujoco, CompiledMujoco))
    assert (abs(Report(*split(real, widths)).contact_forces[-1]).max(axis=1) > 1).mean() > 0.5
    for name, ours, theirs in zip(Report._fields, split(compiled, widths), split(real, widths), strict=True):
        if not name.startswith("object_"):  # The crab has none.
            assert np.quantile(abs(ours - theirs).max(axis=(0, 2)), 0.8) < 2e-4 * abs(theirs).max(), name


@pytest.mark.parametrize("name", [name for name in Variation._fields if not name.startswith("object_")])
def test_each_variation_acts(crab, name):
    poses, _ = random_starts(crab)
    _, variations = nominal_start(crab, WORLDS)
    plain = played(CompiledMujoco(crab, WORLDS), (poses, variations), commands(12))
    getattr(Variation(*split(variations, Variation.widths(crab.sizes))), name)[:] += 0.05
    assert abs(played(CompiledMujoco(crab, WORLDS), (poses, variations), commands(12)) - plain).max() > 1e-2


def test_a_world_depends_on_neither_its_lane_nor_its_neighbours_nor_the_width(crab):
    (poses, variations), steps = random_starts(crab), commands(60)
    together = played(CompiledMujoco(crab, WORLDS), (poses, variations), steps)
    order = np.random.default_rng(2).permutation(WORLDS)
    steps[5:, order[:3]] = np.nan
    other_width = 4 if CompiledMujoco(crab, 1).width != 4 else 8
    shuffled = played(CompiledMujoco(crab, WORLDS, other_width), (poses[order], variations[order]), steps[:, order])
    assert np.isfinite(together).all()
    assert np.isnan(shuffled[-1, :3, 0]).all()
    np.testing.assert_array_equal(shuffled[:, 3:], together[:, order[3:]])


def test_a_world_that_diverged_collides_as_before_once_it_starts_again():
    """Its body keeps its place and loses its orientation, beside a world in which the same two geoms touch."""
    description = described(
        f"""<worldbody><geom {SHAPES["ellipsoid"]}/>
        <body pos="0 0 .065"><joint axis="0 1 0"/><geom {SHAPES["cylinder"]}/></body></worldbody>"""
    )
    (poses, variations), steps = nominal_start(description, 2), np.zeros((20, 2, 0))
    poses[:, 0] = 0.7
    fresh, used = CompiledMujoco(description, 2), CompiledMujoco(description, 2)
    used.start(np.arange(2), poses * [[np.nan], [1]], variations)
    used.step(steps[0])
    for engine in (fresh, used):
        engine.start(np.arange(2), poses * [[1], [np.nan]], variations)
    expected, reports = (np.array([engine.step(each)[0] for each in steps]) for engine in (fresh, used))
    assert expected[0, -3:].any()
    np.testing.assert_array_equal(reports, expected)


def test_a_snapshot_goes_on_alike_in_another_engine(crab):
    first, second, steps = CompiledMujoco(crab, WORLDS), CompiledMujoco(crab, 2), commands(50)
    played(first, random_starts(crab), steps[:25])
    second.restore(np.arange(2), first.snapshot(np.array([11, 4])))
    for each in steps[25:]:
        np.testing.assert_array_equal(second.step(each[[11, 4]]), first.step(each)[[11, 4]])


def test_a_cap_on_iterations_gives_a_rougher_answer_from_another_kernel(crab):
    starts, steps = random_starts(crab), commands(12)
    full, capped = (
        played(CompiledMujoco(replace(crab, newton_iterations=n), WORLDS), starts, steps) for n in (None, 1)
    )
    assert np.isfinite(capped).all()
    assert not np.allclose(full, capped, atol=1e-2)


def test_the_stock_engine_is_a_plain_mujoco_loop():
    description, steps = described(CRAB, substeps=3), commands(40, 2)
    poses, variations = nominal_start(description, 2)
    Pose(*split(poses, Pose.widths(description.sizes))).base_position[:] = 0, 0, 0.15
    engine, data = StockMujoco(description, 2), mujoco.MjData(description.model)
    engine.start(np.arange(2), poses, variations)
    for each in steps:
        engine.step(each)
        data.ctrl = each[1]
        mujoco.mj_step(description.model, data, 3)
    np.testing.assert_array_equal(engine.data(1).qpos, data.qpos)


def test_a_world_that_diverges_in_mujoco_is_not_put_back_at_its_start(crab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    engine = StockMujoco(crab, 2)
    engine.start(np.arange(2), *random_starts(crab, 2))
    engine.push(np.array([0]), np.array([[1e12, 0, 0]]))
    reports = [engine.step(each) for each in commands(2, 2)]
    assert np.isnan(reports[1][0]).all()
    assert np.isfinite(reports[1][1]).all()
    assert not list(tmp_path.iterdir())


def pads(count):
    return "".join(
        f'<geom type="box" size=".04 .04 .02" pos="{0.1 * (n % 10)} {0.1 * (n // 10)} 0"/>' for n in range(count)
    )


def test_the_floor_holds_every_contact():
    description = described(
        f'<worldbody><geom type="plane" size="0 0 1"/><body><freejoint/>{pads(150)}</body></worldbody>', 50
    )
    poses, variations = nominal_start(description, 1)
    Pose(*split(poses, Pose.widths(description.sizes))).base_position[:, 2] = 0.019
    real, compiled = (
        played(each(description, 1), (poses, variations), np.zeros((8, 1, 0))) for each in (StockMujoco, CompiledMujoco)
    )
    assert compiled[-1, 0, -1] == pytest.approx(description.model.body_mass.sum() * 9.81, rel=1e-3)
    assert compiled[-1, 0, 8] == pytest.approx(real[-1, 0, 8], abs=1e-6)


def test_contacts_between_bodies_past_the_capacity_are_refused():
    table = '<geom type="box" size="2 2 .1" pos="0 0 -.119"/>'
    description = described(f"<worldbody>{table}<body><freejoint/>{pads(70)}</body></worldbody>")
    with pytest.raises(InputError, match=r"280 contacts between bodies.*room for 256.*stock"):
        played(CompiledMujoco(description, 1), nominal_start(description, 1), np.zeros((1, 1, 0)))


def test_meshes_and_cylinders_rest_on_a_table_as_in_mujoco():
    shapes = [SHAPES["prism"], SHAPES["cylinder"], SHAPES["cylinder"] + ' euler="90 0 0"']
    bodies = "".join(f'<body pos="{n * 0.3} 0 .055"><freejoint/><geom {each}/></body>' for n, each in enumerate(shapes))
    table = '<geom type="box" size="1 1 .1" pos="0 0 -.1"/>'
    description = described(f"{ASSETS}<worldbody>{table}{bodies}</worldbody>", substeps=1000)
    poses, variations = nominal_start(description, 1)
    Pose(*split(poses, Pose.widths(description.sizes))).base_position[:, 2] = 0.055
    real, compiled = StockMujoco(description, 1), CompiledMujoco(description, 1)
    for engine in (real, compiled):
        engine.start(np.arange(1), poses, variations)
        engine.step(np.zeros((1, 0)))
    (state,) = compiled.snapshot(np.arange(1))
    places = state[compiled.world.positions.span].reshape(3, 7)[:, :3]
    np.testing.assert_allclose(places, real.data(0).qpos.reshape(3, 7)[:, :3], atol=1e-3)
    assert abs(state[compiled.world.speeds.span]).max() < 2e-2
